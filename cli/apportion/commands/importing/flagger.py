"""Flagger keeps a Canary's Deployment at zero between releases, and serves from a copy whose name ends in -primary.

It copies the autoscaler too, so the one in a user's files is only the pattern for the one that matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from apportion.commands.importing.foreign import Count, Foreign, ForeignAutoscaler, ForeignTarget, Positive, parse
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.workloads import ByName, namespace_of, part
from apportion.inputs.manifests import Document
from apportion_models.errors import InputError
from apportion_models.specs.base import ObjectName

PRIMARY = "-primary"
_GROUP = "flagger.app/"


class _Bounds(Foreign):
    min_replicas: Count | None = None
    max_replicas: Positive | None = None


class _AutoscalerRef(Foreign):
    primary_scaler_replicas: _Bounds = Field(default_factory=_Bounds)


class _Service(Foreign):
    name: ObjectName | None = None


class _CanarySpec(Foreign):
    target_ref: ForeignTarget
    autoscaler_ref: _AutoscalerRef = Field(default_factory=_AutoscalerRef)
    service: _Service = Field(default_factory=_Service)


@dataclass(frozen=True)
class Canary:
    deployment: str
    service: str
    bounds: _Bounds

    @property
    def primary(self) -> str:
        return self.deployment + PRIMARY

    def primary_autoscaler(self, pattern: ForeignAutoscaler, notes: Notes) -> ForeignAutoscaler:
        """The one that Flagger would make."""
        fewest = pattern.min_replicas if self.bounds.min_replicas is None else self.bounds.min_replicas
        most = self.bounds.max_replicas or pattern.max_replicas
        if fewest > most:
            raise InputError(f"with its Canary's primaryScalerReplicas, the minimum, {fewest}, is above {most}.")
        if (fewest, most) != (pattern.min_replicas, pattern.max_replicas):
            notes.add(Topic.CHANGED, "The bounds follow the Canary's primaryScalerReplicas.")
        notes.add(
            Topic.CHANGED,
            f"Flagger keeps the Deployment at zero between releases, so the app scales its {PRIMARY} copy.",
        )
        target = pattern.target.model_copy(update={"name": self.primary})
        return replace(pattern, target=target, min_replicas=fewest, max_replicas=most)

    def adapt(self, metrics: dict[str, Any], notes: Notes) -> dict[str, Any]:
        """Meshes and pods report under the primary's name, but routes keep the name of the Canary's Service."""
        notes.add(
            Topic.NEXT,
            f"When you set mode: Active, remove the Canary's autoscalerRef before you delete the {PRIMARY} autoscaler, "
            "or Flagger makes it again. Each promotion then copies the Deployment's replicas to the primary, "
            "so do not declare them.",
        )
        if part(metrics, "demand", "query"):
            notes.add(Topic.NEXT, "If the Canary has primaryScalerQueries, check that demand.query is that query.")
        if "preset" not in metrics and "histogram" not in metrics:
            return metrics
        preset = metrics.get("preset")
        if preset in (None, "opentelemetry"):
            notes.add(
                Topic.ASSUMED,
                f"The metrics name the app with {PRIMARY}. Flagger adds that to the pods' selector label, but not to "
                "their other labels or their environment. `apportion check` shows whether they match.",
            )
        names = {"ingress-nginx": self.service, "envoy": self.service, "traefik": self.service + PRIMARY}
        name = names.get(preset or "", self.primary)
        return metrics if name == self.primary else metrics | {"reportedAs": name}


class Canaries:
    """By the name of either Deployment."""

    def __init__(self, default_namespace: str | None) -> None:
        self._default_namespace = default_namespace
        self._canaries: ByName[Canary] = ByName()

    def add(self, body: dict[str, Any]) -> None:
        spec = parse(_CanarySpec, body.get("spec"), "spec")
        if spec.target_ref.kind == "Deployment":  # A DaemonSet has no replicas, and a Service gets no copy of its pods.
            name = spec.target_ref.name
            self._add(body, Canary(name, spec.service.name or name, spec.autoscaler_ref.primary_scaler_replicas))

    def infer(self, documents: Sequence[Document]) -> None:
        """A list of autoscalers lacks the Canaries, but the copies that Flagger made name them as owners."""
        for body in (document.body for document in documents):
            owners = part(body, "metadata", "ownerReferences")
            primary = str(part(body, "spec", "scaleTargetRef", "name"))
            if isinstance(owners, list) and any(map(is_canary, owners)) and primary.endswith(PRIMARY):
                name = primary.removesuffix(PRIMARY)
                self._add(body, Canary(name, name, _Bounds()))

    def of(self, namespace: str | None, kind: str, name: str) -> Canary | None:
        return self._canaries.get(namespace, kind, name)

    def _add(self, body: dict[str, Any], canary: Canary) -> None:
        for name in (canary.deployment, canary.primary):
            self._canaries.add(namespace_of(body, self._default_namespace), "Deployment", name, canary)


def is_canary(body: object) -> bool:
    """Other projects have a kind of this name too. Of Flagger's kinds, only this one has a target."""
    is_flaggers = str(part(body, "apiVersion")).startswith(_GROUP)
    return is_flaggers and (part(body, "kind") == "Canary" or part(body, "spec", "targetRef") is not None)
