"""Learn where the base policy's count is wrong, by paired rollouts in the twin.

From each state every nearby count is tried, and the base policy then carries on under the same logged load. The
load's noise cancels in the differences, which is what lets the worth of one replica show.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from apportion_models.arrays import Floats, Ints, map_arrays, rows_of
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.network import MEMBERS, Ensemble
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.scaling_rule import CHANGE_TICKS, RuleMemory
from apportion_models.domain.growth import most_by_default
from apportion_models.domain.timing import UNSETTLED_WINDOWS
from apportion_models.training.belief_replay import BeliefReplay
from apportion_models.training.fitting import Examples, Recipe, fit_ensembles
from apportion_models.training.replay import LoggedDemand, loss_shares
from apportion_models.training.tuning import BasePolicy, follow

# A rollout lasts this many times the time to start and warm a replica, or so many ticks if that is longer.
# By its end it counts this much.
ROLLOUT_MEMORIES, LEAST_ROLLOUT_TICKS = 3.0, 60
FINAL_DISCOUNT = 0.6
# In the twin, never in production: the share of ticks at which the count is knocked aside, to reach more states.
EXPLORATION = 0.05
STRETCHES = 48
MAX_STATES = 8_000


def _paired_error(outputs: Tensor, advantages: Tensor) -> Tensor:
    """Squared, since it is the mean that matters, and rare large penalties are most of it."""
    return (outputs[..., 1:, 0] - outputs[..., :1, 0] - advantages).square()


RECIPE = Recipe(1, 400, 64, rate=0.004, weight_decay=1.0, input_noise=0.0, error=_paired_error)


def fit_advantages(sets: Sequence[Examples], seed: int) -> list[Ensemble]:
    return fit_ensembles(sets, RECIPE, seed)


def paired_rollouts(
    beliefs: BeliefReplay, twin: CostTwin, demand: LoggedDemand, base: BasePolicy, seed: int
) -> Examples:
    random, ticks, limits = np.random.default_rng(seed), len(base.start), beliefs.log.subject.usual_limits
    schedule, wanted, memories = _explored(base, limits, random)
    past = twin.memory_ticks() + 1
    length = min(max(round(ROLLOUT_MEMORIES * past), LEAST_ROLLOUT_TICKS), ticks // 4)
    states = np.flatnonzero(demand.known[: ticks - length])
    states = np.sort(random.permutation(states[states > 0])[:MAX_STATES])
    pods = _pods_at(twin, schedule, states, beliefs.log.subject.timing.ticks_per_window)
    worths = marginal_value.base_worth(base.start[states], base.hold[states], pods.baseline, base.tuning)
    actions = marginal_value.actions_around(
        wanted[states].astype(np.int64), pods.baseline, base.tuning, worths.shape[1] + 1
    )

    counts: Floats = np.empty((past + length, *actions.shape), np.float32)
    counts[:past] = schedule[np.maximum(states + np.arange(-past, 0)[:, None], 0), None]
    counts[past] = np.minimum(np.clip(actions, *limits), most_by_default(counts[past - 1]))
    memory = RuleMemory(*np.repeat(memories[:, states, None], actions.shape[1], axis=2))
    for step in range(1, length):
        before, best = counts[past + step - 1], rows_of(base.best, states[:, None] + step)
        counts[past + step] = np.minimum(memory.wanted(before, best, base.tuning.memory_ticks), most_by_default(before))
    counts = np.ascontiguousarray(np.moveaxis(counts, 0, -1))
    lost = loss_shares(twin, demand, counts, states[:, None, None] + np.arange(length))
    paid = counts[..., past:] * (1 + CHANGE_TICKS * (np.diff(counts[..., past:], prepend=counts[..., past, None]) != 0))
    returns = -(paid + beliefs.range_in_prices * lost) @ FINAL_DISCOUNT ** (np.arange(length) / length)
    strides = marginal_value.stride_of(actions[:, :1])
    advantages = (returns[:, 1:] - returns[:, :1]) / strides / marginal_value.ADVANTAGE_TICKS

    # Each member sees its own half of the stretches, so their disagreement shows what is only chance.
    drawn = np.array([random.permutation(STRETCHES) % 2 == 0 for _ in range(MEMBERS)])
    shown = drawn[:, np.arange(len(states)) * STRETCHES // len(states)]
    return Examples(marginal_value.action_features(actions, pods, base.costs[states], worths, twin), advantages, shown)


def _explored(base: BasePolicy, limits: tuple[int, int], random: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """Follow the base policy, now and then knocked aside. Give each tick's count, what it wanted, and its memory."""
    ticks = len(base.start)
    knocks = (random.random(ticks) < EXPLORATION) * random.uniform(-2, 2, ticks)
    wanted, memories = np.empty(ticks), np.empty((len(RuleMemory._fields), ticks), np.float32)

    def knocked(tick: int, own: Floats, memory: RuleMemory) -> Floats:
        wanted[tick], memories[:, tick] = own[0], np.concatenate(memory)
        if not knocks[tick]:
            return own
        return np.asarray(np.round(own + knocks[tick] * marginal_value.stride_of(own)).clip(*limits))

    best = map_arrays(lambda series: series[:, None], base.best)
    return follow(best, base.tuning.memory_ticks, knocked)[:, 0], wanted, np.asarray(memories)


def _pods_at(twin: CostTwin, schedule: Floats, states: Ints, ticks_per_window: float) -> marginal_value.PodCounts:
    """As the operator would see them at each of these ticks."""
    ready = twin.pods(schedule)[0]
    added = np.maximum(np.diff(ready, prepend=ready[0]), 0).cumsum()
    lately = added[states - 1] - added[np.maximum(states - 1 - int(UNSETTLED_WINDOWS * ticks_per_window), 0)]
    return marginal_value.PodCounts(
        schedule[states - 1].astype(np.int64), ready[states - 1], lately / np.maximum(ready[states - 1], 1)
    )
