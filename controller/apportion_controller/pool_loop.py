"""One pool's control loop: observe, decide and guard, act, record."""

import time
from collections.abc import Mapping
from typing import Any

from apportion_controller.kube import ApiError
from apportion_controller.loop import Loop
from apportion_controller.metrics.reader import MetricsReader
from apportion_controller.objects import Custom
from apportion_controller.observe import Observer, PoolView
from apportion_controller.routing.books import Allotment, Books
from apportion_controller.services import Services
from apportion_controller.shelf import Shelf
from apportion_controller.status import app_status, pool_status, refused_status, scale_change
from apportion_controller.store.database import StoreError
from apportion_controller.targets import Targets
from apportion_models.decider import Decider, timing_of
from apportion_models.decision import Decision, PoolDecision
from apportion_models.observation import Problem
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.status import ScaleChange
from apportion_models.transitions import TransitionTracker


class PoolLoop(Loop):
    def __init__(self, pool: str, spec: CapacityPoolSpec, services: Services) -> None:
        super().__init__("pool", pool, services)
        self.books = Books(pool, services.cache)
        self._targets = Targets(services.kube, services.cache)
        self._observer = Observer(services.cache, self._targets)
        self._shelf = Shelf(services.kube, services.cache)
        self._reader = MetricsReader(spec.prometheus.url)
        self._decider = Decider(timing_of(spec))
        self._tracker = TransitionTracker(pool)
        self._unreported: dict[str, ScaleChange] = {}
        self._store_failure: Problem | None = None

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        with self._services.telemetry.tick_seconds.labels(self._pool).time():
            self._tick(pool, spec, now)

    def close(self) -> None:
        self._services.telemetry.latest.pop(self._pool, None)
        self._reader.close()

    def _tick(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        if self._decider.timing != timing_of(spec):  # What was learned is counted in ticks and windows.
            self._decider = Decider(timing_of(spec))
        if self._reader.client.url != spec.prometheus.url:
            self._reader.close()
            self._reader = MetricsReader(spec.prometheus.url)

        view = self._observer.observe(pool, spec)
        apps = self._shelf.attach(spec, self._reader.read(spec, view.members, now))
        with self.books.lock:
            outcome = self._decider.decide(spec, view.capacity, apps, now, self.books.holdings(spec).by_namespace)
            self.books.allotment = Allotment(pool.generation, outcome, view.problem)
        self._services.telemetry.latest[self._pool] = outcome
        resources = {member.app.key: member.resource for member in view.members}
        writes = self._act(pool, outcome, resources, now)
        self._log(outcome, writes, now)
        self._report(pool, spec, view, outcome, writes, now)

    def _act(
        self,
        pool: Custom[CapacityPoolSpec],
        outcome: PoolDecision,
        resources: Mapping[str, Custom[ManagedAppSpec]],
        now: float,
    ) -> dict[str, bool | Problem]:
        changes = [d for d in outcome.decisions if d.controlled and d.granted != d.current]
        writes: dict[str, bool | Problem] = {}
        for decision in sorted(changes, key=lambda d: d.granted - d.current):
            resource = resources[decision.app.key]
            try:
                writes[resource.key] = self._scale(pool, resource, decision, now)
            except ApiError as error:
                target = decision.app.spec.scale_target_ref
                writes[resource.key] = Problem("ScaleFailed", f"Cannot scale {target}: {error}.")
                if error.status == 0:
                    break  # Each further write would wait out its own time-out.
        return writes

    def _scale(self, pool: Custom[Any], resource: Custom[ManagedAppSpec], decision: Decision, now: float) -> bool:
        services = self._services
        if self.stopping.is_set() or not all(services.cache.is_current(services.kube, r) for r in (pool, resource)):
            return False
        if decision.granted == 0:
            # Noted first: after a crash between the two writes, our zero would look like someone else's.
            services.reporter.set_field(resource, "/status/scaledToZero", True)
        target = decision.app.spec.scale_target_ref
        if not self._targets.scale(resource.namespace, target, decision.current, decision.granted):
            return False
        change = self._unreported[resource.uid] = scale_change(decision, now)
        direction = "Up" if decision.granted > decision.current else "Down"
        services.telemetry.scale_changes.labels(self._pool, direction.lower()).inc()
        services.reporter.event(resource, f"Scaled{direction}", change.reason, now)
        return True

    def _log(self, outcome: PoolDecision, writes: Mapping[str, bool | Problem], now: float) -> None:
        written = {d.app.key: d.granted for d in outcome.decisions if writes.get(d.app.key) is True}
        if not (transitions := self._tracker.advance(outcome.decisions, written, now, self._decider.timing)):
            return
        try:
            self._services.store.append(transitions)
            self._store_failure = None
        except StoreError as error:
            self._tracker.mark_gap()
            self._store_failure = Problem("StoreFailed", f"Transitions are not being logged. {error}")
        result = "lost" if self._store_failure else "logged"
        self._services.telemetry.transitions.labels(self._pool, result).inc(len(transitions))

    def _report(
        self,
        pool: Custom[CapacityPoolSpec],
        spec: CapacityPoolSpec,
        view: PoolView,
        outcome: PoolDecision,
        writes: Mapping[str, bool | Problem],
        now: float,
    ) -> None:
        reporter, holds = self._services.reporter, self._services.telemetry.holds
        problems = [decision.trust.problem for decision in outcome.decisions if decision.trust.problem]
        for problem in [*problems, *(problem for _, problem in view.refused)]:
            holds.labels(self._pool, problem.reason).inc()
        unreachable = next((problem for problem in problems if problem.reason == "PrometheusUnreachable"), None)
        apps = len(view.members) + len(view.refused)
        troubles = view.problem or unreachable, self._store_failure or self.books.store_failure
        reporter.report(pool, pool_status(outcome, apps, spec.suspend, *troubles, self.books.model_condition), now)

        resources = {member.app.key: member.resource for member in view.members}
        # Status that does not fit into this tick waits for the next, so that it never delays a decision.
        deadline = time.monotonic() + spec.interval_seconds / 2
        for decision in sorted(outcome.decisions, key=lambda d: resources[d.app.key].uid not in self._unreported):
            resource = resources[decision.app.key]
            status = app_status(decision, writes.get(resource.key, False), self._shelf.condition(decision), now)
            at_our_zero = status.current_replicas == 0 and (decision.current > 0 or "scaledToZero" in resource.status)
            record = {"last_scale": self._unreported.get(resource.uid), "scaled_to_zero": at_our_zero}
            if time.monotonic() < deadline and reporter.report(resource, status.model_copy(update=record), now):
                self._unreported.pop(resource.uid, None)
            for model, standing in self._shelf.statuses(decision, now):
                # A demotion does not wait, or a restart would forget it.
                if standing.demotion or time.monotonic() < deadline:
                    reporter.report(model, standing, now)
        for resource, problem in view.refused:
            if time.monotonic() < deadline:
                reporter.report(resource, refused_status(problem), now)
