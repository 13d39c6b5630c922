"""What each number of workers is worth to a queue.

A message must be handled some time, so a worker that is busy saves its own price later. That makes busy workers break
even, and idle ones a loss. All that a worker is worth beyond this comes from the risk of being late, which is next to
nothing while the deadline is far off. So a queue lends its workers cheaply, and bids more as its slack runs out.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from apportion_models.arrays import Floats
from apportion_models.curves.worth import curves_through, steered
from apportion_models.kinds.queue.tuning import QueueTuning

# The risk is judged on the messages at these places in the backlog, and on those that will come at these shares of the
# horizon.
BACKLOG_SHARES = (0.0, 1 / 3, 2 / 3, 1.0)
ARRIVAL_SHARES = (1 / 3, 2 / 3, 1.0)


class QueueState(NamedTuple):
    """Where one queue stands. Work is in the seconds that one worker would need for it."""

    loads_workers: tuple[float, ...]
    """How many workers the arrivals would keep busy, at their present rate, their usual one and their recent peak."""
    ages_seconds: tuple[float, ...]
    """Of the messages at `BACKLOG_SHARES`."""
    work_seconds: float
    """The backlog. With partitions, it is as if each had as much as the worst."""
    sample_age_seconds: float
    served_seconds: float
    """The work that could be done since the sample."""
    ready: int
    baseline: int
    partitions: int
    """0 if all workers take from one queue."""
    fewest: int
    """It keeps this many while the pool has room: those that are busy, and one while there is any work."""
    most: float
    """No more are known to help."""
    deadline_seconds: float
    startup_seconds: float
    horizon_seconds: float
    late_share_at_zero: float
    """The share of time that it would be late by waking too slowly, if it had no worker whenever it is idle."""
    measured: bool
    """Otherwise the work is a guess, and it cannot wait, since only running workers can show their rate."""
    workers_do_not_help: bool


def value_curves(
    states: Sequence[QueueState], ranges: Floats, prices: Floats, width: int, window_seconds: float, tuning: QueueTuning
) -> Floats:
    """[queue, count], per hour and before the price. `ranges` and `prices` are [queue], per hour."""
    queues = _Queues(states, width, tuning.rebalance_windows * window_seconds)
    lost = _lost_share(queues, tuning)
    lost[:, 0] = np.maximum(lost[:, 0], queues.late_share_at_zero[:, 0])
    useful = _busy_workers(queues, tuning) - _wasted_by_change(queues, tuning)

    prices = np.maximum(prices, 1e-12)[:, None]
    # Without this, a worker would pass back and forth between a queue and a neighbour that bids about as much.
    favour = np.where(queues.counts[:, 1:] <= queues.baseline, tuning.running_factor, 1.0)
    worth = np.diff(useful, axis=1) - favour * ranges[:, None] * np.diff(lost, axis=1) / prices
    worth = np.where(queues.counts[:, 1:] > queues.most, 0.0, worth)
    worth = steered(worth, queues.fewest[:, 0].astype(np.int64), np.full(len(states), width))
    baseline = queues.baseline[:, 0].astype(np.int64)
    return curves_through(prices * useful - ranges[:, None] * lost, baseline, prices * worth)


class _Queues:
    """The states as arrays. They are [queue, 1] or [queue, count], but for the loads and the ages."""

    def __init__(self, states: Sequence[QueueState], width: int, rebalance_seconds: float) -> None:
        self.loads = np.array([state.loads_workers for state in states])
        self.ages = np.array([state.ages_seconds for state in states])
        columns = np.array([state[2:] for state in states], float).T[:, :, None]
        self.work, self.sample_age, self.served, ready, self.baseline, self.partitions = columns[:6]
        self.fewest, self.most, self.deadline, self.startup, self.horizon = columns[6:11]
        self.late_share_at_zero, self.measured, _ = columns[11:]
        self.counts = np.arange(width, dtype=float)[None, :]
        self.pause = rebalance_seconds * (self.partitions > 0)
        # While workers are on their way, there will be a rebalance whatever the count.
        self.changed = (self.counts != self.baseline) | (ready < self.baseline)
        self.running = self.effective(np.minimum(self.counts, ready))
        self.ordered = self.effective(np.minimum(self.counts, self.baseline))
        self.all = self.effective(self.counts)

    def effective(self, workers: Floats) -> Floats:
        """With partitions, the worker that has most of them sets the pace."""
        workers = np.minimum(workers, self.most)
        most_each = np.ceil(self.partitions / np.maximum(workers, 1))
        return np.where((self.partitions > 0) & (workers > 0), self.partitions / np.maximum(most_each, 1), workers)


def _lost_share(q: _Queues, tuning: QueueTuning) -> Floats:
    """The share of the curve's range to reckon with, from 0 to 2."""
    # The messages that are judged, as [queue, rate, message]: the work ahead of each, and when it comes from now.
    loads, waiting = q.loads[:, :, None], len(BACKLOG_SHARES)
    came = np.concatenate([-(q.ages + q.sample_age), q.horizon * ARRIVAL_SHARES], axis=1)[:, None, :]
    shares = np.array([*BACKLOG_SHARES, *(1.0 for _ in ARRIVAL_SHARES)])
    ahead = (q.work * shares - q.served)[:, None, :] + loads * np.maximum(came + q.sample_age[:, :, None], 0)

    waits = (_seconds_until_done(q, ahead[..., None], tuning) - came[..., None]) * (ahead[..., None] >= 0)
    used = np.maximum(waits, 0) / _by_count(q.deadline)
    odds = np.minimum(used / tuning.even_odds_share, 1e6) ** tuning.steepness
    # The second term makes a queue that is late anyway want to be less so.
    risk = odds / (1 + odds) + 1 - 1 / np.maximum(used, 1)
    # An empty queue has no message to be late, and a trickle may send none.
    risk[:, :, :waiting] *= _by_count(q.work > 0)
    risk[:, :, waiting:] *= np.minimum(q.loads * q.horizon / np.maximum(q.startup, 1e-9), 1)[:, :, None, None]
    return np.asarray(_rate_weights(tuning) @ risk.mean(axis=2))


