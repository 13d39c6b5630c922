"""Fit a `LatencyTwin` to an app's history, and judge whether it reproduces that history well enough to be asked more.

It fits the latency of every steady window, since the replayed policy learns from latency at all loads. The trainer's
fitter, `training/twin_fit.py`, will not do here: it fits only whether windows near the knee were late, so it learns
little from an app that always had replicas to spare, and it needs torch.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, product
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.backtest.history import MAX_LAG_TICKS, MIN_REQUESTS, History, Windows, drifting_median
from apportion_models.backtest.pods import PERCENTILE_POWER, TOP_UTILISATION, PodQueues, over_window
from apportion_models.backtest.twin import MAX_LATENCY_ERROR, AppTwin, FitCheck, Replayed
from apportion_models.curves.learned.twin import trailing_minima
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import (
    Reason,
)
from apportion_models.domain.sla import Sla
from apportion_models.units import format_duration

WORKERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 40, 64, 128, 256, 1024)
VARIABILITIES = (0.5, 0.75, 1.1, 1.6, 2.4, 3.6)
CONTENTIONS = (0.0, 0.12, 0.25)
LAG_TICKS = range(MAX_LAG_TICKS + 1)
COLD_LOSSES = (0.0, 0.2, 0.4)
MIN_STEADY_WINDOWS = 30
# Errors in log latency beyond this are outliers, and count for less.
ERROR_SCALE = 0.05
# Fits within this many units of loss are as good as the best, and the one with the weakest pods is taken.
TIE_LOSS = 4.0
# Up to this factor, a window that is slower or faster than the twin is chance. Beyond it, an incident.
MAX_NOISE = 1.4
# At this many times the objective, a window is taken to have had a backlog.
SWAMPED = 3.0
SHEDDING_SHARE = 0.2
# Below this, no error in the twin's capacity could hide an overload.
RELAXED_UTILISATION = 0.6
# History vouches for loads up to this percentile of those that its pods were given.
SEEN_PERCENTILE = 99.5
_OFFERED = np.concatenate([np.geomspace(1e-9, 0.05, 100, endpoint=False), np.linspace(0.05, 1, 200)])


@dataclass(frozen=True)
class LatencyTwin(AppTwin):
    """This is one app's pods as fitted to its history, with what they make of that history and what they miss."""

    history: History
    pods: PodQueues
    service_seconds: Floats
    """Of an idle pod, at each tick."""
    steady: Flags
    """The windows that it was fitted on."""
    lag_ticks: int = 0
    """How late the readings come, against the count of pods."""

    def _for_objective(self, place: int) -> Self:
        twin, steady = super()._for_objective(place), self.steady
        service = self.history.by_window(self.service_seconds).mean(axis=1)[steady]
        latency = twin.history.windows.latency_seconds[steady]
        return replace(twin, pods=_with_percentile(self.pods, _load_per_pod(self.history, steady), service, latency))

    @property
    def power(self) -> int:
        return 1 if self.sla.quantile is None else PERCENTILE_POWER

    @cached_property
    def pods_seen(self) -> Floats:
        """The serving pods behind each tick's load."""
        ready = _later(np.nan_to_num(self.history.ready, nan=1), self.lag_ticks)
        return self.pods.serving(_later(ready, 1), ready, trailing_minima(ready, [self.history.stride])[0])

    @cached_property
    def _intervals(self) -> tuple[Floats, Floats, Floats, Floats]:
        history, pods, seconds = self.history, self.pods, self.history.timing.interval_seconds
        load, most = np.nan_to_num(history.requests_per_second), float(pods.timeout_seconds)
        utilisation, service = pods.utilisation(load / self.pods_seen, self.service_seconds)
        growth = ((utilisation[:-1] - 1) * seconds).tolist()
        backlog = np.array(list(accumulate(growth, lambda held, more: min(max(held + more, 0), most), initial=0.0)))
        return load, *pods.outcome(utilisation, service, backlog, seconds)

    @cached_property
    def windows(self) -> Windows:
        """What it makes of the replicas that really ran."""
        load, mean, judged, failed = map(self.history.by_window, self._intervals)
        return Windows(*over_window(load, mean, judged, failed, self.power, 1))

    @cached_property
    def errors(self) -> Floats:
        """Of the judged latency, in logs."""
        return np.asarray(np.log(self.history.windows.latency_seconds / self.windows.latency_seconds))

    @cached_property
    def unexplained(self) -> Windows:
        """What load does not account for, as factors on latency and a share of failures. A replay meets it too.

        Where the pods stood still and the twin sees no overload, a slow or failing window was not for want of
        replicas, so more or fewer would not have mended it.
        """
        actual, own = self.history.windows, self.windows
        ratios = actual.mean_seconds / own.mean_seconds, np.exp(self.errors)
        # Chance shows most where queues are long, and that part of it goes with the queue.
        unqueued = np.minimum(self.history.by_window(self.service_seconds).mean(axis=1) / own.mean_seconds, 1)
        utilisation = self.pods.utilisation(self._intervals[0] / self.pods_seen, self.service_seconds)[0]
        highest = -trailing_minima(-utilisation, [2 * self.history.stride])[0]
        relaxed = self.history.by_window(highest)[:, -1] < RELAXED_UTILISATION
        incident = self.history.busy & self.history.unchanged & relaxed & (ratios[1] > MAX_NOISE)
        mean, judged = (
            np.where(incident, ratio, np.where(self.steady, np.clip(ratio**unqueued, 1 / MAX_NOISE, MAX_NOISE), 1))
            for ratio in ratios
        )
        # Failures at the usual latency, or with no reply at all, were not from a queue that overflowed.
        unhurried = ~(actual.latency_seconds > 2 * own.latency_seconds) & ~own.late(self.sla)
        return Windows(mean, judged, np.where(self.history.known & (unhurried | incident), actual.failed_share, 0))

    @property
    def latency_error(self) -> float:
        """The median over the windows, as a share: of the judged or of the mean latency, whichever is further off."""
        both = np.array([self.errors, np.log(self.history.windows.mean_seconds / self.windows.mean_seconds)])
        return float(np.expm1(np.median(np.abs(both[:, self.history.busy]), axis=1).max()))

    def fit_check(self) -> FitCheck:
        """Failures that it does not model count for both sides."""
        failed = np.maximum(self.windows.failed_share, self.unexplained.failed_share)
        both = self.history.windows, self.windows._replace(failed_share=failed)
        actual, own = (int((windows.late(self.sla) & self.history.known).sum()) for windows in both)
        return FitCheck(self.latency_error, actual, own)

    def beyond_history_share(self, replayed: Replayed) -> float:
        history = self.history
        carried = history.by_window(history.requests_per_second / self.pods_seen).mean(axis=1)[history.busy]
        loads = history.by_window(replayed.load_per_pod).mean(axis=1)[history.known]
        return float((loads > np.percentile(carried, SEEN_PERCENTILE)).mean())

    def doubt(self) -> Problem | None:
        if self.latency_error > MAX_LATENCY_ERROR:
            return Problem(
                Reason.POOR_FIT,
                f"The twin's latency is typically {self.latency_error:.0%} off. Requests may differ much in cost, wait "
                "on something else, or come in very short bursts.",
            )
        if problem := self.fit_check().late_gap(int(self.history.known.sum())):
            return problem
        if (idle := float(np.median(self.pods.spread * self.service_seconds))) > np.median(self.sla.step_seconds):
            latency = f"{self.sla.statistic} of {format_duration(idle)}"
            return Problem(Reason.OBJECTIVE_OUT_OF_REACH, f"Even an idle pod has a {latency}. Loosen the objective.")
        return None


