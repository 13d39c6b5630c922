"""The Kubernetes half of observing: which apps are in a pool, and the state of their pods."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from apportion_controller.capacity.available import capacity_of, node_problem
from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.metadata import TargetName
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.quotas import QuotaWatch
from apportion_controller.kube.targets import Target, Targets
from apportion_models.domain.digest import digest
from apportion_models.domain.observation import STARTUP_SAMPLE, App, Workload
from apportion_models.domain.problems import Problem, invalid_spec, not_admitted
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.kinds.registry import kind_of
from apportion_models.scaling.guards.bounds import forced_replicas
from apportion_models.specs.app import PAUSED_ANNOTATION, REPLICAS_ANNOTATION, ManagedAppSpec, Metrics, ScaleTargetRef
from apportion_models.specs.base import MAX_REPLICAS
from apportion_models.specs.pool import CapacityPoolSpec, Tenant
from apportion_models.specs.routing import ROUTED_POD_LABEL
from apportion_models.units import Resources

# A pod that took longer than this most likely lost its readiness later and regained it.
MAX_STARTUP_SECONDS = 3600
MAX_APPS = 10_000
# A tick holds a value for each app at each count up to the largest maxReplicas.
MAX_VALUES = 10_000_000


@dataclass(frozen=True)
class Member:
    """An app of the pool, with the Kubernetes objects behind it."""

    resource: Custom[ManagedAppSpec]
    app: App
    pods: Sequence[Pod]
    template: Pod | None = None
    writer: str = ""
    """Who else last set the count."""
    contested: Problem | None = None
    spec_generation: int = 0
    """The generation that `app` was built from. It lags behind the resource's while the workload is unreadable."""


@dataclass(frozen=True)
class PoolView:
    """What the cluster shows of one pool in one tick."""

    capacity: Resources
    problem: Problem | None
    members: list[Member]
    """The apps that count against the pool, whether or not they can be scaled."""
    excluded: list[tuple[Custom[ManagedAppSpec], Problem]]
    """The apps that name the pool but cannot join it. They are neither scaled nor counted."""


