"""A twin of one app: what a schedule of replica counts would have cost under a given load.

Its knee is an offset on the one that the Adaptive model keeps refitting from live latency, so a trained model
follows pods that become slower or faster.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats

# Start-up times vary. The twin has its pods come up at these shares of the usual time.
_STARTUP_SHARES = (0.87, 1.13)
# A pod that is Ready this far into an interval still carries it.
_LATE_SHARE = 0.25
# Once about this share of pods is cold, their own slow replies decide a percentile.
COLD_SHARE_NOTICED = 0.08


class CostTwin(NamedTuple):
    """Each field is [app]."""

    knee_offset: Floats
    """Log of the load per pod at which half of the value is lost, over the live knee."""
    blur: Floats
    """How gradually, in log load, the value goes."""
    cold_drag: Floats
    """How far the knee falls, in log load, for each share of pods that is cold."""
    cold_step: Floats
    """How far it falls once cold pods are noticed at all, as when they get a full share of traffic."""
    startup_ticks: Floats
    warmup_ticks: Floats
    lag_ticks: Floats
    """How much older than the last interval the newest reading is."""

    def delays(self) -> list[int]:
        """For one app: the intervals that an early and a late pod miss."""
        return [max(math.ceil(share * self.startup_ticks.item() - _LATE_SHARE), 0) for share in _STARTUP_SHARES]

    def memory_ticks(self) -> int:
        """For one app: how long a count still bears on its pods."""
        return self.delays()[-1] + round(self.warmup_ticks.item())

    def pods(self, schedule: Floats) -> tuple[Floats, Floats]:
        """For one app: its Ready pods and their cold share in the interval after each count. Time is the last axis.

        The newest pods go first, so those that are Ready are the fewest asked for since a start-up time ago.
        """
        delays = self.delays()
        least = trailing_minima(schedule, [*delays, *(delay + round(self.warmup_ticks.item()) for delay in delays)])
        ready, warm = (least[0] + least[1]) / 2, (least[2] + least[3]) / 2
        return ready, 1 - warm / np.maximum(ready, 1e-9)


def cold_shift(drag: Floats | float, step: Floats | float, cold_share: Floats) -> Floats:
    """How far the knee falls, in log load."""
    squared = cold_share * cold_share
    return np.asarray(drag * cold_share + step * squared / (squared + COLD_SHARE_NOTICED**2))


def trailing_minima(values: Floats, spans: Sequence[int]) -> list[Floats]:
    """For each span, the least of every entry and that many before it. The first entry is taken to have stood."""
    least, found = values.copy(), {0: values}
    for back in range(1, max(spans) + 1):
        np.minimum(least[..., back:], values[..., :-back], out=least[..., back:])
        if back in spans:
            found[back] = least.copy()
    return [found[span] for span in spans]


def sigmoid(x: Floats) -> Floats:
    """In a form that cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))
