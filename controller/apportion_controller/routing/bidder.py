"""Turn a pool's Jobs into the waiting line's records, and bring its offers to the tick."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from apportion_controller.capacity.jobs import JobHoldings, job_size
from apportion_controller.capacity.reservations import PublishedDecision, Reservations
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.routing.backlog import shape_of
from apportion_controller.routing.outlook_events import OutlookEvents
from apportion_controller.routing.seats import KeptSeat, Seats
from apportion_controller.routing.state import RoutingState
from apportion_controller.runtime.services import Services
from apportion_models.allocation.job_bids import NO_OFFERS, JobAwards
from apportion_models.domain.problems import Problem, invalid_spec
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.routing.fit import Obstacle, SiteMap
from apportion_models.routing.job_value import QueuedJob, StartedJob, unfit_curve
from apportion_models.routing.outlook import outlooks
from apportion_models.routing.pool_room import JobStanding, PoolRoom
from apportion_models.routing.waiting_line import WaitingLine
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources

# Only a namespace's first Jobs are told when they may start, since each outlook is an event.
MAX_OUTLOOKS_OF_A_NAMESPACE = 32
MAX_OUTLOOKS = 256


class JobBidder:
    """The part of the dispatcher that speaks for the Jobs which have to wait. Only that thread uses it."""

    def __init__(
        self, services: Services, reservations: Reservations, state: RoutingState, spec: CapacityPoolSpec
    ) -> None:
        self._services, self._reservations, self._state = services, reservations, state
        self.line, self._events = WaitingLine(timing_of(spec)), OutlookEvents(services.job_events)
        self._seats: Seats | None = None
        self._offered_after: int | None = None
        self._slas: dict[tuple[str, int], Sla] = {}

    def queued(self, waiting: Sequence[BatchJob], spec: CapacityPoolSpec, now: float) -> list[QueuedJob]:
        """A Job whose SLACurve will not do is told so, and waits as one that names none."""
        cache, self.line.timing = self._services.cache, timing_of(spec)
        known, self._slas = self._slas, {}
        curves = {key: self._curve(*key, known) for key in {(job.namespace, job.sla) for job in waiting}}
        labels = {name: cache.namespace_labels.get("", name) or {} for name in {job.namespace for job in waiting}}
        tenants = {namespace: spec.tenant_for(own) for namespace, own in labels.items()}
        run_times = self._state.run_times({job.job_class for job in waiting})
        sizes, queued = dict[Hashable, Resources](), []
        for job in waiting:
            if isinstance(sla := curves[job.namespace, job.sla], Problem):
                self._services.job_events.tell(job, sla, now)
                sla = None
            if (size := sizes.get(shape := (job.namespace, shape_of(job)))) is None:
                size = sizes[shape] = job_size(cache, job, job.demand.pods)
            if tenant := tenants[job.namespace]:
                terms = job.demand.pods, sla, run_times[job.job_class]
                queued.append(QueuedJob(job.uid, job.namespace, job.name, job.created, tenant, size, *terms))
        return queued

    def _curve(self, namespace: str, name: str | None, known: Mapping[tuple[str, int], Sla]) -> Sla | Problem | None:
        if name is None:
            return None
        found = self._services.cache.slas.get(namespace, name)
        if found and found.spec is None:
            return invalid_spec(found.kind, name, found.spec_error)
        if problem := unfit_curve(name, namespace, found.spec if found else None):
            return problem
        assert found
        assert found.spec
        key = found.uid, found.generation
        return self._slas.setdefault(key, known.get(key) or Sla(found.spec))

    def seat_to_keep(
        self, job: QueuedJob, standing: JobStanding, awards: JobAwards, site_map: SiteMap
    ) -> KeptSeat | None:
        """Only a winner has one, and the Job whose turn it is."""
        if job.uid != awards.turn and standing is not JobStanding.WINNER:
            return None
        turn = self.line.turn_in_force(awards)
        if not (standing is JobStanding.WINNER or turn) or not self._seats or self._seats.site_map is not site_map:
            return None
        return self._seats.kept.get((job.uid, bool(standing is not JobStanding.WINNER and turn and turn.passed_by)))

    def withdraw(self) -> None:
        self._reservations.offer(NO_OFFERS)

    def offer(
        self,
        waiting: Sequence[QueuedJob],
        jobs: Mapping[str, BatchJob],
        spec: CapacityPoolSpec,
        site_map: SiteMap,
        published: PublishedDecision,
        now: float,
    ) -> None:
        """It does its work once after each tick. `waiting` are the Jobs that this round has left, oldest first."""
        if self._offered_after == published.number:
            return
        self._offered_after, holdings, room = (
            published.number,
            self._reservations.holdings(spec),
            published.outcome.room_for_jobs,
        )
        if room.awards.winners:
            sums = PoolRoom(room, holdings.by_namespace, holdings.by_namespace, ())
            for job in waiting:
                if job.uid in room.awards.winners and sums.shortage(job, JobStanding.WINNER) is Obstacle.NONE:
                    self.line.note_unused(job, now)
        running = self._running(holdings)
        seats = self._seats = Seats(self._services.cache, spec, site_map, holdings, published, jobs)
        offers = self.line.offers(waiting, running, room, seats, now)
        self._reservations.offer(offers)

        counts, first = Counter[str](), list[QueuedJob]()
        for job, _ in self.line.in_order(waiting, room.awards, now):
            counts[job.namespace] += 1
            if (
                counts[job.namespace] <= MAX_OUTLOOKS_OF_A_NAMESPACE
                and len(first) < MAX_OUTLOOKS
                and seats.could_ever_fit(job)
            ):
                first.append(job)
        expected = outlooks(first, running, room, self.line, now, {bid.uid for bid in offers.bids})
        self._events.tell(expected, jobs, room.awards, self.line.timing, now)

    def _running(self, holdings: JobHoldings) -> list[StartedJob]:
        run_times = self._state.run_times({job.job_class for job, _ in holdings.promised})
        return [
            StartedJob(
                job.uid,
                job.namespace,
                job.name,
                job.created,
                job.note.seconds,
                holdings.by_job.get((job.namespace, job.name), {}),
                run_times[job.job_class],
            )
            for job, _ in holdings.promised
            if job.note
        ]
