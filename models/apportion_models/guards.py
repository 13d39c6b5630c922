"""The limits that bind every policy: the pool's capacity, and each tenant's caps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.observation import App
from apportion_models.units import Resources


@dataclass(frozen=True)
class Budget:
    """One column for each of the pool's resources, then one for each resource that caps a namespace."""

    capacity: Floats
    sizes: Floats
    """[app, column]: one replica."""
    occupied: Floats
    """[app, column]: everything that its pods hold now."""
    surge: Floats
    """[app, column]: pods beyond its replica count, during a rollout."""
    pool_columns: int

    @classmethod
    def of(cls, capacity: Resources, apps: Sequence[App], jobs: Mapping[str, Resources]) -> Self:
        """What routed Jobs hold, by namespace, is not there to share."""
        columns: list[tuple[str | None, str, int]] = [(None, resource, amount) for resource, amount in capacity.items()]
        capped = {app.namespace: app.tenant.max_resources for app in apps if app.tenant.max_resources}
        columns += [(namespace, *cap) for namespace, caps in capped.items() for cap in caps.items()]
        resources = [resource for _, resource, _ in columns]
        workloads = [app.workload for app in apps]
        amounts = [[(w.size.get(name, 0), w.occupied.get(name, 0)) for name in resources] for w in workloads]
        table = np.array(amounts, dtype=float).reshape(len(apps), len(columns), 2)
        if capped:
            table *= np.array([[owner in (None, app.namespace) for owner, _, _ in columns] for app in apps])[..., None]
        surging = np.array([[max(workload.live - workload.replicas, 0)] for workload in workloads])
        sizes, occupied = table[..., 0], table[..., 1]
        left = [
            amount - sum(size.get(resource, 0) for namespace, size in jobs.items() if owner in (None, namespace))
            for owner, resource, amount in columns
        ]
        return cls(np.array(left, float), sizes, occupied, surging * sizes, len(capacity))

    @property
    def has_tenant_caps(self) -> bool:
        return len(self.capacity) > self.pool_columns

    def shareable(self, moving: Flags) -> Floats:
        """What the solve may hand out as replicas. Terminating pods are left out, since they will go.

        An app that we have just shrunk looks like one that surges until its pods are marked for deletion.
        Counting that would make it shrink again, so a moving app's surge only delays grants.
        """
        return np.asarray(self.capacity - self.surge[~moving].sum(axis=0))

    def within_tenant_caps(self, floors: Ints, moving: Flags, least: Ints) -> Ints:
        """Lower the largest floors until each namespace fits its cap, but none below `least`."""
        floors = floors.copy()
        for column in range(self.pool_columns, len(self.capacity)):
            size = self.sizes[:, column]
            while floors @ size > self.capacity[column]:
                reducible = np.where(moving & (floors > least), floors * size, 0)
                if not reducible.any():
                    break
                floors[reducible.argmax()] -= 1
        return floors

    def capped_by_tenant(self, counts: Ints, wanted: Ints) -> Flags:
        """For apps that got less than they wanted: whether their namespace's cap is why, not the pool."""
        left = self.capacity - counts @ self.sizes
        full = (self.sizes > 0) & (self.sizes > left)
        too_small = (self.sizes > 0) & ((wanted - counts)[:, None] * self.sizes > left)
        pool, tenant = slice(self.pool_columns), slice(self.pool_columns, None)
        return np.asarray(full[:, tenant].any(axis=1) | ~too_small[:, pool].any(axis=1))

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
        if app.curve and app.tenant.max_value_per_hour is not None:
            claimed[app.namespace] += app.curve.range_per_hour
    scales = np.ones(len(apps))
    for row, app in enumerate(apps):
        if (cap := app.tenant.max_value_per_hour) is not None and claimed[app.namespace] > cap:
            scales[row] = cap / claimed[app.namespace]
    return scales
