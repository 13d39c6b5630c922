"""The router's own record of where Jobs are. Metrics are too old to stop a burst from landing on one site."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.routing.filters import STALE_WINDOWS

# A sample shows a change only after about half a scrape interval, of which a window holds four.
LAG_WINDOWS = 1 / 8


@dataclass(slots=True)
class _Entry:
    site: str
    share: float
    starts: float
    ended: float = np.inf


class Ledger:
    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._open: dict[str, _Entry] = {}
        self._ended: deque[_Entry] = deque()

    def __contains__(self, uid: str) -> bool:
        return uid in self._open

    def uids(self) -> set[str]:
        return set(self._open)

    def add(self, uid: str, site: str, share: float, starts: float) -> None:
        self._open[uid] = _Entry(site, share, starts)

    def cancel(self, uid: str) -> None:
        """For a Job that was never released after all."""
        self._open.pop(uid, None)

    def end(self, uid: str, now: float) -> None:
        if entry := self._open.pop(uid, None):
            entry.ended = now
            self._ended.append(entry)
        while self._ended and self._ended[0].ended < now - (STALE_WINDOWS + 1) * self._window_seconds:
            self._ended.popleft()

    def shares(self, rows: dict[str, int], sample_times: Floats) -> Floats:
        """[site, 3]: the slots of Jobs that are unfinished, that the newest sample lacks, and that it still counts."""
        shown = (sample_times - LAG_WINDOWS * self._window_seconds).tolist()
        totals = [[0.0, 0.0, 0.0] for _ in rows]
        for entry in self._open.values():
            if (row := rows.get(entry.site)) is not None:
                totals[row][0] += entry.share
                totals[row][1] += entry.share * (entry.starts > shown[row])
        for entry in self._ended:
            if (row := rows.get(entry.site)) is not None and entry.starts <= shown[row] < entry.ended:
                totals[row][2] += entry.share
        return np.array(totals).reshape(len(rows), 3)
