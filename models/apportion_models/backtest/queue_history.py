"""A queue's past: how many messages had arrived by each tick, and how long the oldest had waited."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.backtest.history import PodHistory, Windows
from apportion_models.curves.learned.twin import trailing_minima
from apportion_models.kinds.queue.reading import QueueReading

# Of partitions that are equally far behind, the longest has about this many standard deviations more messages.
CHANCE_DEVIATIONS = 1.5


@dataclass(frozen=True)
class QueueHistory(PodHistory):
    """The past of an app that takes messages from a queue. The arrays are the fields of its `QueueReading`s."""

    backlog: Floats
    in_flight: Floats
    published_per_second: Floats
    completions_per_second: Floats
    wait_seconds: Floats
    worst_partition_backlog: Floats
    delay_seconds: Floats
    partitions: int | None
    """The newest figure."""

    @classmethod
    def of(cls, pods: PodHistory, readings: Sequence[QueueReading | None]) -> Self:
        """There is a reading for each tick."""
        names = ("backlog", "in_flight", "published_per_second", "completions_per_second", "wait_seconds")
        series: dict[str, Any] = {
            name: np.array([reading and getattr(reading, name) for reading in readings], dtype=float)
            for name in (*names, "worst_partition_backlog", "delay_seconds")
        }
        partitions = next((reading.partitions for reading in reversed(readings) if reading), None)
        common = pods.app, pods.timing, pods.start, pods.replicas, pods.ready, pods.stride
        return cls(*common, partitions=partitions, **series)

    @property
    def has_readings(self) -> bool:
        return ever_shown(self.backlog)

    @cached_property
    def unfinished(self) -> Floats:
        return np.asarray(self.backlog + np.nan_to_num(self.in_flight))

    @cached_property
    def finished_per_second(self) -> Floats:
        """Over the window that ends at each tick. Where the broker does not show it, it is what did not pile up."""
        if not ever_shown(self.completions_per_second):
            earlier = np.concatenate([np.full(self.stride, np.nan), self.unfinished])[: -self.stride]
            growth = np.nan_to_num(self.unfinished - earlier) / (self.stride * self.timing.interval_seconds)
            return np.asarray(self.published_per_second - growth)
        # A counter may go with the last worker, and come only some time after the first.
        fewest, least = (trailing_minima(series, [2 * self.stride])[0] for series in (self.ready, self.unfinished))
        expected = ((fewest > 0) & (least > 0)) | np.isnan(self.backlog)
        return np.where(expected, self.completions_per_second, np.nan_to_num(self.completions_per_second))

    @cached_property
    def arrived(self) -> Floats:
        """The whole messages that had come by each tick. Those of a gap are known only by the backlog that it left."""
        seconds, shift = self.timing.interval_seconds, self.stride // 2
        known = np.isfinite(self.unfinished)
        unfinished = np.nan_to_num(self.unfinished[np.maximum.accumulate(np.arange(len(known)) * known)])
        growth = np.diff(unfinished, prepend=0)
        # A rate describes the middle of its window.
        counted = self.finished_per_second if ever_shown(self.completions_per_second) else self.published_per_second
        flow = np.pad(np.nan_to_num(counted)[shift:], (0, shift), "edge") * seconds * known
        if not ever_shown(self.completions_per_second):
            return _whole_totals(np.where(np.append(False, known[:-1]), flow, np.maximum(growth, 0)))
        # What was finished plus what piled up shows a burst in its own tick, where a rate would spread it. The two may
        # be out of step by a window's work, which is set against what follows. A greater fall was a purge.
        busiest, most = (-trailing_minima(-np.nan_to_num(each), [self.stride])[0] for each in (flow, self.ready))
        steps = list(zip((flow + growth).tolist(), (self.stride * busiest + most).tolist(), strict=True))
        owed = accumulate(steps, lambda owed, step: min(max(owed - step[0], 0), step[1]), initial=0.0)
        return _whole_totals(np.maximum(flow + growth - list(owed)[:-1], 0))

    @cached_property
    def load(self) -> Floats:
        """The messages that arrived each second."""
        seen = np.isfinite(self.backlog + self.finished_per_second)
        return np.where(seen, np.diff(self.arrived, prepend=0) / self.timing.interval_seconds, np.nan)

    @cached_property
    def judged_backlog(self) -> Floats:
        """What the backlog would be if every partition were as far behind as the worst."""
        worst = self.worst_partition_backlog
        return np.fmax(self.backlog, (worst - CHANCE_DEVIATIONS * np.sqrt(worst)) * (self.partitions or 1))

    @cached_property
    def windows(self) -> Windows:
        shown = self.wait_seconds[self.stride - 1 :: self.stride]
        waits = np.where(np.isfinite(shown), shown, self.windows_with(self.judged_backlog).latency_seconds)
        return _windows_of(waits)

    def windows_with(self, backlog: Floats) -> Windows:
        """Each window is judged at its last tick."""
        ticks = range(self.stride - 1, len(backlog), self.stride)
        waits = np.array([self.oldest_seconds(tick, backlog[tick]) for tick in ticks])
        return _windows_of(waits)

    def oldest_seconds(self, tick: int, backlog: float) -> float:
        """The age of the first of so many messages, where first in is first out."""
        if not backlog >= 0.5:
            return math.nan if math.isnan(backlog) else 0.0
        arrived = self.arrived
        if (number := arrived[tick] - backlog + 0.5) <= arrived[0]:
            return tick * self.timing.interval_seconds
        came = int(arrived.searchsorted(number))
        earlier = (arrived[came] - number) / (arrived[came] - arrived[came - 1])
        return float((tick - came + earlier) * self.timing.interval_seconds)


def _whole_totals(messages: Floats) -> Floats:
    return np.asarray(np.floor(np.cumsum(messages) + 0.5))


def _windows_of(waits_seconds: Floats) -> Windows:
    return Windows(waits_seconds, waits_seconds, np.where(np.isnan(waits_seconds), np.nan, 0.0))


def ever_shown(series: Floats) -> bool:
    return bool(np.isfinite(series).any())