def fit_twin(history: History) -> LatencyTwin | Problem:
    sla, actual = history.app.sla, history.windows
    assert sla is not None
    steady = history.busy & history.unchanged
    # A backlog's latency tells of the load that built it, not of the present one.
    swamped = actual.latency_seconds > SWAMPED * max(sla.step_seconds[-1], _fastest(actual.latency_seconds))
    steady &= ~swamped & ~np.roll(swamped, 1)
    if steady.sum() < MIN_STEADY_WINDOWS:
        return Problem(
            Reason.TOO_LITTLE_HISTORY,
            f"Only {steady.sum()} windows have {MIN_REQUESTS} requests or more and an unchanged count of pods. "
            f"A twin needs {MIN_STEADY_WINDOWS}.",
        )

    per_pod, mean = _load_per_pod(history, steady), actual.mean_seconds[steady]
    positions = np.flatnonzero(steady).astype(float)
    fits = [
        _fit_speed(PodQueues(*shape), per_pod, mean, positions)
        for shape in product(WORKERS, VARIABILITIES, CONTENTIONS)
    ]
    best = min(loss for loss, *_ in fits)
    tied = [fit for fit in fits if fit[0] <= best + TIE_LOSS]
    _, pods, service = min(tied, key=lambda fit: fit[1].workers / (1 + fit[1].contention) / np.median(fit[2]))

    timeout = _timeout_seconds(history, sla)
    pods = _with_percentile(pods._replace(timeout_seconds=timeout), per_pod, service, actual.latency_seconds[steady])
    ticks = np.arange(len(history.ready))
    twin = LatencyTwin(history, sla, pods, np.interp(ticks, (positions + 0.5) * history.stride, service), steady)
    options = [
        replace(twin, lag_ticks=lag, pods=pods._replace(cold_loss=cold))
        for lag, cold in product(LAG_TICKS, COLD_LOSSES)
    ]
    return min(options, key=lambda option: _loss(option.errors[history.busy]))


