"""One pool's tick: observe, decide, guard, act and record."""

from dataclasses import dataclass, replace

from apportion_controller.capacity.jobs import JobHoldings
from apportion_controller.capacity.reservations import Reservations
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.targets import Targets
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.actuator import Actuator, Writes
from apportion_controller.scaling.job_states import job_states
from apportion_controller.scaling.learning_keeper import LearningKeeper
from apportion_controller.scaling.model_selection import ModelSelector
from apportion_controller.scaling.observe import Observer, PoolView
from apportion_controller.scaling.readings import MetricsReader
from apportion_controller.scaling.report import TickReporter
from apportion_controller.status.routing import RoutingReport
from apportion_models.accounting.ledger import UsageLedger
from apportion_models.accounting.usage import usages_of
from apportion_models.allocation.job_bids import JobOffers
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.observation import App
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import timing_of
from apportion_models.scaling.decider import Decider
from apportion_models.scaling.decision import PoolDecision
from apportion_models.scaling.guards.late_jobs import regrant
from apportion_models.scaling.transitions import TransitionTracker
from apportion_models.specs.pool import CapacityPoolSpec

# Any other app that is left out has no workload, has one that another app pays for, or may not use the pool.
_REFUSED_WITH_PODS = (Reason.INVALID_SPEC, Reason.POOL_TOO_LARGE, Reason.TARGET_UNREADABLE)


@dataclass(frozen=True)
class Observation:
    """All that one tick decides on."""

    view: PoolView
    apps: list[App]
    """The view's apps, each with its reading or with the reason that it has none."""
    models: dict[str, ServedModel]
    jobs: JobHoldings
    offers: JobOffers


class TickLoop(Loop):
    """Sets the replicas of one pool's apps, once in each of the pool's intervals."""

    def __init__(
        self,
        pool: str,
        spec: CapacityPoolSpec,
        services: Services,
        reservations: Reservations,
        routing: RoutingReport,
        connection: PrometheusConnection,
    ) -> None:
        super().__init__("pool", pool, services)
        targets = Targets(services.kube, services.cache)
        self._reservations, self._connection = reservations, connection
        self._observer = Observer(services.cache, targets)
        self._reader = MetricsReader(connection)
        self._models = ModelSelector(services.kube, services.cache, services.clock)
        self._decider = Decider(timing_of(spec))
        self.learning = LearningKeeper(pool, services)
        self._actuator = Actuator(pool, services, targets, self.stopping.is_set)
        self._tracker, self._ledger = TransitionTracker(pool), UsageLedger(pool)
        self._reporter = TickReporter(services, self._models, self._actuator, routing)

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        with self._services.telemetry.tick_seconds.labels(self._pool).time():
            seen = self._observe(pool, spec, now)
            decided = self._decide(spec, seen, now)
            outcome = self._guard(pool, spec, seen, decided)
            writes = self._act(pool, seen, outcome, now)
            self._record(pool, spec, seen, outcome, writes, now)

    def close(self) -> None:
        self._services.telemetry.latest.pop(self._pool, None)
        self._services.telemetry.usage.pop(self._pool, None)
        self._connection.close()
        self.learning.close(self._decider)

    def _observe(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> Observation:
        """Read the cache, Prometheus, the trained models and the store. An app that cannot be decided gets a problem.

        It changes nothing, although it may send a dry run to see whether a workload takes writes again.
        """
        view = self._observer.observe(pool, spec, now)
        view = replace(view, members=self._actuator.hold_unwritable(view.members, spec, now))
        apps = self._reader.read(spec, view.members, now)
        models = self._models.select(spec, apps)
        if self._decider.timing != timing_of(spec):  # What was learned is counted in ticks and windows.
            self._decider = Decider(timing_of(spec))
        self.learning.restore(self._decider, apps)
        jobs = self._reservations.holdings(spec, view.top_priority)
        return Observation(view, apps, models, jobs, self._reservations.offers(jobs))

    def _decide(self, spec: CapacityPoolSpec, seen: Observation, now: float) -> PoolDecision:
        """Value the apps and share the pool. Most guards bound that solve, so the decider applies them."""
        return self._decider.decide(
            spec, seen.view.capacity, seen.apps, now, seen.jobs.by_namespace, seen.models, seen.view.nodes, seen.offers
        )

    def _guard(
        self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, seen: Observation, decided: PoolDecision
    ) -> PoolDecision:
        """Claim the apps' shares, and take back any growth whose room a Job got while the tick was deciding."""
        pods = {member.app.key: member.pods for member in seen.view.members}
        if self._reservations.publish(pool.generation, decided, seen.view.problem, seen.view.nodes, pods, seen.jobs):
            return decided
        jobs = self._reservations.holdings(spec, seen.view.top_priority)
        return regrant(decided, jobs.by_namespace, seen.view.nodes)

    def _act(self, pool: Custom[CapacityPoolSpec], seen: Observation, outcome: PoolDecision, now: float) -> Writes:
        """Write the granted counts, each with its event, and set the gauges that another autoscaler may follow."""
        self._services.telemetry.latest[self._pool] = outcome
        return self._actuator.act(pool, outcome, {member.app.key: member.resource for member in seen.view.members}, now)

    def _record(
        self,
        pool: Custom[CapacityPoolSpec],
        spec: CapacityPoolSpec,
        seen: Observation,
        outcome: PoolDecision,
        writes: Writes,
        now: float,
    ) -> None:
        """Write status, log this tick's transitions and the hour's totals, and save some of what has been learned."""
        written = {d.app.key: d.granted for d in outcome.decisions if writes.get(d.app.key) is True}
        transitions = self._tracker.advance(outcome.decisions, written, now, self._decider.timing)
        usages = usages_of(spec, outcome, job_states(self._services.cache, self._pool, spec, seen.jobs), now)
        refused = [app.key for app, problem in seen.view.excluded if problem.reason in _REFUSED_WITH_PODS]
        totals = self._ledger.advance(usages, outcome.own_capacity, now, self._decider.timing, refused)
        self._services.telemetry.usage[self._pool] = self._ledger.running
        if self._services.leading:
            self._reporter.report(pool, spec, seen.view, seen.jobs, outcome, writes, now)
            self._services.transition_writer.submit(transitions, totals)
            self.learning.save(self._decider, seen.apps, now)
