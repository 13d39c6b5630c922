"""Learn how much load one pod takes, from nothing but its throughput and latency.

A pod is taken to be a queue with an unknown number of workers and an unknown variability of service. One
filter runs for each hypothesis about the two. By Little's law, throughput times mean latency is the number
of requests in the pod, which under a hypothesis fixes the utilisation and so the pod's capacity. The right
hypothesis is the one whose capacity stays put while the load moves.

Every hypothesis explains the present latency, so even a wrong one is right for small changes of load, and
all agree once the pod has been seen near its limit. The one-worker hypothesis is the M/M/1 model.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats, interpolate_rows
from apportion_models.curves.interface import Signals
from apportion_models.domain.timing import Timing

_WORKER_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 40, 64, 128, 256, 1024)
# Allen and Cunneen's factor on the M/M/c wait, (1 + CV^2) / 2. High ones also stand for uneven balancing.
_VARIABILITIES = (0.6, 1.0, 2.5)
WORKERS = np.repeat(np.array(_WORKER_COUNTS, dtype=float), len(_VARIABILITIES))
VARIABILITY = np.tile(_VARIABILITIES, len(_WORKER_COUNTS))
HYPOTHESES = np.arange(len(WORKERS))
ONE_WORKER = _VARIABILITIES.index(1.0)
_LOG_PRIOR = -0.5 * np.log(WORKERS)  # Fewer workers mean an earlier knee, which is the safer mistake.

# Standard deviations, in logs, of a window's mean latency and load per pod, beyond what counting explains.
LATENCY_NOISE = 0.06
LOAD_NOISE = 0.02
# How far capacity wanders in a window.
DRIFT = 0.005
# Degrees of freedom of the errors: low, since backlogs and pauses make outliers common.
TAIL_WEIGHT = 4.0
EVIDENCE_WINDOWS = 200
PROVEN_WINDOWS = 1440
# Pods that are warming up say little about what warm ones can do.
COLD_WEIGHT = 0.1
# No hypothesis falls further behind than this, so that a changed app is soon believed again.
MAX_LOG_ODDS = 10.0

_LOG_AXIS = np.linspace(-12.0, 8.0, 1001)


@dataclass(frozen=True)
class _Tables:
    """[hypothesis, position on the log axis]"""

    log_utilisation_by_occupancy: Floats
    sensitivity_by_occupancy: Floats
    log_utilisation_by_wait: Floats


@cache
def _tables() -> _Tables:
    log_utilisation = -np.logaddexp(0, -np.linspace(-13.0, 14.0, 2000))
    utilisation = np.exp(log_utilisation)
    by_occupancy, sensitivity, by_wait = [], [], []
    for workers in _WORKER_COUNTS:
        offered, blocked = workers * utilisation, np.ones_like(utilisation)
        for worker in range(1, workers + 1):
            blocked = offered * blocked / (worker + offered * blocked)
        erlang_c = blocked / (1 - utilisation * (1 - blocked))
        for variability in _VARIABILITIES:
            wait = variability * erlang_c / (workers * (1 - utilisation))  # In service times.
            log_occupancy = log_utilisation + np.log1p(wait)  # Requests in the pod, per worker.
            by_occupancy.append(np.interp(_LOG_AXIS, log_occupancy, log_utilisation))
            sensitivity.append(np.interp(_LOG_AXIS, log_occupancy, np.gradient(log_occupancy, log_utilisation)))
            by_wait.append(np.interp(_LOG_AXIS, np.log(np.maximum(wait, 1e-300)), log_utilisation))
    return _Tables(np.array(by_occupancy), np.array(sensitivity), np.array(by_wait))


def _position(log_value: Floats) -> Floats:
    return np.asarray((log_value - _LOG_AXIS[0]) / (_LOG_AXIS[1] - _LOG_AXIS[0]))


@dataclass
class PodModel:
    """Arrays are [app, hypothesis], except the first three, which are [app]."""

    known: Flags
    windows_seen: Floats
    proven_load: Floats
    """The most successes per second that a pod has lately given."""
    log_capacity: Floats
    """Of requests per second with every worker busy."""
    variance: Floats
    surprise: Floats
    """Recent errors in standard deviations, averaged with their signs."""
    spread: Floats
    """The judged percentile of service time alone, over its mean."""
    log_evidence: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        zeros = np.zeros((apps, len(WORKERS)))
        return cls(
            np.zeros(apps, dtype=bool),
            np.zeros(apps),
            np.zeros(apps),
            zeros,
            zeros + 1,
            zeros.copy(),
            zeros + 1,
            zeros.copy(),
        )

    def learn(self, signals: Signals, windows: Floats, swamped: Flags, tail_factor: Floats, timing: Timing) -> None:
        """`windows` is how many windows' worth of news each app's reading counts for."""
        measured = signals.usable & (signals.successes_per_pod > 0) & (signals.mean_latency_seconds > 0)
        first = (measured & ~self.known)[:, None]
        warm = signals.cold_share == 0
        news = (measured & self.known & signals.complete) * windows * np.where(warm, 1, COLD_WEIGHT)
        self.windows_seen += news
        self.proven_load = np.maximum(
            self.proven_load * (1 - news / PROVEN_WINDOWS), measured * signals.successes_per_pod
        )
        news = news[:, None]
        load = np.maximum(signals.successes_per_pod, 1e-9)
        mean_seconds = np.maximum(signals.mean_latency_seconds, 1e-9)[:, None]
        log_load = np.log(load)

        position = _position(np.log(load[:, None] * mean_seconds / WORKERS))
        log_utilisation = interpolate_rows(_tables().log_utilisation_by_occupancy, position, HYPOTHESES)
        sensitivity = interpolate_rows(_tables().sensitivity_by_occupancy, position, HYPOTHESES)
        observed = log_load[:, None] - log_utilisation

        counting = 1 / np.maximum(load * signals.serving_pods * timing.window_seconds, 1)
        # While load or pods change, the window's average load is not the load that made its latency.
        blur = np.abs(np.log((signals.latest_requests_per_second + 1e-9) / (signals.requests_per_second + 1e-9)))
        blur = np.minimum(blur, 1) + signals.pod_churn
        noise = (LATENCY_NOISE**2 + counting)[:, None] / sensitivity**2
        noise = noise + (LOAD_NOISE**2 + counting)[:, None] + blur[:, None] ** 2 * (1 - 1 / sensitivity) ** 2
        error = observed - self.log_capacity
        total_variance = noise + self.variance
        z_squared = error**2 / total_variance

        # Errors are judged as errors of latency. In capacity, a few workers would always look steadiest.
        fit = -0.5 * np.log(sensitivity**2 * total_variance) - (TAIL_WEIGHT + 1) / 2 * np.log1p(z_squared / TAIL_WEIGHT)
        if swamped.any():
            # A queue that has overflowed looks like ever so many slow workers. So it may count against a
            # hypothesis, but never for one.
            fit = np.where(swamped[:, None], np.minimum(fit, (self.belief() * fit).sum(axis=1, keepdims=True)), fit)
        evidence = self.log_evidence * (1 - news / EVIDENCE_WINDOWS) + news * fit
        self.log_evidence = np.maximum(evidence - evidence.max(axis=1, keepdims=True), -MAX_LOG_ODDS)

        # One outlier is ignored. A run of them in one direction means that the app has changed.
        self.surprise += news * warm[:, None] / 2 * (np.clip(error / np.sqrt(total_variance), -5, 5) - self.surprise)
        variance = self.variance + news * (DRIFT**2 + (np.abs(self.surprise) > 2.5) * warm[:, None] * error**2)
        trust = news * np.minimum((TAIL_WEIGHT + 1) / (TAIL_WEIGHT + z_squared), 1)
        gain = np.where(first, 1.0, trust * variance / (trust * variance + noise))
        self.log_capacity += gain * error
        self.variance = np.where(first, noise + 0.1**2, variance * (1 - gain))

        service_seconds = WORKERS * np.exp(-observed)
        wait_seconds = np.maximum(mean_seconds - service_seconds, 0)
        spread = (signals.latency_seconds[:, None] - tail_factor[:, None] * wait_seconds) / service_seconds
        # Behind a long queue, the spread of service time cannot be seen.
        visible = np.minimum(service_seconds / mean_seconds, 1) ** 2
        spread = np.clip(spread, np.minimum(tail_factor, 1)[:, None], 10 * tail_factor[:, None])
        self.spread += np.where(first, 1.0, 0.2 * trust * visible) * (spread - self.spread)

        self.known |= measured

    def belief(self) -> Floats:
        weights = np.exp(self.log_evidence + _LOG_PRIOR)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def unloaded_latency_seconds(self) -> Floats:
        return np.asarray(self.spread * WORKERS * np.exp(-self.log_capacity))

    def log_knees(self, latency_seconds: Floats, tail_factor: Floats) -> Floats:
        """[app, step, hypothesis]: the load per pod at which the judged latency reaches each of these."""
        service_seconds = (WORKERS * np.exp(-self.log_capacity))[:, None, :]
        wait = (latency_seconds / service_seconds - self.spread[:, None, :]) / tail_factor[:, None, None]
        position = _position(np.log(np.maximum(wait, 1e-30)))
        log_utilisation = interpolate_rows(_tables().log_utilisation_by_wait, position, HYPOTHESES)
        return np.asarray(self.log_capacity[:, None, :] + np.where(wait > 0, log_utilisation, _LOG_AXIS[0]))
