"""One model of an app's replica, from which all of its objectives are valued."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import LOGISTIC_VARIANCE, Flags, Floats
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.batch_limits import BatchLimits, Places
from apportion_models.kinds.tokens.objectives import TokenObjectives
from apportion_models.kinds.tokens.place_waits import BatchShape, PlaceWaits
from apportion_models.kinds.tokens.request_mix import RequestMix
from apportion_models.kinds.tokens.response import Response, Window
from apportion_models.kinds.tokens.step_costs import StepCosts, StepTimes
from apportion_models.kinds.tokens.traffic import TokenTraffic
from apportion_models.kinds.tokens.tuning import TokenTuning

# A window is taken to hold at least this many requests, when its noise is judged.
_LEAST_REQUESTS = 20
# The limit of a batch is as uncertain as this standard deviation of the log load.
_LIMIT_DEVIATION = 0.03


class Chances(NamedTuple):
    """The knees of one step, from the lowest: how far each lies under the middle, and its share of the step's loss."""

    deviations: Floats
    weights: Floats


@lru_cache(maxsize=16)
def chances_of(tuning: TokenTuning) -> Chances:
    edges = np.array(tuning.chance_edges)
    middles = (edges[1:] + edges[:-1]) / 2
    return Chances(np.log(1 / middles - 1) / np.sqrt(LOGISTIC_VARIANCE), np.diff(edges))


class Replica(NamedTuple):
    """What is believed of each app's replica in one tick. Loads are busy shares of one engine."""

    known: Flags
    costs: StepTimes
    places: Places
    work_seconds: Floats
    """The engine's time that one request takes, with the present lengths of prompts and replies."""
    busy_share: Floats
    knees: Floats
    """[app, step, knee]"""
    capacity: Floats
    out_of_reach: Flags
    """[app, objective]: even a nearly idle engine would mostly miss it."""


@dataclass
class Proof:
    """The busy share that each app's engines were seen to carry. A limit may lie in wait anywhere beyond it."""

    recent: Floats
    highest: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(*np.zeros((2, apps)))

    def learn(self, busy_share: Floats, measured: Flags, timing: Timing, tuning: TokenTuning) -> None:
        new_share = np.where(self.highest > 0, 1 / (tuning.proof_windows * timing.ticks_per_window), 1)
        self.recent += measured * new_share * (busy_share - self.recent)
        self.highest *= 1 - measured / (tuning.proof_memory_windows * timing.ticks_per_window)
        np.maximum(self.highest, self.recent, out=self.highest)


class ReplicaModel(NamedTuple):
    """All that is learned of replicas. Each part is a dataclass of arrays, and is stored under its name here."""

    steps: StepCosts
    mix: RequestMix
    limits: BatchLimits
    waits: PlaceWaits
    response: Response
    proof: Proof

    def learn(self, traffic: TokenTraffic, objectives: TokenObjectives, timing: Timing, tuning: TokenTuning) -> Replica:
        """Take in one tick."""
        costs = self.steps.learn(traffic, timing, tuning.steps)
        self.mix.learn(traffic, timing, tuning)
        known, (prompt, reply) = self.steps.windows_seen > 0, self.mix.lengths()
        work_seconds = costs.work_seconds(prompt, reply)
        busy = costs.work_seconds(traffic.prompt_tokens_per_second, traffic.generated_tokens_per_second)
        busy = np.where(known, np.minimum(busy / traffic.engines, tuning.most_busy_share), 0.0)
        measured = known & traffic.complete & (traffic.started_per_second > 0)
        self.proof.learn(busy, measured, timing, tuning)

        places, chances = self.limits.learn(traffic, busy, timing, tuning.limits), chances_of(tuning)
        half_busy_batch = reply * costs.step_seconds / work_seconds
        capacity = np.minimum(places.fewest / (places.fewest + half_busy_batch), tuning.most_busy_share)
        idle_seconds = reply * costs.step_seconds + prompt * costs.prompt_token_seconds
        shape = BatchShape(half_busy_batch, idle_seconds / (1 - capacity))
        waiting_knees = self.waits.knees(places, shape, objectives, chances.deviations, tuning.limits)
        full = places.reached(traffic, tuning.limits)
        late = ((traffic.judged_seconds > objectives.middle_seconds) & objectives.waits).any(axis=1)
        expected = (busy[:, None] > waiting_knees.min(axis=1)) @ chances.weights
        self.waits.learn(traffic, (full & late) - expected * objectives.waits.any(axis=1), timing, tuning.limits)

        log_idle = np.log(objectives.idle_seconds(costs, prompt, reply))
        window = Window(
            log_latency=np.log(np.maximum(traffic.judged_seconds, 1e-9)) - log_idle,
            log_objective=np.log(objectives.middle_seconds) - log_idle,
            log_slowdown=-np.log1p(-busy)[:, None],
            requests=np.maximum(traffic.started_per_second * timing.window_seconds, _LEAST_REQUESTS)[:, None],
            telling=measured[:, None] & (traffic.judged_seconds > 0),
            may_have_waited=(full | self.waits.draining(tuning.limits))[:, None] & objectives.waits,
        )
        self.response.learn(window, timing, tuning.response)

        knees, out_of_reach = self._knees(objectives, window, log_idle, tuning)
        np.copyto(knees, (tuning.out_of_reach_share * capacity)[:, None, None], where=knees < tuning.least_busy_share)
        most = capacity[:, None, None] * np.exp(-_LIMIT_DEVIATION * chances.deviations)
        np.minimum(knees, np.minimum(waiting_knees, most), out=knees)
        return Replica(known, costs, places, work_seconds, busy, knees, capacity, out_of_reach & known[:, None])

    def _knees(
        self, objectives: TokenObjectives, window: Window, log_idle: Floats, tuning: TokenTuning
    ) -> tuple[Floats, Flags]:
        """The busy shares at which each step is lost, whatever the batch may hold, and `Replica.out_of_reach`.

        Chance spreads the knees, and doubt about the model does not. Doubt is no reason to buy a replica, since only
        a higher load resolves it. The policy heeds it by shrinking in steps.
        """
        level, slope = np.moveaxis(self.response.lines, 2, 0)
        at_steps = (np.log(objectives.step_seconds) - objectives.by_step(log_idle + level)) / objectives.by_step(slope)
        deviation = objectives.by_step(self.response.chance_deviation(window.requests, tuning.response))
        log_slowdowns = at_steps[:, :, None] - deviation[:, :, None] * chances_of(tuning).deviations
        out_of_reach = self.response.log_slowdown_at(window.log_objective) < -np.log1p(-tuning.least_busy_share)
        return -np.expm1(-np.maximum(log_slowdowns, 0)), objectives.present & out_of_reach
