"""Learn how each objective's latency rises as an engine gets busier.

The *slowdown* of an engine is 1 / (1 - busy share). The step's costs give each signal's mean in an idle engine, and

    log(latency / that mean) = level + slope * log(slowdown)

In theory the mean time between tokens has level 0 and slope 1. Percentiles, bursts of long prompts and engines that
are not linear all depart from that, so both numbers are learned, mostly from the windows that are near the objective.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, get_args

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.kalman import correct, loosen
from apportion_models.kinds.tokens.tuning import ResponseTuning
from apportion_models.specs.app import MAX_OBJECTIVES
from apportion_models.specs.curve import Signal

# A window's log latency never strays from the model by less than this.
_LEAST_DEVIATION = 0.005
# The first guess of the mean time between tokens is this many times as good as that of any other measure.
_THEORY_FACTOR = 5
_WAITED_DEVIATIONS = 2


def _measure_of(sla: Sla) -> tuple[float, float]:
    return get_args(Signal).index(sla.spec.signal) + 1, sla.quantile or 0.0


def _first_guess(sla: Sla) -> tuple[float, float]:
    """The level and the slope."""
    if sla.spec.signal == "InterTokenLatency":
        # Most steps read no prompt, so a percentile starts at the mean and then rises faster.
        return 0.0, max(sla.tail_factor, 1) ** 0.5
    return float(np.log(max(sla.tail_factor, 0.5))), 1.2 if sla.spec.signal == "TimeToFirstToken" else 1.0


class Window(NamedTuple):
    """What one tick shows. The arrays are [app, objective], or broadcast to that."""

    log_latency: Floats
    """Over the mean of an idle engine, as is the next."""
    log_objective: Floats
    log_slowdown: Floats
    requests: Floats
    telling: Flags
    may_have_waited: Flags
    """For a place in a full engine. If the latency is then far above the line, that is not the line's to explain."""


@dataclass
class Response:
    """The first two axes are the app and the objective."""

    measures: Floats
    """[app, objective, 2]: the signal and the quantile that the rest is about. A new target changes neither."""
    lines: Floats
    """[app, objective, 2]: the level and the slope."""
    covariance: Floats
    first_covariance: Floats
    bias: Floats
    variance: Floats
    """Of the log latency of a window with very many requests, about the line."""
    windows_seen: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        shape = apps, MAX_OBJECTIVES
        pairs, squares = np.zeros((2, *shape, 2)), np.zeros((2, *shape, 2, 2))
        return cls(pairs[0], pairs[1] + 1, squares[0], squares[1], np.zeros(shape), np.ones(shape), np.zeros(shape))

    def follow(self, objectives: Sequence[Sequence[Sla]], tuning: ResponseTuning) -> None:
        """Start afresh wherever an objective measures something else than what was learned in its place."""
        for app, own in enumerate(objectives):
            for place, sla in enumerate(own):
                if tuple(self.measures[at := (app, place)]) == _measure_of(sla):
                    continue
                in_theory = sla.spec.signal == "InterTokenLatency" and sla.quantile is None
                closeness = _THEORY_FACTOR**2 if in_theory else 1
                first = np.diag([tuning.level_deviation**2, tuning.slope_deviation**2]) / closeness
                self.measures[at], self.lines[at] = _measure_of(sla), _first_guess(sla)
                self.covariance[at], self.first_covariance[at] = 0.99 * first, first
                self.bias[at], self.windows_seen[at] = 0, 0
                self.variance[at] = tuning.first_deviation**2 / closeness

    def learn(self, window: Window, timing: Timing, tuning: ResponseTuning) -> None:
        gradient = np.ones_like(self.lines)
        gradient[..., 1] = window.log_slowdown
        error = window.log_latency - (self.lines * gradient).sum(axis=2)
        from_knee = window.log_slowdown - np.maximum(self.log_slowdown_at(window.log_objective), 0)
        # A window that is late tells of the knee, however far off the line puts that.
        from_knee *= (from_knee > 0) | (window.log_latency < window.log_objective)
        variance = self.variance * (1 + tuning.steady_requests / window.requests)
        waited = window.may_have_waited & (error > _WAITED_DEVIATIONS * np.sqrt(variance))
        windows = (window.telling & ~waited) / timing.ticks_per_window
        near = windows / (1 + (from_knee / tuning.nearness) ** 2)
        deviations = correct(self.lines, self.covariance, gradient, error, variance, near)
        drift = tuning.drift_per_window**2 * np.eye(2)
        loosen(self.covariance, self.bias, deviations, windows, drift, self.first_covariance)
        np.maximum(self.lines[..., 1], tuning.least_slope, out=self.lines[..., 1])

        self.windows_seen += near
        # An error that keeps its sign is the line's, and will be corrected.
        scatter = (deviations - self.bias * (np.abs(self.bias) > 1)) ** 2
        self.variance *= 1 + near / np.minimum(self.windows_seen + 5, tuning.deviation_windows) * (scatter - 1)
        np.maximum(self.variance, _LEAST_DEVIATION**2, out=self.variance)

    def log_slowdown_at(self, log_latency: Floats) -> Floats:
        return np.asarray((log_latency - self.lines[..., 0]) / self.lines[..., 1])

    def chance_deviation(self, requests: Floats, tuning: ResponseTuning) -> Floats:
        """How far chance moves an interval's latency, in log slowdown. `requests` are those of a window."""
        deviation = np.sqrt(self.variance * (1 + tuning.steady_requests / requests)) * tuning.interval_factor
        return np.asarray(deviation / self.lines[..., 1])
