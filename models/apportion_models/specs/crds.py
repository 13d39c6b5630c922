"""CustomResourceDefinitions, generated from the spec and status types so that they cannot drift."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from apportion_models.specs import GROUP, VERSION
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import PlacementSiteSpec, RoutingModelSpec
from apportion_models.specs.status import (
    CapacityPoolStatus,
    ManagedAppStatus,
    PlacementSiteStatus,
    RoutingModelStatus,
    ScalingModelStatus,
    SLACurveStatus,
)

Json = dict[str, Any]


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_READY = _column("Ready", '.status.conditions[?(@.type=="Ready")].status')
_STATE = _column("Status", '.status.conditions[?(@.type=="Ready")].reason')
_AGE = _column("Age", ".metadata.creationTimestamp", "date")


@dataclass(frozen=True)
class CustomKind:
    kind: str
    scope: str
    short_names: tuple[str, ...]
    spec: type[BaseModel]
    status: type[BaseModel]
    columns: tuple[Json, ...]

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"


KINDS = (
    CustomKind(
        "CapacityPool",
        "Cluster",
        (),
        CapacityPoolSpec,
        CapacityPoolStatus,
        (
            _column("Allocated", ".status.summary"),
            _column("Apps", ".status.apps", "integer"),
            _column("Policy", ".spec.policy", wide=True),
            _READY,
            _STATE,
            _AGE,
        ),
    ),
    CustomKind(
        "SLACurve", "Namespaced", ("sla",), SLACurveSpec, SLACurveStatus, (_column("Curve", ".status.summary"), _AGE)
    ),
    CustomKind(
        "ManagedApp",
        "Namespaced",
        ("mapp",),
        ManagedAppSpec,
        ManagedAppStatus,
        (
            _column("Pool", ".spec.poolRef.name"),
            _column("Mode", ".spec.mode"),
            _column("Current", ".status.currentReplicas", "integer"),
            _column("Desired", ".status.desiredReplicas", "integer"),
            _column("Recommended", ".status.recommendedReplicas", "integer"),
            _READY,
            _STATE,
            _AGE,
            _column("Model", ".status.decision.model", wide=True),
            _column("Binds", ".status.decision.objectives[?(@.binds==true)].curve", wide=True),
            _column("Reason", ".status.reason", wide=True),
        ),
    ),
    CustomKind(
        "ScalingModel",
        "Namespaced",
        (),
        ScalingModelSpec,
        ScalingModelStatus,
        (
            _column("App", ".spec.appRef.name"),
            _column("Learner", ".spec.learner"),
            _column("Phase", ".status.phase"),
            _column("Cost/h", ".spec.evidence.candidate.costPerHour", "number"),
            _column("Incumbent/h", ".spec.evidence.incumbent.costPerHour", "number"),
            _AGE,
        ),
    ),
    CustomKind(
        "PlacementSite",
        "Cluster",
        ("site",),
        PlacementSiteSpec,
        PlacementSiteStatus,
        (
            _column("Pool", ".spec.poolRef.name"),
            _column("Index", ".status.index", "number"),
            _column("Running", ".status.runningJobs", "integer"),
            _column("Slots", ".status.slots", "integer"),
            _column("Load", '.status.conditions[?(@.type=="LoadFresh")].reason'),
            _READY,
            _STATE,
            _AGE,
            _column("Model", ".status.model", wide=True),
        ),
    ),
    CustomKind(
        "RoutingModel",
        "Cluster",
        (),
        RoutingModelSpec,
        RoutingModelStatus,
        (
            _column("Pool", ".spec.poolRef.name"),
            _column("Learner", ".spec.learner"),
            _column("Phase", ".status.phase"),
            _column("Jobs", ".spec.trainedOn.jobs", "integer"),
            _column("Gain", ".spec.verdict.gain", "number"),
            _AGE,
        ),
    ),
)


def definition(kind: CustomKind) -> Json:
    spec = _structural(kind.spec)
    root = {
        "type": "object",
        "description": spec["description"],
        "required": ["spec"],
        "properties": {
            "spec": spec,
            # kstatus reads a resource with no status as healthy; -1 says "not looked at yet".
            "status": _structural(kind.status) | {"default": {"observedGeneration": -1}},
        },
    }
    names = {"kind": kind.kind, "plural": kind.plural, "singular": kind.kind.lower(), "categories": ["apportion"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": kind.scope,
            "names": names | ({"shortNames": list(kind.short_names)} if kind.short_names else {}),
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": list(kind.columns),
                    "schema": {"openAPIV3Schema": root},
                }
            ],
        },
    }


def _structural(model: type[BaseModel]) -> Json:
    """The model's JSON Schema in Kubernetes' dialect: no references, nulls or titles."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def convert(node: Json) -> Json:
        node = dict(node)
        if {"type": "null"} in node.get("anyOf", ()):
            node = node.pop("anyOf")[0] | node
        if "$ref" in node:
            node = definitions[node.pop("$ref").rpartition("/")[2]] | node
        node.pop("title", None)
        if "description" in node:  # `kubectl explain` wraps text itself, and would keep a docstring's line breaks too.
            node["description"] = " ".join(node["description"].split())
        if node.get("default") is None:
            node.pop("default", None)
        if node.get("additionalProperties") is False:  # The API server refuses or prunes unknown fields.
            del node["additionalProperties"]
        for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if exclusive in node:
                node[inclusive], node[exclusive] = node[exclusive], True
        for key in ("items", "additionalProperties"):
            if key in node:
                node[key] = convert(node[key])
        if "properties" in node:
            node["properties"] = {name: convert(child) for name, child in node["properties"].items()}
        return node

    return convert(schema)