class Observer:
    """Builds a pool's `App` records from the cache. An app that is declared wrongly gets its problem here."""

    def __init__(self, cache: Cache, targets: Targets) -> None:
        self._cache, self._targets = cache, targets
        self._last: dict[str, Member] = {}
        self._quotas = QuotaWatch()
        self._slas: WeakValueDictionary[tuple[str, int], Sla] = WeakValueDictionary()
        """By uid and generation, so that the arithmetic of each is done once."""

    def observe(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec) -> PoolView:
        resources = sorted(self._cache.apps.snapshot().values(), key=lambda app: (app.created, app.name))
        pods = self._cache.pods.snapshot()
        index = _Index(self._cache, resources, pods)
        named = [resource for resource in resources if resource.pool == pool.name]
        joined = [(resource, self._join(resource, spec, index)) for resource in named[:MAX_APPS]]
        full = Problem(Reason.POOL_TOO_LARGE, f"CapacityPool {pool.name} already has {MAX_APPS:,} apps. Split it.")
        joined += [(resource, full) for resource in named[MAX_APPS:]]
        members = [outcome for _, outcome in joined if isinstance(outcome, Member)]
        excluded = [(resource, outcome) for resource, outcome in joined if isinstance(outcome, Problem)]
        self._last = {member.resource.uid: member for member in members}

        own_pods = {(member.resource.namespace, pod.name) for member in members for pod in member.pods}
        own_pods.update(key for key, pod in pods.items() if pod.labels.get(ROUTED_POD_LABEL) == pool.name)
        capacity = capacity_of(spec, self._cache.nodes.snapshot(), pods, own_pods)
        pool_problem = node_problem(self._cache, pool)
        users = [(m.resource.namespace, m.app.workload, m.pods, _newest(m.pods) or m.template) for m in members]
        for position, quotas in enumerate(self._quotas.shares(self._cache.quotas.snapshot(), users)):
            app = _within_limits(members[position].app, len(members))
            problem = pool_problem or _first_problem(app, capacity)
            if problem or quotas:
                members[position] = replace(members[position], app=replace(app, problem=problem, quotas=quotas))
        return PoolView(capacity, pool_problem, members, excluded)

    def _join(self, resource: Custom[ManagedAppSpec], pool: CapacityPoolSpec, index: "_Index") -> Member | Problem:
        spec, namespace = resource.spec, resource.namespace
        if spec is None:
            return invalid_spec(resource.kind, resource.name, resource.spec_error)
        tenant = pool.tenant_for(self._cache.namespace_labels.get("", namespace) or {})
        if tenant is None:
            return not_admitted(namespace, spec.pool_ref.name)
        ref = spec.scale_target_ref
        name = (ref.kind, ref.name)
        if (owner := index.owners[namespace, name]) != resource.name:
            return Problem(
                Reason.DUPLICATE_TARGET, f"{ref} belongs to the older ManagedApp {owner}. Delete one of the two."
            )

        last = self._last.get(resource.uid)
        if last and last.app.spec.scale_target_ref != ref:
            last = None
        target = self._targets.read(namespace, ref)
        if isinstance(target, Problem):
            if last and target.reason == Reason.TARGET_UNREADABLE:  # Its pods still run, so its share is not free.
                return replace(last, resource=resource, app=replace(last.app, problem=target))
            return target
        if target.selector:
            pods = [pod for pod in index.by_namespace[namespace] if target.selector.matches(pod.labels)]
        else:
            pods = index.by_owner[namespace, name]

        objectives, problem = self._objectives(namespace, spec)
        paused, pinned, misspelled = _overrides(resource.annotations)
        same_spec = last if last and last.spec_generation == resource.generation else None
        app = App(
            key=resource.key,
            identity=same_spec.app.identity if same_spec else _identity(resource, spec),
            spec=spec,
            tenant=tenant,
            workload=_unchanged_workload(same_spec, target, pods) or _workload(target, pods, spec.metrics, last),
            objectives=objectives,
            problem=misspelled or _forbidden(resource, spec, tenant, target) or problem,
            write_blocker=_rival_autoscaler(ref, target, index.autoscalers.get((namespace, name))),
            paused=paused,
            pinned_replicas=pinned,
        )
        return Member(resource, app, pods, target.template, target.writer, spec_generation=resource.generation)

    def _objectives(self, namespace: str, spec: ManagedAppSpec) -> tuple[tuple[Sla, ...], Problem | None]:
        name = spec.sla_ref.name
        found = self._cache.slas.get(namespace, name)
        if found is None:
            return (), Problem(Reason.CURVE_NOT_FOUND, f"SLACurve {name} does not exist in namespace {namespace}.")
        if found.spec is None:
            return (), invalid_spec(found.kind, name, found.spec_error)
        if (sla := self._slas.get((found.uid, found.generation))) is None:
            sla = self._slas[found.uid, found.generation] = Sla(found.spec)
        return (sla,), kind_of(spec, (sla,)).misfit(spec, (sla,))


class _Index:
    def __init__(self, cache: Cache, oldest_first: Sequence[Custom[ManagedAppSpec]], pods: Mapping[Key, Pod]) -> None:
        self.owners: dict[tuple[str, TargetName], str] = {}
        for app in oldest_first:
            if app.spec:
                ref = app.spec.scale_target_ref
                self.owners.setdefault((app.namespace, (ref.kind, ref.name)), app.name)
        autoscalers = sorted(cache.autoscalers.snapshot().items())
        self.autoscalers = {(namespace, found.target): found.title for (namespace, _), found in autoscalers}
        self.by_owner: defaultdict[tuple[str, TargetName | None], list[Pod]] = defaultdict(list)
        self.by_namespace: defaultdict[str, list[Pod]] = defaultdict(list)
        for (namespace, _), pod in pods.items():
            self.by_owner[namespace, pod.owner].append(pod)
            self.by_namespace[namespace].append(pod)


def _identity(resource: Custom[ManagedAppSpec], spec: ManagedAppSpec) -> str:
    return f"{resource.uid} {spec.scale_target_ref} {spec.metrics.model_dump_json() if spec.metrics else ''}"


def _forbidden(
    resource: Custom[ManagedAppSpec], spec: ManagedAppSpec, tenant: Tenant, target: Target
) -> Problem | None:
    """Someone has stopped the workload, or the pool bars the app's queries."""
    if target.replicas == 0 and not resource.status.get("scaledToZero"):
        return Problem(
            Reason.SCALED_TO_ZERO, f"{spec.scale_target_ref} was scaled to 0 by someone else. Scale it to 1 to resume."
        )
    if spec.has_raw_queries and not tenant.allow_raw_queries:
        return Problem(
            Reason.RAW_QUERIES_FORBIDDEN,
            f"CapacityPool {spec.pool_ref.name} allows namespace {resource.namespace} no PromQL of its own. Use "
            "spec.metrics.preset or histogram, without livenessQuery or customersQuery.",
        )
    return None


