"""The two models of Tesauro, Jong, Das and Bennani (2006): parallel M/M/1, and mean value analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, NamedArrays, carry_over, copy_row, set_row
from apportion_models.curves.interface import Appraisal, CurvePolicy, Signals
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing

SMOOTHING = 0.1
# Past this many customers per replica, the saturated asymptote stands in for the exact recursion.
MAX_EXACT_CUSTOMERS = 20_000


@dataclass
class _Estimates:
    service_rate: Floats
    think_seconds: Floats
    think_weight: Floats
    """The throughput of the readings behind the think time, summed, with the older ones fading."""
    had_complete_reading: Flags


class ParallelMM1(CurvePolicy):
    """Each replica is an M/M/1 queue: R(n) = 1 / (mu - lambda / n), with mu = 1 / R + lambda / n."""

    def __init__(self, timing: Timing, smoothing: float = SMOOTHING) -> None:
        super().__init__(timing)
        self._smoothing = smoothing
        self._estimates = _Estimates(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, dtype=bool))

    def set_rows(self, slas: Sequence[Sla], old_rows: Ints) -> None:
        super().set_rows(slas, old_rows)
        apps = len(slas)
        unknown = _Estimates(np.full(apps, np.nan), np.full(apps, np.nan), np.zeros(apps), np.zeros(apps, dtype=bool))
        self._estimates = carry_over(self._estimates, unknown, old_rows)

    def appraise(self, signals: Signals, width: int) -> Appraisal:
        measured = signals.usable & (signals.mean_latency_seconds > 0) & (signals.successes_per_pod > 0)
        self._learn(signals, measured)
        self._estimates.had_complete_reading |= measured & signals.complete
        values = signals.lost_if_unmeasured(width)
        values *= -np.array([[sla.range_per_hour] for sla in self.slas])
        for row in np.flatnonzero(signals.usable & ~np.isnan(self._estimates.service_rate)).tolist():
            sla = self.slas[row]
            mean_seconds, failed_share = self._predict(row, signals, np.arange(1.0, width))
            values[row, 0] = sla.with_failures(np.inf, 1.0)
            values[row, 1:] = sla.with_failures(mean_seconds * sla.tail_factor, failed_share)
        return Appraisal(values, np.full(len(values), np.nan), np.zeros(len(values), dtype=bool))

    def save(self, row: int) -> NamedArrays:
        return copy_row(self._estimates, row, "")

    def restore(self, saved: Mapping[int, NamedArrays]) -> None:
        for row, arrays in saved.items():
            set_row(self._estimates, row, "", arrays)

    def _learn(self, signals: Signals, measured: Flags) -> None:
        observed = 1 / np.maximum(signals.mean_latency_seconds, 1e-9) + signals.successes_per_pod
        self._smooth(self._estimates.service_rate, observed, self._smoothing, measured, signals.complete)

    def _smooth(self, estimate: Floats, observed: Floats, gain: Floats | float, measured: Flags, whole: Flags) -> None:
        # Part of a window understates the load, so it only stands in until there is a whole one.
        np.copyto(estimate, observed, where=measured & (np.isnan(estimate) | ~self._estimates.had_complete_reading))
        np.copyto(estimate, estimate + gain * (observed - estimate), where=measured & whole)

    def _predict(self, row: int, signals: Signals, replicas: Floats) -> tuple[Floats, Floats]:
        """Mean latency and the share of requests that cannot be served, for each count."""
        arrivals = signals.requests_per_second[row] / replicas
        spare = self._estimates.service_rate[row] - arrivals
        mean_seconds = np.where(spare > 0, 1 / np.maximum(spare, 1e-12), np.inf)
        return mean_seconds, np.maximum(-spare, 0) / np.maximum(arrivals, 1e-12)


class MeanValueAnalysis(ParallelMM1):
    """Each replica is a closed network of M / n customers, who think for Z = M / X - R between requests."""

    def _learn(self, signals: Signals, measured: Flags) -> None:
        super()._learn(signals, measured)
        throughput = np.maximum(signals.requests_per_second, 1e-9)
        think_seconds = np.maximum(signals.customers / throughput - signals.mean_latency_seconds, 1e-6)
        # A reading counts by its requests. One from a stall, or from the moment that traffic starts, puts the think
        # time a hundred times too high, and at an equal weight would hide the load for 50 ticks.
        weight = (1 - self._smoothing) * self._estimates.think_weight + throughput
        np.copyto(self._estimates.think_weight, weight, where=measured & signals.complete)
        self._smooth(self._estimates.think_seconds, think_seconds, throughput / weight, measured, signals.complete)

    def _predict(self, row: int, signals: Signals, replicas: Floats) -> tuple[Floats, Floats]:
        service_rate, think_seconds = self._estimates.service_rate[row], self._estimates.think_seconds[row]
        mean_seconds = closed_latency_seconds(signals.customers[row] / replicas, service_rate, think_seconds)
        return mean_seconds, np.zeros_like(replicas)  # Customers wait; none is turned away.


def closed_latency_seconds(customers: Floats, service_rate: float, think_seconds: float) -> Floats:
    """Mean latency at one server with this many customers, linear between whole numbers of them.

    This is the closed form of the MVA recursion: the server is idle with Erlang's loss probability.
    """
    population = np.arange(1.0, min(customers.max(), MAX_EXACT_CUSTOMERS) + 2)
    log_terms = np.cumsum(np.log(service_rate * think_seconds / population))
    log_idle = log_terms - np.logaddexp(0, np.logaddexp.accumulate(log_terms))
    exact = population / (-service_rate * np.expm1(log_idle)) - think_seconds
    return np.asarray(np.maximum(np.interp(customers, population, exact), customers / service_rate - think_seconds))
