"""Check a pool and its apps against the cluster and Prometheus, by the operator's own way of reading them."""

from collections.abc import Iterator
from contextlib import closing

from apportion.commands.check.browser import TIMEOUT_SECONDS, Browser
from apportion.commands.check.demand import check_demand
from apportion.commands.check.findings import CheckedResource, Finding
from apportion.commands.check.metrics import check_metrics
from apportion.commands.check.penalties import propose_penalties
from apportion.commands.check.permissions import missing_permission
from apportion.commands.check.queues import check_queue
from apportion.commands.check.schedules import check_schedules, floor_beyond_capacity
from apportion.commands.check.surroundings import Surroundings
from apportion.commands.check.token_discovery import token_objectives_advice
from apportion.commands.check.tokens import check_tokens, propose_server
from apportion.inputs.cluster_view import ClusterView, PoolState, connected
from apportion_controller.scaling.over_cap import over_cap
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.allocation.tiers import most_capacity
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.demand.cpu_source import CpuSource
from apportion_models.kinds.demand.query_source import DemandQuerySource
from apportion_models.kinds.interface import MetricSource
from apportion_models.kinds.queue.source import QueueSource
from apportion_models.kinds.registry import metric_source
from apportion_models.kinds.requests.source import RequestSource
from apportion_models.kinds.tokens.source import TokenSource


def check_pool(cluster: ClusterView, pool: PoolState, now: float) -> Iterator[CheckedResource]:
    spec, view, subject = pool.spec, pool.view, CheckedResource(f"CapacityPool {pool.name}")
    subject.add("error", view.problem)
    if pool.assumed:
        subject.add("note", Problem(Reason.POOL_NOT_FOUND, "It is not declared yet. The operator needs it."))
    subject.add("warning", over_cap(view, pool.jobs))
    capacities = most_capacity(spec, view.capacity)
    for name, capacity in capacities.items():
        if sum(m.app.spec.min_replicas * m.app.workload.size.get(name, 0) for m in view.members) > capacity:
            message = f"The apps' minReplicas alone need more {name} than the pool has."
            subject.add("warning", Problem(Reason.FLOORS_EXCEED_CAPACITY, message))
    if not cluster.operators:
        cause = "No operator is installed" if cluster.operators == [] else "You may not look for the operator"
        subject.add("note", Problem(Reason.PERMISSIONS_UNKNOWN, f"{cause}, so its permissions were not checked."))

    with closing(cluster.connection(spec.prometheus)) as connection:
        members = [member for member in view.members if cluster.was_asked_about(member.app.key)]
        client, apps = connected(connection, spec.prometheus, now), [member.app for member in members]
        source = spec.prometheus.model_copy(update={"timeout_seconds": TIMEOUT_SECONDS})
        patient, reader = spec.model_copy(update={"prometheus": source}), MetricsReader(connection)
        if isinstance(client, Problem):
            subject.add("error", client)
        else:
            apps = reader.read(patient, members, now)
        yield subject
        for resource, problem in view.excluded:
            if cluster.was_asked_about(resource.key):
                yield CheckedResource(f"ManagedApp {resource.key}", [Finding("error", problem.reason, problem.message)])
        for member, app in zip(members, apps, strict=True):
            browser = None
            if not isinstance(client, Problem):
                browser = Browser(connection, client, patient, member, Surroundings(cluster, app), now)
            asked = reader.source_of(app.key) or metric_source(app, spec.prometheus)
            checked = _check_app(cluster, browser, app, asked, now)
            checked.add("warning", floor_beyond_capacity(app, capacities))
            if checked.penalties is None:  # Its past could not be read.
                size, replicas = app.workload.size, app.workload.replicas
                propose_penalties(checked, app.objectives, size, spec.price_per_hour, replicas, "current")
            yield checked


def _check_app(
    cluster: ClusterView, browser: Browser | None, app: App, source: MetricSource | None, now: float
) -> CheckedResource:
    subject, active = CheckedResource(f"ManagedApp {app.key}"), app.spec.mode == "Active"
    if source:
        subject.queries = dict(source.queries)
    if browser and source and not source.refusal:
        if isinstance(source, RequestSource):
            check_metrics(subject, browser, app, source)
            subject.add("note", token_objectives_advice(browser, app))
        elif isinstance(source, TokenSource):
            check_tokens(subject, browser, app, source)
        elif isinstance(source, QueueSource):
            check_queue(subject, browser, app, source)
        elif isinstance(source, CpuSource | DemandQuerySource):
            check_demand(subject, browser, app, source)
    if not subject.has_errors:
        subject.add("error", app.problem)
    if browser and app.problem and app.problem.reason == Reason.CURVE_MISMATCH:
        propose_server(subject, browser, app)
    check_schedules(subject, app.spec, now)
    if (stuck := app.workload.stuck) and stuck.problem:
        subject.add("note" if stuck.problem.reason == Reason.WAITING_FOR_NODE else "warning", stuck.problem)
    if app.write_blocker:
        later = Problem(app.write_blocker.reason, f"{app.write_blocker.message} In Shadow mode it can stay.")
        subject.add("error" if active else "warning", app.write_blocker if active else later)
    if problem := cluster.operators and missing_permission(cluster, cluster.operators, app):
        subject.add("error" if active and problem.reason == Reason.MISSING_PERMISSION else "warning", problem)
    return subject
