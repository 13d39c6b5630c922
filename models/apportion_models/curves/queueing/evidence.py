"""Judge an app on enough requests.

A window with a few dozen requests swings widely by chance. Readings are therefore averaged over as long as it takes to
see enough requests. Load and the judged latency follow a reading at once as far as chance cannot explain it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.interface import Signals
from apportion_models.curves.queueing.adaptive_tuning import EvidenceTuning
from apportion_models.domain.timing import Timing

# The columns of `rates`.
_SUCCESSES, _PODS, _OCCUPANCY = range(3)


class Steadied(NamedTuple):
    """This is one tick with chance averaged out."""

    signals: Signals
    """Its successes, pods and latencies are the averages. Its request rates are as they were read."""
    load: Floats
    """Requests per second."""
    requests: Floats
    """The averages rest on this many."""
    new_share: Floats
    """A window brings this share of them."""

    def surely_slower_than(self, seconds: Floats, tuning: EvidenceTuning) -> Flags:
        """Give the apps whose judged latency is over this by more than chance explains."""
        by_chance = tuning.chance_deviations * tuning.latency_deviation / np.sqrt(self.requests + 1)
        return np.asarray(self.signals.latency_seconds > seconds * np.exp(by_chance))


class Standing(NamedTuple):
    """This is how each app's averaged latency compares with its objective, and with its service time."""

    excess_seconds: Floats
    """Over the objective."""
    surely_late: Flags
    doing_well: Flags
    swamped: Flags
    """It is so late that its pods are taken to be overloaded."""
    log_slowdown: Floats
    """The log of the mean latency over that of a pod with no queue."""

    @property
    def late(self) -> Flags:
        return self.excess_seconds > 0


@dataclass
class Averages:
    """This holds the averages. The first axis is the app."""

    ticks: Floats
    """How many readings there have been."""
    load: Floats
    rates: Floats
    """[app, column]: successes per second, the pods that served them, and the requests in those pods."""
    log_latency: Floats
    """The log of the judged latency, or NaN until a request has succeeded."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros(apps), np.zeros(apps), np.zeros((apps, 3)), np.full(apps, np.nan))

    def learn(self, signals: Signals, timing: Timing, tuning: EvidenceTuning) -> Steadied:
        self.ticks += signals.usable
        # Until there are enough readings, each average is a plain mean of all of them.
        least_gain = np.maximum(1 / np.maximum(self.ticks, 1), 1 / (tuning.most_windows * timing.ticks_per_window))
        self._learn_load(signals, least_gain, timing, tuning)

        successes = signals.successes_per_pod * signals.serving_pods
        in_window = np.maximum(successes, self.rates[:, _SUCCESSES]) * timing.window_seconds
        gain = np.maximum(_gain(in_window / tuning.latency_requests, timing), least_gain)
        reading = np.stack([successes, signals.serving_pods, successes * signals.mean_latency_seconds], axis=1)
        self.rates += (signals.usable * gain)[:, None] * (reading - self.rates)
        self._learn_latency(signals, successes, gain, timing, tuning)

        successes, pods = self.rates[:, _SUCCESSES], np.maximum(self.rates[:, _PODS], 1.0)
        windows = np.minimum(1 + (2 / gain - 2) / timing.ticks_per_window, 1 + self.ticks / timing.ticks_per_window)
        steadied = replace(
            signals,
            successes_per_pod=successes / pods,
            serving_pods=pods,
            mean_latency_seconds=self.rates[:, _OCCUPANCY] / np.maximum(successes, 1e-12),
            latency_seconds=np.fmax(np.exp(self.log_latency), 0.0) * (successes > 0),
        )
        return Steadied(steadied, self.load.copy(), successes * timing.window_seconds * windows, 1 / windows)

    def _learn_load(self, signals: Signals, least_gain: Floats, timing: Timing, tuning: EvidenceTuning) -> None:
        """A count of requests is taken to be Poisson's, so its standard deviation is its square root."""
        window, latest = signals.requests_per_second, signals.latest_requests_per_second
        requests = self.load * timing.interval_seconds
        load = self.load + np.maximum(requests / (requests + tuning.load_requests), least_gain) * (latest - self.load)

        def within_chance_of(rate: Floats, seconds: float, lag: Floats | float) -> Floats:
            by_chance = lag + tuning.chance_deviations * np.sqrt(np.maximum(load, rate) * seconds + 1) / seconds
            return np.asarray(np.minimum(np.maximum(load, rate - by_chance), rate + by_chance))

        # The window lags behind a real change, by as much as the newest rate differs from it.
        load = within_chance_of(window, timing.window_seconds, np.abs(latest - window))
        np.copyto(self.load, within_chance_of(latest, timing.interval_seconds, 0.0), where=signals.usable)

    def _learn_latency(
        self, signals: Signals, successes: Floats, gain: Floats, timing: Timing, tuning: EvidenceTuning
    ) -> None:
        reading = np.log(np.maximum(signals.latency_seconds, 1e-9))
        level = np.where(np.isnan(self.log_latency), reading, self.log_latency)
        level += np.minimum(gain * successes / np.maximum(self.rates[:, _SUCCESSES], 1e-12), 1.0) * (reading - level)
        requests = np.maximum(successes * timing.window_seconds, 1e-3)
        by_chance = tuning.chance_deviations * tuning.latency_deviation / np.sqrt(requests)
        level = np.minimum(np.maximum(level, reading - by_chance), reading + by_chance)
        np.copyto(self.log_latency, level, where=signals.usable & (signals.latency_seconds > 0))


def _gain(share_of_enough: Floats, timing: Timing) -> Floats:
    """Give the gain at which a moving average of windows spans enough requests. It is 1 if one window does."""
    windows = 1 / np.minimum(np.maximum(share_of_enough, 1e-9), 1.0)
    return np.asarray(2 / (2 + (windows - 1) * timing.ticks_per_window))
