"""Search, in the twin, for the rule by which the base policy starts and stops replicas."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, map_arrays, rows_of
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.model import Tuning
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.scaling_rule import Candidates, RuleMemory
from apportion_models.curves.worth import best_count
from apportion_models.domain.growth import most_by_default
from apportion_models.training.belief_replay import BeliefReplay
from apportion_models.training.replay import LoggedDemand, loss_shares

# To trust the network more than the first of the queueing shares does, it must save this share of the cost.
SHARE_HANDICAP = 0.015


class BasePolicy(NamedTuple):
    """The arrays after the first have a row for each tick."""

    tuning: Tuning
    costs: Floats
    start: Floats
    hold: Floats
    best: Candidates


def tune(
    beliefs: BeliefReplay, twin: CostTwin, demand: LoggedDemand, losses: Floats, queueing_shares: Sequence[float]
) -> BasePolicy:
    """Give the cheapest share and rule. `losses` are the forecast's for the training ticks."""
    found = [_best_rule(beliefs, twin, demand, losses, share) for share in queueing_shares]
    handicapped = [cost * (1 + SHARE_HANDICAP * place) for place, (cost, _) in enumerate(found)]
    return found[int(np.argmin(handicapped))][1]


def _best_rule(
    beliefs: BeliefReplay, twin: CostTwin, demand: LoggedDemand, losses: Floats, queueing_share: float
) -> tuple[float, BasePolicy]:
    """Give the cost of the cheapest rule, and that rule."""
    habits = beliefs.log.subject.kind.habits
    basis, ticks = rows_of(beliefs.basis, slice(len(losses))), np.arange(len(losses))
    costs = marginal_value.blended_costs(losses, basis, np.array([beliefs.range_in_prices]), np.array([queueing_share]))
    start, hold = marginal_value.worth_to_start_and_hold(costs)

    def counts(worth: Floats, price_shares: Floats) -> Floats:
        """[tick, rule]"""
        shares, places = np.unique(price_shares.ravel(), return_inverse=True)
        best = np.column_stack([best_count(worth / share) for share in shares])
        return np.asarray(best.clip(*beliefs.log.subject.usual_limits).astype(np.float32)[:, places])

    trigger, fill, keep, memory = np.meshgrid(
        habits.trigger_price_shares, habits.fill_shares, habits.keep_price_shares, habits.memories, indexing="ij"
    )
    fill = fill * trigger
    keep, memory = np.minimum(keep, fill), np.maximum(memory * twin.memory_ticks(), 1)
    best = Candidates(counts(start, trigger), counts(start, fill), counts(hold, keep))
    schedules = follow(best, memory.ravel()).T

    def total(own: Floats) -> Floats:
        own = np.ascontiguousarray(own)
        paid = own * (1 + habits.change_ticks * (np.diff(own, prepend=own[:, :1]) != 0))
        return np.asarray((paid + beliefs.range_in_prices * loss_shares(twin, demand, own, ticks)).sum(axis=-1))

    totals = np.concatenate([total(own) for own in np.array_split(schedules, len(trigger))])
    totals = _with_neighbours(totals.reshape(trigger.shape))
    rule = totals.argmin()
    chosen = np.array(
        [queueing_share, *(shares.flat[rule] for shares in (trigger, keep, memory, fill)), marginal_value.STRIDES.max()]
    )
    own = map_arrays(lambda each: each[:, rule].copy(), best)
    return totals.min(), BasePolicy(Tuning(*chosen[:, None]), costs, start, hold, own)


def follow(
    best: Candidates,
    memory_ticks: Floats,
    change: Callable[[int, Floats, RuleMemory], Floats] = lambda tick, wanted, memory: wanted,
) -> Floats:
    """Give the counts that rules set, as [tick, rule] like `best`. `change` may overrule them in each tick."""
    schedules, counts = np.empty(best.filled.shape, np.float32), best.filled[0]
    memory = RuleMemory.blank(len(counts))
    for tick, now in enumerate(zip(*best, strict=True)):
        wanted = change(tick, memory.wanted(counts, Candidates(*now), memory_ticks), memory)
        counts = schedules[tick] = np.minimum(wanted, most_by_default(counts))
    return np.asarray(schedules)


def _with_neighbours(totals: Floats) -> Floats:
    """A setting that is best only by the luck of a few bursts has worse ones beside it."""
    for axis in range(totals.ndim):
        index = np.arange(totals.shape[axis])
        before, after = (totals.take(index + step, axis, mode="clip") for step in (-1, 1))
        totals = (before + 6 * totals + after) / 8
    return totals
