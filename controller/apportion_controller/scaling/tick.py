"""One pool's control loop: observe, decide and guard, act, record."""

import time
from collections import Counter
from dataclasses import replace

from apportion_controller.capacity.reservations import Allotment, Books
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.targets import Targets
from apportion_controller.prometheus.connection import SERVER_REASONS, PrometheusLink
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.actuator import Scaler, Writes
from apportion_controller.scaling.model_selection import Shelf
from apportion_controller.scaling.observe import Member, Observer, PoolView
from apportion_controller.scaling.readings import MetricsReader
from apportion_controller.status.build import app_status, pool_status, refused_status, with_evidence
from apportion_models.domain.timing import timing_of
from apportion_models.scaling.decider import Decider
from apportion_models.scaling.decision import Decision, PoolDecision
from apportion_models.scaling.transitions import TransitionTracker
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.status import ManagedAppStatus


class PoolLoop(Loop):
    def __init__(
        self, pool: str, spec: CapacityPoolSpec, services: Services, link: PrometheusLink | None = None
    ) -> None:
        super().__init__("pool", pool, services)
        self.books = Books(pool, services.cache)
        targets = Targets(services.kube, services.cache)
        self._observer = Observer(services.cache, targets)
        self._scaler = Scaler(pool, services, targets, self.stopping.is_set)
        self._shelf = Shelf(services.kube, services.cache)
        self._link = link or PrometheusLink(services.kube, services.namespace)
        self._reader = MetricsReader(self._link)
        self._decider = Decider(timing_of(spec))
        self._tracker = TransitionTracker(pool)
        self._shown: dict[str, tuple[object, ManagedAppStatus]] = {}
        """By uid: a version of the app, and the status that it is known to show."""

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        with self._services.telemetry.tick_seconds.labels(self._pool).time():
            self._tick(pool, spec, now)

    def close(self) -> None:
        self._services.telemetry.latest.pop(self._pool, None)
        self._link.close()

    def _tick(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        if self._decider.timing != timing_of(spec):  # What was learned is counted in ticks and windows.
            self._decider = Decider(timing_of(spec))
        view = self._observer.observe(pool, spec)
        view = replace(view, members=self._scaler.with_objections(view.members, spec, now))
        apps = self._shelf.attach(spec, self._reader.read(spec, view.members, now))
        with self.books.lock:
            outcome = self._decider.decide(spec, view.capacity, apps, now, self.books.holdings(spec).by_namespace)
            self.books.allotment = Allotment(pool.generation, outcome, view.problem)
        self._services.telemetry.latest[self._pool] = outcome
        writes = self._scaler.act(pool, outcome, {member.app.key: member.resource for member in view.members}, now)
        written = {d.app.key: d.granted for d in outcome.decisions if writes.get(d.app.key) is True}
        transitions = self._tracker.advance(outcome.decisions, written, now, self._decider.timing)
        if self._services.leading:
            self._report(pool, spec, view, outcome, writes, now)
            self._services.writer.submit(transitions)

    def _report(
        self,
        pool: Custom[CapacityPoolSpec],
        spec: CapacityPoolSpec,
        view: PoolView,
        outcome: PoolDecision,
        writes: Writes,
        now: float,
    ) -> None:
        services, reporter = self._services, self._services.reporter
        problems = [decision.trust.problem for decision in outcome.decisions if decision.trust.problem]
        failures = [write for write in writes.values() if not isinstance(write, bool)]
        blocked = (d.app for d in outcome.decisions if d.app.spec.mode == "Active" and not d.trust.problem)
        failures += [app.rival for app in blocked if app.rival]
        for reason, count in Counter(p.reason for p in [*problems, *failures, *(p for _, p in view.refused)]).items():
            services.telemetry.holds.labels(self._pool, reason).inc(count)
        trouble = view.problem or next((problem for problem in problems if problem.reason in SERVER_REASONS), None)
        apps, store = len(view.members) + len(view.refused), services.writer.problem or self.books.store_failure
        reporter.report(pool, pool_status(outcome, apps, spec.suspend, trouble, store, self.books.model_condition), now)

        members = {member.app.key: member for member in view.members}
        self._shown = {
            m.resource.uid: self._shown[m.resource.uid] for m in view.members if m.resource.uid in self._shown
        }
        # Status that does not fit into this tick waits for the next, so that it never delays a decision.
        deadline = time.monotonic() + spec.interval_seconds / 2
        for decision in sorted(
            outcome.decisions, key=lambda d: members[d.app.key].resource.uid not in self._scaler.unreported
        ):
            if time.monotonic() < deadline:
                self._report_app(members[decision.app.key], decision, writes, now)
            for model, standing in self._shelf.statuses(decision, now):
                # A demotion does not wait, or a restart would forget it.
                if standing.demotion or time.monotonic() < deadline:
                    reporter.report(model, standing, now)
        for resource, problem in view.refused:
            if time.monotonic() < deadline:
                reporter.report(resource, refused_status(problem), now)

    def _report_app(self, member: Member, decision: Decision, writes: Writes, now: float) -> None:
        resource, unreported = member.resource, self._scaler.unreported
        status = app_status(
            decision, writes.get(resource.key, False), self._shelf.condition(decision), member.contested
        )
        at_our_zero = status.current_replicas == 0 and (decision.current > 0 or "scaledToZero" in resource.status)
        status = status.model_copy(update={"last_scale": unreported.get(resource.uid), "scaled_to_zero": at_our_zero})
        # Most apps have nothing new to say, and drawing up their evidence would be most of a tick's work.
        shown = self._shown.get(resource.uid)
        if shown and shown[0] is resource and shown[1] == status:
            return
        if self._services.reporter.report(
            resource, with_evidence(status, decision, writes.get(resource.key, False), now), now
        ):
            self._shown[resource.uid] = resource, status
            unreported.pop(resource.uid, None)
