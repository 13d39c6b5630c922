"""The paper's policy: queueing through the training period, then a value network learned from its log."""

from collections import defaultdict

import numpy as np
import torch

from apportion_loadgen.simulator.policies.operator import Operator
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_models.arrays import Floats
from apportion_models.decision import PoolDecision
from apportion_models.training.sarsa import train_sarsa
from apportion_models.transitions import Transition, TransitionTracker


class Sarsa(Operator):
    def __init__(self, scenario: Scenario, conditions: Conditions) -> None:
        super().__init__(scenario, conditions)
        self._train_ticks = scenario.train_ticks
        self._tracker = TransitionTracker(scenario.name)
        self._log: defaultdict[str, list[Transition]] = defaultdict(list)

    def tick(self, ticks_done: int, fleet: Fleet, rows: Floats) -> PoolDecision:
        if ticks_done == self._train_ticks:
            self._train()
        outcome = super().tick(ticks_done, fleet, rows)
        if ticks_done < self._train_ticks:
            written = {decision.app.key: decision.granted for decision in outcome.decisions}
            now = ticks_done * self.conditions.interval_seconds
            for row in self._tracker.advance(outcome.decisions, written, now, self.decider.timing):
                self._log[f"{row.namespace}/{row.app}"].append(row)
        return outcome

    def _train(self) -> None:
        torch.set_num_threads(1)  # The network is so small that more threads only wait for each other.
        for app in self._apps:
            rows = self._log.pop(app.key, [])
            columns = np.array(
                [(r.requests_per_second, r.replicas, r.action_replicas, r.reward_per_hour) for r in rows]
            )
            demand, previous, action, reward = columns.reshape(-1, 4).T
            continues = [row.boundary is None for row in rows[1:]] + [False] * bool(rows)
            self.decider.networks[app.key] = train_sarsa(demand, previous, action, reward, continues, seed=0)
