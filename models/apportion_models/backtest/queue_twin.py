"""Fit a worker's rate to a queue's history, test it there, and replay the recorded arrivals under other counts.

It shares nothing with the policy's own estimate of that rate, which is what a backtest is to judge.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.backtest.history import Windows, around
from apportion_models.backtest.queue_history import QueueHistory, ever_shown
from apportion_models.backtest.twin import (
    MAX_LATENCY_ERROR,
    AppTwin,
    FitCheck,
    Glimpse,
    Replayed,
    SingleAppWorld,
)
from apportion_models.curves.learned.twin import trailing_minima
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.queue.reading import QueueReading

# A rate needs a backlog that kept the workers busy for this many windows, and for this many messages.
MIN_BUSY_WINDOWS, MIN_BUSY_MESSAGES = 5, 50
# Partitions keep all workers busy if the mean one has this share of the worst one's backlog.
EVEN_BACKLOG_SHARE = 0.7
# Completions are counted a little late, so a window in which workers came or went has only this weight.
CHANGING_WEIGHT = 0.1
# The rate may drift, and is taken from this many windows around each moment.
RATE_WINDOWS = 60
# Workers that finish nothing in a window that should have had this many messages have stalled.
STALLED_MESSAGES = 10
# Where history has counts this factor apart, each of the many workers must do this share of what each of the few did.
COMPARED_FACTOR, MIN_SCALING_SHARE = 1.5, 0.7
# A wait below this share of the objective says nothing about the fit.
TELLING_WAIT_SHARE = 0.1


@dataclass(frozen=True)
class QueueTwin(AppTwin):
    """Workers that each finish messages at one rate, oldest first. Partitions get equal shares of the arrivals."""

    history: QueueHistory
    worker_rates: Floats
    """Messages per second at each tick. It is 0 where the real workers had stalled, which a replay meets too."""
    usual_rate: float
    held_per_worker: float
    busy: Flags
    """The ticks that it was fitted on."""

    @cached_property
    def windows(self) -> Windows:
        """What it makes of the replicas that really ran.

        It starts again from the real backlog after a gap, and while there are no workers. The last of them went because
        the real queue was empty, so one message too many in the twin would wait for hours.
        """
        history, messages = self.history, _Messages(self, 0)
        known = np.isfinite(history.load + history.ready)
        for tick, ready in enumerate(np.nan_to_num(history.ready).astype(int).tolist()):
            afresh = known[tick] and not (ready and tick and known[tick - 1])
            messages.advance(tick, ready, history.unfinished[tick] if afresh else None)
        return history.windows_with(messages.judged_backlog)

    def fit_check(self) -> FitCheck:
        """Its error is a share of the real wait, or of the objective if that is longer."""
        known, objective = self.history.known, self.sla.middle_seconds
        both = self.history.windows, self.windows
        actual, own = (windows.latency_seconds[known] for windows in both)
        errors = (np.abs(own - actual) / np.maximum(actual, objective))[
            np.maximum(actual, own) > TELLING_WAIT_SHARE * objective
        ]
        late = (int((self.late(windows) & known).sum()) for windows in both)
        return FitCheck(float(np.median(errors)) if len(errors) else 0.0, *late)

    def doubt(self) -> Problem | None:
        if problem := _poor_scaling(self.history, self.busy):
            return problem
        if (check := self.fit_check()).latency_error > MAX_LATENCY_ERROR:
            return Problem(
                Reason.POOR_FIT,
                f"The twin's wait is typically {check.latency_error:.0%} off. Messages may differ much in cost, be "
                "retried or purged, or fall unevenly on partitions.",
            )
        return check.late_gap(int(self.history.known.sum()))

    def beyond_history_share(self, replayed: Replayed) -> float:
        """A dependency may not bear more busy workers than it ever had."""
        history = self.history
        beyond = history.by_window(replayed.replicas).mean(axis=1) > history.ready[self.busy].max()
        return float(beyond[history.known].mean())


def fit_queue(history: QueueHistory) -> QueueTwin | Problem:
    sla, stride, seconds = history.app.sla, history.stride, history.timing.interval_seconds
    assert sla is not None
    if not ever_shown(history.finished_per_second):
        return Problem(
            Reason.TOO_LITTLE_HISTORY,
            "Its history has a backlog, but neither arrivals nor completions, so it cannot show a worker's rate. Set "
            "spec.metrics.queue.completionsPerSecond or arrivalsPerSecond.",
        )
    finished, workers, busy = np.nan_to_num(history.finished_per_second), _workers(history), _all_busy(history)
    working = busy & (finished > 0)
    expected = workers * stride * seconds * finished[working].sum() / max(workers[working].sum(), 1)
    idle = busy & ~working & (expected >= STALLED_MESSAGES)
    # A stall began a window before its rate reached 0, and the rate takes as long to recover.
    busy &= around(idle.astype(float), stride) == 0
    stalled = trailing_minima(-idle[::-1].astype(float), [stride - 1])[0][::-1] < 0
    if (windows := busy.sum() // stride) < MIN_BUSY_WINDOWS or finished[busy].sum() * seconds < MIN_BUSY_MESSAGES:
        return Problem(
            Reason.TOO_LITTLE_HISTORY,
            f"A worker's rate shows only while a backlog keeps all workers busy. That was so in {windows} windows, "
            f"with {max(finished[busy].sum(), 0) * seconds:.0f} messages. A twin needs {MIN_BUSY_WINDOWS} and "
            f"{MIN_BUSY_MESSAGES}.",
        )

    weights = busy * np.where(_steady(history), 1, CHANGING_WEIGHT) * seconds
    messages, worker_seconds = finished * weights, workers * weights
    usual = float(max(messages.sum(), 1) / worker_seconds.sum())
    # The usual rate counts for some messages too, so that a few nearby ones do not decide.
    near_messages, near_seconds = (around(each, RATE_WINDOWS * stride // 2) for each in (messages, worker_seconds))
    rates = (np.maximum(near_messages, 0) + MIN_BUSY_MESSAGES) / (near_seconds + MIN_BUSY_MESSAGES / usual)
    held = np.median(np.nan_to_num(history.in_flight[busy]) / history.ready[busy])
    return QueueTwin(history, sla, rates * ~stalled, usual, max(float(held), 1.0), busy)


def _workers(history: QueueHistory) -> Floats:
    """The mean that could take messages, over the window that ends at each tick."""
    able = np.minimum(np.nan_to_num(history.ready), history.partitions or np.inf)
    shares = np.convolve(np.ones(history.stride), [0.5, 0.5]) / history.stride
    return np.convolve(able, shares)[: len(able)]


def _all_busy(history: QueueHistory) -> Flags:
    """The ticks that end a window in which the backlog was always too long to run out between two samples."""
    taken = np.maximum(history.finished_per_second, 0) * history.timing.interval_seconds
    if not ever_shown(history.in_flight):
        taken = taken + history.ready
    long = (history.backlog > taken) & (history.backlog >= EVEN_BACKLOG_SHARE * history.judged_backlog)
    lasting = trailing_minima((long & (history.ready > 0)).astype(float), [history.stride])[0] > 0
    lasting[: history.stride] = False
    return lasting


def _steady(history: QueueHistory) -> Flags:
    fewest, most = (sign * trailing_minima(sign * history.ready, [history.stride + 2])[0] for sign in (1, -1))
    return np.asarray(fewest == most)


def _poor_scaling(history: QueueHistory, busy: Flags) -> Problem | None:
    """The twin takes twice the workers to finish twice as much, so history must not show otherwise."""
    steady = busy & _steady(history)
    workers, finished = _workers(history)[steady], history.finished_per_second[steady]
    if not len(workers) or workers.max() < COMPARED_FACTOR * workers.min():
        return None
    many = workers > math.sqrt(workers.min() * workers.max())
    if min(finished[side].sum() for side in (~many, many)) * history.timing.interval_seconds < 2 * MIN_BUSY_MESSAGES:
        return None
    of_few, of_many = (finished[side].sum() / workers[side].sum() for side in (~many, many))
    if of_many >= MIN_SCALING_SHARE * of_few:
        return None
    return Problem(
        Reason.POOR_FIT,
        f"A busy worker finished {of_few:.3g} messages/s as one of {workers[~many].mean():.0f}, but {of_many:.3g} as "
        f"one of {workers[many].mean():.0f}. Something other than the workers limits this queue.",
    )


class _Messages:
    """The twin's queue, with a record of each tick."""

    def __init__(self, twin: QueueTwin, first_tick: int) -> None:
        self._twin, history = twin, twin.history
        self._arrivals = np.diff(history.arrived, prepend=0)
        self._lines = np.zeros(history.partitions or 1)
        """The unfinished messages of each partition."""
        self._ready = 0
        self._lag_includes_held = bool(history.partitions) and not ever_shown(history.in_flight)
        if first_tick:
            self._lines += np.nan_to_num(history.unfinished[first_tick - 1]) / len(self._lines)
        self.backlog, self.judged_backlog, self.in_flight, self.finished = np.zeros((4, len(history.ready)))

    def advance(self, tick: int, ready: int, leaving: float | None = None) -> None:
        """Workers go at the start of an interval, and come within it. It ends with `leaving` messages, if given."""
        twin, lines = self._twin, self._lines
        lines += self._arrivals[tick] / len(lines)
        workers = (self._workers(min(self._ready, ready)) + self._workers(ready)) / 2
        # Two workers cannot share a message.
        workers *= min(_whole(lines.sum()) / (workers.sum() or 1), 1)
        each = twin.worker_rates[tick] * twin.history.timing.interval_seconds
        done = np.minimum(lines, workers * each)
        lines[:] = lines - done if leaving is None else leaving / len(lines)
        unfinished, finished, self._ready = _whole(lines.sum()), done.sum(), ready
        able = min(ready, twin.history.partitions or ready)
        held = 0 if self._lag_includes_held else min(unfinished, round(twin.held_per_worker * able))
        backlog = self.backlog[tick] = unfinished - held
        self.judged_backlog[tick] = backlog * lines.max() / lines.mean() if backlog else 0
        # Workers that keep up hold messages too, although none is left over at the end of the interval.
        self.in_flight[tick] = max(held, round(min(finished / each, able)) if each else 0)
        self.finished[tick] = finished

    def _workers(self, ready: int) -> Floats:
        """How many work on each partition. One that has several spends most time on those that are furthest behind."""
        if not (partitions := self._twin.history.partitions) or not ready:
            return np.full(len(self._lines), float(ready))
        readers = np.arange(partitions) % ready
        return np.asarray(self._lines / np.maximum(np.bincount(readers, self._lines)[readers], 1e-9))


