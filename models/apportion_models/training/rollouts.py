"""Learn where the base policy's count is wrong, by paired rollouts in the twin.

From each state every nearby count is tried, and the base policy then carries on under the same logged load. The
load's noise cancels in the differences, which is what lets the worth of one replica show.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from apportion_models.arrays import Floats, Ints
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.network import MEMBERS, Ensemble
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.scaling.data_quality import UNSETTLED_WINDOWS
from apportion_models.training.belief_replay import BeliefReplay
from apportion_models.training.fitting import Examples, Recipe, fit_ensembles
from apportion_models.training.replay import LoggedDemand, loss_shares, next_counts
from apportion_models.training.tuning import BasePolicy, schedules_between

# A rollout lasts this many times the time to start and warm a replica, and by then counts this much.
ROLLOUT_MEMORIES = 2.5
FINAL_DISCOUNT = 0.6
# In the twin, never in production: the share of ticks at which the count is knocked aside, to reach more states.
EXPLORATION = 0.05
STRETCHES = 48
MAX_STATES = 12_000
# In strides for one interval, which makes the targets of the order of 1.
TARGET_SCALE = 5.0


def _paired_error(outputs: Tensor, advantages: Tensor) -> Tensor:
    """Squared, since it is the mean that matters, and rare large penalties are most of it."""
    return (outputs[..., 1:, 0] - outputs[..., :1, 0] - advantages).square()


RECIPE = Recipe(1, 400, 64, rate=0.004, weight_decay=1.0, input_noise=0.0, error=_paired_error)


def fit_advantages(sets: Sequence[Examples], seed: int) -> list[Ensemble]:
    return fit_ensembles(sets, RECIPE, seed)


def paired_rollouts(
    beliefs: BeliefReplay, twin: CostTwin, demand: LoggedDemand, base: BasePolicy, seed: int
) -> Examples:
    random, ticks, spec = np.random.default_rng(seed), len(base.fewest), beliefs.log.subject.spec
    explores = random.random(ticks) < EXPLORATION
    knocks = random.uniform(-2, 2, ticks) * marginal_value.stride_of(base.fewest)
    knocked = np.maximum(np.round(base.fewest + knocks), spec.min_replicas)
    fewest, most = (np.where(explores, knocked, bound) for bound in (base.fewest, base.most))
    schedule = schedules_between(fewest[None], most[None])[0]

    past = twin.memory_ticks() + 1
    length = min(round(ROLLOUT_MEMORIES * past), ticks // 4)
    states = np.flatnonzero(demand.known[: ticks - length])
    states = np.sort(random.permutation(states[states > 0])[:MAX_STATES])
    pods = _pods_at(twin, schedule, states, beliefs.log.subject.timing.ticks_per_window)
    worths = marginal_value.base_worth(base.start[states], base.hold[states], pods.baseline, base.tuning)
    actions = marginal_value.actions_around(marginal_value.best_count(worths), worths.shape[1] + 1)

    counts: Floats = np.empty((past + length, *actions.shape), np.float32)
    counts[:past] = schedule[np.maximum(states + np.arange(-past, 0)[:, None], 0), None]
    wished = np.clip(actions, spec.min_replicas, spec.max_replicas).astype(float)
    counts[past] = next_counts(counts[past - 1], wished, wished)
    for step in range(1, length):
        now = states[:, None] + step
        counts[past + step] = next_counts(counts[past + step - 1], base.fewest[now], base.most[now])
    counts = np.moveaxis(counts, 0, -1)
    lost = loss_shares(twin, demand, counts, states[:, None, None] + np.arange(length))
    returns = -(counts[..., past:] + beliefs.range_in_prices * lost) @ FINAL_DISCOUNT ** (np.arange(length) / length)
    advantages = (returns[:, 1:] - returns[:, :1]) / marginal_value.stride_of(actions[:, :1]) / TARGET_SCALE

    # Each member sees its own half of the stretches, so their disagreement shows what is only chance.
    drawn = np.array([random.permutation(STRETCHES) % 2 == 0 for _ in range(MEMBERS)])
    shown = drawn[:, np.arange(len(states)) * STRETCHES // len(states)]
    return Examples(marginal_value.action_features(actions, pods, base.costs[states], worths, twin), advantages, shown)


def _pods_at(twin: CostTwin, schedule: Floats, states: Ints, ticks_per_window: float) -> marginal_value.PodCounts:
    """As the operator would see them at each of these ticks."""
    ready = twin.pods(schedule)[0]
    added = np.maximum(np.diff(ready, prepend=ready[0]), 0).cumsum()
    lately = added[states - 1] - added[np.maximum(states - 1 - int(UNSETTLED_WINDOWS * ticks_per_window), 0)]
    return marginal_value.PodCounts(
        schedule[states - 1].astype(np.int64), ready[states - 1], lately / np.maximum(ready[states - 1], 1)
    )
