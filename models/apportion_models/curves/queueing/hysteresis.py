"""Value each running replica at what it has been worth lately, since getting it back takes time.

This does the job of a stabilisation window, but inside the curve, so that a neighbour in real need can
still outbid it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Floats, Ints, carry_over
from apportion_models.curves.interface import Signals
from apportion_models.domain.timing import Timing

# "Lately", in start-up times plus windows.
MEMORY = 1.0
# A running replica is a little more valuable than one that must first start, and is worth keeping at this
# share of its price. A new one must earn this many times its price, since it is paid for while it starts.
RUNNING_BONUS = 1.1
KEEP_AT_PRICE_SHARE = 0.65
START_AT_PRICE_SHARE = 1.5
# While load stays within this share of where the app last grew, only noise argues for shrinking again. For
# this many windows, a far smaller share of the price then keeps a replica.
SAME_LOAD = 0.07
SAME_LOAD_WINDOWS = 90
SAME_LOAD_PRICE_SHARE = 0.1


@dataclass
class Hysteresis:
    recent_worth: Floats
    """[app, replica]: what each further replica has added lately."""
    recent_load: Floats
    replicas: Floats
    load_at_growth: Floats
    ticks_since_growth: Floats

    @classmethod
    def unknown(cls, apps: int, replicas: int = 0) -> Self:
        return cls(np.zeros((apps, replicas)), *np.zeros((4, apps)))

    def for_rows(self, old_rows: Ints) -> Self:
        """Follow a new list of apps. `old_rows` says where each was in the last list, and is -1 for a new one."""
        return carry_over(self, self.unknown(len(old_rows), self.recent_worth.shape[1]), old_rows)

    def adjust(self, values: Floats, signals: Signals, timing: Timing) -> Floats:
        worth = values[:, 1:] - values[:, :-1]
        if self.recent_worth.shape != worth.shape:
            self.recent_worth = np.pad(self.recent_worth, ((0, 0), (0, worth.shape[1])))[:, : worth.shape[1]].copy()
        memory_ticks = MEMORY * (signals.startup_seconds + timing.window_seconds) / timing.interval_seconds
        self.recent_worth += (signals.usable / np.maximum(memory_ticks, 1))[:, None] * (worth - self.recent_worth)

        self.recent_load += (
            signals.usable / (2 * timing.ticks_per_window) * (signals.requests_per_second - self.recent_load)
        )
        grew = signals.baseline_replicas > self.replicas
        self.replicas = signals.baseline_replicas.astype(float)
        self.load_at_growth = np.where(grew, self.recent_load, self.load_at_growth)
        self.ticks_since_growth = ~grew * (self.ticks_since_growth + 1)
        same_load = np.abs(self.recent_load - self.load_at_growth) < SAME_LOAD * self.recent_load
        same_load &= self.ticks_since_growth < SAME_LOAD_WINDOWS * timing.ticks_per_window
        keep_share = np.where(same_load, SAME_LOAD_PRICE_SHARE, KEEP_AT_PRICE_SHARE)

        price, baseline = signals.price_per_hour, signals.baseline_replicas
        kept = RUNNING_BONUS * np.maximum(worth, self.recent_worth) + ((1 - keep_share) * price)[:, None]
        started = worth - ((START_AT_PRICE_SHARE - 1) * price)[:, None]
        adjusted = np.zeros(values.shape)
        np.where(np.arange(worth.shape[1]) < baseline[:, None], kept, started).cumsum(axis=1, out=adjusted[:, 1:])
        # The value at the standing count stays as it is, and moving either way from it is worth less.
        anchor = np.arange(len(values)), np.minimum(baseline, worth.shape[1])
        return np.asarray(adjusted + (values[anchor] - adjusted[anchor])[:, None])
