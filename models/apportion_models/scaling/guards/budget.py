"""The limits on what apps may hold together: the pool's capacity, each tenant's caps, and ResourceQuotas."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.observation import App
from apportion_models.units import Resources

# What `binding_columns` gives where no limit of the namespace is to blame.
THE_POOL = 0


class _Column(NamedTuple):
    limit: int
    users: list[tuple[int, int, int]]
    """Each app's row, the size of a replica, and what its pods hold."""


@dataclass(frozen=True)
class Budget:
    """What there is to share, and what each app takes of it.

    It has one column for each of the pool's resources, then for each that caps a namespace, then for each quota.
    """

    capacity: Floats
    sizes: Floats
    """[app, column]: one replica."""
    occupied: Floats
    """[app, column]: everything that its pods hold now."""
    surge: Floats
    """[app, column]: pods beyond its replica count, during a rollout."""
    pool_columns: int
    quotas: list[str]
    """The names of the last columns."""

    @classmethod
    def of(cls, capacity: Resources, apps: Sequence[App], jobs: Mapping[str, Resources], reach: Ints) -> Self:
        """What routed Jobs hold, by namespace, is not there to share. No app could be given more than its `reach`."""
        limits = [amount - sum(size.get(name, 0) for size in jobs.values()) for name, amount in capacity.items()]
        workloads = [app.workload for app in apps]
        caps: dict[tuple[str, str], _Column] = {}
        quotas: dict[tuple[str, str], _Column] = {}
        for row, app in enumerate(apps):
            for name, cap in (app.tenant.max_resources or {}).items():
                column = caps.setdefault(
                    (app.namespace, name), _Column(cap - jobs.get(app.namespace, {}).get(name, 0), [])
                )
                column.users.append((row, app.workload.size.get(name, 0), app.workload.occupied.get(name, 0)))
            for quota in app.quotas:
                column = quotas.setdefault((app.namespace, quota.name), _Column(quota.limit, []))
                column.users.append((row, quota.size, quota.occupied))
        # Most quotas are far from binding, and a column for each would dwarf the rest.
        quotas = {
            key: column
            for key, column in quotas.items()
            if sum(held + max(reach[row] - workloads[row].replicas, 0) * size for row, size, held in column.users)
            > column.limit
        }
        columns = [*caps.values(), *quotas.values()]
        sizes, occupied = np.zeros((2, len(apps), len(capacity) + len(columns)))
        for place, name in enumerate(capacity):
            sizes[:, place] = [workload.size.get(name, 0) for workload in workloads]
            occupied[:, place] = [workload.occupied.get(name, 0) for workload in workloads]
        for place, column in enumerate(columns, len(capacity)):
            for row, size, held in column.users:
                sizes[row, place], occupied[row, place] = size, held
        surging = np.array([max(workload.live - workload.replicas, 0) for workload in workloads])
        limits += [column.limit for column in columns]
        return cls(
            np.array(limits, float),
            sizes,
            occupied,
            surging[:, None] * sizes,
            len(capacity),
            [name for _, name in quotas],
        )

    @property
    def tenant_columns(self) -> range:
        return range(self.pool_columns, len(self.capacity) - len(self.quotas))

    def shareable(self, moving: Flags) -> Floats:
        """What the solve may hand out as replicas. Terminating pods are left out, since they will go.

        An app that we have just shrunk looks like one that surges until its pods are marked for deletion.
        Counting that would make it shrink again, so a moving app's surge only delays grants.
        """
        return np.asarray(self.capacity - self.surge[~moving].sum(axis=0))

    def within_tenant_caps(self, floors: Ints, moving: Flags, least: Ints) -> Ints:
        """Lower the largest floors until each namespace fits its cap, but none below `least`."""
        floors = floors.copy()
        for column in self.tenant_columns:
            size = self.sizes[:, column]
            while floors @ size > self.capacity[column]:
                reducible = np.where(moving & (floors > least), floors * size, 0)
                if not reducible.any():
                    break
                floors[reducible.argmax()] -= 1
        return floors

    def binding_columns(self, counts: Ints, wanted: Ints) -> Ints:
        """For apps that got less than they wanted: the namespace's column that is why, or THE_POOL."""
        left = self.capacity - counts @ self.sizes
        full = (self.sizes > 0) & (self.sizes > left)
        too_small = (self.sizes > 0) & ((wanted - counts)[:, None] * self.sizes > left)
        pool_has_room = ~too_small[:, : self.pool_columns].any(axis=1, keepdims=True)
        # [app, column]. A column with no room for one more replica is most to blame. Next comes one that has no room
        # for all that the app lacks, provided that the pool has.
        blame = 2 * full + (too_small & pool_has_room)
        blame[:, : self.pool_columns] = 0
        return np.asarray(blame.argmax(axis=1))

    def grant(self, current: Ints, desired: Ints, floors: Ints, values: Floats) -> Ints:
        """The counts to write now. Growth takes only what is free at this moment: release first, then grant."""
        granted = np.minimum(current, desired)
        free = self.capacity - self.occupied.sum(axis=0)
        if ((desired - granted) @ self.sizes <= free).all():
            return desired
        growing = np.flatnonzero(desired > current)
        gain_per_replica = (values[growing, desired[growing]] - values[growing, current[growing]]) / (
            desired - current
        )[growing]
        growing = growing[np.argsort(-gain_per_replica, kind="stable")]
        for goal in (np.minimum(floors, desired), desired):
            for app in growing:
                size = self.sizes[app]
                fit = np.min(free[size > 0] // size[size > 0], initial=goal[app] - granted[app])
                if fit > 0:
                    granted[app] += int(fit)
                    free = free - fit * size
        return np.asarray(granted)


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
