"""The load that each minute of the day usually brings. Timers and people keep to the clock, whatever the interval."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from apportion_models.arrays import Flags, Floats, Ints

SLOT_SECONDS, SLOTS = 60, 1440
# Readings and pods both come a little early or late, so the profile is read on either side of a moment.
_AROUND_SECONDS = np.array([-SLOT_SECONDS / 2, SLOT_SECONDS / 2])


@dataclass
class DailyProfile:
    """The first axis is the app, and loads are in requests per second."""

    usual: NDArray[np.float32]
    """[app, minute]: a moving average over the days of the minute's highest load, or NaN if it was never seen."""
    slot: Ints
    """The minute that is being measured."""
    highest: Floats
    """Its highest load so far, or NaN."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.full((apps, SLOTS), np.nan, np.float32), np.zeros(apps, np.int64), np.full(apps, np.nan))

    def learn(self, load: Floats, valid: Flags, now: Floats, memory_days: float) -> None:
        """A minute enters the profile once it is over, so the present minute still reads as on earlier days."""
        slot = _slot_of(now)
        if len(over := np.flatnonzero((slot != self.slot) & ~np.isnan(self.highest))):
            usual, highest = self.usual[over, self.slot[over] % SLOTS], self.highest[over]
            usual = np.where(np.isnan(usual), highest, usual + (highest - usual) / memory_days)
            self.usual[over, self.slot[over] % SLOTS], self.highest[over] = usual, np.nan
        self.slot = slot
        np.fmax(self.highest, load, out=self.highest, where=valid)

    def present(self) -> Floats:
        return np.asarray(self.usual[np.arange(len(self.slot)), self.slot % SLOTS])

    def around(self, moment: Floats) -> Floats:
        """Give the higher of the two minutes that are nearest to each app's moment, or NaN if either is unknown."""
        slots = _slot_of(moment[:, None] + _AROUND_SECONDS) % SLOTS
        return np.asarray(self.usual[np.arange(len(slots))[:, None], slots].max(axis=1))


def _slot_of(moment: Floats) -> Ints:
    return np.asarray((moment // SLOT_SECONDS).astype(np.int64))
