"""Release waiting Jobs. It wakes as soon as one appears, and never waits for Prometheus or the store."""

import time
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from apportion_controller.capacity.reservations import JobHoldings, Reservations
from apportion_controller.kube.client import ApiError
from apportion_controller.kube.jobs import BatchJob, RoutingNote
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.targets import CONFLICT_ATTEMPTS
from apportion_controller.routing.job_log import record_of
from apportion_controller.routing.messages import note_of
from apportion_controller.routing.state import RoutingState
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_models.arrays import Ints
from apportion_models.domain.problems import Explanation, Problem, not_admitted
from apportion_models.domain.reasons import (
    Reason,
)
from apportion_models.routing.fit import FreeCapacity, Obstacle, describe_obstacles
from apportion_models.routing.records import SiteCandidate, candidates_of
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import PlacementSiteSpec
from apportion_models.units import Resources

# Room can also appear with no news of a Job, as when a pod ends or a node joins.
RETRY_SECONDS = 1.0
# What is free is worked out afresh after this long, even in the middle of a long queue.
ROUND_SECONDS = 1.0
# A new dispatcher gives Prometheus this long before it routes on the ledger alone.
FIRST_READING_SECONDS = 0.5


class Dispatcher(Loop):
    def __init__(self, pool: str, services: Services, reservations: Reservations, state: RoutingState) -> None:
        super().__init__("dispatcher", pool, services)
        self._reservations, self._state = reservations, state
        self._refused_until: dict[str, float] = {}
        services.cache.jobs.listeners[self.name] = self._on_job

    def period_seconds(self, spec: CapacityPoolSpec) -> float:
        return RETRY_SECONDS

    def close(self) -> None:
        self._services.cache.jobs.listeners.pop(self.name, None)
        self._services.telemetry.waiting_jobs.pop(self._pool, None)

    def _on_job(self, job: BatchJob, deleted: bool) -> None:
        if job.pool == self._pool:
            if deleted:
                self._state.job_log.vanished(job, time.time())
            if deleted or job.awaits_routing or job.outcome:
                self.wake.set()

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        try:
            for job in list(self._reservations.reserved.values()):
                self._read_again(job)
                self._settle(job)
            if waiting := self._waiting(spec, now):
                self._dispatch(pool, spec, waiting, now)
        except ApiError:
            self.stopping.wait(RETRY_SECONDS)  # The tick reports an API server that is away.

    def _waiting(self, spec: CapacityPoolSpec, now: float) -> list[BatchJob]:
        """Oldest first."""
        cache, job_events, waiting = self._services.cache, self._services.job_events, []
        self._refused_until = {uid: until for uid, until in self._refused_until.items() if until > now}
        for job in cache.jobs.snapshot().values():
            if job.pool != self._pool or job.note or job.outcome or job.deleting:
                continue
            if job.manager:
                job_events.tell(
                    job,
                    Explanation(Reason.LEFT_ALONE, f"{job.manager} decides when this Job starts."),
                    now,
                    warning=False,
                )
            elif not job.awaits_routing:
                message = "Only a Job that is created with suspend: true can be routed."
                job_events.tell(job, Problem(Reason.NOT_SUSPENDED, message), now)
            elif spec.tenant_for(cache.namespace_labels.get("", job.namespace) or {}) is None:
                job_events.tell(job, not_admitted(job.namespace, self._pool), now)
            else:
                waiting.append(job)
        self._services.telemetry.waiting_jobs[self._pool] = len(waiting)
        waiting = [job for job in waiting if job.uid not in self._refused_until]
        return sorted(waiting, key=lambda job: (job.created, job.namespace, job.name))

    def _dispatch(
        self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, waiting: list[BatchJob], now: float
    ) -> None:
        reservations, state, services, started = self._reservations, self._state, self._services, time.monotonic()
        if reservations.published is None or reservations.published.generation != pool.generation:
            return  # The tick is about to say what the apps have.
        state.monitored.wait(FIRST_READING_SECONDS)
        state.monitored.set()
        with reservations.lock, state.lock:
            state.refresh(spec, now)
            site_map, holdings = state.site_map, reservations.holdings(spec)
            room = self._room(holdings)
        standstill = reservations.published.problem
        if spec.suspend:
            standstill = Problem(Reason.POOL_SUSPENDED, f"CapacityPool {pool.name} is suspended.")
        elif not site_map.sites:
            standstill = Problem(Reason.NO_SITES, f"No PlacementSite names CapacityPool {pool.name}.")

        names, confirmed, deadline = list(site_map.sites), False, time.monotonic() + ROUND_SECONDS
        inside = np.array([name not in holdings.outside for name in names], dtype=bool)
        blocked: dict[object, Problem] = {}  # A long queue is mostly copies of a few Jobs.
        for job in waiting:
            shape = (job.namespace, job.demand.needs, tuple(job.demand.pod_size.items()), job.demand.pods)
            if why := standstill or blocked.get(shape):
                services.job_events.tell(job, why, now)
                continue
            with reservations.lock, state.lock:
                if (
                    state.site_map is not site_map
                    or self.stopping.is_set()
                    or (confirmed and time.monotonic() > deadline)
                ):
                    self.wake.set()
                    return
                obstacles = room.obstacles(job.demand)
                obstacles[inside & (obstacles == Obstacle.NONE)] = self._shortage(spec, job, holdings)
                if obstacles.all():
                    blocked[shape] = Problem(Reason.NO_SITE_FITS, describe_obstacles(names, obstacles))
                    services.job_events.tell(job, blocked[shape], now)
                    continue
                routed, note, candidates = self._decide(job, obstacles, now + time.monotonic() - started)
                site = candidates[0].site
                reservations.reserved[job.uid] = routed
                room.take(names.index(site), job.demand, job.demand.pods)
                if site not in holdings.outside:
                    holdings.by_namespace[job.namespace].update(job.demand.size)
            if not (confirmed := confirmed or services.may_write(pool)):
                self._settle(job)
                return
            if self._release(job, site, site_map.sites[site], note, now):
                state.job_log.decided(record_of(routed, candidates))
                services.telemetry.routed_jobs.labels(self._pool, site).inc()
                services.job_events.tell(job, Explanation(Reason.ROUTED, note.reason), now, warning=False)
            self._settle(job)

    def _room(self, holdings: JobHoldings) -> FreeCapacity:
        used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        bound = Counter[tuple[str, object]]()
        for (namespace, _), pod in self._services.cache.pods.snapshot().items():
            if pod.node:
                used[pod.node].update(pod.size, pods=1)
                bound[namespace, pod.owner] += not pod.terminating
        room, rows = FreeCapacity(self._state.site_map, used), self._state.router.rows
        for job in holdings.jobs:
            if job.site in rows:
                room.take(rows[job.site], job.demand, job.demand.pods - bound[job.namespace, ("Job", job.name)])
        return room

    def _shortage(self, spec: CapacityPoolSpec, job: BatchJob, holdings: JobHoldings) -> Obstacle:
        """Against the newest tick, which may have come since this round began."""
        assert self._reservations.published is not None
        outcome, size = self._reservations.published.outcome, job.demand.size

        def exceeds(limits: Resources, *taken: Resources) -> bool:
            return any(size.get(n) and size[n] + sum(t.get(n, 0) for t in taken) > limit for n, limit in limits.items())

        tenant = spec.tenant_for(self._services.cache.namespace_labels.get("", job.namespace) or {})
        own: tuple[Resources, Resources]
        own = outcome.claimed_by_namespace.get(job.namespace, {}), holdings.by_namespace.get(job.namespace, {})
        if tenant is None or exceeds(tenant.max_resources or {}, *own):
            return Obstacle.TENANT_CAP
        return (
            Obstacle.POOL_FULL
            if exceeds(outcome.capacity, outcome.claimed, *holdings.by_namespace.values())
            else Obstacle.NONE
        )

    def _decide(
        self, job: BatchJob, obstacles: Ints, now: float
    ) -> tuple[BatchJob, RoutingNote, tuple[SiteCandidate, ...]]:
        router = self._state.router
        turn = self._state.policies.turn(now)
        placement = router.route(job.for_router, obstacles == Obstacle.NONE, turn.policy, now)
        candidates = candidates_of(router, job.for_router, placement)
        site = candidates[0].site
        router.note_routed(job.for_router, site, now)
        note = note_of(job, turn, placement, candidates, router.transfer_seconds(job.for_router, site), now)
        return replace(job, site=site, note=note, suspended=False), note, candidates

    def _release(self, job: BatchJob, site: str, spec: PlacementSiteSpec, note: RoutingNote, now: float) -> bool:
        """Raises when it cannot be known whether the patch landed. The Job then stays reserved until it is read."""
        jobs = self._services.cache.jobs
        for _ in range(CONFLICT_ATTEMPTS):
            try:
                jobs.observe(
                    self._services.kube.patch(jobs.path(job.namespace, job.name), job.release(site, spec, note))
                )
                return True
            except ApiError as error:
                if not 400 <= error.status < 500:
                    raise
                if error.status not in (404, 409):
                    self._refused_until[job.uid] = now + self._state.router.window_seconds
                    self._services.job_events.tell(
                        job, Problem(Reason.RELEASE_FAILED, f"Cannot release the Job: {error}."), now
                    )
                    return False
            # The Job controller writes a new Job's status at about this time, which is no reason to decide again.
            fresh = self._read_again(job)
            if fresh is None or fresh != replace(job, resource_version=fresh.resource_version):
                return False
            job = fresh
        return False

    def _read_again(self, job: BatchJob) -> BatchJob | None:
        jobs = self._services.cache.jobs
        try:
            jobs.observe(self._services.kube.get(jobs.path(job.namespace, job.name)))
        except ApiError as error:
            if error.status != 404:
                raise
            jobs.put((job.namespace, job.name), int(job.resource_version), None)
        return jobs.get(job.namespace, job.name)

    def _settle(self, job: BatchJob) -> None:
        """The cache now shows what became of the release."""
        with self._reservations.lock, self._state.lock:
            del self._reservations.reserved[job.uid]
            found = self._services.cache.jobs.get(job.namespace, job.name)
            if not (found and found.note):
                self._state.router.ledger.cancel(job.uid)
