"""Give each app the model that is in charge of it, and say where every model stands. The operator only reads them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from apportion_controller.clock import SYSTEM_CLOCK, Clock
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.client import Kube
from apportion_controller.kube.model_store import ModelStore
from apportion_controller.kube.objects import Custom, model_record
from apportion_controller.status.build import condition, not_ready, readiness
from apportion_models.curves.learned.hybrid import WARMUP_WINDOWS
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain import model_lifecycle
from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import curves_digest
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.registry import kind_of
from apportion_models.scaling.decision import Decision
from apportion_models.specs.model import NO_MODEL, ScalingModelSpec
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.status import Condition, Demotion, ScalingModelStatus
from apportion_models.units import timestamp

_PHASES = {
    Reason.DEMOTED: Reason.DEMOTED,
    Reason.MODEL_CORRUPT: Reason.INVALID,
    Reason.UNKNOWN_FORMAT: Reason.INVALID,
} | dict.fromkeys(
    (Reason.IMAGE_CHANGED, Reason.CURVE_CHANGED, Reason.TIMING_CHANGED, Reason.NOT_ADAPTIVE), Reason.STALE
)


@dataclass(frozen=True)
class _AppModels:
    """One app's models in one tick."""

    models: Sequence[tuple[Custom[ScalingModelSpec], ModelRecord]]
    in_charge: ModelRecord | None
    problem: Problem | None
    """Why no model drives, when one was meant to."""


class ModelSelector:
    """Finds and loads the ScalingModel that each of a pool's apps is to be asked with."""

    def __init__(self, kube: Kube, cache: Cache, clock: Clock = SYSTEM_CLOCK) -> None:
        self._model_store, self._cache, self._clock = ModelStore(kube), cache, clock
        self._loaded: dict[tuple[object, ...], ServedModel | Problem] = {}
        self._by_app: dict[str, _AppModels] = {}

    def select(self, pool: CapacityPoolSpec, apps: Sequence[App]) -> dict[str, ServedModel]:
        """By `App.key`: the model in charge, or else one that awaits promotion and only advises."""
        by_app = defaultdict(list)
        for resource in self._cache.models.snapshot().values():
            if entry := model_record(resource):
                by_app[f"{resource.namespace}/{entry.spec.app_ref.name}"].append((resource, entry))
        self._by_app, loaded, self._loaded = {}, self._loaded, {}
        # After a restart there may be many to fetch, and a tick does not wait for them all.
        deadline = self._clock.monotonic() + pool.interval_seconds / 4
        selected = {}
        for app in apps:
            pinned, revision = app.spec.pinned_model, app.workload.revision
            models = [(resource, model_lifecycle.having_seen(entry, revision)) for resource, entry in by_app[app.key]]
            entries = [entry for _, entry in models]
            leader = model_lifecycle.in_charge(entries, pinned)
            found: ServedModel | Problem | None = None
            if entry := leader or model_lifecycle.awaiting_promotion(entries):
                resource, drives = models[entries.index(entry)][0], entry is leader and pool.policy == "Hybrid"
                key = (resource.uid, entry.spec.promoted_at, drives)
                found = _staleness(app, entry, pool) or loaded.get(key) or self._fetch(resource, drives, deadline)
                # While no pod can be seen, nothing says that the images are other ones.
                other_images = bool(revision) and model_lifecycle.has_other_images(entry, revision)
                if isinstance(found, ServedModel) and found.other_images != other_images:
                    found = replace(found, other_images=other_images)
                if isinstance(found, ServedModel) or _PHASES.get(found.reason) == Reason.INVALID:
                    self._loaded[key] = found
            if models or pinned:
                self._by_app[app.key] = _AppModels(models, leader, _hindrance(pool, pinned, leader, found))
            if isinstance(found, ServedModel):
                selected[app.key] = found
        return selected

    def _fetch(self, resource: Custom[ScalingModelSpec], drives: bool, deadline: float) -> ServedModel | Problem:
        """The cache holds no weights, since most models are never served."""
        if self._clock.monotonic() > deadline:
            return Problem(Reason.WARMING_UP, f"ScalingModel {resource.name} is still to be loaded.")
        version = f"{resource.uid} {resource.spec and resource.spec.promoted_at}"
        model = self._model_store.load(resource.namespace, resource.name)
        return replace(model, drives=drives, version=version) if isinstance(model, ServedModel) else model

    def condition(self, decision: Decision) -> Condition | None:
        """ModelActive, for an app that has a promoted model or a pin."""
        if (own_models := self._by_app.get(decision.app.key)) is None:
            return None
        if problem := _problem_after(own_models, decision):
            return condition("ModelActive", False, Problem(problem.reason, f"Queueing decides. {problem.message}"))
        if own_models.in_charge is None:
            return None
        name = own_models.in_charge.name
        if decision.policy != "Hybrid":
            message = f"Queueing decides until ScalingModel {name} has watched {WARMUP_WINDOWS} windows of traffic."
            return condition("ModelActive", False, Problem(Reason.WARMING_UP, message))
        reason = Reason.PINNED if decision.app.spec.pinned_model else Reason.PROMOTED
        message, revision = f"ScalingModel {name} decides.", decision.app.workload.revision
        if revision and model_lifecycle.has_other_images(own_models.in_charge, revision):
            message += " It was trained on other images, so it takes the pods' limits and start-up time from live data."
        return condition("ModelActive", True, Explanation(reason, message))

    def statuses(self, decision: Decision, now: float) -> Iterator[tuple[Custom[ScalingModelSpec], ScalingModelStatus]]:
        own_models = self._by_app.get(decision.app.key)
        for resource, entry in own_models.models if own_models else ():
            assert own_models is not None
            if entry is not own_models.in_charge:
                yield resource, resting_status(entry)
                continue
            problem, demotion = _problem_after(own_models, decision), None
            if decision.demotion and not entry.demotion:
                demotion = Demotion(time=timestamp(now), promoted_at=entry.spec.promoted_at, message=decision.demotion)
            if problem and problem.reason in _PHASES:
                phase, conditions = _PHASES[problem.reason], not_ready(problem)
            else:
                phase = Reason.ACTIVE if decision.policy == "Hybrid" else Reason.PROMOTED
                conditions = readiness(None, phase, f"It is in charge of ManagedApp {decision.app.name}.")
            yield (
                resource,
                ScalingModelStatus(phase=phase, conditions=conditions, demotion=demotion, revision=entry.full_revision),
            )


