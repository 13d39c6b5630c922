"""A pool's interval and window. The control loop's time constants are multiples of these."""

from dataclasses import dataclass
from functools import cached_property

from apportion_models.specs.pool import CapacityPoolSpec

# A change of pods shows in the readings for this long: one window to warm up, and one to leave the window.
UNSETTLED_WINDOWS = 2


@dataclass(frozen=True)
class Timing:
    """How often a pool ticks, and how far back each reading looks."""

    interval_seconds: float
    window_seconds: float

    @cached_property
    def ticks_per_window(self) -> float:
        return self.window_seconds / self.interval_seconds


def timing_of(pool: CapacityPoolSpec) -> Timing:
    return Timing(pool.interval_seconds, pool.prometheus.window_seconds)
