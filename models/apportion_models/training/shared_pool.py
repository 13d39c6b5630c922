"""What a pool had to share at each moment of a replay, and the arbiter's answer when that is too little."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.allocation.tiers import Tiers, allocate_with_tiers
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.observation import App
from apportion_models.scaling.guards.budget import Budget, value_scales
from apportion_models.scaling.transitions import Transition
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources

# A tenant whose values are capped at nothing still prefers more to less.
_LEAST_SCALE = 1e-6


class LoggedCounts(NamedTuple):
    """The count that an app's log shows, at the moments when it changed."""

    time: Floats
    replicas: Floats

    @classmethod
    def of(cls, time: Floats, replicas: Floats) -> Self:
        order = np.argsort(time, kind="stable")
        changes = order[np.diff(replicas[order], prepend=-1) != 0]
        return cls(time[changes], replicas[changes])

    def at(self, time: Floats) -> Floats:
        """The first count stands before the log, and the last one through any gap."""
        return self.replicas[np.maximum(self.time.searchsorted(time, "right") - 1, 0)]


@dataclass(frozen=True)
class ReplayedPool:
    """The part of a pool that some apps bid for. Its columns are those of the operator's `Budget`."""

    sizes: Floats
    """[app, column]"""
    room: Floats
    """[moment, column]"""
    tiers: Tiers
    scales: Floats
    """[app]: how much its values count, under its tenant's cap."""

    def is_short(self, counts: Ints, moment: int | slice) -> Flags:
        """The last axis of `counts` is the app."""
        return np.asarray((counts @ self.sizes > np.maximum(self.room[moment], 0)).any(axis=-1))

    def share(self, net_values: Floats, low: Ints, high: Ints, moving: Flags, moment: int) -> Ints:
        """The apps that are not `moving` keep `low`."""
        rows, counts = np.flatnonzero(moving), low.copy()
        bids, room = self.scales[rows, None] * net_values[rows], self.room[moment] - low[~moving] @ self.sizes[~moving]
        counts[rows] = allocate_with_tiers(
            bids, low[rows], high[rows], self.sizes[rows], room, self.tiers.for_apps(rows)
        )
        return counts

    def rent_per_hour(self, counts: Ints) -> Floats:
        """What `counts`, [moment, app], cost beyond the pool's own prices."""
        if not len(self.tiers.amounts):
            return np.zeros(len(counts))
        if_all_rented = counts @ self.tiers.surcharges_per_hour.T
        return self.tiers.surcharges_of_totals(counts @ self.sizes, if_all_rented, self.room[:, None])


class SharedPool:
    """A pool as it is declared now, and what its apps held according to their logs."""

    def __init__(
        self,
        spec: CapacityPoolSpec,
        capacity: Resources,
        members: Sequence[App],
        read: Callable[[str], Iterable[Transition]],
    ) -> None:
        """`members` are all of its apps, whether or not they are trained. `read` gives the log of one, by its key."""
        self._members, self._read = members, read
        self._rows = {app.key: row for row, app in enumerate(members)}
        self._budget = Budget.of(capacity, members, {}, np.array([app.spec.max_replicas for app in members]), None)
        self._tiers = self._budget.tiers(spec, capacity, members)
        self._scales = np.maximum(value_scales(members), _LEAST_SCALE)
        self._holdings: dict[str, LoggedCounts] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    def market(self, bidders: Mapping[str, LoggedCounts], time: Floats, present: Flags) -> ReplayedPool:
        """What is left for these apps at each `time`. One that is not `present`, [moment, app], goes by its log."""
        self._holdings.update(bidders)
        rows = np.array([self._rows[key] for key in bidders])
        used = self._budget.sizes[rows].any(axis=0)
        sizes, absent = self._budget.sizes[:, used], dict(zip(bidders, ~present.T, strict=True))
        room = np.tile(self._budget.capacity[used], (len(time), 1))
        for app, size in zip(self._members, sizes, strict=True):
            if size.any():
                room -= np.outer(self._holding(app).at(time) * absent.get(app.key, True), size)
        tiers = Tiers(self._tiers.amounts[:, used], self._tiers.surcharges_per_hour[:, rows])
        return ReplayedPool(sizes[rows], room, tiers, self._scales[rows])

    def _holding(self, app: App) -> LoggedCounts:
        """An app with no log is taken to have held what it holds now."""
        if app.key not in self._holdings:
            counts = [(row.time, row.action_replicas) for row in self._read(app.key)] or [(0, app.workload.replicas)]
            self._holdings[app.key] = LoggedCounts.of(*np.array(counts, dtype=float).T)
        return self._holdings[app.key]
