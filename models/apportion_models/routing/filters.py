"""The filter bank: each site's load, smoothed over several spans."""

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.routing.inputs import FILTER_WINDOWS, LOADS

# A sample older than this says nothing about the site.
STALE_WINDOWS = 3
# CPU is load per core, so it can pass 1. No index needs to tell one swamped site from another.
MAX_LOAD = 4.0


class FilterBank:
    """Exponential averages. At 15 s scrapes, the paper's Butterworth filter would add 85 s of delay."""

    def __init__(self, sites: int, window_seconds: float) -> None:
        self._stale_seconds = STALE_WINDOWS * window_seconds
        self._spans_seconds = np.maximum(np.array(FILTER_WINDOWS) * window_seconds, 1e-9)
        self.averages = np.zeros((sites, len(LOADS), len(FILTER_WINDOWS)))
        self.times = np.full((sites, len(LOADS)), -np.inf)
        """Of each load's newest sample."""
        self._last: tuple[bytes, Floats, Floats] | None = None

    def observe(self, times: Floats, loads: Floats) -> None:
        """`times` is [site], and `loads` is [site, load] with NaN where there is no reading."""
        elapsed = times[:, None] - self.times
        new = (loads >= 0) & (loads < np.inf) & (elapsed > 0)
        kept = np.exp(-np.maximum(elapsed, 0)[..., None] / self._spans_seconds)
        kept[elapsed > self._stale_seconds] = 0
        blended = kept * self.averages + (1 - kept) * np.where(new, np.minimum(loads, MAX_LOAD), 0)[..., None]
        self.averages[new] = blended[new]
        self.times, self._last = np.where(new, times[:, None], self.times), None

    def read(self, now: float) -> tuple[Floats, Floats]:
        """[site, input], and the time of each site's newest usable sample, or -inf.

        The same two arrays are returned until a sample arrives or goes stale, so they must not be written to.
        """
        fresh = now - self.times <= self._stale_seconds
        if self._last is None or self._last[0] != fresh.tobytes():
            self._last = fresh.tobytes(), self._inputs(fresh), np.where(fresh, self.times, -np.inf).max(axis=1)
        return self._last[1:]

    def _inputs(self, fresh: Flags) -> Floats:
        """A load that is not known is the mean of the other sites', so silence attracts no Job."""
        known = self.averages * fresh[..., None]
        usual = known.sum(axis=0) / np.maximum(fresh.sum(axis=0), 1)[:, None]
        return np.where(fresh[..., None], known, usual).reshape(len(fresh), -1)
