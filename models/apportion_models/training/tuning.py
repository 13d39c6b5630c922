"""Search, in the twin, for the thresholds at which the base policy starts and stops replicas."""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, map_arrays
from apportion_models.curves.interface import Basis
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.model import Tuning
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.training.belief_replay import BeliefReplay
from apportion_models.training.replay import LoggedDemand, loss_shares, next_counts

START_PRICE_SHARES = (0.7, 1.0, 1.5, 2.2, 3.3, 5.0)
KEEP_PRICE_SHARES = (0.08, 0.16, 0.3, 0.5, 0.75, 1.0)
# In times that a replica takes to become Ready and warm.
MEMORIES = (0.0, 0.5, 1.5, 4.0)


class BasePolicy(NamedTuple):
    """With a row for each tick. The count moves only as far as it must to lie between `fewest` and `most`."""

    tuning: Tuning
    costs: Floats
    start: Floats
    hold: Floats
    fewest: Floats
    most: Floats


def tune(
    beliefs: BeliefReplay, twin: CostTwin, demand: LoggedDemand, losses: Floats, queueing_share: float
) -> BasePolicy:
    """`losses` are the forecast's for the training ticks."""
    basis: Basis = map_arrays(lambda series: series[: len(losses)], beliefs.basis)
    spec, ticks = beliefs.log.subject.spec, np.arange(len(losses))

    def counts(worths: Floats, price_shares: tuple[float, ...]) -> Floats:
        best = [marginal_value.best_count(worths - (share - 1)) for share in price_shares]
        return np.clip(best, spec.min_replicas, spec.max_replicas).astype(np.float32)

    costs = marginal_value.blended_costs(losses, basis, np.array([beliefs.range_in_prices]), np.array([queueing_share]))
    start, hold = marginal_value.worth_to_start_and_hold(costs)
    memories = np.maximum(np.array(MEMORIES) * twin.memory_ticks(), 1)
    holds = np.maximum(hold, _averages(hold, memories))
    fewest = counts(start, START_PRICE_SHARES)
    most = np.array([counts(own, KEEP_PRICE_SHARES) for own in holds])
    schedules = schedules_between(fewest[:, None, None], most[None])
    totals = np.array(
        [(own + beliefs.range_in_prices * loss_shares(twin, demand, own, ticks)).sum(axis=-1) for own in schedules]
    )
    up, memory, down = np.unravel_index(_with_neighbours(totals).argmin(), totals.shape)
    chosen = np.array([queueing_share, START_PRICE_SHARES[up], KEEP_PRICE_SHARES[down], memories[memory]])
    return BasePolicy(Tuning(*chosen[:, None]), costs, start, holds[memory], fewest[up], most[memory, down])


def schedules_between(fewest: Floats, most: Floats) -> Floats:
    """Time is the last axis."""
    fewest, most = (np.moveaxis(bound, -1, 0) for bound in np.broadcast_arrays(fewest, most))
    schedules, counts = np.empty(fewest.shape, np.float32), fewest[0]
    for tick in range(len(schedules)):
        counts = schedules[tick] = next_counts(counts, fewest[tick], most[tick])
    return np.ascontiguousarray(np.moveaxis(schedules, 0, -1))


def _averages(hold: Floats, memories: Floats) -> Floats:
    """[memory, tick, replica]"""
    averages, gains = np.empty((len(memories), *hold.shape)), 1 / memories[:, None]
    recent = np.tile(hold[0], (len(memories), 1))
    for tick, now in enumerate(hold):
        recent += gains * (now - recent)
        averages[:, tick] = recent
    return averages


def _with_neighbours(totals: Floats) -> Floats:
    """A setting that is best only by the luck of a few bursts has worse ones beside it."""
    for axis in range(totals.ndim):
        index = np.arange(totals.shape[axis])
        before, after = (totals.take(index + step, axis, mode="clip") for step in (-1, 1))
        totals = (before + 2 * totals + after) / 4
    return totals