def _seconds_until_done(q: _Queues, work: Floats, tuning: QueueTuning) -> Floats:
    """When this much work would be done. Both are [queue, rate, message, count].

    Workers join in steps: those that are half-way through their start, then new ones, and after the horizon as many as
    it takes to catch up. Each step gives a straight line of work over time, and the soonest of them is the answer.
    """
    missed_by_ordered = (q.ordered - q.running) * q.startup / 2
    missed_by_all = missed_by_ordered + (q.all - q.ordered) * q.startup
    # A queue that has used up its slack cannot count on catching up, or it would put off its work for ever.
    slack = np.clip(tuning.slack_factor * (1 - q.ages[:, :1] / q.deadline), 0, 1) * q.measured
    later = np.minimum((q.loads + q.work / q.deadline) * slack, q.all[:, -1:])[:, :, None, None]
    added_later = np.maximum(later - _by_count(q.all), 0)

    missed = _by_count(missed_by_all) + added_later * _by_count(q.horizon)
    seconds = (work + missed) / np.maximum(_by_count(q.all) + added_later, 1e-9) + _by_count(q.pause)
    for workers, missed in ((q.running, 0 * q.running), (q.ordered, missed_by_ordered), (q.all, missed_by_all)):
        by_these = (work + _by_count(missed)) / _by_count(np.maximum(workers, 1e-9))
        seconds = np.where(_by_count(workers > 0), np.minimum(seconds, by_these), seconds)
    return np.asarray(seconds + _by_count(q.pause * q.changed))


def _by_count(array: NDArray[Any]) -> NDArray[Any]:
    """[queue, count] as [queue, rate, message, count]."""
    return array[:, None, None, :]


def _rate_weights(tuning: QueueTuning) -> Floats:
    weights = np.array([1.0, 1.0, tuning.peak_weight])
    return np.asarray(weights / weights.sum())


def _busy_workers(q: _Queues, tuning: QueueTuning) -> Floats:
    """The mean over the horizon."""
    backlog = np.maximum(q.work + q.loads * q.sample_age - q.served, 0)
    supply = q.loads + backlog / q.horizon
    return np.asarray(_rate_weights(tuning) @ np.minimum(q.all[:, None, :], supply[:, :, None]))


def _wasted_by_change(q: _Queues, tuning: QueueTuning) -> Floats:
    """Workers that are paid for while they start or pause, as a mean over the time that the count will stand."""
    change = q.counts - q.baseline
    starts = np.maximum(change, 0) + np.maximum(-change, 0) * tuning.stop_cost_startups
    stands_seconds = np.maximum(tuning.stands_horizons * q.horizon, q.work / np.maximum(q.all, 1))
    return np.asarray((starts * q.startup + q.pause * q.changed * q.counts) / stands_seconds)
