"""Release waiting Jobs. It wakes as soon as one appears, and never waits for Prometheus or the store."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from apportion_controller.capacity.reservations import PublishedDecision, Reservations
from apportion_controller.kube.client import ApiBusy, ApiError
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.targets import CONFLICT_ATTEMPTS
from apportion_controller.routing.admission import Admission
from apportion_controller.routing.backlog import Backlog, shape_of
from apportion_controller.routing.bidder import JobBidder
from apportion_controller.routing.job_log import PendingJobLog, record_of
from apportion_controller.routing.state import KnownSites, RoutedJob, RoutingState
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_models.arrays import Ints
from apportion_models.domain.problems import Explanation, Problem, not_admitted
from apportion_models.domain.reasons import Reason
from apportion_models.routing.fit import Obstacle, SiteMap, describe_obstacles
from apportion_models.routing.job_value import QueuedJob
from apportion_models.routing.pool_room import JobStanding, left_by_floors
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import PlacementSiteSpec

# Room can also appear with no news of a Job, as when a pod ends or a node joins.
RETRY_SECONDS = 1.0
# What is free is worked out afresh after this long, even in the middle of a long queue.
ROUND_SECONDS = 1.0
# A new dispatcher gives Prometheus this long before it routes on the ledger alone.
FIRST_READING_SECONDS = 0.5


class _Refusal(NamedTuple):
    """The API server refused to release this version of a Job. Another version is tried at once."""

    resource_version: str
    until: float


class _Round(NamedTuple):
    """What one round of releases goes by."""

    pool: Custom[CapacityPoolSpec]
    spec: CapacityPoolSpec
    sites: KnownSites
    published: PublishedDecision
    jobs: dict[str, BatchJob]
    """Those that wait, by uid."""
    released: set[str]
    started: float
    """By the monotonic clock."""
    now: float


class Dispatcher(Loop):
    """Chooses a site for each of a pool's waiting Jobs, reserves its capacity, and unsuspends it."""

    def __init__(
        self,
        pool: str,
        spec: CapacityPoolSpec,
        services: Services,
        reservations: Reservations,
        state: RoutingState,
        job_log: PendingJobLog,
    ) -> None:
        super().__init__("dispatcher", pool, services)
        self._reservations, self._state, self._job_log = reservations, state, job_log
        self._bidder = JobBidder(services, reservations, state, spec)
        self._refusals: dict[str, _Refusal] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._releases_tried = 0
        self._idle_while: object = None
        """How things stood at the start of the last round, if that round left nothing to do."""
        services.cache.jobs.listeners[self.name] = self._on_job

    def period_seconds(self, spec: CapacityPoolSpec) -> float:
        return RETRY_SECONDS

    def close(self) -> None:
        self._services.cache.jobs.listeners.pop(self.name, None)
        self._services.telemetry.waiting_jobs.pop(self._pool, None)

    def _on_job(self, job: BatchJob, deleted: bool) -> None:
        if job.pool == self._pool:
            if deleted:
                self._job_log.vanished(job, self._clock.now())
                self._state.note_vanished(job)
            if deleted or job.awaits_routing or job.outcome:
                self.wake.set()

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        try:
            for job in self._reservations.reserved().values():
                self._read_again(job)
                self._settle(job)
            self._refusals = {uid: refusal for uid, refusal in self._refusals.items() if refusal.until > now}
            surroundings = self._surroundings(pool)
            situation = surroundings, self._services.cache.jobs.changes, len(self._refusals)
            if situation != self._idle_while:
                self._idle_while = situation if self._dispatch(pool, spec, surroundings, now) else None
        except ApiError:
            self._clock.wait(self.stopping, RETRY_SECONDS)  # The tick reports an API server that is away.

    def _surroundings(self, pool: Custom[CapacityPoolSpec]) -> Hashable:
        """It changes with all that decides whether a Job fits, but for the Jobs, and at least once in each tick."""
        cache, published = self._services.cache, self._reservations.published()
        changes = tuple(table.changes for table in cache.tables if table is not cache.jobs)
        return pool.uid, pool.generation, published and published.number, self._releases_tried, changes

    def _waiting(self, spec: CapacityPoolSpec, now: float) -> list[BatchJob]:
        """Oldest first."""
        cache, job_events, waiting = self._services.cache, self._services.job_events, []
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
        refused = {uid: refusal.resource_version for uid, refusal in self._refusals.items()}
        waiting = [job for job in waiting if refused.get(job.uid) != job.resource_version]
        return sorted(waiting, key=lambda job: (job.created, job.namespace, job.name))

    def _dispatch(
        self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, surroundings: Hashable, now: float
    ) -> bool:
        """Whether nothing is left to do until something changes."""
        clock, job_events, started = self._clock, self._services.job_events, self._clock.monotonic()
        waiting, published = self._waiting(spec, now), self._reservations.published()
        if not (waiting or self._bidder.line.counts_a_turn):
            self._backlogs = {}
            self._bidder.withdraw()
            return True
        if published is None or published.pool_generation != pool.generation:
            return True  # The tick is about to say what the apps have.
        clock.wait(self._state.load_was_read, FIRST_READING_SECONDS)
        self._state.load_was_read.set()
        sites = self._state.refresh(spec, now)
        if standstill := _standstill(pool.name, spec, sites.site_map, published):
            self._bidder.withdraw()
            for job in waiting:
                job_events.tell(job, standstill, now)
            return True

        jobs, queue = {job.uid: job for job in waiting}, self._bidder.queued(waiting, spec, now)
        this_round = _Round(pool, spec, sites, published, jobs, released=set(), started=started, now=now)
        done = self._release_what_fits(this_round, queue, surroundings)
        left = [job for job in queue if job.uid not in this_round.released]
        self._bidder.offer(left, jobs, spec, sites.site_map, published, now)
        return done

    def _release_what_fits(self, this_round: _Round, queue: list[QueuedJob], surroundings: Hashable) -> bool:
        pool, spec, sites, published, jobs, released, started, now = this_round
        clock, job_events, cache = self._clock, self._services.job_events, self._services.cache
        line, awards = self._bidder.line, published.outcome.awards
        # Before the holdings are read, so that a change in between is seen in the next round.
        kept, running = line.kept(queue, awards), [job for job in cache.jobs.snapshot().values() if job.holds_site]
        in_order, room = line.in_order(queue, awards, now), (surroundings, running, [job.uid for job, _ in kept])
        shapes = self._begin_round(in_order, this_round, room)
        admission = Admission(cache, sites.site_map, self._reservations.holdings(spec), published, kept)
        confirmed, all_tried, deadline = False, True, clock.monotonic() + ROUND_SECONDS
        for (queued, standing), shape in zip(in_order, shapes, strict=True):
            job, backlog = jobs[queued.uid], self._backlogs[queued.namespace]
            if (obstacles := self._try(job, queued, standing, shape, admission, sites)) is None:
                if seat := self._bidder.seat_to_keep(queued, standing, awards, sites.site_map):
                    admission.keep(job, standing, seat)
                if problem := backlog.problem(shape):
                    job_events.tell(job, problem, now)
                else:
                    all_tried = False
                continue
            over = self.stopping.is_set() or (confirmed and clock.monotonic() > deadline)
            moment = now + clock.monotonic() - started
            if over or not (routed := self._reserve(job, queued, sites, obstacles, published, moment)):
                self.wake.set()  # The next round begins at once, from what is true by then.
                return False
            admission.take(job, queued, routed.site)
            if not (confirmed := confirmed or self._services.may_write(pool)):
                self._settle(job)
                return False
            if self._release(job, routed, sites.site_map.sites[routed.site], spec, now):
                released.add(job.uid)
                self._job_log.decided(record_of(routed.job, routed.candidates))
                self._services.telemetry.routed_jobs.labels(self._pool, routed.site).inc()
                job_events.tell(job, Explanation(Reason.ROUTED, routed.note.reason), now, warning=False)
            elif standing is JobStanding.WINNER and job.uid in self._refusals:
                line.rest(queued, now)
            self._settle(job)
        if not all_tried:
            self.wake.set()
        return all_tried and all(backlog.is_up_to_date(room) for backlog in self._backlogs.values())

    def _begin_round(
        self, in_order: list[tuple[QueuedJob, JobStanding]], this_round: _Round, room: object
    ) -> list[Hashable]:
        """Returns each Job's shape. Jobs with the same pods fit or fail together only if their claims are equal too."""
        shapes, by_namespace, sums = list[Hashable](), defaultdict(set), this_round.published.outcome.room_for_jobs
        for job, standing in in_order:
            claim = standing, job.uid == sums.awards.turn, *left_by_floors(job, sums).items()
            shapes.append((shape_of(this_round.jobs[job.uid]), claim))
            by_namespace[job.namespace].add(shapes[-1])
        self._backlogs = {namespace: self._backlogs.get(namespace) or Backlog() for namespace in by_namespace}
        for namespace, own in by_namespace.items():
            self._backlogs[namespace].begin_round(own, room)
        return shapes

    def _try(
        self,
        job: BatchJob,
        queued: QueuedJob,
        standing: JobStanding,
        shape: Hashable,
        admission: Admission,
        sites: KnownSites,
    ) -> Ints | None:
        """Each site's obstacle. None if no site fits, or if the Job is not to be tried in this round."""
        backlog = self._backlogs[job.namespace]
        if not backlog.should_try(shape):
            return None
        started = self._clock.monotonic()
        obstacles = admission.obstacles(job, queued, standing)
        if not obstacles.all():
            backlog.fitted(shape)
            return obstacles
        problem = Problem(Reason.NO_SITE_FITS, describe_obstacles(list(sites.site_map.sites), obstacles))
        backlog.blocked(shape, problem, self._clock.monotonic() - started)
        return None

    def _reserve(
        self,
        job: BatchJob,
        queued: QueuedJob,
        sites: KnownSites,
        obstacles: Ints,
        published: PublishedDecision,
        now: float,
    ) -> RoutedJob | None:
        """Choose a site, and claim the room. None if the sites or the apps' shares have changed during this round."""
        bid = published.outcome.awards.bids.get(job.uid)
        routed = self._state.route(
            job, queued, bid.value_per_hour if bid else 0.0, sites, obstacles == Obstacle.NONE, now
        )
        if routed and not self._reservations.reserve(routed.job, published):
            self._state.cancel(job)
            return None
        return routed

    def _release(
        self, job: BatchJob, routed: RoutedJob, site: PlacementSiteSpec, spec: CapacityPoolSpec, now: float
    ) -> bool:
        """Raises when it cannot be known whether the patch landed. The Job then stays reserved until it is read."""
        jobs = self._services.cache.jobs
        for _ in range(CONFLICT_ATTEMPTS):
            try:
                patch = job.release(routed.site, site, routed.note)
                jobs.observe(self._services.kube.patch(jobs.path(job.namespace, job.name), patch))
                return True
            except ApiError as error:
                if isinstance(error, ApiBusy) or not 400 <= error.status < 500:
                    raise
                if error.status not in (404, 409):
                    # Early Kubernetes 1.36 refuses until the Job controller has marked the Job as suspended.
                    self._refusals[job.uid] = _Refusal(job.resource_version, now + spec.prometheus.window_seconds)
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
        self._reservations.settle(job)
        self._releases_tried += 1
        found = self._services.cache.jobs.get(job.namespace, job.name)
        if not (found and found.note):
            self._state.cancel(job)


def _standstill(pool: str, spec: CapacityPoolSpec, site_map: SiteMap, published: PublishedDecision) -> Problem | None:
    """Why no Job at all can be routed."""
    if spec.suspend:
        return Problem(Reason.POOL_SUSPENDED, f"CapacityPool {pool} is suspended.")
    if not site_map.sites:
        return Problem(Reason.NO_SITES, f"No PlacementSite names CapacityPool {pool}.")
    return published.problem
