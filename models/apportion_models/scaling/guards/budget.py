"""The limits on what apps may hold together: the pool's capacity, each tenant's caps, and ResourceQuotas."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from apportion_models.allocation.nodes import PoolNodes
from apportion_models.allocation.tiers import Tiers
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.observation import App
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources

# What `binding_columns` gives where no limit of the namespace is to blame.
THE_POOL = 0


class _Use(NamedTuple):
    """What one app takes of one limit."""

    row: int
    size: int
    occupied: int
    extra: int


class _Column(NamedTuple):
    name: str
    limit: int
    users: list[_Use]
    namespace: str | None = None


@dataclass(frozen=True)
class Budget:
    """What there is to share, and what each app takes of it.

    Its first columns are the pool's resources, with more for apps that may preempt less than others. Then come the
    resources that cap a namespace, and then the quotas.
    """

    names: list[str]
    """Each column's resource, or its quota."""
    capacity: Floats
    sizes: Floats
    """[app, column]: one replica."""
    occupied: Floats
    """[app, column]: everything that its pods hold now."""
    extra: Floats
    """[column]: what apps hold beyond the size of their replicas, whatever their counts."""
    rollout_growth: Floats
    """[app, column]: how much more it will hold once a rollout has replaced its old pods with larger ones."""
    surging: Ints
    """[app]: replicas beyond its count, during a rollout."""
    pool_columns: int
    tenant_columns: range
    capped_namespaces: list[str | None]
    """For each of those."""

    @classmethod
    def of(
        cls,
        capacity: Resources,
        apps: Sequence[App],
        jobs: Mapping[str, Resources],
        reach: Ints,
        nodes: PoolNodes | None,
        bidding: Collection[str] = (),
    ) -> Self:
        """What routed Jobs hold, by namespace, is not there to share. No app could be given more than its `reach`.

        `bidding` are the namespaces whose waiting Jobs may be given room too.
        """
        left = {name: amount - sum(size.get(name, 0) for size in jobs.values()) for name, amount in capacity.items()}
        apps = [_within_reason(app) if app.tenant.max_resources else app for app in apps]
        workloads, by_priority = [app.workload for app in apps], list[_Column]()
        if nodes:
            left, by_priority = _with_preemption(left, apps, nodes)
        caps, quotas = _namespace_columns(apps, jobs, reach, bidding)
        columns = [*by_priority, *caps, *quotas]
        sizes, occupied, rollout_growth = np.zeros((3, len(apps), len(left) + len(columns)))
        uneven = [workload.extra for workload in workloads if workload.extra]
        extra = [sum(amounts.get(name, 0) for amounts in uneven) for name in left]
        for place, name in enumerate(left):
            sizes[:, place] = [workload.size.get(name, 0) for workload in workloads]
            occupied[:, place] = [workload.occupied.get(name, 0) for workload in workloads]
        for place, column in enumerate(columns, len(left)):
            extra.append(sum(use.extra for use in column.users))
            for use in column.users:
                sizes[use.row, place], occupied[use.row, place] = use.size, use.occupied
        names = [*left, *(column.name for column in columns)]
        for row, workload in enumerate(workloads):
            if workload.rollout_growth:
                rollout_growth[row] = [workload.rollout_growth.get(name, 0) for name in names]
        pool_columns = len(left) + len(by_priority)
        return cls(
            names=names,
            capacity=np.array([*left.values(), *(column.limit for column in columns)], float),
            sizes=sizes,
            occupied=occupied,
            extra=np.array(extra, float),
            rollout_growth=rollout_growth * (sizes > 0),
            surging=np.array([max(workload.live - workload.replicas, 0) for workload in workloads]),
            pool_columns=pool_columns,
            tenant_columns=range(pool_columns, pool_columns + len(caps)),
            capped_namespaces=[column.namespace for column in caps],
        )

    def job_size(self, namespace: str, size: Resources) -> Floats:
        """[column]: what Jobs of this size take of the pool, and of their namespace's cap."""
        counts = [True] * self.pool_columns + [capped == namespace for capped in self.capped_namespaces]
        amounts = np.zeros(len(self.names))
        amounts[: len(counts)] = [size.get(name, 0) * own for name, own in zip(self.names, counts, strict=False)]
        return amounts

    def tiers(self, pool: CapacityPoolSpec, own: Resources, apps: Sequence[App]) -> Tiers:
        return self.tiers_for(pool, own, [app.workload.size for app in apps])

    def tiers_for(self, pool: CapacityPoolSpec, own: Resources, sizes: Sequence[Resources]) -> Tiers:
        """Renting adds to the pool, and to no namespace's limit."""
        columns = [name if place < self.pool_columns else None for place, name in enumerate(self.names)]
        return Tiers.of(pool, own, columns, sizes)

    def shareable(self, moving: Flags) -> Floats:
        """What the solve may hand out as replicas. Terminating pods are left out, since they will go.

        An app that we have just shrunk looks like one that surges until its pods are marked for deletion.
        Counting that would make it shrink again, so a moving app's surge only delays grants.
        """
        return np.asarray(self.capacity - self.extra - (self.surging * ~moving) @ self.sizes)

    def within_caps(self, left: Floats) -> Floats:
        """Give the pool back whatever a namespace takes beyond its cap, so that no neighbour pays for it.

        `left` is what remains of each column once the part that nobody can lower has been taken from it.
        """
        left = left.copy()
        for column in self.tenant_columns:
            if left[column] < 0:
                same_resource = [place for place in range(self.pool_columns) if self.names[place] == self.names[column]]
                left[same_resource] -= left[column]
        return left

    def replicas_allowed(self, row: int, counts: Ints, most: int) -> int:
        """How many more replicas this app's caps and quotas allow beside these counts, up to `most`."""
        own = self.pool_columns + np.flatnonzero(self.sizes[row, self.pool_columns :])
        left = self.capacity[own] - self.extra[own] - counts @ self.sizes[:, own]
        return replicas_within(left, self.sizes[row, own], most)

    def lowered_to_caps(self, floors: Ints, moving: Flags, least: Ints) -> Ints:
        """Lower the largest floors until each namespace fits its cap, but none below `least`."""
        return self._lowered(self.tenant_columns, floors, moving, least)

    def lowered_to_quotas(self, floors: Ints, moving: Flags, current: Ints) -> Ints:
        """Growth that a quota would refuse is never granted, so no room is kept for it."""
        return self._lowered(range(self.tenant_columns.stop, len(self.capacity)), floors, moving, current)

    def _lowered(self, columns: range, floors: Ints, moving: Flags, least: Ints) -> Ints:
        floors, limits = floors.copy(), self.capacity - self.extra
        for column in columns:
            rows = np.flatnonzero(self.sizes[:, column])
            size, fewest = self.sizes[rows, column], np.where(moving, np.minimum(least, floors), floors)[rows]
            if floors[rows] @ size > limits[column]:
                floors[rows] = _levelled(floors[rows], fewest, size, limits[column])
        return floors

    def binding_columns(self, counts: Ints, wanted: Ints) -> Ints:
        """For apps that got less than they wanted: the namespace's column that is why, or THE_POOL."""
        left = self.capacity - self.extra - counts @ self.sizes
        full = (self.sizes > 0) & (self.sizes > left)
        too_small = (self.sizes > 0) & ((wanted - counts)[:, None] * self.sizes > left)
        pool_has_room = ~too_small[:, : self.pool_columns].any(axis=1, keepdims=True)
        # [app, column]. A column with no room for one more replica is most to blame. Next comes one that has no room
        # for all that the app lacks, provided that the pool has.
        blame = 2 * full + (too_small & pool_has_room)
        blame[:, : self.pool_columns] = 0
        return np.asarray(blame.argmax(axis=1))

    def grant(self, current: Ints, desired: Ints, floors: Ints, values: Floats, rented: Floats) -> Ints:
        """The counts to write now. Growth takes only what is free at this moment: release first, then grant.

        An app also leaves the room that its own rollout is about to take. Its neighbours need not, since they would
        otherwise wait for a rollout that is only paused.
        """
        granted = np.minimum(current, desired)
        free = self.within_caps(self.capacity + rented - self.occupied.sum(axis=0))
        needed = (desired - granted) @ self.sizes + (desired > current) @ self.rollout_growth
        if (needed <= np.maximum(free, 0)).all():
            return desired
        growing = np.flatnonzero(desired > current)
        gain_per_replica = (values[growing, desired[growing]] - values[growing, current[growing]]) / (
            desired - current
        )[growing]
        growing = growing[np.argsort(-gain_per_replica, kind="stable")]
        for goal in (np.minimum(floors, desired), desired):
            for app in growing:
                fit = replicas_within(free - self.rollout_growth[app], self.sizes[app], goal[app] - granted[app])
                granted[app] += fit
                free = free - fit * self.sizes[app]
        return np.asarray(granted)