def resting_status(entry: ModelRecord) -> ScalingModelStatus:
    """Of a model that is not in charge."""
    if entry.spec.rolled_back:
        phase, message = Reason.ROLLED_BACK, "Its promotion was withdrawn."
    elif entry.demotion:
        phase, message = Reason.DEMOTED, model_lifecycle.demoted(entry.name, entry.demotion).message
    elif entry.spec.promoted_at:
        phase, message = Reason.SUPERSEDED, "It was promoted, but is not in charge now."
    elif entry.spec.evidence.passed:
        phase, message = Reason.CANDIDATE, f"It passed the gate. To use it: apportion models promote {entry.name}"
    else:
        phase, message = Reason.REJECTED, f"It showed no confident gain over {entry.spec.evidence.incumbent_name}."
    return ScalingModelStatus(phase=phase, conditions=readiness(None, phase, message), revision=entry.full_revision)


def _staleness(app: App, entry: ModelRecord, pool: CapacityPoolSpec) -> Problem | None:
    if not kind_of(app.spec, app.objectives).serves_trained_models(app.spec):
        return Problem(
            Reason.NOT_ADAPTIVE, f"ScalingModel {entry.name} builds on the Adaptive model, which this app lacks."
        )
    # While the curve or the pods cannot be seen the app is held anyway, and its model has not gone stale.
    trained_on = entry.spec.trained_on
    sla = curves_digest(app.objectives) or trained_on.curve
    return model_lifecycle.staleness(entry, app.workload.revision or trained_on.revision, sla, timing_of(pool))


def _hindrance(
    pool: CapacityPoolSpec, pinned: str | None, leader: ModelRecord | None, found: ServedModel | Problem | None
) -> Problem | None:
    if pinned == NO_MODEL:
        return Problem(Reason.PINNED_TO_QUEUEING, f"spec.pinnedModel is {NO_MODEL}.")
    if pinned and not leader:
        return Problem(
            Reason.MODEL_NOT_FOUND, f"spec.pinnedModel names {pinned}, which is no ScalingModel of this app."
        )
    if leader and isinstance(found, Problem):
        return found
    if leader and pool.policy != "Hybrid":
        return Problem(
            Reason.POLICY_QUEUEING, f"The pool's policy is Queueing, so ScalingModel {leader.name} only advises."
        )
    return None


def _problem_after(own_models: _AppModels, decision: Decision) -> Problem | None:
    if decision.demotion and own_models.in_charge:
        return model_lifecycle.demoted(own_models.in_charge.name, decision.demotion)
    return own_models.problem
