"""Count the cost of handing a running replica's GPUs to another app.

The GPUs serve nobody while the taker's replica starts, and again while the giver's does if they go back. So a taker
must be worth several times what the giver is. The giver is taken at its worth over the last while, so that a dip of
its load by chance does not hand its GPUs over. This changes only who wins in a full pool, and no app's own best count.
"""

import numpy as np

from apportion_models.arrays import Floats, Ints, copy_surviving_rows
from apportion_models.curves.interface import Signals
from apportion_models.curves.scaling_rule import RUNNING_FACTOR
from apportion_models.curves.worth import curves_through
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.tuning import TokenTuning


class Handover:
    """It is not saved, since it forgets within a few start-up times."""

    def __init__(self, timing: Timing, tuning: TokenTuning) -> None:
        self._timing, self._tuning = timing, tuning
        self._recent_per_hour = np.zeros((0, 0))
        """[app, replica]: a fading average of what each further replica adds."""

    def set_rows(self, old_rows: Ints) -> None:
        old, self._recent_per_hour = self._recent_per_hour, np.zeros((len(old_rows), self._recent_per_hour.shape[1]))
        copy_surviving_rows(old, self._recent_per_hour, old_rows)

    def learn(self, values_per_hour: Floats, signals: Signals) -> None:
        """Take in the curves as they are before any hysteresis."""
        worth = np.diff(values_per_hour, axis=1)
        if worth.shape != self._recent_per_hour.shape:
            self._recent_per_hour = worth
        ticks = self._tuning.handover_startups * signals.startup_seconds / self._timing.interval_seconds
        self._recent_per_hour += (signals.usable / np.maximum(ticks, 1))[:, None] * (worth - self._recent_per_hour)

    def defended(self, values_per_hour: Floats, signals: Signals, rows: Ints) -> Floats:
        """`values_per_hour` are the curves of those rows, in which hysteresis already counts RUNNING_FACTOR."""
        worth, baseline = np.diff(values_per_hour, axis=1), signals.baseline_replicas[rows]
        kept = (np.arange(worth.shape[1]) < baseline[:, None]) & (worth > signals.price_per_hour[rows, None])
        own = self._tuning.handover_factor * np.maximum(worth / RUNNING_FACTOR, self._recent_per_hour[rows])
        return curves_through(values_per_hour, baseline, np.where(kept, np.maximum(worth, own), worth))
