"""What a latency, a share of failures or a replica count is worth under an SLACurve."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from apportion_models.arrays import Floats
from apportion_models.domain.digest import digest
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.units import format_duration

# Enough that uncertainty about load, not the steps, is what shapes a value curve.
SMOOTH_STEPS = 12
SIGNALS_IN_WORDS = {
    "Latency": "latency",
    "TimeToFirstToken": "time to first token",
    "InterTokenLatency": "time between tokens",
}


@dataclass(frozen=True)
class Sla:
    """One objective of an app: an SLACurve's spec, with the arithmetic that it implies."""

    spec: SLACurveSpec

    @cached_property
    def digest(self) -> str:
        """A trained model keeps this, to notice that its app's objective has changed."""
        return digest(self.spec)

    @cached_property
    def is_step(self) -> bool:
        return self.spec.objective is not None

    @cached_property
    def is_batch(self) -> bool:
        return self.spec.batch is not None

    @cached_property
    def judges_tokens(self) -> bool:
        return self.spec.signal != "Latency"

    @property
    def quantile(self) -> float | None:
        """The judged percentile as a share, or None for the mean."""
        return None if self.spec.percentile is None else self.spec.percentile / 100

    @property
    def statistic(self) -> str:
        return "mean" if self.spec.percentile is None else f"p{self.spec.percentile:g}"

    @property
    def measure(self) -> str:
        """What is judged, in words, such as "p95 time to first token"."""
        return f"{self.statistic} {SIGNALS_IN_WORDS[self.spec.signal]}"

    @cached_property
    def tail_factor(self) -> float:
        """The judged latency over the mean, were latency exponential, as time in a queue tends to be."""
        return 1.0 if self.quantile is None else -math.log1p(-self.quantile)

    @cached_property
    def worst_and_best(self) -> tuple[float, float]:
        if self.spec.objective:
            return -self.spec.objective.penalty_per_hour, 0.0
        if self.spec.sigmoid:
            return self.spec.sigmoid.worst_per_hour, self.spec.sigmoid.best_per_hour
        _, values = self._points
        return float(values.min()), float(values.max())

    @cached_property
    def range_per_hour(self) -> float:
        worst, best = self.worst_and_best
        return best - worst

    @cached_property
    def _points(self) -> tuple[Floats, Floats]:
        pairs: list[tuple[float, float]] = [(p.replicas, p.value_per_hour) for p in self.spec.batch or ()]
        pairs += [(p.latency_seconds, p.value_per_hour) for p in self.spec.points or ()]
        table = np.array(pairs, dtype=float)
        return table[:, 0], table[:, 1]

    def at_replicas(self, replicas: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(replicas, dtype=float), *self._points))

    def at_latency(self, latency_seconds: ArrayLike) -> Floats:
        """The value when no request fails. An infinite latency gives the worst value."""
        latency = np.asarray(latency_seconds, dtype=float)
        worst, best = self.worst_and_best
        if self.spec.objective:
            return np.where(latency <= self.spec.objective.latency_seconds, best, worst)
        if sigmoid := self.spec.sigmoid:
            lost = (1 + np.tanh((latency - sigmoid.midpoint_seconds) / sigmoid.width_seconds / 2)) / 2
            return np.asarray(best - self.range_per_hour * lost)
        return np.asarray(np.interp(latency, *self._points))

    def with_failures(self, latency_seconds: ArrayLike, failed_share: ArrayLike) -> Floats:
        """The value when `failed_share` of requests fail and the rest see `latency_seconds`.

        A failure counts as too slow, and then costs its share of the range again. Without that second
        part an app that has missed its objective would be no worse off for losing its last replica.
        """
        failed = np.asarray(failed_share, dtype=float)
        worst, _ = self.worst_and_best
        value = self.at_latency(latency_seconds)
        if self.quantile is None:
            value = value + failed * (worst - value)
        else:
            value = np.where(failed > 1 - self.quantile, worst, value)
        return np.asarray(value - failed * self.range_per_hour)

    @cached_property
    def step_seconds(self) -> Floats:
        """The curve as a staircase: the latencies past each of which an equal part of the range is lost."""
        if self.spec.objective:
            return np.array([self.spec.objective.latency_seconds])
        lost = (np.arange(SMOOTH_STEPS) + 0.5) / SMOOTH_STEPS
        if sigmoid := self.spec.sigmoid:
            latencies = sigmoid.midpoint_seconds + sigmoid.width_seconds * np.log(lost / (1 - lost))
            return np.asarray(np.maximum(latencies, 1e-9))
        latencies, values = self._points
        return np.asarray(np.interp(lost * self.range_per_hour, values[0] - values, latencies))

    @cached_property
    def middle_seconds(self) -> float:
        """The latency at which about half of the curve's value is lost."""
        return float(self.step_seconds[len(self.step_seconds) // 2])

    @cached_property
    def target_seconds(self) -> float:
        """The latency to stay within. For a gradual curve, it is where half of the range is lost."""
        if self.spec.objective:
            return self.spec.objective.latency_seconds
        if self.spec.sigmoid:
            return self.spec.sigmoid.midpoint_seconds
        latencies, values = self._points
        return float(np.interp(self.range_per_hour / 2, values[0] - values, latencies))

    def is_met(self, value_per_hour: float) -> bool:
        """Whether a window that was worth this much kept at least half of the range."""
        return value_per_hour >= sum(self.worst_and_best) / 2

    def summary(self, measure: str = "", money: Callable[[float], str] = "{:g}".format) -> str:
        """`measure` names what the seconds are of. A curve alone does not say, since any kind of work may use it."""
        measure = measure or (self.measure if self.judges_tokens else "")
        measure = measure or ("mean latency or longest wait" if self.quantile is None else self.statistic)
        worst, best = self.worst_and_best
        if objective := self.spec.objective:
            return f"{measure} within {format_duration(objective.latency_seconds)}, or {money(worst)}/h"
        if sigmoid := self.spec.sigmoid:
            midpoint = format_duration(sigmoid.midpoint_seconds)
            return f"{money(best)}/h falling to {money(worst)}/h around {measure} {midpoint}"
        along, values = self._points
        if self.is_batch:
            return f"{money(values[0])}/h at {along[0]:g} replicas to {money(values[-1])}/h at {along[-1]:g}"
        first, last = format_duration(along[0]), format_duration(along[-1])
        return f"{money(best)}/h at {measure} {first} to {money(worst)}/h at {last}"


def curves_digest(objectives: Sequence[Sla]) -> str:
    """Of all of an app's curves, in whichever order it names them. For a single curve it is that curve's digest."""
    return "+".join(sorted(sla.digest for sla in objectives))
