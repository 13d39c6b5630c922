"""Which parts of a period the log covers for one pool."""

from typing import NamedTuple

from apportion_models.accounting.totals import Totals

# The log's last tick is always a little in the past. This much at the end of a period is therefore not a gap.
LAG_SECONDS = 120
# An app that is first seen this soon after a gap is taken to have been there during it.
EDGE_SECONDS = 120


class LogGap(NamedTuple):
    """A time in which no operator logged anything for a pool."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class PoolCoverage:
    """It takes a pool's totals in any order."""

    def __init__(self) -> None:
        self._ends: dict[float, float] = {}
        """By start. Nearly all of a pool's apps share their starts, so this stays small."""

    def add(self, totals: Totals) -> None:
        self._ends[totals.time] = max(totals.end, self._ends.get(totals.time, 0))

    def gaps(self, start: float, end: float) -> list[LogGap]:
        gaps, covered_until = [], start
        for begins, ends in sorted(self._ends.items()):
            if begins - covered_until >= 1:
                gaps.append(LogGap(covered_until, begins))
            covered_until = max(covered_until, ends)
        return gaps + [LogGap(covered_until, end)] * (end - covered_until > LAG_SECONDS)


def missing_seconds(totals: Totals, gaps: list[LogGap]) -> float:
    """The time that one app's summed totals leave out, without the time before it was made or after it was deleted."""
    before = sum(gap.seconds for gap in gaps if 0 <= totals.time - gap.end <= EDGE_SECONDS)
    after = sum(gap.seconds for gap in gaps if 0 <= gap.start - totals.end <= EDGE_SECONDS)
    return before + max(totals.end - totals.time - totals.seconds, 0) + after
