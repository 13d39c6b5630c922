"""Learn what it costs an app when new pods join, since they may be slow at first and still get a full share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.interface import COLD_SHARE_IN_FULL, Signals
from apportion_models.curves.queueing.adaptive_tuning import ColdTuning
from apportion_models.domain.timing import UNSETTLED_WINDOWS, Timing

# The columns of `late` and `ticks`.
_WARM, _COLD = 0, 1


@dataclass
class ColdPods:
    """This compares how often readings are late with and without new pods, when load alone would not make them so."""

    unstrained_ticks: Floats
    """[app]: how long the pods have been well under their knee."""
    ticks: Floats
    """[app, column]: a fading count. A tick with few new pods counts as partly cold."""
    late: Floats
    """[app, column]: how many of those were late."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros(apps), *np.zeros((2, apps, 2)))

    def learn(self, signals: Signals, late: Flags, log_knee: Floats, timing: Timing, tuning: ColdTuning) -> Floats:
        """Give the intervals that each app loses when many of its pods are new, as [app]."""
        span_ticks = UNSETTLED_WINDOWS * timing.ticks_per_window
        load = signals.latest_requests_per_second / np.maximum(np.minimum(signals.serving_pods, signals.ready_pods), 1)
        self.unstrained_ticks = (self.unstrained_ticks + 1) * (load < tuning.strained_share * np.exp(log_knee))
        telling = (signals.complete & (self.unstrained_ticks > span_ticks))[:, None]
        shares = np.stack([signals.cold_share == 0, np.minimum(signals.cold_share / COLD_SHARE_IN_FULL, 1)], axis=1)
        kept = 1 - 1 / (tuning.memory_windows * timing.ticks_per_window)
        self.ticks = kept * self.ticks + telling * shares
        self.late = kept * self.late + (telling & (shares > 0) & late[:, None])
        late_share = self.late / (self.ticks + tuning.prior_arrivals * span_ticks)
        excess = np.maximum(late_share[:, _COLD] - late_share[:, _WARM], 0)
        return np.asarray(tuning.interval_share * span_ticks * np.minimum(excess, 1))
