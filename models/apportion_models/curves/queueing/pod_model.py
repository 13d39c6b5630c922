"""Learn how much load one pod takes, from nothing but its throughput and latency.

A pod is taken to be a queue with an unknown number of workers and an unknown variability of service. One
filter runs for each hypothesis about the two. By Little's law, throughput times mean latency is the number
of requests in the pod, which under a hypothesis fixes the utilisation and so the pod's capacity. The right
hypothesis is the one whose capacity stays put while the load moves.

Every hypothesis explains the present latency, so even a wrong one is right for small changes of load, and
all agree once the pod has been seen near its limit. The one-worker hypothesis is the M/M/1 model.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.interface import Signals
from apportion_models.curves.queueing.adaptive_tuning import PodTuning
from apportion_models.curves.queueing.evidence import Standing, Steadied
from apportion_models.curves.queueing.hypotheses import WORKERS, log_utilisation_at_wait, utilisation_at_occupancy

_LOG_WORKERS = np.log(WORKERS)
# Of Student's t with four degrees of freedom.
_MEDIAN_SQUARED_DEVIATION = 0.55


class _Measurement(NamedTuple):
    """This is what one reading says about a pod's capacity. The arrays are [app, hypothesis]."""

    log_capacity: Floats
    noise_variance: Floats
    squared_sensitivity: Floats
    """An error in log capacity is the square root of this times as large in log latency."""
    mean_seconds: Floats
    """This is the reading's mean latency, kept above 0, as [app, 1]."""


class _Innovation(NamedTuple):
    """This is how far a measurement lies from each filter's estimate. The arrays are [app, hypothesis]."""

    error: Floats
    variance: Floats
    """The error was expected to have this variance: the measurement's plus the estimate's."""
    squared_deviations: Floats
    """This is error^2 / variance."""


class _LatencyShape(NamedTuple):
    """This is how one reading's latency divides into service and waiting. The arrays are [app, hypothesis]."""

    service_share: Floats
    """Of the mean latency."""
    utilisation: Floats
    spread: Floats
    """The judged percentile of service time alone, over its mean."""
    log_excess: Floats
    """How far the judged latency would lie above the reading's, even if every request took as long to serve."""