def replicas_within(left: Floats, size: Floats, most: int) -> int:
    """How many replicas fit in what is left of every column, up to `most`."""
    return max(int(np.min(left[size > 0] // size[size > 0], initial=most)), 0)


def _within_reason(app: App) -> App:
    """Just over the cap is as good as any amount over it, and beside 1e99 a float would lose the rest of the pool."""
    workload = app.workload
    for name, cap in (app.tenant.max_resources or {}).items():
        size, occupied, extra = (part.get(name, 0) for part in (workload.size, workload.occupied, workload.extra))
        if max(size, occupied, extra) > cap + 1:
            workload = replace(
                workload,
                size={**workload.size, name: min(size, cap + 1)},
                occupied={**workload.occupied, name: min(occupied, cap + 1)},
                # Below 0 it stands for pods that are smaller than `size`, which is no longer what it was.
                extra={**workload.extra, name: min(max(extra, 0) if size > cap else extra, cap + 1)},
            )
    return app if workload is app.workload else replace(app, workload=workload)


def _with_preemption(left: Resources, apps: Sequence[App], nodes: PoolNodes) -> tuple[dict[str, int], list[_Column]]:
    """The pool as the highest priority finds it, and a tighter limit for the apps of each priority that finds less."""
    top, *lower = sorted({app.workload.preempts_below for app in apps}, reverse=True)
    above, columns = nodes.correction(top), []
    whole = {name: amount + above.get(name, 0) for name, amount in left.items()}
    for level in lower:
        correction = nodes.correction(level)
        for name, amount in left.items():
            if correction.get(name, 0) < above.get(name, 0):
                users = [_use(row, app, name) for row, app in enumerate(apps) if app.workload.preempts_below <= level]
                columns.append(_Column(name, amount + correction.get(name, 0), users))
        above = correction
    return whole, columns


def _use(row: int, app: App, resource: str) -> _Use:
    workload = app.workload
    return _Use(
        row, workload.size.get(resource, 0), workload.occupied.get(resource, 0), workload.extra.get(resource, 0)
    )


def _namespace_columns(
    apps: Sequence[App], jobs: Mapping[str, Resources], reach: Ints, bidding: Collection[str]
) -> tuple[list[_Column], list[_Column]]:
    """The caps and the quotas that could bind. Most are far from it, and a column for each would dwarf the rest."""
    caps: dict[tuple[str, str], _Column] = {}
    quotas: dict[tuple[str, str], _Column] = {}
    for row, app in enumerate(apps):
        for name, cap in (app.tenant.max_resources or {}).items():
            limit = cap - jobs.get(app.namespace, {}).get(name, 0)
            column = caps.setdefault((app.namespace, name), _Column(name, limit, [], app.namespace))
            column.users.append(_use(row, app, name))
        for quota in app.quotas:
            column = quotas.setdefault((app.namespace, quota.name), _Column(quota.name, quota.limit, []))
            column.users.append(_Use(row, quota.size, quota.occupied, 0))

    def most_taken(use: _Use) -> float:
        workload = apps[use.row].workload
        held = max(use.occupied, use.extra + max(workload.replicas, workload.live) * use.size)
        waiting = workload.stuck.pods if workload.stuck else 0
        return held + (waiting + max(float(reach[use.row]) - workload.replicas, 0)) * use.size

    def binding(columns: dict[tuple[str, str], _Column]) -> list[_Column]:
        return [c for c in columns.values() if c.namespace in bidding or sum(map(most_taken, c.users)) > c.limit]

    return binding(caps), binding(quotas)


def _levelled(counts: Ints, fewest: Ints, sizes: Floats, limit: float) -> Ints:
    """Take replicas from whichever app takes most, until all fit in `limit` or are at their `fewest`."""

    def up_to(level: int) -> Ints:
        return np.asarray(np.clip(level // sizes, fewest, counts).astype(np.int64))

    # Floors can be in the thousands, so they are first cut in one step to the lowest level that is still too high.
    highest = min(int((counts * sizes).max()), 2**62)
    counts = up_to(bisect_left(range(highest), True, key=lambda level: bool(up_to(level) @ sizes > limit)))
    while counts @ sizes > limit and (reducible := np.where(counts > fewest, counts * sizes, 0)).any():
        counts[reducible.argmax()] -= 1
    return counts


def value_scales(apps: Sequence[App]) -> Floats:
    """The factor on each app's values that keeps its namespace's ranges within the tenant's cap."""
    claimed: defaultdict[str, float] = defaultdict(float)
    for app in apps:
        if app.tenant.max_value_per_hour is not None:
            claimed[app.namespace] += app.range_per_hour
    scales = np.ones(len(apps))
    for row, app in enumerate(apps):
        if (cap := app.tenant.max_value_per_hour) is not None and claimed[app.namespace] > cap:
            scales[row] = cap / claimed[app.namespace]
    return scales