def _whole(messages: float) -> int:
    return math.ceil(messages - 1e-6)


class QueueWorld(SingleAppWorld):
    """Shows the decider only the figures that the real broker showed, and as late."""

    def __init__(self, twin: QueueTwin, first_tick: int) -> None:
        super().__init__(twin.history, first_tick)
        history = self._history = twin.history
        self._first_tick, self._messages = first_tick, _Messages(twin, first_tick)
        self._messages.advance(first_tick, self._pods(first_tick)[1])
        self._late_ticks = int(np.nanmedian(history.delay_seconds) // history.timing.interval_seconds)
        figures = "in_flight", "published_per_second", "completions_per_second", "wait_seconds"
        self._shown = [name for name in (*figures, "worst_partition_backlog") if ever_shown(getattr(history, name))]

    def advance(self, tick: int) -> list[Glimpse]:
        replicas, ready = self._pods(tick)
        if tick > self._first_tick:
            self._messages.advance(tick, ready)
        return [Glimpse(replicas, ready, self._reading(tick) if self._history.load[tick] >= 0 else None)]

    def _reading(self, now: int) -> QueueReading | None:
        history, messages, seconds = self._history, self._messages, self._history.timing.interval_seconds
        # The backlog that the replay starts with did not arrive in its first window.
        if (tick := now - self._late_ticks) - history.stride < self._first_tick:
            return None
        before, window_seconds = tick - history.stride, history.stride * seconds
        figures = {
            "in_flight": messages.in_flight[tick],
            "published_per_second": (history.arrived[tick] - history.arrived[before]) / window_seconds,
            "completions_per_second": messages.finished[before + 1 : tick + 1].sum() / window_seconds,
            "wait_seconds": history.oldest_seconds(tick, messages.judged_backlog[tick]),
            "worst_partition_backlog": _whole(messages.judged_backlog[tick] / (history.partitions or 1)),
        }
        shown: dict[str, Any] = {name: float(figures[name]) for name in self._shown}
        backlog, delay_seconds = float(messages.backlog[tick]), self._late_ticks * seconds
        return QueueReading(backlog, partitions=history.partitions, delay_seconds=delay_seconds, **shown)

    def results(self) -> list[Replayed]:
        history, replicas = self._history, self._replicas
        windows = history.windows_with(self._messages.judged_backlog)
        return [Replayed(replicas, history.load / np.maximum(replicas, 1), windows)]
