"""Tell a backlog from slower service.

Full pods complete no more requests as demand rises. Their latency just climbs, which looks like ever more and ever
slower workers. So the mean latency of a pod with no queue is remembered, and more than that is taken for waiting,
until a lighter load has been seen to leave it unchanged.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.curves.queueing.adaptive_tuning import ServiceTimeTuning
from apportion_models.curves.queueing.evidence import Steadied
from apportion_models.domain.timing import Timing


@dataclass
class ServiceTime:
    """The arrays are [app]."""

    log_seconds: Floats
    """The lowest mean latency of late, or infinity if none is known yet."""
    watched_seconds: Floats
    calm_load: Floats
    """Successes per pod when latency was last near that lowest."""
    relieved_seconds: Floats
    """How long latency has stayed up under a lighter load than that."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.full(apps, np.inf), *np.zeros((3, apps)))

    def learn(self, seen: Steadied, timing: Timing, tuning: ServiceTimeTuning) -> Floats:
        """Give the log of the mean latency over the service time, which is 0 where either is unknown."""
        signals, per_window = seen.signals, timing.ticks_per_window
        measured = signals.complete & (signals.mean_latency_seconds > 0)
        log_mean = np.log(np.maximum(signals.mean_latency_seconds, 1e-9))
        # A change of load shows in full only once the requests that met it have completed and filled the averages.
        settling_seconds = 2 * signals.mean_latency_seconds + timing.window_seconds / seen.new_share

        raised = log_mean - self.log_seconds > np.log(tuning.calm_factor)
        np.copyto(self.calm_load, signals.successes_per_pod, where=measured & ~raised)
        lighter = signals.successes_per_pod < tuning.relief_share * self.calm_load
        self.relieved_seconds = (self.relieved_seconds + measured * timing.interval_seconds) * (raised & lighter)
        self.watched_seconds += measured * timing.interval_seconds

        gain = seen.new_share / per_window
        known = np.where(np.isinf(self.log_seconds), log_mean, self.log_seconds)
        followed = known + np.minimum(gain * (log_mean - known), tuning.rise_per_window / per_window)
        as_seen = (self.relieved_seconds > settling_seconds) | (self.watched_seconds <= settling_seconds)
        np.copyto(self.log_seconds, np.where(as_seen, log_mean, followed), where=measured)
        return np.asarray(np.maximum(log_mean - self.log_seconds, 0.0))
