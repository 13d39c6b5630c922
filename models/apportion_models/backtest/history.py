"""One app's past, as Prometheus remembers it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.learned.twin import trailing_minima
from apportion_models.domain.observation import App, startup_seconds
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.requests.reading import RequestReading

MAX_STARTUP_TICKS = 80
MIN_REQUESTS = 20
# A pod that is not Ready after this many start-up times was most likely Pending, and held no capacity.
PENDING_STARTUPS = 1.5
# Readings may come this many ticks later than the count of pods.
MAX_LAG_TICKS = 3
# A pod's speed may drift from one stretch of this many windows to the next.
DRIFT_WINDOWS = 60


class Windows(NamedTuple):
    """One entry for each reading. NaN where there is none."""

    mean_seconds: Floats
    latency_seconds: Floats
    """For a queue, the age of the oldest message that waits."""
    failed_share: Floats
    """For demand, the share of the needed replicas that were missing."""

    def late(self, sla: Sla) -> Flags:
        """Under an objective, losing half of the curve's range is the same as missing it."""
        value = sla.with_failures(np.nan_to_num(self.latency_seconds), np.nan_to_num(self.failed_share))
        return np.asarray(sla.worst_and_best[1] - value >= sla.range_per_hour / 2)


@dataclass(frozen=True)
class PodHistory:
    """What is known of an app of any kind. Arrays have an entry for each tick, which is NaN where nothing is known."""

    app: App
    timing: Timing
    start: float
    replicas: Floats
    ready: Floats
    stride: int
    """The ticks in a window."""

    @cached_property
    def windows(self) -> Windows:
        return Windows(*np.full((3, len(self.ready) // self.stride), np.nan))

    @cached_property
    def known(self) -> Flags:
        """The windows with a reading, a load and a count of pods."""
        whole = np.isfinite(self.by_window(self.load + self.replicas + self.ready)).all(axis=1)
        return np.asarray(whole & np.isfinite(self.windows.failed_share))

    @cached_property
    def unchanged(self) -> Flags:
        """The windows whose pods have all been Ready since the window before."""
        span = [2 * self.stride + MAX_LAG_TICKS]
        fewest, most = trailing_minima(self.ready, span)[0], -trailing_minima(-self.ready, span)[0]
        return np.asarray(((fewest == most) & (most > 0))[self.stride - 1 :: self.stride])

    @property
    def load(self) -> Floats:
        """In the kind's own unit."""
        return np.full(len(self.ready), np.nan)

    @property
    def gpus(self) -> int:
        """Those of one replica, whether its pods request or claim them."""
        return sum(amount for name, amount in self.app.workload.size.items() if "gpu" in name)

    @property
    def window_hours(self) -> float:
        return self.stride * self.timing.interval_seconds / 3600

    @property
    def has_readings(self) -> bool:
        return bool(np.isfinite(self.load).any())

    def since(self, window: int) -> Self:
        tick, values = window * self.stride, ((field.name, getattr(self, field.name)) for field in fields(self))
        series: dict[str, Any] = {name: value[tick:] for name, value in values if isinstance(value, np.ndarray)}
        return replace(self, start=self.start + tick * self.timing.interval_seconds, **series)

    def for_objective(self, place: int) -> Self:
        """The same past, for an app that has only this one of its objectives."""
        return replace(self, app=replace(self.app, objectives=(self.app.objectives[place],)))

    def by_window(self, series: Floats) -> Floats:
        """[window, tick within it]"""
        return series.reshape(-1, self.stride)

    def only_known(self, by_window: Floats) -> Floats:
        return np.where(self.known, by_window, np.nan)

    def first_replicas(self, tick: int) -> float:
        """The count that a replay from this tick begins with."""
        ahead = np.roll(self.paid_pods, -tick)
        return float(ahead[np.isfinite(ahead)][0])

    @cached_property
    def startup_ticks(self) -> int:
        """The delay by which Ready pods follow the count, if the history shows one."""
        declared = max(round(startup_seconds(self.app, self.timing) / self.timing.interval_seconds), 1)
        if self.app.spec.startup_seconds or not (self.ready < self.replicas).any():
            return declared
        delayed = trailing_minima(self.replicas, range(MAX_STARTUP_TICKS))
        return 1 + int(np.argmax([(ready == self.ready).sum() for ready in delayed]))

    @cached_property
    def startup_seconds(self) -> float:
        """By Little's law: the pods that are starting, over the rate at which they start."""
        added = np.nansum(np.maximum(np.diff(self.paid_pods), 0))
        if self.app.spec.startup_seconds or not (added and (self.ready < self.paid_pods).any()):
            return startup_seconds(self.app, self.timing)
        ticks = np.nansum(np.maximum(self.paid_pods - self.ready, 0)) / added
        return float((ticks + 0.5) * self.timing.interval_seconds)

    @cached_property
    def paid_pods(self) -> Floats:
        (soon,) = trailing_minima(-self.ready[::-1], [math.ceil(PENDING_STARTUPS * self.startup_ticks)])
        return np.asarray(np.fmin(self.replicas, -soon[::-1]))


@dataclass(frozen=True)
class History(PodHistory):
    """The past of an app that serves requests."""

    requests_per_second: Floats
    """Over the interval that ends at the tick."""
    readings: Sequence[RequestReading | None]
    """One at the last of every `stride` ticks."""

    @property
    def load(self) -> Floats:
        return self.requests_per_second

    @cached_property
    def windows(self) -> Windows:
        rows = [
            (r.mean_latency_seconds or math.nan, r.latency_seconds or math.nan, r.failed_share)
            if r
            else (math.nan,) * 3
            for r in self.readings
        ]
        return Windows(*np.array(rows).reshape(-1, 3).T)

    def since(self, window: int) -> Self:
        return replace(super().since(window), readings=self.readings[window:])

    def for_objective(self, place: int) -> Self:
        judged = [reading and reading.for_objectives(self.app.objectives)[place] for reading in self.readings]
        return replace(super().for_objective(place), readings=judged)

    @cached_property
    def busy(self) -> Flags:
        """The known windows with enough successes for their latency to mean something."""
        requests = self.by_window(self.requests_per_second).mean(axis=1) * self.timing.window_seconds
        return np.asarray(self.known & (requests >= MIN_REQUESTS) & np.isfinite(self.windows.mean_seconds))


def around(series: Floats, reach: int) -> Floats:
    """The sum of each entry and so many on either side."""
    return np.convolve(series, np.ones(2 * reach + 1))[reach : reach + len(series)]


def drifting_median(measured: Floats, positions: Floats) -> Floats:
    """At each of the windows that were measured, a line through the medians of stretches of them."""
    stretches = max(len(measured) // DRIFT_WINDOWS, 1)
    whole = len(measured) // stretches * stretches
    middles, medians = (np.median(row[:whole].reshape(stretches, -1), axis=1) for row in (positions, measured))
    return np.asarray(np.interp(positions, middles, medians))
