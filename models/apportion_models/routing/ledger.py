"""The router's own record of where Jobs are. Metrics are too old to stop a burst from landing on one site."""

from collections import deque
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.routing.filters import STALE_WINDOWS

# A sample shows a change only after about half a scrape interval, of which a window holds four.
LAG_WINDOWS = 1 / 8


@dataclass(frozen=True, slots=True)
class _Entry:
    site: str
    share: float
    starts: float
    ended: float = np.inf


class Ledger:
    """Counts the Jobs at each site, from the moment that they are routed until they end."""

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._open: dict[str, _Entry] = {}
        self._ended: deque[_Entry] = deque()
        # The totals for one set of samples, kept up to date until the next arrives.
        self._rows: dict[str, int] = {}
        self._sample_times = b""
        self._shown: list[float] = []
        self._totals = np.zeros((0, 3))

    def __contains__(self, uid: str) -> bool:
        return uid in self._open

    def uids(self) -> set[str]:
        return set(self._open)

    def add(self, uid: str, site: str, share: float, starts: float) -> None:
        self.cancel(uid)
        self._open[uid] = _Entry(site, share, starts)
        self._count(self._open[uid], +1)

    def cancel(self, uid: str) -> None:
        """For a Job that was never released after all."""
        if entry := self._open.pop(uid, None):
            self._count(entry, -1)

    def end(self, uid: str, now: float) -> None:
        if entry := self._open.get(uid):
            self.cancel(uid)
            self._ended.append(replace(entry, ended=now))
            self._count(self._ended[-1], +1)
        while self._ended and self._ended[0].ended < now - (STALE_WINDOWS + 1) * self._window_seconds:
            self._count(self._ended.popleft(), -1)

    def shares(self, rows: dict[str, int], sample_times: Floats) -> Floats:
        """[site, 3]: the slots of Jobs that are unfinished, that the newest sample lacks, and that it still counts."""
        if rows is not self._rows or sample_times.tobytes() != self._sample_times:
            self._rows, self._sample_times, self._totals = rows, sample_times.tobytes(), np.zeros((len(rows), 3))
            self._shown = (sample_times - LAG_WINDOWS * self._window_seconds).tolist()
            for entry in chain(self._open.values(), self._ended):
                self._count(entry, +1)
        return self._totals.round(9)  # Or what adding and taking away leaves behind would break ties.

    def _count(self, entry: _Entry, sign: int) -> None:
        if (row := self._rows.get(entry.site)) is None:
            return
        if entry.ended == np.inf:
            self._totals[row, 0] += sign * entry.share
            if entry.starts > self._shown[row]:
                self._totals[row, 1] += sign * entry.share
        elif entry.starts <= self._shown[row] < entry.ended:
            self._totals[row, 2] += sign * entry.share
