"""One pool's control loop: observe, decide and guard, act, record."""

import time
from collections import Counter
from dataclasses import replace

from apportion_controller.capacity.reservations import PublishedDecision, Reservations
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.targets import Targets
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.actuator import Actuator, Writes
from apportion_controller.scaling.model_selection import ModelSelector
from apportion_controller.scaling.observe import Member, Observer, PoolView
from apportion_controller.scaling.readings import MetricsReader
from apportion_controller.status.build import app_status, pool_status, refused_status, with_evidence
from apportion_models.domain.reasons import (
    SERVER_REASONS,
)
from apportion_models.domain.timing import timing_of
from apportion_models.scaling.decider import Decider
from apportion_models.scaling.decision import Decision, PoolDecision
from apportion_models.scaling.transitions import TransitionTracker
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.status import ManagedAppStatus


class TickLoop(Loop):
    def __init__(
        self, pool: str, spec: CapacityPoolSpec, services: Services, connection: PrometheusConnection | None = None
    ) -> None:
        super().__init__("pool", pool, services)
        self.reservations = Reservations(pool, services.cache)
        targets = Targets(services.kube, services.cache)
        self._observer = Observer(services.cache, targets)
        self._actuator = Actuator(pool, services, targets, self.stopping.is_set)
        self._models = ModelSelector(services.kube, services.cache)
        self._connection = connection or PrometheusConnection(services.kube, services.namespace)
        self._reader = MetricsReader(self._connection)
        self._decider = Decider(timing_of(spec))
        self._tracker = TransitionTracker(pool)
        self._shown: dict[str, tuple[object, ManagedAppStatus]] = {}
        """By uid: a version of the app, and the status that it is known to show."""

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        with self._services.telemetry.tick_seconds.labels(self._pool).time():
            self._tick(pool, spec, now)

    def close(self) -> None:
        self._services.telemetry.latest.pop(self._pool, None)
        self._connection.close()

    def _tick(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        if self._decider.timing != timing_of(spec):  # What was learned is counted in ticks and windows.
            self._decider = Decider(timing_of(spec))
        view = self._observer.observe(pool, spec)
        view = replace(view, members=self._actuator.hold_unwritable(view.members, spec, now))
        apps = self._reader.read(spec, view.members, now)
        models = self._models.select(spec, apps)
        with self.reservations.lock:
            outcome = self._decider.decide(
                spec, view.capacity, apps, now, self.reservations.holdings(spec).by_namespace, models
            )
            self.reservations.published = PublishedDecision(pool.generation, outcome, view.problem)
        self._services.telemetry.latest[self._pool] = outcome
        writes = self._actuator.act(pool, outcome, {member.app.key: member.resource for member in view.members}, now)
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
        services, status_writer = self._services, self._services.status_writer
        problems = [decision.quality.problem for decision in outcome.decisions if decision.quality.problem]
        failures = [write for write in writes.values() if not isinstance(write, bool)]
        blocked = (d.app for d in outcome.decisions if d.app.spec.mode == "Active" and not d.quality.problem)
        failures += [app.rival for app in blocked if app.rival]
        for reason, count in Counter(p.reason for p in [*problems, *failures, *(p for _, p in view.refused)]).items():
            services.telemetry.holds.labels(self._pool, reason).inc(count)
        trouble = view.problem or next((problem for problem in problems if problem.reason in SERVER_REASONS), None)
        apps, store = len(view.members) + len(view.refused), services.writer.problem or self.reservations.store_failure
        status_writer.report(
            pool, pool_status(outcome, apps, spec.suspend, trouble, store, self.reservations.model_condition), now
        )

        members = {member.app.key: member for member in view.members}
        self._shown = {
            m.resource.uid: self._shown[m.resource.uid] for m in view.members if m.resource.uid in self._shown
        }
        # Status that does not fit into this tick waits for the next, so that it never delays a decision.
        deadline = time.monotonic() + spec.interval_seconds / 2
        for decision in sorted(
            outcome.decisions, key=lambda d: members[d.app.key].resource.uid not in self._actuator.unreported
        ):
            if time.monotonic() < deadline:
                self._report_app(members[decision.app.key], decision, writes, now)
            for model, model_status in self._models.statuses(decision, now):
                # A demotion does not wait, or a restart would forget it.
                if model_status.demotion or time.monotonic() < deadline:
                    status_writer.report(model, model_status, now)
        for resource, problem in view.refused:
            if time.monotonic() < deadline:
                status_writer.report(resource, refused_status(problem), now)

    def _report_app(self, member: Member, decision: Decision, writes: Writes, now: float) -> None:
        resource, unreported = member.resource, self._actuator.unreported
        status = app_status(
            decision, writes.get(resource.key, False), self._models.condition(decision), member.contested
        )
        at_our_zero = status.current_replicas == 0 and (decision.current > 0 or "scaledToZero" in resource.status)
        status = status.model_copy(update={"last_scale": unreported.get(resource.uid), "scaled_to_zero": at_our_zero})
        # Most apps have nothing new to say, and drawing up their evidence would be most of a tick's work.
        shown = self._shown.get(resource.uid)
        if shown and shown[0] is resource and shown[1] == status:
            return
        if self._services.status_writer.report(
            resource, with_evidence(status, decision, writes.get(resource.key, False), now), now
        ):
            self._shown[resource.uid] = resource, status
            unreported.pop(resource.uid, None)
