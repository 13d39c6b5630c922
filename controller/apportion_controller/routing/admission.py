"""Which sites a waiting Job may go to: those whose nodes fit it, as long as its pool and its tenant have room."""

from collections import Counter, defaultdict

import numpy as np

from apportion_controller.capacity.reservations import JobHoldings
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.jobs import BatchJob
from apportion_models.arrays import Ints
from apportion_models.routing.fit import FreeCapacity, Obstacle, SiteMap
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


class Admission:
    """What is free during one round of the dispatcher, which takes from it as it releases Jobs."""

    def __init__(self, cache: Cache, spec: CapacityPoolSpec, site_map: SiteMap, holdings: JobHoldings) -> None:
        self._cache, self._spec, self._holdings = cache, spec, holdings
        self._rows = {name: row for row, name in enumerate(site_map.sites)}
        self._in_pool = np.array([name not in holdings.outside for name in self._rows], dtype=bool)
        used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        bound = Counter[tuple[str, object]]()
        for (namespace, _), pod in cache.pods.snapshot().items():
            if pod.node:
                used[pod.node].update(pod.size, pods=1)
                bound[namespace, pod.owner] += not pod.terminating
        self._free = FreeCapacity(site_map, used)
        for job in holdings.jobs:
            if job.site in self._rows:
                unplaced = job.demand.pods - bound[job.namespace, ("Job", job.name)]
                self._free.take(self._rows[job.site], job.demand, unplaced)

    def obstacles(self, job: BatchJob, apps: PoolDecision) -> Ints:
        """For each site, the `Obstacle` that keeps the Job from it."""
        obstacles = self._free.obstacles(job.demand)
        obstacles[self._in_pool & (obstacles == Obstacle.NONE)] = self._shortage(job, apps)
        return obstacles

    def take(self, job: BatchJob, site: str) -> None:
        self._free.take(self._rows[site], job.demand, job.demand.pods)
        if site not in self._holdings.outside:
            self._holdings.by_namespace[job.namespace].update(job.demand.size)

    def _shortage(self, job: BatchJob, apps: PoolDecision) -> Obstacle:
        size, held = job.demand.size, self._holdings.by_namespace

        def exceeds(limits: Resources, *taken: Resources) -> bool:
            return any(size.get(n) and size[n] + sum(t.get(n, 0) for t in taken) > limit for n, limit in limits.items())

        tenant = self._spec.tenant_for(self._cache.namespace_labels.get("", job.namespace) or {})
        own: tuple[Resources, Resources]
        own = apps.claimed_by_namespace.get(job.namespace, {}), held.get(job.namespace, {})
        if tenant is None or exceeds(tenant.max_resources or {}, *own):
            return Obstacle.TENANT_CAP
        return Obstacle.POOL_FULL if exceeds(apps.capacity, apps.claimed, *held.values()) else Obstacle.NONE