def _rival_autoscaler(ref: ScaleTargetRef, target: Target, autoscaler: str | None) -> Problem | None:
    if revision := target.knative_revision:
        return Problem(Reason.RIVAL_AUTOSCALER, f"Knative scales {ref}, for Revision {revision}. Use Shadow mode.")
    if autoscaler:
        return Problem(Reason.RIVAL_AUTOSCALER, f"{autoscaler} scales {ref}. Delete it to let Apportion take over.")
    return None


def _overrides(annotations: Mapping[str, str]) -> tuple[bool, int | None, Problem | None]:
    """Whoever misspells one meant to take the app out of our hands, so it is held."""
    paused, pinned = annotations.get(PAUSED_ANNOTATION, "false").lower(), annotations.get(REPLICAS_ANNOTATION)
    if paused not in ("true", "false"):
        return False, None, Problem(Reason.INVALID_ANNOTATION, f"{PAUSED_ANNOTATION} must be true or false.")
    if pinned is not None and not (pinned.isdecimal() and len(pinned) < 10 and int(pinned) <= MAX_REPLICAS):
        return (
            False,
            None,
            Problem(Reason.INVALID_ANNOTATION, f"{REPLICAS_ANNOTATION} must be a number from 0 to {MAX_REPLICAS}."),
        )
    return paused == "true", None if pinned is None else int(pinned), None


def _within_limits(app: App, apps: int) -> App:
    most = MAX_VALUES // apps
    if max(app.spec.max_replicas, app.pinned_replicas or 0) <= most:
        return app
    message = (
        f"In a pool of this many apps, maxReplicas and a pin may be at most {most}. Lower them, or split the pool."
    )
    spec = app.spec.model_copy(update={"min_replicas": 0, "max_replicas": most})
    return replace(app, spec=spec, pinned_replicas=None, problem=Problem(Reason.POOL_TOO_LARGE, message))


def _newest(pods: Sequence[Pod]) -> Pod | None:
    return max(pods, key=lambda pod: (not pod.terminating, pod.created), default=None)


def _unchanged_workload(last: Member | None, target: Target, pods: Sequence[Pod]) -> Workload | None:
    """Most workloads are as they were in the last tick, and summing them up again would be most of the work."""
    if last is None:
        return None
    workload = last.app.workload
    before = (workload.replicas, workload.refusal, last.template, last.pods)
    return workload if before == (target.replicas, target.refusal, target.template, pods) else None


def _workload(target: Target, pods: Sequence[Pod], metrics: Metrics | None, member: Member | None) -> Workload:
    last = member.app.workload if member else None
    live = [pod for pod in pods if not pod.terminating]
    # Only pods show injected sidecars, and only the template shows a rollout that is about to grow them.
    size = Counter(target.template.size if target.template else {})
    for known in [pod.size for pod in live] or ([last.size] if last else []):
        size |= Counter(known)
    occupied = Counter({name: amount * max(target.replicas - len(live), 0) for name, amount in size.items()})
    for pod in pods:
        occupied.update(pod.size)

    newest = sorted(live, key=lambda pod: -pod.created)
    startups = [pod.ready_since - pod.created for pod in newest if pod.ready_since is not None and not pod.restarted]
    startups = [max(seconds, 0) for seconds in startups if seconds < MAX_STARTUP_SECONDS][:STARTUP_SAMPLE]
    return Workload(
        replicas=target.replicas,
        ready=sum(pod.ready_since is not None for pod in live),
        live=len(live),
        terminating=len(pods) - len(live),
        size=size,
        occupied=occupied,
        startup_seconds=statistics.median(startups) if startups else last.startup_seconds if last else None,
        revision=digest(newest[0].images, metrics) if newest else last.revision if last else "",
        refusal=target.refusal,
    )


def _first_problem(app: App, capacity: Resources) -> Problem | None:
    unsized = _unsized(app, capacity)
    if unsized and forced_replicas(app, app.problem) is not None:
        return unsized  # Under the app's other problem a pin would still be written, and could not be counted.
    return app.problem or unsized


def _unsized(app: App, capacity: Resources) -> Problem | None:
    if any(app.workload.size.get(resource) for resource in capacity):
        return None
    return Problem(
        Reason.NO_REQUESTS,
        f"The pods of {app.spec.scale_target_ref} request none of the pool's resources ({', '.join(capacity)}), "
        "so they cannot be counted. Set resources.requests.",
    )
