"""Find the load at which pods start to refuse requests. Such pods are full although their latency is good.

Most apps fail a few requests whatever their load, and in a quiet app's window that share swings widely. So
every judgement here rests on counts, gathered over as many windows as it takes to rule out chance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.interface import Signals
from apportion_models.domain.timing import Timing

# Failures are a sign of overload from this share up, once this many standard deviations are taken off their count.
NOTICEABLE_SHARE = 0.02
DOUBT_DEVIATIONS = 2
# A window that is this far from the recent share, in failures plus standard deviations, begins a new count.
CHANGE_FAILURES, CHANGE_DEVIATIONS = 5, 4
# A probe cuts the load per pod to this share. If that leaves UNCURED of the failures, load is not the cause.
PROBE_LOAD = 0.65
UNCURED = 0.8
# It is judged once this many requests would have failed without it.
VERDICT_FAILURES = 30
RELAXATION_PER_WINDOW = 0.02
RECENT_WINDOWS = 30
MEMORY_WINDOWS = 120


@dataclass
class Shedding:
    log_ceiling: Floats
    """The load per pod to stay under, so that it refuses nothing. Infinite if it never did."""
    background_share: Floats
    """Failures that more replicas did not cure."""
    probe_load: Floats
    """The offered load per pod that relief is measured from. 0 while there is no probe."""
    probe_share: Floats
    last_load: Floats
    memory_ticks: Floats
    """Until the ceiling is forgotten, if nothing more fails."""
    recent: Floats
    """[failures, requests] for each app, since the share that fails last changed."""
    under_relief: Floats
    """The same, since the probe cut the load."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.full(apps, np.inf), *np.zeros((5, apps)), *np.zeros((2, apps, 2)))

    def learn(self, signals: Signals, late: Flags, timing: Timing) -> bool:
        """`late` apps are skipped: their queues already show the pod model where the limit is.

        Returns whether any app has a ceiling.
        """
        steady = signals.complete & ~late & (signals.pod_churn == 0) & (signals.requests_per_second > 0)
        offered = signals.requests_per_second / signals.serving_pods
        # While load moves, the window's failures may belong to a load that has passed.
        steady &= np.abs(offered - self.last_load) < 0.1 * offered
        self.last_load = offered
        requests = signals.requests_per_second * timing.window_seconds
        window = np.stack([signals.failed_share * requests, requests], axis=1)
        self._count(window, steady, timing)

        relieved = steady & (offered < PROBE_LOAD * self.probe_load)
        self.under_relief += relieved[:, None] * window / timing.ticks_per_window
        judged = relieved & (self.under_relief[:, 1] * self.probe_share >= VERDICT_FAILURES)
        self.recent[judged] = self.under_relief[judged]

        share, sure_share = _share(self.recent), _share(self.recent, DOUBT_DEVIATIONS)
        tolerated = NOTICEABLE_SHARE + 1.5 * self.background_share
        failing = steady & (sure_share > tolerated)
        recovery = steady / (RECENT_WINDOWS * timing.ticks_per_window)
        self.background_share += recovery * np.minimum(share - self.background_share, 0)
        if not failing.any() and not self.memory_ticks.any():
            return False

        # Even a full pod serves some, so failing everything is never overload.
        uncured = (judged & (share > UNCURED * self.probe_share)) | (failing & (share > 0.95))
        self.background_share = np.where(uncured, share, self.background_share)
        self.memory_ticks = np.where(
            failing, MEMORY_WINDOWS * timing.ticks_per_window, np.maximum(self.memory_ticks - 1, 0)
        )
        forgotten = self.memory_ticks == 0
        begins = failing & ~uncured & (judged | (offered > self.probe_load))
        ends = judged | uncured | forgotten | (steady & ~relieved & (share <= tolerated))
        self.probe_load = np.where(begins, offered, self.probe_load * ~ends)
        self.probe_share = np.where(begins, sure_share, self.probe_share)
        self.under_relief[begins] = 0

        log_served = np.log(np.maximum(signals.successes_per_pod, 1e-9))
        relaxed = self.log_ceiling + RELAXATION_PER_WINDOW / timing.ticks_per_window
        relaxed = np.where(steady & ~failing, np.maximum(relaxed, log_served), relaxed)
        probed = np.where(self.probe_load > 0, np.log(np.maximum(PROBE_LOAD * self.probe_load, 1e-9)), np.inf)
        self.log_ceiling = np.where(uncured | forgotten, np.inf, np.minimum(relaxed, probed))
        return True

    def _count(self, window: Floats, steady: Flags, timing: Timing) -> None:
        expected = _share(self.recent) * window[:, 1]
        changed = np.abs(window[:, 0] - expected) >= CHANGE_FAILURES + CHANGE_DEVIATIONS * np.sqrt(expected)
        # Windows overlap, so each tick brings only its part of one.
        added = self.recent + (window - self.recent / RECENT_WINDOWS) / timing.ticks_per_window
        self.recent[steady] = np.where(changed[:, None], window, added)[steady]


def _share(counts: Floats, less_deviations: float = 0) -> Floats:
    failures, requests = counts.T
    return np.asarray((failures - less_deviations * np.sqrt(failures)) / np.maximum(requests, 1e-9))
