"""Add up a pool's usage from tick to tick."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from apportion_models.accounting.lingering import LingeringViolations
from apportion_models.accounting.totals import HOUR_SECONDS, Totals, hour_of
from apportion_models.accounting.usage import JOBS, Usage
from apportion_models.domain.timing import Timing
from apportion_models.scaling.data_quality import GAP_INTERVALS
from apportion_models.units import Resources

POOL_KEY = "/"


class RunningTotals(NamedTuple):
    """What the operator's metrics show of one pool."""

    totals: Mapping[str, Totals]
    """By key, since the ledger first saw each. They leave out `held` and `lost_to`."""
    lost_to: Mapping[str, Sequence[str]]
    """By the key of each that is short now."""


class UsageLedger:
    """Keeps each app's totals for the present hour. What a tick sees is taken to have held since the tick before."""

    def __init__(self, pool: str) -> None:
        self._pool, self._last_tick = pool, -math.inf
        self._open: dict[str, Totals] = {}
        self._lingering = LingeringViolations()
        self.running = RunningTotals({}, {})
        """It is replaced whole in each tick, so another thread may read it."""

    def advance(
        self, usages: Sequence[Usage], capacity: Resources, now: float, timing: Timing, refused: Sequence[str] = ()
    ) -> list[Totals]:
        """Returns the totals that this tick changed. They are never changed again, so they can wait to be stored.

        `refused` has the keys of apps whose pods nobody counts. Their totals grow longer but account for no time, so
        that a report does not take them for deleted.
        """
        start, self._last_tick = self._last_tick, now
        # After a longer silence, or a step of the clock, nobody knows what the apps held meanwhile.
        if not 0 < now - start <= max(GAP_INTERVALS * timing.interval_seconds, timing.window_seconds):
            self._open, self._lingering = {}, LingeringViolations()
            return []
        usages = self._lingering.corrected(usages, now - start, timing)
        of_pool = Usage(POOL_KEY, True, 0, capacity, 0.0, None, False, 0.0, False)
        changed: list[Totals] = []
        for begins, ends in _within_hours(start, now):
            extended = {key: self._extended(key, False, begins, ends) for key in refused}
            for usage in (of_pool, *usages):
                extended[usage.key] = self._extended(usage.key, usage.active, begins, ends)
                extended[usage.key].add(usage, ends - begins)
            self._open = extended
            changed += extended.values()
        self._count(usages, start, now)
        return changed

    def _extended(self, key: str, active: bool, start: float, end: float) -> Totals:
        before = self._open.get(key)
        goes_on = before and before.active == active and hour_of(before.time) == hour_of(start)
        totals = before.copy() if before and goes_on else self._new(key, active, start)
        totals.end = end
        return totals

    def _count(self, usages: Sequence[Usage], start: float, now: float) -> None:
        before = self.running.totals
        # A namespace's Jobs come and go. Were its counters to go with them, a scrape could miss a whole Job.
        totals = {key: own for key, own in before.items() if own.app == JOBS and now - own.end < HOUR_SECONDS}
        for usage in usages:
            key = usage.key
            own = totals[key] = before[key].copy() if key in before else self._new(key, usage.active, start)
            own.add(usage._replace(held={}, lost_to=()), now - start)
            own.end = now
        self.running = RunningTotals(totals, {usage.key: usage.lost_to for usage in usages if usage.lost_to})

    def _new(self, key: str, active: bool, start: float) -> Totals:
        namespace, _, app = key.partition("/")
        return Totals(start, start, self._pool, namespace, app, active)


def _within_hours(start: float, end: float) -> Iterator[tuple[float, float]]:
    while start < end:
        yield start, (start := min(hour_of(start) + HOUR_SECONDS, end))
