"""Value each running replica at what it has been worth lately, since getting it back takes time.

This does the job of a stabilisation window, but inside the curve, so that a neighbour in real need can
still outbid it. The worth of a replica is the value that it adds to those before it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Floats, Ints, carry_over, in_row_chunks
from apportion_models.curves.interface import Signals
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_HYSTERESIS_TUNING, HysteresisTuning
from apportion_models.domain.timing import Timing


@dataclass
class Hysteresis:
    """This remembers each app's recent curves and growth, so its count does not flap. The first axis is the app."""

    recent_worth: Floats
    """[app, replica]: what each further replica has added lately."""
    recent_load: Floats
    replicas: Floats
    """The baseline count in the last tick."""
    load_at_growth: Floats
    ticks_since_growth: Floats

    @classmethod
    def unknown(cls, apps: int, replicas: int = 0) -> Self:
        return cls(np.zeros((apps, replicas)), *np.zeros((4, apps)))

    def for_rows(self, old_rows: Ints) -> Self:
        """Follow a new list of apps. `old_rows` says where each was in the last list, and is -1 for a new one."""
        return carry_over(self, self.unknown(len(old_rows), self.recent_worth.shape[1]), old_rows)

    def adjust(
        self, values: Floats, signals: Signals, timing: Timing, tuning: HysteresisTuning = DEFAULT_HYSTERESIS_TUNING
    ) -> Floats:
        """Learn from this tick's values, and give them adjusted. This changes memory, so call it once in a tick.

        Both are [app, count], per hour. The value at the baseline count stays, and each replica's worth becomes

            running factor * max(worth, recent worth) + (1 - keep share) * price     if it is running
            worth - (start share - 1) * price                                        if it must be started
        """
        apps, width = values.shape
        self._resize(width - 1)
        self._learn_growth(signals, timing, tuning)
        memory_seconds = tuning.memory_factor * (signals.startup_seconds + timing.window_seconds)
        gain = signals.usable / np.maximum(memory_seconds / timing.interval_seconds, 1.0)

        price, baseline = signals.price_per_hour, signals.baseline_replicas
        discount = (1 - self._keep_price_share(timing, tuning)) * price
        surcharge = (tuning.start_price_share - 1) * price

        def adjusted(rows: slice) -> Floats:
            worth, recent_worth = values[rows, 1:] - values[rows, :-1], self.recent_worth[rows]
            recent_worth += gain[rows, None] * (worth - recent_worth)
            kept = tuning.running_factor * np.maximum(worth, recent_worth) + discount[rows, None]
            running = np.arange(width - 1) < baseline[rows, None]
            return curves_through(values[rows], baseline[rows], np.where(running, kept, worth - surcharge[rows, None]))

        return in_row_chunks(adjusted, apps, width)

    def _resize(self, replicas: int) -> None:
        if (missing := replicas - self.recent_worth.shape[1]) != 0:
            self.recent_worth = np.pad(self.recent_worth[:, :replicas], ((0, 0), (0, max(missing, 0))))

    def _learn_growth(self, signals: Signals, timing: Timing, tuning: HysteresisTuning) -> None:
        gain = signals.usable / (tuning.load_windows * timing.ticks_per_window)
        self.recent_load += gain * (signals.requests_per_second - self.recent_load)
        grew = signals.baseline_replicas > self.replicas
        self.replicas = signals.baseline_replicas.astype(float)
        np.copyto(self.load_at_growth, self.recent_load, where=grew)
        self.ticks_since_growth += 1
        self.ticks_since_growth[grew] = 0

    def _keep_price_share(self, timing: Timing, tuning: HysteresisTuning) -> Floats:
        """Give the share of its price that a running replica of each app must be worth."""
        same_load = np.abs(self.recent_load - self.load_at_growth) < tuning.same_load_share * self.recent_load
        grew_lately = self.ticks_since_growth < tuning.same_load_windows * timing.ticks_per_window
        return np.where(same_load & grew_lately, tuning.same_load_price_share, tuning.keep_price_share)


def curves_through(values: Floats, baseline: Ints, worth: Floats) -> Floats:
    """Sum `worth`, [app, replica], into curves, [app, count], that meet `values` at each app's baseline count."""
    curves = np.zeros(values.shape)
    worth.cumsum(axis=1, out=curves[:, 1:])
    anchor = np.arange(len(values)), np.minimum(baseline, worth.shape[1])
    return np.asarray(curves + (values[anchor] - curves[anchor])[:, None])
