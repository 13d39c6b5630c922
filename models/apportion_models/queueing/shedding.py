"""Find the load at which pods start to refuse requests. Such pods are full although their latency is good."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.queueing.signals import Signals, Timing

# Failures are a sign of overload from this share up, if there are enough of them to mean anything.
NOTICEABLE_SHARE = 0.02
NOTICEABLE_FAILURES = 5
# A probe cuts the load per pod to this share. If that leaves UNCURED of the failures, load is not the cause.
PROBE_LOAD = 0.65
UNCURED = 0.8
RELAXATION_PER_WINDOW = 0.02
RECOVERY_WINDOWS = 30
MEMORY_WINDOWS = 120


@dataclass
class Shedding:
    log_ceiling: Floats
    """The load per pod to stay under, so that it refuses nothing. Infinite if it never did."""
    background_share: Floats
    """Failures that more replicas did not cure."""
    probe_load: Floats
    """The offered load per pod that relief is measured from. 0 while nothing fails."""
    probe_share: Floats
    last_load: Floats
    memory_ticks: Floats
    """Until all this is forgotten, if nothing more fails."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.full(apps, np.inf), *np.zeros((5, apps)))

    def learn(self, signals: Signals, late: Flags, timing: Timing) -> bool:
        """`late` apps are skipped: their queues already show the pod model where the limit is.

        Returns whether any app has a ceiling.
        """
        if not (signals.failed_share > NOTICEABLE_SHARE).any() and not self.memory_ticks.any():
            return False
        steady = signals.complete & ~late & (signals.pod_churn == 0) & (signals.requests_per_second > 0)
        failed = signals.failed_share
        offered = signals.requests_per_second / signals.serving_pods
        # While load moves, the window's failures may belong to a load that has passed.
        steady &= np.abs(offered - self.last_load) < 0.1 * offered
        self.last_load = offered
        excess = failed - 1.5 * self.background_share
        count = excess * signals.requests_per_second * timing.window_seconds
        failing = steady & (excess > NOTICEABLE_SHARE) & (count >= NOTICEABLE_FAILURES)

        relieved = offered < PROBE_LOAD * self.probe_load
        # Even a full pod serves some, so failing everything is never overload.
        uncured = failing & ((relieved & (failed > UNCURED * self.probe_share)) | (failed > 0.95))
        shedding = failing & ~uncured
        anchor = shedding & (relieved | (offered > self.probe_load))
        self.probe_load = np.where(anchor, offered, np.where(steady & ~shedding, 0, self.probe_load))
        self.probe_share = np.where(anchor, failed, self.probe_share)

        recovery = steady / (RECOVERY_WINDOWS * timing.ticks_per_window)
        recovered = self.background_share + recovery * np.minimum(failed - self.background_share, 0)
        self.background_share = np.where(uncured, failed, recovered)

        log_served = np.log(np.maximum(signals.successes_per_pod, 1e-9))
        relaxed = self.log_ceiling + RELAXATION_PER_WINDOW / timing.ticks_per_window
        relaxed = np.where(steady & ~failing, np.maximum(relaxed, log_served), relaxed)
        probed = np.log(np.maximum(PROBE_LOAD * self.probe_load, 1e-9))
        self.log_ceiling = np.where(uncured, np.inf, np.where(shedding, np.minimum(relaxed, probed), relaxed))

        noticed = (failed > NOTICEABLE_SHARE) & ~late
        self.memory_ticks = np.where(
            noticed, MEMORY_WINDOWS * timing.ticks_per_window, np.maximum(self.memory_ticks - 1, 0)
        )
        self.log_ceiling[self.memory_ticks == 0] = np.inf
        return True