def _load_per_pod(history: History, windows: Flags) -> Floats:
    """As the average request met it, which in a window with a burst is well above the average over time."""
    rates, ready = history.by_window(history.requests_per_second)[windows], history.by_window(history.ready)[windows]
    return np.asarray((rates**2).sum(axis=1) / (rates.sum(axis=1) + 1e-12) / ready[:, -1])


def _later(series: Floats, ticks: int) -> Floats:
    return np.concatenate([np.repeat(series[:1], ticks), series[: len(series) - ticks]])


def _timeout_seconds(history: History, sla: Sla) -> float:
    """Where a backlog stops growing: at the latency of overloads that failed requests, or else at the worst seen."""
    actual, slowest = history.windows, float(sla.step_seconds[-1])
    shedding = history.busy & (actual.failed_share > SHEDDING_SHARE) & (actual.mean_seconds > slowest)
    if shedding.any():
        return float(np.median(actual.mean_seconds[shedding]))
    return max(float(np.nanmax(actual.mean_seconds)), SWAMPED * slowest)


def _fastest(latency_seconds: Floats) -> float:
    return float(np.min(latency_seconds, where=np.isfinite(latency_seconds), initial=np.inf))


def _loss(errors: Floats) -> float:
    return float(np.log1p((errors / ERROR_SCALE) ** 2).sum())


def _fit_speed(
    pods: PodQueues, load_per_pod: Floats, mean_seconds: Floats, positions: Floats
) -> tuple[float, PodQueues, Floats]:
    """The loss of this shape of pod, and its service time in each window.

    By Little's law, load times latency is the number of requests in a pod, which for a given shape fixes its speed.
    The right shape is the one whose speed stays put while the load moves.
    """
    utilisation, service = pods.utilisation(_OFFERED * pods.workers, 1.0)
    occupancy = _OFFERED * pods.workers * (service + pods.wait_seconds(utilisation, service))
    offered = np.interp(load_per_pod * mean_seconds, occupancy[utilisation <= 1], _OFFERED[utilisation <= 1])
    measured = np.log(offered * pods.workers / load_per_pod)
    idle_service = np.exp(drifting_median(measured, positions))
    utilisation, service = pods.utilisation(load_per_pod, idle_service)
    return _loss(np.log(mean_seconds / (service + pods.wait_seconds(utilisation, service)))), pods, idle_service


def _with_percentile(pods: PodQueues, load_per_pod: Floats, idle_service: Floats, latency_seconds: Floats) -> PodQueues:
    utilisation, service = pods.utilisation(load_per_pod, idle_service)
    parts = np.column_stack([service, pods.wait_seconds(utilisation, service)]) / latency_seconds[:, None]
    parts = parts[utilisation < TOP_UTILISATION] if (utilisation < TOP_UTILISATION).any() else parts
    # With no waiting to be seen, the wait is taken to spread as the whole latency does.
    usual = 1 / float(np.median(parts.sum(axis=1)))
    pull, factors = math.sqrt(len(parts)) * ERROR_SCALE / 10 / usual, np.array([usual, usual])
    for _ in range(8):
        weights = (1 + ((parts @ factors - 1) / ERROR_SCALE) ** 2) ** -0.5
        rows = np.vstack([parts * weights[:, None], [0, pull]])
        factors = np.linalg.lstsq(rows, np.append(weights, pull * usual), rcond=None)[0]
    return pods._replace(spread=max(float(factors[0]), usual / 4), tail=max(float(factors[1]), 1.0))
