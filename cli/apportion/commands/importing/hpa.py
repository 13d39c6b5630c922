"""Read a HorizontalPodAutoscaler of any API version."""

import json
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
from apportion.commands.importing.notes import Notes
from apportion.commands.importing.triggers import Trigger
from apportion.commands.importing.workloads import part
from apportion_models.errors import InputError

# The older versions carry here what they have no field for.
_BEHAVIOR = "autoscaling.alpha.kubernetes.io/behavior"
_METRICS = "autoscaling.alpha.kubernetes.io/metrics"
DEFAULT_CPU_PERCENT = 80


class _Name(Foreign):
    name: str = ""


class _Source(Foreign):
    """Where its name is depends on the type of metric, and on the version."""

    name: str = ""
    metric_name: str = ""
    metric: _Name = Field(default_factory=_Name)


class _HpaSpec(Foreign):
    scale_target_ref: ForeignTarget
    min_replicas: Count = 1
    max_replicas: Positive
    cpu_percent: Any = Field(None, alias="targetCPUUtilizationPercentage")
    metrics: list[dict[str, Any]] = Field(default_factory=list)
    behavior: ForeignBehavior | None = None


def is_owned_by_keda(metadata: Metadata) -> bool:
    return (
        any(owner.kind == "ScaledObject" for owner in metadata.owner_references)
        or metadata.labels.get("app.kubernetes.io/managed-by") == "keda-operator"
    )


def read_hpa(body: dict[str, Any], metadata: Metadata, notes: Notes) -> ForeignAutoscaler:
    spec = parse(_HpaSpec, body.get("spec"), "spec")
    spec.note_unknown_fields("spec", notes)
    if spec.min_replicas > spec.max_replicas:
        raise InputError(f"spec.minReplicas, {spec.min_replicas}, is above maxReplicas, {spec.max_replicas}.")
    behavior, metrics = spec.behavior, spec.metrics
    version = str(body.get("apiVersion")).rpartition("/")[2]
    if version in ("v1", "v2beta1") and behavior is None and (given := _annotation(metadata, _BEHAVIOR, dict)):
        behavior = parse(ForeignBehavior, given, _BEHAVIOR)
        behavior.note_unknown_fields(_BEHAVIOR, notes)
    if version == "v1":
        metrics = metrics + (_annotation(metadata, _METRICS, list) or [])

    triggers = [_trigger_of(metric) for metric in metrics]
    if spec.cpu_percent is not None or not triggers:  # An HPA without metrics scales on CPU.
        percent = DEFAULT_CPU_PERCENT if spec.cpu_percent is None else spec.cpu_percent
        triggers.append(_trigger_of({"resource": {"name": "cpu", "targetAverageUtilization": percent}}))
    return ForeignAutoscaler(spec.scale_target_ref, spec.min_replicas, spec.max_replicas, behavior, triggers)


def _trigger_of(metric: object) -> Trigger:
    name, source = _name_of(metric), part(metric, "resource") or part(metric, "containerResource")
    if not source or name not in ("cpu", "memory"):
        return Trigger("custom", "A target on a custom metric", signal=name)
    percent = part(source, "target", "averageUtilization") or part(source, "targetAverageUtilization")
    amount = part(source, "target", "averageValue") or part(source, "targetAverageValue")
    given = {"value": amount or percent, "containerName": part(source, "container")}
    settings = {key: str(value) for key, value in given.items() if value}
    return Trigger(name, f"The target on {name}", settings, "AverageValue" if amount else "Utilization", name)


def _name_of(metric: object) -> str:
    for key in ("resource", "containerResource", "pods", "object", "external"):
        if isinstance(metric, dict) and metric.get(key):
            source = parse(_Source, metric[key], f"spec.metrics.{key}")
            if name := source.metric.name or source.metric_name or source.name:
                return name
    return "an unnamed metric"


def _annotation(metadata: Metadata, key: str, kind: type) -> Any:
    if not (text := metadata.annotations.get(key)):
        return None
    try:
        # The API server writes the behavior with Go's field names, such as ScaleUp.
        value = json.loads(text, object_pairs_hook=lambda pairs: {k[:1].lower() + k[1:]: v for k, v in pairs})
    except (ValueError, TypeError, RecursionError):
        value = None
    if not isinstance(value, kind):
        shape = "object" if kind is dict else "array"
        raise InputError(f"the annotation {key} is not a string with a JSON {shape}. Mend or remove it.")
    return value
