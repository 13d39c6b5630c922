"""Run one policy through a scenario, and score its test period."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.row_scores import score_rows
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scoring import Rent, Score
from apportion_loadgen.simulator.world import fluid, record, requests
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.detailed.app import DetailedApp
from apportion_loadgen.simulator.world.fleet import extra_cost_of_renting, new_fleet, resize
from apportion_loadgen.simulator.world.messages import flow, full
from apportion_loadgen.simulator.world.nodes import rented_at
from apportion_loadgen.simulator.world.tokens import columns, serving
from apportion_loadgen.simulator.world.tokens.state import new_servers

_PROGRESS_TICKS = 200


def check_engine(engine: str, scenario: Scenario) -> None:
    if engine != "request":
        scenario.refuse_details("The fluid engine", "Use --engine request.")


class Run:
    """A simulation under way. A deep copy of it carries on by itself."""

    def __init__(
        self, scenario: Scenario, conditions: Conditions, policy: SimulatedPolicy, engine: str = "fluid", seed: int = 0
    ) -> None:
        self.scenario, self.conditions, self.policy = scenario, conditions, policy
        self._fleet, self._ticks_done = new_fleet(conditions, policy.quota, policy.priority), 0
        further_columns = columns.WIDTH - record.BUCKETS if scenario.has_engines else conditions.edges.shape[1]
        self.rows = record.new_rows(conditions, scenario.ticks, further_columns)
        self._rent = np.zeros((scenario.ticks, 3)) if scenario.pool.burst else None
        world = (conditions, self._fleet)
        check_engine(engine, scenario)
        self._detailed = [
            DetailedApp(scenario, conditions, index, app.workload.details, seed)
            for index, app in enumerate(scenario.apps)
            if app.workload.details
        ]
        self._queues: list[Callable[..., object]] = []
        if engine != "all-fluid":
            self._queues = [
                partial(full.advance, *world, full.new_queue(app, conditions, index, seed), index)
                for index, app in enumerate(scenario.apps)
                if app.workload.worker
            ]
        elif scenario.has_queues:
            self._queues = [partial(flow.advance_and_cost, *world, flow.new_queues(conditions))]
        if scenario.has_engines:
            servers = new_servers(scenario.apps, conditions)
            self._advance = partial(serving.advance, *world, servers, engine == "request", rows=self.rows)
        elif engine != "request":
            self._advance = partial(fluid.advance, *world, *fluid.new_scratch(conditions), rows=self.rows)
        else:
            scratch, random = requests.new_scratch(conditions), np.random.default_rng([seed, 1])
            self._advance = partial(requests.advance, *world, *scratch, rows=self.rows, random=random)

    def until(self, ticks: int, progress: Callable[[int], None] = lambda _: None) -> Self:
        for tick in range(self._ticks_done, ticks):
            if len(self._detailed) < len(self.scenario.apps):
                self._advance(tick)
            for app in self._detailed:
                app.advance(self._fleet, tick, self.rows)
            for advance in self._queues:
                advance(tick, self.rows)
            if self._queues:
                self.rows[tick, :, record.PLACED] += self._fleet.part_pods
            self._note_rent(tick)
            self._ticks_done = tick + 1
            counts = self.policy.decide(tick + 1, self._fleet, self.rows)
            resize(self.conditions, self._fleet, counts, (tick + 1) * self.conditions.interval_seconds)
            if tick % _PROGRESS_TICKS == 0:
                progress(tick)
        return self

    def _note_rent(self, tick: int) -> None:
        if self._rent is not None:
            conditions, start = self.conditions, tick * self.conditions.interval_seconds
            millicores, per_hour = rented_at(conditions, self._fleet.rented, start)
            self._rent[tick] = millicores / 1000, per_hour, extra_cost_of_renting(conditions, self._fleet, start)

    def finish(self, progress: Callable[[int], None] = lambda _: None) -> Score:
        self.until(self.scenario.ticks, progress)
        tested = self.rows[self.scenario.train_ticks :]
        rent = None
        if self._rent is not None:
            held = tested[..., record.PLACED] * self.conditions.apps.millicores
            cores, per_hour, extra_per_hour = self._rent[self.scenario.train_ticks :].T
            rent = Rent(cores, per_hour, extra_per_hour, held / np.maximum(held.sum(axis=1, keepdims=True), 1))
        return score_rows(self.scenario.apps, self.conditions, tested, rent)


def simulate(
    scenario: Scenario,
    conditions: Conditions,
    policy: SimulatedPolicy,
    engine: str = "fluid",
    seed: int = 0,
    progress: Callable[[int], None] = lambda _: None,
) -> Score:
    return Run(scenario, conditions, policy, engine, seed).finish(progress)
