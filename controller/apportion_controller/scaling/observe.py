"""The Kubernetes half of observing: which apps are in a pool, and what is wrong with how any of them is declared."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from apportion_controller.capacity.account import Accountant, NodeAccount
from apportion_controller.capacity.devices import pods_with_devices, template_with_devices
from apportion_controller.capacity.groups import with_departing_followers
from apportion_controller.capacity.ownership import Ownership
from apportion_controller.capacity.replicas import MAX_STARTUP_SECONDS, Applicant, Holding
from apportion_controller.capacity.selection import node_problem
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.metadata import TargetName
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.quotas import QuotaWatch
from apportion_controller.kube.target_reader import TargetReader
from apportion_controller.kube.targets import Target, Targets
from apportion_models.domain.digest import digest
from apportion_models.domain.observation import App, Quota
from apportion_models.domain.problems import Problem, invalid_spec, not_admitted
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.kinds.registry import kind_of, kind_of_app
from apportion_models.scaling.guards.bounds import forced_replicas
from apportion_models.specs.app import PAUSED_ANNOTATION, REPLICAS_ANNOTATION, ManagedAppSpec, ScaleTargetRef
from apportion_models.specs.base import MAX_REPLICAS
from apportion_models.specs.pool import CapacityPoolSpec, Tenant
from apportion_models.units import Resources, parse_resources

MAX_APPS = 10_000
# A tick holds a value for each app at each count up to the largest maxReplicas.
MAX_VALUES = 10_000_000
# The API of a custom kind is too slow once it has not answered for a quarter of an interval, or this long if longer.
MIN_API_PATIENCE_SECONDS = 1.0


@dataclass(frozen=True)
class Member:
    """An app of the pool, with the Kubernetes objects behind it."""

    resource: Custom[ManagedAppSpec]
    app: App
    pods: Sequence[Pod]
    """One for each replica, terminating ones included."""
    target: Target | None = None
    contested: Problem | None = None


@dataclass(frozen=True)
class PoolView:
    """What the cluster shows of one pool in one tick."""

    capacity: Resources
    """Its own, without burst."""
    problem: Problem | None
    members: list[Member]
    """The apps that count against the pool, whether or not they can be scaled."""
    excluded: list[tuple[Custom[ManagedAppSpec], Problem]]
    """The apps that name the pool but cannot join it. They are neither scaled nor counted."""
    nodes: NodeAccount | None

    @property
    def top_priority(self) -> float:
        """Its apps count on preempting pods below this. Only a pool that knows its nodes can."""
        return self.nodes.top_priority if self.nodes else -math.inf


class _Admitted(NamedTuple):
    resource: Custom[ManagedAppSpec]
    spec: ManagedAppSpec
    tenant: Tenant


class Observer:
    """Builds a pool's `App` records from the cache. An app that is declared wrongly gets its problem here."""

    def __init__(self, cache: Cache, targets: Targets) -> None:
        self._cache, self._targets = cache, TargetReader(targets)
        self._last: dict[str, Member] = {}
        self._followers: dict[str, dict[str, Pod]] = {}
        """By the uids of an app and of a pod, as they were in the last tick."""
        self._accountant, self._quotas = Accountant(cache), QuotaWatch()
        self._slas: WeakValueDictionary[tuple[str, int], Sla] = WeakValueDictionary()
        """By uid and generation, so that the arithmetic of each is done once."""

    def observe(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> PoolView:
        cache = self._cache
        resources = sorted(cache.apps.snapshot().values(), key=lambda app: (app.created, app.name))
        owners = _owners(resources)
        admitted, excluded = self._admit([found for found in resources if found.pool == pool.name], spec, owners)
        refs = [(each.resource.namespace, each.spec.scale_target_ref) for each in admitted]
        targets = self._targets.read(refs, max(spec.interval_seconds / 4, MIN_API_PATIENCE_SECONDS))

        pods = pods_with_devices(cache)
        ownership, rivals, joined = Ownership(cache, pods, owners.keys()), _rivals(cache), []
        for each, target in zip(admitted, targets, strict=True):
            if isinstance(applicant := self._applicant(each, target, ownership, rivals), Problem):
                excluded.append((each.resource, applicant))
            else:
                joined.append((each, applicant))
        self._followers = {
            applicant.uid: {pod.uid: pod for group in applicant.pods.followers.values() for pod in group}
            for _, applicant in joined
            if applicant.pods.followers
        }
        account = self._accountant.take(pool, spec, [applicant for _, applicant in joined], pods, now)

        entries = [
            (each, applicant, holding) for (each, applicant), holding in zip(joined, account.holdings, strict=True)
        ]
        users = [
            (each.resource.namespace, holding.workload, applicant.pods.every, holding.sample)
            for each, applicant, holding in entries
        ]
        pool_problem, members = node_problem(cache, pool), []
        for (each, applicant, holding), quotas in zip(
            entries, self._quotas.shares(cache.quotas.snapshot(), users), strict=True
        ):
            app = _within_limits(self._app(each, applicant.target, holding, quotas, rivals), len(entries))
            if (problem := pool_problem or _first_problem(app, account.capacity)) is not app.problem:
                app = replace(app, problem=problem)
            members.append(Member(each.resource, app, applicant.pods.leads, applicant.target))
        self._last = {member.resource.uid: member for member in members}
        return PoolView(account.capacity, pool_problem, members, excluded, account.nodes)

    def _admit(
        self,
        oldest_first: Sequence[Custom[ManagedAppSpec]],
        pool: CapacityPoolSpec,
        owners: Mapping[tuple[str, TargetName], str],
    ) -> tuple[list[_Admitted], list[tuple[Custom[ManagedAppSpec], Problem]]]:
        namespaces = {resource.namespace for resource in oldest_first}
        tenants = {name: pool.tenant_for(self._cache.namespace_labels.get("", name) or {}) for name in namespaces}
        admitted, excluded = [], []
        for resource in oldest_first:
            if (spec := resource.spec) is None:
                excluded.append((resource, invalid_spec(resource.kind, resource.name, resource.spec_error)))
            elif (tenant := tenants[resource.namespace]) is None:
                excluded.append((resource, not_admitted(resource.namespace, spec.pool_ref.name)))
            elif (owner := owners[resource.namespace, _target_name(spec)]) != resource.name:
                message = f"{spec.scale_target_ref} belongs to the older ManagedApp {owner}. Delete one of the two."
                excluded.append((resource, Problem(Reason.DUPLICATE_TARGET, message)))
            else:
                admitted.append(_Admitted(resource, spec, tenant))
        if len(admitted) > MAX_APPS:
            admitted = _by_turns(admitted)
            message = f"CapacityPool {admitted[0].spec.pool_ref.name} already has {MAX_APPS:,} apps. Split it."
            excluded += [(each.resource, Problem(Reason.POOL_TOO_LARGE, message)) for each in admitted[MAX_APPS:]]
        return admitted[:MAX_APPS], excluded

    def _applicant(
        self,
        each: _Admitted,
        target: Target | Problem,
        ownership: Ownership,
        rivals: Mapping[tuple[str, TargetName], str],
    ) -> Applicant | Problem:
        resource, spec, tenant = each
        last = self._last.get(resource.uid)
        if last and last.app.spec.scale_target_ref != spec.scale_target_ref:
            last = None
        if isinstance(target, Problem):
            if target.reason != Reason.TARGET_UNREADABLE:
                return target
            # Its pods still run, so its share is not free.
            noted = Target(resource.status.get("currentReplicas", 0), None, "")
            target = replace(last.target if last and last.target else noted, unreadable=target)
        first_seen = resource.status.get("currentReplicas") is None
        if target.selector and first_seen:
            # Nothing says who set a custom kind's count before we first saw it. A zero that the app allows may be ours.
            allowed = spec.min_replicas == 0 or resource.annotations.get(REPLICAS_ANNOTATION) == "0"
            target = replace(target, count_is_ours=allowed)
        in_charge = spec.mode == "Active" and not first_seen and (resource.namespace, _target_name(spec)) not in rivals
        if spec.metrics and spec.min_replicas == 0 and not in_charge:
            # Such an app rests at zero. A zero that KEDA or a fresh install left is nobody's order to stop.
            target = replace(target, count_is_ours=True)
        if target.template and target.template.claims:
            target = replace(target, template=template_with_devices(self._cache, resource.namespace, target.template))
        pods = ownership.pods_of(resource.namespace, _target_name(spec), target.selector)
        known = self._followers.get(resource.uid, {}) if last else {}
        pods = with_departing_followers(pods, known, ownership.unowned(resource.namespace))
        if target.unreadable and not (last or target.replicas or pods.leads):
            return target.unreadable
        return Applicant(
            key=resource.key,
            uid=resource.uid,
            spec=spec,
            target=target,
            pods=pods,
            active=spec.mode == "Active",
            cap=tenant.max_resources or {},
            last_size=_last_size(resource, spec, target, last),
        )

    def _app(
        self,
        each: _Admitted,
        target: Target,
        holding: Holding,
        quotas: tuple[Quota, ...],
        rivals: Mapping[tuple[str, TargetName], str],
    ) -> App:
        resource, spec, tenant = each
        last = self._last.get(resource.uid)
        objectives, problem = self._objectives(resource.namespace, spec)
        paused, pinned, misspelled = _overrides(resource.annotations)
        rival = rivals.get((resource.namespace, _target_name(spec)))
        return App(
            key=resource.key,
            identity=last.app.identity
            if last and last.resource.generation == resource.generation
            else _identity(resource, spec),
            spec=spec,
            tenant=tenant,
            workload=holding.workload,
            objectives=objectives,
            problem=target.unreadable
            or misspelled
            or holding.problem
            or _forbidden(resource, spec, tenant, target)
            or problem,
            write_blocker=_rival_autoscaler(spec.scale_target_ref, target, rival),
            quotas=quotas,
            paused=paused,
            pinned_replicas=pinned,
            earlier_startup_seconds=last.app.earlier_startup_seconds if last else _startup_in_status(resource),
            earlier_kind=None if objectives else _earlier_kind(resource, spec, last),
        )

    def _objectives(self, namespace: str, spec: ManagedAppSpec) -> tuple[tuple[Sla, ...], Problem | None]:
        objectives: tuple[Sla, ...] = ()
        for name in spec.sla_names:
            found = self._cache.slas.get(namespace, name)
            if found is None:
                return (), Problem(Reason.CURVE_NOT_FOUND, f"SLACurve {name} does not exist in namespace {namespace}.")
            if found.spec is None:
                return (), invalid_spec(found.kind, name, found.spec_error)
            if (sla := self._slas.get((found.uid, found.generation))) is None:
                sla = self._slas[found.uid, found.generation] = Sla(found.spec)
            objectives += (sla,)
        return objectives, kind_of(spec, objectives).misfit(spec, objectives)


def _target_name(spec: ManagedAppSpec) -> TargetName:
    return spec.scale_target_ref.kind, spec.scale_target_ref.name


def _owners(oldest_first: Sequence[Custom[ManagedAppSpec]]) -> dict[tuple[str, TargetName], str]:
    """By workload: the ManagedApp, of any pool, that it belongs to."""
    return {(app.namespace, _target_name(app.spec)): app.name for app in reversed(oldest_first) if app.spec}


def _rivals(cache: Cache) -> dict[tuple[str, TargetName], str]:
    """By workload: another autoscaler of it. An HPA that KEDA owns names its ScaledObject too."""
    found = [*sorted(cache.scaled_objects.snapshot().items()), *sorted(cache.autoscalers.snapshot().items())]
    return {(namespace, autoscaler.target): autoscaler.title for (namespace, _), autoscaler in found}


def _by_turns(oldest_first: Sequence[_Admitted]) -> list[_Admitted]:
    """Every namespace's first app, then every second, and so on, so that one team cannot take all of the places."""
    seen, turns = Counter[str](), []
    for each in oldest_first:
        seen[each.resource.namespace] += 1
        turns.append((seen[each.resource.namespace], each))
    return [each for _, each in sorted(turns, key=lambda entry: entry[0])]


def _last_size(
    resource: Custom[ManagedAppSpec], spec: ManagedAppSpec, target: Target, last: Member | None
) -> Resources:
    if last and last.target:
        same = last.target.template == target.template and last.app.spec.replica_resources == spec.replica_resources
        return last.app.workload.size if same else {}
    # A template may have changed since the status was written, and shows the size anyway.
    current = target.template is None and resource.status.get("observedGeneration") == resource.generation
    return parse_resources(resource.status.get("replicaSize", {})) if current else {}


def _startup_in_status(resource: Custom[ManagedAppSpec]) -> float | None:
    seconds = resource.startup_seconds
    return float(seconds) if seconds is not None and 0 <= seconds < MAX_STARTUP_SECONDS else None


def _earlier_kind(resource: Custom[ManagedAppSpec], spec: ManagedAppSpec, last: Member | None) -> str | None:
    if last is None:
        return resource.status.get("workKind")
    return kind_of_app(last.app).name if last.app.spec.metrics == spec.metrics else None


def _identity(resource: Custom[ManagedAppSpec], spec: ManagedAppSpec) -> str:
    """It is stored with what was learned, so a later version must arrive at the same."""
    return f"{resource.uid} {spec.scale_target_ref} {digest(spec.metrics)}"


def _forbidden(
    resource: Custom[ManagedAppSpec], spec: ManagedAppSpec, tenant: Tenant, target: Target
) -> Problem | None:
    """Someone has stopped the workload, or the pool bars the app's queries."""
    if target.replicas == 0 and not (target.count_is_ours or resource.status.get("scaledToZero")):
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
    """Other teams' apps lower the limit, so a maxReplicas above it does no harm until the app gets there."""
    most = MAX_VALUES // apps
    if max(app.spec.max_replicas, app.pinned_replicas or 0) <= most:
        return app
    if max(app.spec.min_replicas, app.pinned_replicas or 0, app.workload.replicas) <= most:
        return replace(app, spec=app.spec.model_copy(update={"max_replicas": most}))
    message = f"In a pool of this many apps, an app may have at most {most} replicas. Split the pool."
    spec = app.spec.model_copy(update={"min_replicas": 0, "max_replicas": most})
    return replace(app, spec=spec, pinned_replicas=None, problem=Problem(Reason.POOL_TOO_LARGE, message))


def _first_problem(app: App, capacity: Resources) -> Problem | None:
    unsized = _unsized(app, capacity)
    if unsized and forced_replicas(app, app.problem) is not None:
        return unsized  # Under the app's other problem a pin would still be written, and could not be counted.
    return app.problem or unsized


def _unsized(app: App, capacity: Resources) -> Problem | None:
    workload = app.workload
    # A custom kind at zero has nothing to show its size by, and is allowed one replica to do so.
    if any(workload.size.get(resource) for resource in capacity) or not (workload.size or workload.replicas):
        return None
    return Problem(
        Reason.NO_REQUESTS,
        f"The pods of {app.spec.scale_target_ref} request none of the pool's resources ({', '.join(capacity)}), "
        "so they cannot be counted. Set resources.requests, or spec.replicaResources.",
    )
