"""Bound the believed knees by what an app's pods were seen to do, since no hypothesis fits every app.

A load that they have long carried well within the objective is not doubted. A load that overloaded them is not
tried again soon, even if their latency just below it gives no warning.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.queueing.adaptive_tuning import TrackRecordTuning
from apportion_models.curves.queueing.evidence import Steadied
from apportion_models.domain.timing import Timing


@dataclass
class TrackRecord:
    """The arrays are [app], and loads are requests per second for one pod."""

    carried_load: Floats
    """It rises slowly towards any higher load that is carried well."""
    carried_seconds: Floats
    """The mean latency under that load."""
    late_share: Floats
    """This share of recent readings was late, by chance or not."""
    log_ceiling: Floats
    """The log of the load that last overloaded the pods, or infinity. It creeps up, since pods may get faster."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros(apps), np.zeros(apps), np.zeros(apps), np.full(apps, np.inf))

    def learn_carried(
        self, seen: Steadied, doing_well: Flags, late_reading: Flags, timing: Timing, tuning: TrackRecordTuning
    ) -> None:
        signals, per_window = seen.signals, timing.ticks_per_window
        higher = signals.complete & doing_well & (signals.successes_per_pod > self.carried_load)
        gain = higher / (tuning.proof_windows * per_window)
        self.carried_load += gain * (signals.successes_per_pod - self.carried_load)
        self.carried_seconds += gain * (signals.mean_latency_seconds - self.carried_seconds)
        self.carried_load *= 1 - 1 / (tuning.carried_windows * per_window)
        self.late_share += signals.complete * (late_reading - self.late_share) / (tuning.late_windows * per_window)

    def log_floor(self, seen: Steadied, doing_well: Flags, queue_seconds: Floats, tuning: TrackRecordTuning) -> Floats:
        """Give the log of the load that is beyond doubt. It holds while the app does well, and falls if it slows.

        Chance has often taken a quiet app far above its average load over `queue_seconds`, the time in which a queue
        forms. If hardly a reading was late, that much is proven too.
        """
        slowed = np.minimum(self.carried_seconds / (seen.signals.mean_latency_seconds + 1e-9), 1.0)
        by_chance = np.minimum(tuning.chance_deviations / np.sqrt(seen.load * queue_seconds + 1), 1.0)
        unharmed = np.maximum(1 - self.late_share / tuning.harmful_late_share, 0.0)
        return np.asarray(np.log(np.maximum(doing_well * slowed * self.carried_load, 1e-30)) + unharmed * by_chance)

    def learn_ceiling(
        self, overload: Floats, log_knee: Floats, disproved: Flags, timing: Timing, tuning: TrackRecordTuning
    ) -> None:
        """`overload` is the load that is too much for the pods in this tick, or 0. `log_knee` is the believed one."""
        self.log_ceiling += tuning.relaxation_per_window / timing.ticks_per_window
        too_much = np.maximum(overload, tuning.least_knee_share * np.exp(log_knee))
        np.log(too_much, out=self.log_ceiling, where=overload > 0)
        self.log_ceiling[disproved] = np.inf
