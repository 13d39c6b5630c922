"""What an app saved in Active mode, against what it was measured to cost in Shadow mode."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from apportion_models.accounting.totals import HOUR_SECONDS, Totals

BASELINE_DAYS = 90
# Less Shadow time than this at an hour of the day is too small a sample of that hour.
LEAST_BASELINE_SECONDS = 1800
# If load differs by more than this factor, the difference in cost says more about the load than about the autoscaler.
MOST_LOAD_FACTOR = 1.25
_FIGURES = ("seconds", "replica_seconds", "cost", "measured_seconds", "value_lost", "arrivals")
_SECONDS, _REPLICA_SECONDS, _COST, _MEASURED_SECONDS, _VALUE_LOST, _ARRIVALS = range(len(_FIGURES))
_THURSDAY = 3  # The weekday on which Unix time begins.


@dataclass(frozen=True)
class Saving:
    """Each figure is what Shadow mode's rates would have come to, less what Active mode came to. More is better."""

    hours: float
    """The app-hours in Active mode that had a baseline."""
    replica_hours: float
    cost: float
    value_lost: float

    @classmethod
    def total(cls, savings: Iterable["Saving | None"]) -> "Saving | None":
        if not (known := [saving for saving in savings if saving]):
            return None
        return cls(
            sum(saving.hours for saving in known),
            sum(saving.replica_hours for saving in known),
            sum(saving.cost for saving in known),
            sum(saving.value_lost for saving in known),
        )


class ModeComparison:
    """One app's figures in each mode, by the hour of the day, with weekends apart from weekdays."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, 48, len(_FIGURES)))

    def add(self, totals: Totals) -> None:
        day, hour = divmod(int(totals.time // HOUR_SECONDS), 24)
        weekend = (day + _THURSDAY) % 7 >= 5
        self._sums[int(totals.active), hour + 24 * weekend] += [getattr(totals, name) for name in _FIGURES]

    @property
    def was_active(self) -> bool:
        return bool(self._sums[1, :, _SECONDS].any())

    def saving(self) -> Saving | str:
        """Or else a clause that says why there is none."""
        if not self.was_active:
            return "was never in Active mode"
        shadow, active = self._sums
        both = (shadow[:, _SECONDS] >= LEAST_BASELINE_SECONDS) & (active[:, _SECONDS] > 0)
        if not both.any():
            return "had no time in Shadow mode at the same hours of the day"
        # Without the load, a quiet week would pass for a saving.
        both &= (shadow[:, _MEASURED_SECONDS] >= LEAST_BASELINE_SECONDS) & (active[:, _MEASURED_SECONDS] > 0)
        if not both.any():
            return "did not have its load measured in both modes"
        shadow, active = shadow[both], active[both]
        paid = (shadow * (active[:, [_SECONDS]] / shadow[:, [_SECONDS]]) - active).sum(axis=0)

        expected = (shadow * (active[:, [_MEASURED_SECONDS]] / shadow[:, [_MEASURED_SECONDS]])).sum(axis=0)
        actual = active.sum(axis=0)
        loads = expected[_ARRIVALS], actual[_ARRIVALS]
        if max(loads) > MOST_LOAD_FACTOR * min(loads):
            return f"had a load that differs from that in Shadow mode by more than {MOST_LOAD_FACTOR - 1:.0%}"
        return Saving(
            float(actual[_SECONDS]) / HOUR_SECONDS,
            float(paid[_REPLICA_SECONDS]) / HOUR_SECONDS,
            float(paid[_COST]),
            float(expected[_VALUE_LOST] - actual[_VALUE_LOST]),
        )
