"""Policies that log through the training period, and then serve what the trainer makes of that log."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_models.arrays import Floats
from apportion_models.curves.learned.codec import decode
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain import model_lifecycle
from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.domain.observation import App, Workload
from apportion_models.scaling.decision import PoolDecision
from apportion_models.scaling.transitions import Transition, TransitionTracker
from apportion_models.training.logs import Subject, read_log
from apportion_models.training.publish import spec_of
from apportion_models.training.sarsa import train_sarsa
from apportion_models.training.shared_pool import SharedPool
from apportion_models.training.trainer import ModelCandidate, Options, Refusal, train_pool


class Logging(SimulatedOperator):
    """The operator, with a log of its transitions through the training period."""

    def __init__(self, scenario: Scenario, conditions: Conditions) -> None:
        super().__init__(scenario, conditions)
        self._tracker = TransitionTracker(scenario.name)
        self.log: defaultdict[str, list[Transition]] = defaultdict(list)

    def tick(self, ticks_done: int, fleet: Fleet, rows: Floats) -> PoolDecision:
        outcome = super().tick(ticks_done, fleet, rows)
        if ticks_done < self._scenario.train_ticks:
            written = {decision.app.key: decision.granted for decision in outcome.decisions}
            now = ticks_done * self.conditions.interval_seconds
            for row in self._tracker.advance(outcome.decisions, written, now, self.decider.timing):
                self.log[f"{row.namespace}/{row.app}"].append(row)
        return outcome


class SimulatedHybrid(Logging):
    """As in production: train on the log, pass the gate, go through the resource's format, and serve."""

    def __init__(self, scenario: Scenario, conditions: Conditions, options: Options | None = None) -> None:
        super().__init__(scenario, conditions)
        self.options = options or Options()
        self.promoted: dict[str, tuple[ModelRecord, ServedModel]] = {}
        self._trained = False

    def tick(self, ticks_done: int, fleet: Fleet, rows: Floats) -> PoolDecision:
        if ticks_done == self._scenario.train_ticks:
            self.train_once()
        self._serve_what_fits(ticks_done)
        outcome = super().tick(ticks_done, fleet, rows)
        if ticks_done == self._scenario.ticks:
            keys = [app.key for app in self._apps]
            self.settings["promoted"] = [key in self.promoted or key in self.models for key in keys]
            self.settings["demoted"] = [decision.demotion is not None for decision in outcome.decisions]
        return outcome

    def train_once(self) -> None:
        if not self._trained:
            self.train()
        self._trained = True

    def train(self) -> None:
        logs = {app.key: self.log.pop(app.key, []) for app in self._apps}
        subjects = [Subject(app.key, app.spec, app.objectives, self.decider.timing) for app in self._apps]
        members = [
            App(app.key, app.key, app.spec, app.tenant, Workload(1, 1, 1, 0, app.size, app.size), app.objectives)
            for app in self._apps
        ]
        pool = SharedPool(self.pool, self.pool.capacity or {}, members, logs.__getitem__)
        for result in train_pool((read_log(s, logs[s.key]) for s in subjects), self.options, pool=pool):
            key = result.subject.key
            if isinstance(result, ModelCandidate) and result.passed:
                served = decode(key, spec := spec_of(result))
                assert isinstance(served, ServedModel), served
                self.promoted[key] = ModelRecord(key, spec), served
            else:
                why = result.message if isinstance(result, Refusal) else "Its model did not pass the gate."
                self.notes.append(f"{key} stays on queueing. {why}")

    def _serve_what_fits(self, ticks_done: int) -> None:
        """By the operator's rules. Of all that they look at, only the revision can change in a simulation."""
        for index, app in enumerate(self._apps):
            if app.key not in self.promoted:
                continue
            (entry, served), revision = self.promoted[app.key], self.revision(index, ticks_done)
            if model_lifecycle.staleness(entry, revision, entry.spec.trained_on.curve, self.decider.timing):
                self.models.pop(app.key, None)
                continue
            if served.other_images != (other_images := model_lifecycle.has_other_images(entry, revision)):
                served = replace(served, other_images=other_images)
                self.promoted[app.key] = entry, served
            self.models[app.key] = served


class SimulatedSarsa(SimulatedHybrid):
    """The paper's network as it is: trained on the whole log, with no gate and no bounds."""

    def train(self) -> None:
        torch.set_num_threads(1)
        for app in self._apps:
            rows = self.log.pop(app.key, [])
            columns = [
                (row.requests_per_second, row.replicas, row.action_replicas, row.reward_per_hour) for row in rows
            ]
            demand, previous, action, reward = np.array(columns).reshape(-1, 4).T
            continues = [row.boundary is None for row in rows[1:]] + [False] * bool(rows)
            network = train_sarsa(demand, previous, action, reward, continues, seed=0)
            self.models[app.key] = ServedModel(app.key, network, math.inf, 0.0, bounded=False)
