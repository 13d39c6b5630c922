"""What the sites' nodes have free, and where a Job would fit if apps gave way or other Jobs ended."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from apportion_controller.capacity.jobs import JobHoldings, job_size, pods_within
from apportion_controller.capacity.nodes import node_use
from apportion_controller.capacity.priorities import preempts_below, priority_of
from apportion_controller.capacity.reservations import PublishedDecision
from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.routing.backlog import shape_of
from apportion_models.allocation.nodes import JobPods
from apportion_models.allocation.tiers import most_capacity
from apportion_models.routing.fit import FreeCapacity, JobDemand, Obstacle, SiteMap
from apportion_models.routing.job_value import QueuedJob
from apportion_models.routing.pool_room import JobStanding, PoolRoom
from apportion_models.routing.waiting_line import Seat
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


def demand_of(cache: Cache, job: BatchJob) -> JobDemand:
    priority = preempts_below(cache, job.template)
    return job.demand._replace(preempts_below=int(priority) if math.isfinite(priority) else None)


def free_capacity(
    cache: Cache,
    site_map: SiteMap,
    holdings: JobHoldings,
    apps: PublishedDecision,
    gone_pods: Collection[Key] = (),
    gone_jobs: Collection[str] = (),
) -> FreeCapacity:
    """What the nodes have left, were these pods gone, and the Jobs with these uids."""
    rows, pods = {name: row for row, name in enumerate(site_map.sites)}, cache.pods.snapshot()
    if gone_pods or gone_jobs:
        owners = {(job.namespace, ("Job", job.name)) for job, _ in holdings.promised if job.uid in gone_jobs}
        pods = {key: pod for key, pod in pods.items() if key not in gone_pods and (key[0], pod.owner) not in owners}
    # No Job is sent where it would have to preempt another that we have started.
    routed = {key for key, pod in pods.items() if pod.routed_in is not None}
    free = FreeCapacity(site_map, *node_use(pods, routed))
    bound = Counter((key[0], pod.owner) for key in routed if (pod := pods[key]).node and not pod.terminating)
    # A team can write a Job's note itself, so a site keeps room for its pods only as far as its cap goes.
    taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for decision in apps.outcome.decisions if holdings.caps else ():
        if decision.app.namespace in holdings.caps:
            taken[decision.app.namespace].update(decision.app.workload.occupied)
    promised = [
        (job, pods, bound[job.namespace, ("Job", job.name)])
        for job, pods in holdings.promised
        if job.uid not in gone_jobs
    ]
    for job, _, placed in promised:
        if job.namespace in holdings.caps and job.site not in holdings.outside:
            taken[job.namespace].update(job_size(cache, job, placed))
    for job, expected, placed in promised:
        if job.site not in rows:
            continue
        unbound = max(expected - placed, 0)
        if unbound and job.site not in holdings.outside:
            own = taken[job.namespace]
            left = {name: cap - own[name] for name, cap in holdings.caps.get(job.namespace, {}).items()}
            admitted = job.namespace in holdings.by_namespace
            unbound = pods_within(left, job_size(cache, job, 1), unbound) if admitted else 0
            own.update(job_size(cache, job, unbound))
        free.take(rows[job.site], demand_of(cache, job)._replace(pods=placed + unbound), unbound)
    return free


class KeptSeat(NamedTuple):
    """A site at which room is being made for a Job."""

    site: str
    eventually: FreeCapacity
    """What will be free by then."""


class Seats:
    """Finds where waiting Jobs would fit, after one tick. Nobody gives way to a Job that could not use the room."""

    def __init__(
        self,
        cache: Cache,
        spec: CapacityPoolSpec,
        site_map: SiteMap,
        holdings: JobHoldings,
        apps: PublishedDecision,
        jobs: Mapping[str, BatchJob],
    ) -> None:
        """`jobs` are those that wait, by uid."""
        self._cache, self.site_map, self._holdings, self._apps, self._jobs = cache, site_map, holdings, apps, jobs
        self._most = most_capacity(spec, apps.outcome.own_capacity)
        self._sums = PoolRoom(apps.outcome.room_for_jobs, holdings.by_namespace, holdings.by_namespace, ())
        self._in_pool = np.array([name not in holdings.outside for name in site_map.sites], dtype=bool)
        self._free: dict[Hashable, FreeCapacity] = {}
        self._found: dict[Hashable, tuple[Seat, KeptSeat] | None] = {}
        self.kept: dict[tuple[str, bool], KeptSeat] = {}
        """By uid, and by whether other Jobs are to end first: each seat that has been found."""

    def could_ever_fit(self, queued: QueuedJob) -> bool:
        open_sites = self.site_map.claim(demand_of(self._cache, self._jobs[queued.uid])).obstacles == Obstacle.NONE
        return bool((open_sites & (self._within_limits(queued) | ~self._in_pool)).any())

    def __call__(self, queued: QueuedJob, gone_jobs: Collection[str]) -> Seat | None:
        job, gone = self._jobs[queued.uid], frozenset(gone_jobs)
        key = job.namespace, shape_of(job), queued.sla is None, gone
        if key not in self._found:
            self._found[key] = self._find(job, queued, gone) if self.could_ever_fit(queued) else None
        if (found := self._found[key]) is None:
            return None
        seat, self.kept[job.uid, bool(gone)] = found
        return seat

    def _within_limits(self, queued: QueuedJob) -> bool:
        limits: list[Resources] = [self._most, queued.tenant.max_resources or {}]
        return all(queued.size.get(name, 0) <= limit for each in limits for name, limit in each.items())

    def _find(self, job: BatchJob, queued: QueuedJob, gone: frozenset[str]) -> tuple[Seat, KeptSeat] | None:
        if not self._holdings.quotas_admit(job):
            return None
        demand, nodes = demand_of(self._cache, job), self._apps.nodes
        # Apps count on preempting such a Job, so they would take the room straight back.
        yields = nodes is not None and priority_of(self._cache, job.template).value < nodes.top_priority
        usable = self._within_limits(queued) | ~self._in_pool
        # A pool that does not know its nodes makes room only in its sums.
        apps_may_go = not yields and (
            nodes is not None or self._sums.shortage(queued, JobStanding.IN_LINE) != Obstacle.NONE
        )
        for apps_go in (False, True) if apps_may_go else (False,):
            eventually = self._eventually(gone, apps_go, batch_only=apps_go and queued.sla is None)
            fitting = (eventually.obstacles(demand) == Obstacle.NONE) & usable & (self._in_pool | (not apps_go))
            if fitting.any():
                rows = np.flatnonzero(fitting).tolist()
                site, in_pool = list(self.site_map.sites)[rows[0]], bool(self._in_pool[rows[0]]) and not yields
                # All of a Job's pods go to one site.
                pods = self._pods(job, demand, rows if demand.pods == 1 else rows[:1]) if in_pool and nodes else None
                return Seat(site, in_pool, pods), KeptSeat(site, eventually)
        return None

    def _eventually(self, gone: frozenset[str], apps_go: bool, batch_only: bool) -> FreeCapacity:
        if (key := (gone, apps_go, batch_only)) not in self._free:
            apps = [decision.app for decision in self._apps.outcome.decisions if apps_go and decision.controlled]
            pods = {
                (app.namespace, pod.name)
                for app in apps
                if not batch_only or (app.sla and app.sla.is_batch)
                for pod in self._apps.pods.get(app.key, ())
                if pod.terminating or app.workload.live > app.min_replicas
            }
            self._free[key] = free_capacity(self._cache, self.site_map, self._holdings, self._apps, pods, gone)
        return self._free[key]

    def _pods(self, job: BatchJob, demand: JobDemand, rows: list[int]) -> JobPods | None:
        """None if a node autoscaler may add to these sites."""
        if self.site_map.grows[rows].any():
            return None
        nodes = self.site_map.allowed_nodes(demand, rows)
        return JobPods(demand.pod_size, nodes, preempts_below(self._cache, job.template))