@dataclass
class PodModel:
    """This holds, for each app, a Kalman filter on log capacity under each hypothesis, and the evidence for each.

    The first five arrays are [app], and those after `usual` are [app, hypothesis].
    """

    known: Flags
    """Some request has been seen to succeed."""
    windows_seen: Floats
    proven_load: Floats
    """The most successes per second that a pod has lately given."""
    serving_pods: Floats
    """How many there were in the last reading that it learned from."""
    noise_factor: Floats
    """The app's readings have this many times the variance that the tuning expects."""
    usual: Floats
    """[app, 2]: moving averages of the log of the load per pod, and of the log of the mean latency."""
    log_capacity: Floats
    """The log of a pod's requests per second with every worker busy."""
    variance: Floats
    """The variance of `log_capacity`."""
    surprise: Floats
    """Recent errors in standard deviations, averaged with their signs."""
    spread: Floats
    """The judged percentile of service time alone, over its mean."""
    log_evidence: Floats
    """The log likelihood of recent readings, less that under the best hypothesis."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        shape = (apps, len(WORKERS))
        return cls(
            known=np.zeros(apps, dtype=bool),
            windows_seen=np.zeros(apps),
            proven_load=np.zeros(apps),
            serving_pods=np.ones(apps),
            noise_factor=np.ones(apps),
            usual=np.zeros((apps, 2)),
            log_capacity=np.zeros(shape),
            variance=np.ones(shape),
            surprise=np.zeros(shape),
            spread=np.ones(shape),
            log_evidence=np.zeros(shape),
        )

    def learn(
        self, seen: Steadied, standing: Standing, windows: Floats, tail_factor: Floats, tuning: PodTuning
    ) -> None:
        """Update every filter with one reading, which counts for so many `windows`. The arrays are [app]."""
        signals = seen.signals
        measured = signals.usable & (signals.successes_per_pod > 0) & (signals.mean_latency_seconds > 0)
        warm = signals.cold_share == 0
        news = (measured & self.known & signals.complete) * windows * seen.new_share
        news *= np.where(warm, 1.0, tuning.cold_weight)
        self.windows_seen += news
        faded_load = self.proven_load * (1 - news / tuning.proven_windows)
        self.proven_load = np.maximum(faded_load, (measured & (windows > 0)) * signals.successes_per_pod)
        np.copyto(self.serving_pods, signals.serving_pods, where=measured & (windows > 0))

        # From here on each app's numbers are columns, to be spread over its hypotheses.
        news, warm, first = news[:, None], warm[:, None], (measured & ~self.known)[:, None]
        measurement = _measure(seen, self.noise_factor, tuning)
        innovation = self._innovation(measurement)
        shape = _shape(signals, measurement, tail_factor[:, None])
        self._learn_noise(innovation, (news * warm)[:, 0], tuning)
        novelty = self._learn_novelty(signals, news, first, tuning)
        self.log_evidence += news * _log_shape_likelihood(shape, seen, standing, tuning)
        self._learn_evidence(_log_likelihood(measurement, innovation, tuning), news * novelty, standing.swamped, tuning)
        self.log_evidence -= (
            (first & ~standing.surely_late[:, None]) * tuning.queue_prior_power * np.log(shape.service_share)
        )
        self._learn_surprise(innovation, news * warm, tuning)
        weight = news * _outlier_discount(innovation, tuning)
        self._widen_variance(innovation, news, warm, tuning)
        self._learn_capacity(measurement, innovation, weight, first, tuning)
        self._learn_spread(shape, tail_factor[:, None], weight, first, tuning)
        self.known |= measured

    def belief(self, tuning: PodTuning) -> Floats:
        """Give the probability of each hypothesis, as [app, hypothesis]."""
        weights = np.exp(self.log_evidence + tuning.worker_prior_power * _LOG_WORKERS)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def unloaded_latency_seconds(self) -> Floats:
        """Give the judged latency of a pod with no queue, as [app, hypothesis]."""
        return np.asarray(self.spread * WORKERS * np.exp(-self.log_capacity))

    def log_knees(self, latency_seconds: Floats, tail_factor: Floats, tuning: PodTuning) -> Floats:
        """Give the log of the load per pod at which the judged latency reaches each of `latency_seconds`.

        That and the result are [app, step, hypothesis], and `tail_factor` is [app]. It solves this for the wait:

            latency = service time * (spread + tail factor * wait)
        """
        service_seconds = (WORKERS * np.exp(-self.log_capacity))[:, None, :]
        wait = (latency_seconds / service_seconds - self.spread[:, None, :]) / tail_factor[:, None, None]
        return np.asarray(
            self.log_capacity[:, None, :] + log_utilisation_at_wait(np.minimum(wait, tuning.most_wait_services))
        )

    def _innovation(self, measurement: _Measurement) -> _Innovation:
        error = measurement.log_capacity - self.log_capacity
        variance = measurement.noise_variance + self.variance
        return _Innovation(error, variance, error**2 / variance)

    def _learn_evidence(self, log_likelihood: Floats, news: Floats, swamped: Flags, tuning: PodTuning) -> None:
        """Let the old evidence fade, and add that of this reading."""
        if swamped.any():
            # A queue that has overflowed looks like ever so many slow workers. So it may count against a
            # hypothesis, but never for one.
            average = (self.belief(tuning) * log_likelihood).sum(axis=1, keepdims=True)
            log_likelihood = np.where(swamped[:, None], np.minimum(log_likelihood, average), log_likelihood)
        evidence = self.log_evidence * (1 - news / tuning.evidence_windows) + news * log_likelihood
        self.log_evidence = np.maximum(evidence - evidence.max(axis=1, keepdims=True), -tuning.max_log_odds)

    def _learn_novelty(self, signals: Signals, news: Floats, first: Flags, tuning: PodTuning) -> Floats:
        """Give how far the reading lies from the usual one, from 0 to 1, as [app, 1].

        Under a steady load every hypothesis fits. Small errors in their noise would then add up to false evidence, and
        what the pod showed near its knee would fade.
        """
        reading = np.log(np.maximum(np.stack([signals.successes_per_pod, signals.mean_latency_seconds], axis=1), 1e-9))
        change = reading - self.usual
        self.usual += np.where(first, 1.0, news / tuning.usual_windows) * change
        return np.asarray(np.minimum(((change / tuning.novel_changes) ** 2).sum(axis=1, keepdims=True), 1.0))

    def _learn_noise(self, innovation: _Innovation, warm_news: Floats, tuning: PodTuning) -> None:
        """Move the factor until the median error is as expected. With the wrong noise, chance picks a hypothesis."""
        larger = (self.belief(tuning) * (innovation.squared_deviations > _MEDIAN_SQUARED_DEVIATION)).sum(axis=1)
        self.noise_factor *= np.exp(warm_news * 4 / tuning.noise_windows * (larger - 0.5))
        self.noise_factor.clip(*tuning.noise_factors, out=self.noise_factor)

    def _learn_surprise(self, innovation: _Innovation, warm_news: Floats, tuning: PodTuning) -> None:
        most = tuning.max_surprise_deviations
        deviations = (innovation.error / np.sqrt(innovation.variance)).clip(-most, most)
        self.surprise += warm_news / tuning.surprise_windows * (deviations - self.surprise)

    def _widen_variance(self, innovation: _Innovation, news: Floats, warm: Flags, tuning: PodTuning) -> None:
        """Take the filter's step in time, in which capacity may have drifted.

        One outlier is ignored. A run of them in one direction means that the app has changed, and the estimate is
        then taken to be as uncertain as the error is large.
        """
        changed = (np.abs(self.surprise) > tuning.changed_deviations) & warm
        self.variance = self.variance + news * (tuning.drift_per_window**2 + changed * innovation.error**2)

    def _learn_capacity(
        self, measurement: _Measurement, innovation: _Innovation, weight: Floats, first: Flags, tuning: PodTuning
    ) -> None:
        """Take Kalman's step, for a measurement that counts `weight` times. An app's first is taken as it is.

        The estimate moves by gain * error, where gain = weight * variance / (weight * variance + noise variance).
        """
        weighted = weight * self.variance
        gain = np.where(first, 1.0, weighted / (weighted + measurement.noise_variance))
        self.log_capacity += gain * innovation.error
        first_variance = measurement.noise_variance + tuning.first_reading_doubt**2
        self.variance = np.where(first, first_variance, self.variance * (1 - gain))

    def _learn_spread(
        self, shape: _LatencyShape, tail_factor: Floats, weight: Floats, first: Flags, tuning: PodTuning
    ) -> None:
        spread = shape.spread.clip(np.minimum(tail_factor, 1.0), tuning.max_spread_in_tail_factors * tail_factor)
        # Behind a long queue, the spread of service time cannot be seen.
        visible = shape.service_share**2
        self.spread += np.where(first, 1.0, tuning.spread_gain * weight * visible) * (spread - self.spread)


def _shape(signals: Signals, measurement: _Measurement, tail_factor: Floats) -> _LatencyShape:
    """Solve this for the spread: judged latency = spread * service time + tail factor * mean wait."""
    service_share = np.minimum(WORKERS * np.exp(-measurement.log_capacity) / measurement.mean_seconds, 1.0)
    judged = np.maximum(signals.latency_seconds[:, None] / measurement.mean_seconds, 1e-9)
    of_wait = tail_factor * (1 - service_share)
    least = of_wait + np.minimum(tail_factor, 1.0) * service_share
    utilisation = signals.successes_per_pod[:, None] * np.exp(-measurement.log_capacity)
    return _LatencyShape(
        service_share, utilisation, (judged - of_wait) / service_share, np.maximum(np.log(least / judged), 0)
    )


def _log_shape_likelihood(shape: _LatencyShape, seen: Steadied, standing: Standing, tuning: PodTuning) -> Floats:
    """Judge how a hypothesis divides latency into service and waiting.

    Time in a queue has a long tail, so a percentile near the mean shows that most of the time is service. And service
    takes no longer than whole requests lately did.
    """
    log_share = np.log(shape.service_share)
    too_long = np.maximum(log_share + standing.log_slowdown[:, None] - tuning.log_service_tolerance, 0)
    misfit = np.log1p((shape.log_excess / tuning.shape_noise) ** 2) + (too_long / tuning.shape_noise) ** 2
    quiet_and_well = standing.doing_well * (1 - seen.new_share)
    return np.asarray(-misfit - tuning.doubt_fading * quiet_and_well[:, None] * shape.utilisation)


def _measure(seen: Steadied, noise_factor: Floats, tuning: PodTuning) -> _Measurement:
    """Turn a reading into a capacity under each hypothesis, and say how noisy that is.

    Little's law gives the occupancy, the hypothesis its utilisation u, and capacity is load / u. With s for the
    sensitivity of occupancy to u, n for the requests and f for the noise factor, the variance of log capacity is

        f * (latency noise^2 + 1/n) / s^2  +  (f * (load noise^2 + 1/n) + change^2) * (1 - 1/s)^2
    """
    signals = seen.signals
    load = np.maximum(signals.successes_per_pod, 1e-9)
    mean_seconds = np.maximum(signals.mean_latency_seconds, 1e-9)[:, None]
    log_utilisation, sensitivity = utilisation_at_occupancy(load[:, None] * mean_seconds / WORKERS)
    squared_sensitivity = sensitivity**2

    counting = 1 / np.maximum(seen.requests, 1.0)[:, None]
    # While load or pods change, the window's average load is not the load that made its latency.
    load_change = np.abs(np.log((seen.load + 1e-9) / (signals.requests_per_second + 1e-9)))
    change = (seen.new_share * np.minimum(load_change, tuning.max_load_change) + signals.pod_churn)[:, None]
    of_latency = noise_factor[:, None] * (tuning.latency_noise**2 + counting) / squared_sensitivity
    of_load = noise_factor[:, None] * (tuning.load_noise**2 + counting) + change**2
    noise_variance = of_latency + of_load * (1 - 1 / sensitivity) ** 2
    return _Measurement(np.log(load)[:, None] - log_utilisation, noise_variance, squared_sensitivity, mean_seconds)


def _log_likelihood(measurement: _Measurement, innovation: _Innovation, tuning: PodTuning) -> Floats:
    """Give the log density of each error under Student's t, less a constant, as [app, hypothesis].

    Errors are judged as errors of latency. In capacity, a few workers would always look steadiest.
    """
    freedom, latency_variance = tuning.degrees_of_freedom, measurement.squared_sensitivity * innovation.variance
    misfit = (freedom + 1) / 2 * np.log1p(innovation.squared_deviations / freedom)
    return np.asarray(-0.5 * np.log(latency_variance) - misfit)


def _outlier_discount(innovation: _Innovation, tuning: PodTuning) -> Floats:
    """Give the weight that Student's t leaves each error: 1 up to a standard deviation, and ever less beyond."""
    freedom = tuning.degrees_of_freedom
    return np.asarray(np.minimum((freedom + 1) / (freedom + innovation.squared_deviations), 1.0))
