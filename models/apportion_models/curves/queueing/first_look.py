"""Watch a new app that is doing well before it is grown, since at first only doubt would grow it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.queueing.adaptive_tuning import FirstLookTuning
from apportion_models.curves.queueing.evidence import Steadied
from apportion_models.domain.timing import Timing


@dataclass
class FirstLook:
    """The arrays are [app]."""

    windows: Floats
    """How long the app has been watched. A window with few requests counts for less."""
    load_per_pod: Floats
    """The highest in its first window."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(*np.zeros((2, apps)))

    def learn(self, seen: Steadied, near_objective: Flags, timing: Timing, tuning: FirstLookTuning) -> Flags:
        """Give the apps that must not grow yet."""
        if not (new := self.windows < tuning.windows).any():
            return new
        signals = seen.signals
        per_pod = seen.load / np.maximum(signals.baseline_replicas, 1)
        np.maximum(self.load_per_pod, per_pod, out=self.load_per_pod, where=signals.usable & (self.windows <= 1))
        self.windows += (signals.complete & (signals.successes_per_pod > 0)) * seen.new_share / timing.ticks_per_window
        on_time = (signals.latency_seconds > 0) & ~near_objective
        by_chance = tuning.chance_deviations / np.sqrt(seen.requests + 1)
        risen = per_pod > (tuning.risen_factor + by_chance) * self.load_per_pod
        return np.asarray(new & on_time & (signals.failed_share < tuning.failed_share) & ~risen)
