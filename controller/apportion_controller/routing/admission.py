"""Which sites a waiting Job may go to: those whose nodes fit it, as long as its pool and its tenant have room."""

import math
from collections import Counter, defaultdict

import numpy as np

from apportion_controller.capacity.jobs import JobHoldings, job_size, pods_within
from apportion_controller.capacity.nodes import node_use
from apportion_controller.capacity.priorities import preempts_below
from apportion_controller.capacity.reservations import PublishedDecision
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.jobs import BatchJob
from apportion_models.arrays import Ints
from apportion_models.routing.fit import FreeCapacity, JobDemand, Obstacle, SiteMap
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


class Admission:
    """What is free during one round of the dispatcher, which takes from it as it releases Jobs."""

    def __init__(
        self, cache: Cache, spec: CapacityPoolSpec, site_map: SiteMap, holdings: JobHoldings, apps: PublishedDecision
    ) -> None:
        self._cache, self._spec, self._outside = cache, spec, holdings.outside
        self._rows = {name: row for row, name in enumerate(site_map.sites)}
        self._in_pool = np.array([name not in holdings.outside for name in self._rows], dtype=bool)
        self._held = defaultdict(Counter[str], {name: Counter(size) for name, size in holdings.by_namespace.items()})
        self._asked: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (namespace, _), size in holdings.asked.items():
            self._asked[namespace].update(size)

        pods = cache.pods.snapshot()
        # No Job is sent where it would have to preempt another that we have started.
        routed = {key for key, pod in pods.items() if pod.routed_in is not None}
        self._free = FreeCapacity(site_map, *node_use(pods, routed))
        bound = Counter((key[0], pod.owner) for key in routed if (pod := pods[key]).node and not pod.terminating)
        # A team can write a Job's note itself, so a site keeps room for its pods only as far as its cap goes.
        taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for decision in apps.outcome.decisions if holdings.caps else ():
            if decision.app.namespace in holdings.caps:
                taken[decision.app.namespace].update(decision.app.workload.occupied)
        promised = [(job, pods, bound[job.namespace, ("Job", job.name)]) for job, pods in holdings.promised]
        for job, _, placed in promised:
            if job.namespace in holdings.caps and job.site not in self._outside:
                taken[job.namespace].update(job_size(cache, job, placed))
        for job, expected, placed in promised:
            if job.site not in self._rows:
                continue
            unbound = max(expected - placed, 0)
            if unbound and job.site not in self._outside:
                own = taken[job.namespace]
                left = {name: cap - own[name] for name, cap in holdings.caps.get(job.namespace, {}).items()}
                admitted = job.namespace in holdings.by_namespace
                unbound = pods_within(left, job_size(cache, job, 1), unbound) if admitted else 0
                own.update(job_size(cache, job, unbound))
            self._free.take(self._rows[job.site], self._demand(job)._replace(pods=placed + unbound), unbound)

    def obstacles(self, job: BatchJob, apps: PublishedDecision) -> Ints:
        """For each site, the `Obstacle` that keeps the Job from it."""
        obstacles = self._free.obstacles(self._demand(job))
        obstacles[self._in_pool & (obstacles == Obstacle.NONE)] = self._shortage(job, apps)
        return obstacles

    def take(self, job: BatchJob, site: str) -> None:
        self._free.take(self._rows[site], self._demand(job), job.demand.pods)
        if site not in self._outside:
            for total in (self._held, self._asked):
                total[job.namespace].update(job_size(self._cache, job, job.demand.pods))

    def _demand(self, job: BatchJob) -> JobDemand:
        priority = preempts_below(self._cache, job.template)
        return job.demand._replace(preempts_below=int(priority) if math.isfinite(priority) else None)

    def _shortage(self, job: BatchJob, published: PublishedDecision) -> Obstacle:
        """A team's Jobs that cannot run still count against its next one, but not against any other team's."""
        size, apps, own = job_size(self._cache, job, job.demand.pods), published.outcome, self._asked[job.namespace]

        def exceeds(limits: Resources, *taken: Resources) -> bool:
            return any(size.get(n) and size[n] + sum(t.get(n, 0) for t in taken) > limit for n, limit in limits.items())

        tenant = self._spec.tenant_for(self._cache.namespace_labels.get("", job.namespace) or {})
        if tenant is None or exceeds(tenant.max_resources or {}, apps.claimed_by_namespace.get(job.namespace, {}), own):
            return Obstacle.TENANT_CAP
        more = published.nodes.more_for(preempts_below(self._cache, job.template)) if published.nodes else {}
        capacity = {name: amount + max(more.get(name, 0), 0) for name, amount in apps.capacity.items()}
        others = [held for namespace, held in self._held.items() if namespace != job.namespace]
        return Obstacle.POOL_FULL if exceeds(capacity, apps.claimed, own, *others) else Obstacle.NONE
