"""Judge how far each app's data can be trusted, and turn it into the arrays that models take."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints
from apportion_models.curves.interface import Signals
from apportion_models.domain.observation import App, RequestReading, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import (
    Reason,
)
from apportion_models.domain.timing import Timing

# Ticks further apart than this many intervals leave a gap: what happened in between is unknown.
GAP_INTERVALS = 3
DEFAULT_STARTUP_INTERVALS = 4
# A change of pods shows in the readings for this long: one window to warm up, and one to leave the window.
UNSETTLED_WINDOWS = 2
_NO_TRAFFIC = RequestReading(0.0)


class DataQuality(NamedTuple):
    problem: Problem | None = None
    """Nothing can be decided."""
    partial: Problem | None = None
    """The reading may be too low: enough to grow on, not to shrink on or to learn from."""
    settled: bool = False
    """A whole window of complete data has passed since the start, or since the last doubt."""


@dataclass(slots=True)
class TrafficHistory:
    """One app's recent data quality."""

    timing: Timing
    _ready: deque[int] = field(default_factory=deque)
    _usual_samples: float = 0.0
    _complete_since: float = math.inf
    _last_tick: float = -math.inf

    def assess(self, app: App, now: float) -> DataQuality:
        if not 0 <= now - self._last_tick <= GAP_INTERVALS * self.timing.interval_seconds:
            self._complete_since = math.inf
            self._ready.clear()
        self._last_tick = now
        self._ready.append(app.workload.ready)
        if len(self._ready) > UNSETTLED_WINDOWS * self.timing.ticks_per_window + 1:
            self._ready.popleft()

        problem = app.problem
        if problem is None and app.reading is not None and (flaw := app.reading.flaw()):
            problem = Problem(Reason.INVALID_DATA, f"The metrics cannot be right: {flaw}.")
        partial = self._shortfall(app.reading, app.workload) if app.reading and not problem else None
        self._complete_since = math.inf if problem or partial else min(self._complete_since, now)
        return DataQuality(problem, partial, now - self._complete_since >= self.timing.window_seconds)

    def _shortfall(self, reading: RequestReading, workload: Workload) -> Problem | None:
        if workload.replicas and not workload.ready:
            # A Service then sends them nothing, so an outage would read as an idle app.
            return Problem(Reason.NO_READY_PODS, "No pod is Ready, so its traffic says nothing about its demand.")
        if reading.samples is not None:
            # The usual number fades, so that a longer scrape interval is accepted in the end.
            fading = 1 - 1 / (30 * self.timing.ticks_per_window)
            self._usual_samples = max(self._usual_samples * fading, reading.samples)
            if reading.samples < min(0.75 * self._usual_samples, self._usual_samples - 1):
                return Problem(Reason.PARTIAL_DATA, "The window holds fewer scrapes than usual, so rates may read low.")
        if reading.silent_pods and reading.requests_per_second > 0:
            return Problem(Reason.PARTIAL_DATA, "Some Ready pods have no series. Check Prometheus' targets.")
        return None

    def signals_row(self, app: App, quality: DataQuality) -> tuple[float, ...]:
        reading = app.reading if app.reading and not quality.problem else _NO_TRAFFIC
        ready, serving = app.workload.ready, reading.reporting_pods
        if serving is None:
            in_window = list(self._ready)[-round(self.timing.ticks_per_window) - 1 :]
            serving = sum(in_window) / len(in_window)
        serving = max(serving, 1.0)
        # Pods that Prometheus does not see are taken to carry as much as those that it does.
        unseen = 1 + reading.silent_pods / serving
        latest = reading.latest_requests_per_second
        change = max(self._ready) - min(self._ready)
        added = change and sum(max(later - earlier, 0) for earlier, later in pairwise(self._ready))
        return (
            quality.problem is None,
            quality.problem is None and quality.partial is None,
            reading.requests_per_second * unseen,
            (reading.requests_per_second if latest is None else latest) * unseen,
            reading.failed_share,
            reading.successes_per_second / serving,
            reading.mean_latency_seconds or 0.0,
            reading.latency_seconds or 0.0,
            reading.customers or 0.0,
            serving,
            change / max(ready, 1),
            added / max(ready, 1),
            ready,
            startup_seconds(app, self.timing),
        )


def startup_seconds(app: App, timing: Timing) -> float:
    known = app.spec.startup_seconds or app.workload.startup_seconds
    return DEFAULT_STARTUP_INTERVALS * timing.interval_seconds if known is None else known


def gather_signals(rows: Sequence[tuple[float, ...]] | Floats, baseline: Ints, prices: Floats) -> Signals:
    """Stack the apps' `signals_row`s, which follow the order of the fields of `Signals`."""
    usable, complete, *measures = np.array(rows, dtype=float).T
    columns: list[Any] = [usable > 0, complete > 0, *measures, baseline, prices]
    return Signals(*columns)
