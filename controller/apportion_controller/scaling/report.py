"""Report a tick in the status of the pool, its apps and their models, and count the apps that were held."""

from collections import Counter

from apportion_controller.capacity.jobs import JobHoldings
from apportion_controller.capacity.rented_nodes import OwnNodesNote
from apportion_controller.kube.objects import Custom
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.actuator import Actuator, Writes
from apportion_controller.scaling.model_selection import ModelSelector
from apportion_controller.scaling.observe import Member, PoolView
from apportion_controller.scaling.over_cap import over_cap
from apportion_controller.status.build import (
    AppSummary,
    app_conditions,
    app_status,
    condition,
    pool_status,
    refused_status,
    scheduled_replicas,
)
from apportion_controller.status.outdated import PROMISED_WINDOWS, is_due, is_outdated
from apportion_controller.status.routing import RoutingReport
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import SERVER_REASONS, Reason
from apportion_models.scaling.decision import Decision, PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.status import CapacityPoolStatus
from apportion_models.units import format_resources


class TickReporter:
    """Writes one pool's status after each tick, as far as there is time for it."""

    def __init__(self, services: Services, models: ModelSelector, actuator: Actuator, routing: RoutingReport) -> None:
        self._services, self._models, self._actuator, self._routing = services, models, actuator, routing
        self._own_nodes = OwnNodesNote()
        self._shown: dict[str, tuple[str, AppSummary]] = {}
        """By uid: a resourceVersion of the app, and the status that it is known to show."""

    def report(
        self,
        pool: Custom[CapacityPoolSpec],
        spec: CapacityPoolSpec,
        view: PoolView,
        jobs: JobHoldings,
        outcome: PoolDecision,
        writes: Writes,
        now: float,
    ) -> None:
        for reason, count in _holds(view, outcome, writes).items():
            self._services.telemetry.holds.labels(pool.name, reason).inc(count)
        self._services.status_writer.report(pool, self._pool_status(pool, spec, view, jobs, outcome, now), now)
        # Status that does not fit into this tick waits for the next, so that it never delays a decision.
        deadline = self._services.clock.monotonic() + spec.interval_seconds / 2
        self._report_apps(spec, view, outcome, writes, now, deadline)

    def _pool_status(
        self,
        pool: Custom[CapacityPoolSpec],
        spec: CapacityPoolSpec,
        view: PoolView,
        jobs: JobHoldings,
        outcome: PoolDecision,
        now: float,
    ) -> CapacityPoolStatus:
        problems = (decision.quality.problem for decision in outcome.decisions if decision.quality.problem)
        return pool_status(
            outcome,
            apps=len(view.members) + len(view.excluded),
            suspended=spec.suspend,
            problem=view.problem or next((problem for problem in problems if problem.reason in SERVER_REASONS), None),
            store_failure=self._services.transition_writer.problem or self._routing.store_failure,
            routing=self._routing.model_condition,
            over_cap=over_cap(view, jobs),
            own_nodes=self._own_nodes.after_tick(pool, spec, view.nodes.selected.allocatable, outcome, now)
            if view.nodes
            else {},
        )

    def _report_apps(
        self, spec: CapacityPoolSpec, view: PoolView, outcome: PoolDecision, writes: Writes, now: float, deadline: float
    ) -> None:
        clock, status_writer = self._services.clock, self._services.status_writer
        members = {member.app.key: member for member in view.members}
        uids = {member.resource.uid for member in view.members}
        self._shown = {uid: shown for uid, shown in self._shown.items() if uid in uids}
        unreported = self._actuator.unreported
        scaled_first = sorted(outcome.decisions, key=lambda d: members[d.app.key].resource.uid not in unreported)
        for decision in scaled_first:
            if clock.monotonic() < deadline:
                member = members[decision.app.key]
                write = writes.get(decision.app.key, False)
                self._report_app(member, decision, write, spec.prometheus.window_seconds, now)
            for model, model_status in self._models.statuses(decision, now):
                # A demotion does not wait, or a restart would forget it.
                if model_status.demotion or clock.monotonic() < deadline:
                    status_writer.report(model, model_status, now)
        for resource, problem in view.excluded:
            if clock.monotonic() < deadline:
                status_writer.report(resource, refused_status(problem), now)

    def _report_app(
        self, member: Member, decision: Decision, write: bool | Problem, window_seconds: float, now: float
    ) -> None:
        resource, summary = member.resource, self._summary(member, decision, write, window_seconds)
        outdated = is_due(resource, window_seconds, now) or is_outdated(resource, decision, window_seconds, now)
        # Most apps have nothing new to say, and drawing up their evidence would be most of a tick's work.
        if not outdated and self._shown.get(resource.uid) == (resource.resource_version, summary):
            return
        status = app_status(summary, decision, write, now)
        if self._services.status_writer.report(resource, status, now, outdated=outdated):
            self._shown[resource.uid] = resource.resource_version, summary
            self._actuator.unreported.pop(resource.uid, None)

    def _summary(self, member: Member, decision: Decision, write: bool | Problem, window_seconds: float) -> AppSummary:
        conditions = app_conditions(decision, write if isinstance(write, Problem) else None)
        if model := self._models.condition(decision):
            conditions.append(model)
        if member.contested:
            conditions.append(condition("Contested", True, member.contested))
        current, target = decision.granted if write is True else decision.current, member.target
        ours = decision.current > 0 or "scaledToZero" in member.resource.status or bool(target and target.count_is_ours)
        return AppSummary(
            conditions=conditions,
            current_replicas=current,
            desired_replicas=decision.desired,
            recommended_replicas=decision.recommended,
            last_scale=self._actuator.unreported.get(member.resource.uid),
            scaled_to_zero=current == 0 and ours,
            replica_size=format_resources(decision.app.workload.size) or None,
            work_kind=decision.kind.name,
            scheduled=scheduled_replicas(decision.app),
            refresh_seconds=PROMISED_WINDOWS * window_seconds,
        )


def _holds(view: PoolView, outcome: PoolDecision, writes: Writes) -> Counter[Reason]:
    """How many apps were left as they are, by the reason."""
    problems = [problem for _, problem in view.excluded]
    problems += [write for write in writes.values() if isinstance(write, Problem)]
    for decision in outcome.decisions:
        rival = decision.app.write_blocker if decision.app.spec.mode == "Active" else None
        if problem := decision.quality.problem or rival:
            problems.append(problem)
    return Counter(problem.reason for problem in problems)
