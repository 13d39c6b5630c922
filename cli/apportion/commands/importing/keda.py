"""Read a KEDA ScaledObject."""

from typing import Any

from pydantic import Field

from apportion.commands.importing.foreign import (
    Count,
    Foreign,
    ForeignAutoscaler,
    ForeignBehavior,
    ForeignTarget,
    Metadata,
    Positive,
    parse,
)
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.triggers import Trigger
from apportion_models.errors import InputError
from apportion_models.specs.app import PAUSED_ANNOTATION, REPLICAS_ANNOTATION
from apportion_models.specs.base import MAX_REPLICAS

_PAUSED = "autoscaling.keda.sh/paused"
_PAUSED_REPLICAS = f"{_PAUSED}-replicas"

_NO_COUNTERPART = {
    "polling_interval": "pollingInterval was left out: the pool's interval applies.",
    "cooldown_period": "cooldownPeriod was left out: it only delays scaling to zero.",
    "initial_cooldown_period": "initialCooldownPeriod was left out: it only delays scaling to zero.",
    "fallback": "fallback was left out: while metrics are missing, an app keeps the replicas that it has.",
}


class _Target(ForeignTarget):
    env_source_container_name: Any = None


class _HpaConfig(Foreign):
    name: Any = None
    behavior: ForeignBehavior | None = None


class _Advanced(Foreign):
    horizontal_pod_autoscaler_config: _HpaConfig = Field(default_factory=_HpaConfig)
    restore_to_original_replica_count: bool = False
    scaling_modifiers: Any = None


class _Trigger(Foreign):
    type: str
    metadata: dict[str, Any] = Field(default_factory=dict)
    name: Any = None
    metric_type: Any = None
    authentication_ref: Any = None
    use_cached_metrics: Any = None


class _ScaledObjectSpec(Foreign):
    scale_target_ref: _Target
    min_replica_count: Count = 0
    max_replica_count: Positive = 100
    advanced: _Advanced = Field(default_factory=_Advanced)
    triggers: list[_Trigger] = Field(default_factory=list)
    polling_interval: Any = None
    cooldown_period: Any = None
    initial_cooldown_period: Any = None
    idle_replica_count: Any = None
    fallback: Any = None


def read_scaled_object(body: dict[str, Any], metadata: Metadata, notes: Notes) -> ForeignAutoscaler:
    spec = parse(_ScaledObjectSpec, body.get("spec"), "spec")
    spec.note_unknown_fields("spec", notes)
    fewest, most = spec.min_replica_count, spec.max_replica_count
    if fewest > most:
        raise InputError(f"spec.minReplicaCount, {fewest}, is above maxReplicaCount, {most}.")
    if "max_replica_count" not in spec.model_fields_set:
        notes.add(Topic.ASSUMED, f"maxReplicas is {most}, which is KEDA's default.")
    for name, text in _NO_COUNTERPART.items():
        if name in spec.model_fields_set:
            notes.add(Topic.CHANGED, text)
    if spec.idle_replica_count not in (None, 0, "0"):
        notes.add(Topic.CHANGED, "idleReplicaCount was left out: an idle app keeps minReplicas.")
    if spec.advanced.scaling_modifiers:
        notes.add(Topic.CHANGED, "scalingModifiers was left out: an app has one signal, and no formula.")
    if spec.advanced.restore_to_original_replica_count:
        notes.add(
            Topic.NEXT,
            "Turn restoreToOriginalReplicaCount off first, or deleting the ScaledObject resets the replicas.",
        )
    given = spec.scale_target_ref
    target = given if given.kind else given.model_copy(update={"kind": "Deployment"})
    if target.kind == "Deployment" and target.api_version is None:  # KEDA's default, so not a guess of ours.
        target = target.model_copy(update={"api_version": "apps/v1"})
    behavior = _with_paused_directions(spec.advanced.horizontal_pod_autoscaler_config.behavior, metadata, notes)
    return ForeignAutoscaler(
        target,
        fewest,
        most,
        behavior,
        triggers=[_read_trigger(trigger) for trigger in spec.triggers],
        annotations=_pause(metadata, notes),
        idles_at_zero=spec.idle_replica_count in (0, "0"),
        has_formula=bool(spec.advanced.scaling_modifiers),
        env_container=given.env_source_container_name,
    )


def without_paused_replicas(metadata: Metadata) -> Metadata:
    annotations = {key: value for key, value in metadata.annotations.items() if key != _PAUSED_REPLICAS}
    return metadata.model_copy(update={"annotations": annotations})


def _read_trigger(trigger: _Trigger) -> Trigger:
    settings = {str(key): str(value).strip() for key, value in trigger.metadata.items() if value not in (None, "")}
    title, metric_type = f"The {trigger.type} trigger", str(trigger.metric_type or "")
    # The second is that of the external scaler for OpenTelemetry, which KServe uses.
    return Trigger(trigger.type, title, settings, metric_type, settings.get("query") or settings.get("metricQuery", ""))


def _pause(metadata: Metadata, notes: Notes) -> dict[str, str]:
    if (replicas := metadata.annotations.get(_PAUSED_REPLICAS)) is not None:
        if not str(replicas).isdecimal():
            raise InputError(f"the annotation {_PAUSED_REPLICAS} is {replicas!r}, which should be a whole number.")
        notes.add(Topic.CHANGED, f"{_PAUSED_REPLICAS} became {REPLICAS_ANNOTATION}. Remove that to resume.")
        return {REPLICAS_ANNOTATION: str(notes.at_most(MAX_REPLICAS, REPLICAS_ANNOTATION, int(replicas)))}
    if _is_on(metadata, _PAUSED):
        notes.add(Topic.CHANGED, f"{_PAUSED} became {PAUSED_ANNOTATION}. Remove that to resume.")
        return {PAUSED_ANNOTATION: "true"}
    return {}


def _with_paused_directions(
    behavior: ForeignBehavior | None, metadata: Metadata, notes: Notes
) -> ForeignBehavior | None:
    for suffix, direction in (("scale-in", "scale_down"), ("scale-out", "scale_up")):
        if _is_on(metadata, key := f"{_PAUSED}-{suffix}"):
            behavior = (behavior or ForeignBehavior()).model_copy(deep=True)
            getattr(behavior, direction).select_policy = "Disabled"
            notes.add(Topic.CHANGED, f"{key} became selectPolicy: Disabled in behavior. Remove that to resume.")
    return behavior


def _is_on(metadata: Metadata, key: str) -> bool:
    """In doubt, hold: whatever is not plainly false pauses."""
    return str(metadata.annotations.get(key, False)).lower() not in ("false", "f", "0")
