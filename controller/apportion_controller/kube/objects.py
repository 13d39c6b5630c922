"""The few facts that the operator keeps about each Kubernetes object. Whole pods would fill its memory."""

import json
import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar, Generic, Self, TypeVar

from pydantic import ValidationError

from apportion_controller.kube.client import FIELD_MANAGER, Json
from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.routing.node_constraints import Taint
from apportion_models.specs import API_VERSION, GROUP
from apportion_models.specs.base import Spec, describe_errors
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.units import Resources, parse_resources, seconds_of

SpecType = TypeVar("SpecType", bound=Spec)
MAX_REFUSAL_CHARACTERS = 300
Value = TypeVar("Value")
# A workload within its namespace: kind and name.
TargetName = tuple[str, str]


def true_since(body: Json, condition_type: str) -> float | None:
    for condition in body.get("status", {}).get("conditions") or ():
        if condition["type"] == condition_type and condition["status"] == "True":
            return seconds_of(condition.get("lastTransitionTime") or body["metadata"]["creationTimestamp"])
    return None


def _amounts(holder: Json, kind: str) -> Counter[str]:
    resources = holder.get("resources") or {}
    # A template may give only limits; the pods made from it then request the same.
    return Counter(parse_resources((resources.get("limits") or {}) | (resources.get(kind) or {})))


def pod_size(spec: Json, kind: str = "requests") -> Resources:
    """What the scheduler reserves for a pod, or the sum of its limits."""
    sidecars, while_starting = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += _amounts(container, kind)
        else:
            while_starting |= sidecars + _amounts(container, kind)
    size = sum((_amounts(container, kind) for container in spec["containers"]), sidecars) | while_starting
    for resource, amount in parse_resources((spec.get("resources") or {}).get(kind) or {}).items():
        size[resource] = amount  # Amounts for the pod as a whole replace its containers'.
    return _shared(tuple((size + Counter(parse_resources(spec.get("overhead") or {}))).items()))


@lru_cache(maxsize=4096)
def _shared(items: tuple[tuple[str, Value], ...]) -> Mapping[str, Value]:
    """The pods of a workload are alike, and can share one copy."""
    return dict(items)


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod that has not finished, reduced to what it holds and whether it serves."""

    name: str
    owner: TargetName | None
    labels: Mapping[str, str]
    node: str | None
    size: Resources
    created: float
    ready_since: float | None
    restarted: bool
    terminating: bool
    images: str
    limits: Resources = field(default_factory=dict)
    priority_class: str | None = None

    @classmethod
    def parse(cls, body: Json) -> Self | None:
        """None for a pod that has finished, since it holds nothing."""
        metadata, status = body["metadata"], body.get("status", {})
        if status.get("phase") in ("Succeeded", "Failed"):
            return None
        labels = metadata.get("labels") or {}
        owners = [(o["kind"], o["name"]) for o in metadata.get("ownerReferences") or () if o.get("controller")]
        owner = owners[0] if owners else None
        if owner and owner[0] == "ReplicaSet" and (revision := labels.get("pod-template-hash")):
            # Ownership, not the selector, which may also match a canary's pods.
            owner = ("Deployment", owner[1].removesuffix(f"-{revision}"))
        return cls(
            name=metadata["name"],
            owner=owner,
            labels=_shared(tuple(labels.items())),
            node=body["spec"].get("nodeName"),
            size=pod_size(body["spec"]),
            created=seconds_of(metadata["creationTimestamp"]),
            ready_since=true_since(body, "Ready"),
            restarted=any(container["restartCount"] for container in status.get("containerStatuses") or ()),
            terminating="deletionTimestamp" in metadata,
            images=sys.intern(" ".join(sorted(container.get("image", "") for container in body["spec"]["containers"]))),
            limits=pod_size(body["spec"], "limits"),
            priority_class=body["spec"].get("priorityClassName"),
        )


@dataclass(frozen=True, slots=True)
class Scalable:
    """A Deployment or a StatefulSet, reduced to its count and its pod template."""

    replicas: int
    template: Pod
    writer: str
    refusal: str | None
    knative_revision: str | None

    @classmethod
    def parse(cls, body: Json) -> Self:
        spec = body["spec"]["template"]["spec"]
        size, limits = pod_size(spec), pod_size(spec, "limits")
        template = Pod("", None, {}, None, size, 0, None, False, False, "", limits, spec.get("priorityClassName"))
        conditions = body.get("status", {}).get("conditions") or ()
        refusal = next((c.get("message", "") for c in conditions if c.get("reason") == "FailedCreate"), None)
        # Each attempt names another pod, and a message that changes is written.
        refusal = refusal and re.sub(r'^pods "[^"]*" is ', "", refusal)[:MAX_REFUSAL_CHARACTERS]
        return cls(body["spec"].get("replicas", 0), template, replicas_writer(body), refusal, _knative_revision(body))


def _knative_revision(body: Json) -> str | None:
    """A Revision cannot be Ready without an autoscaler, and the usual one has no HPA to be known by."""
    owners = body["metadata"].get("ownerReferences") or ()
    return next((owner["name"] for owner in owners if owner["apiVersion"].startswith("serving.knative.dev/")), None)


def replicas_writer(body: Json) -> str:
    """Who else owns spec.replicas."""
    entries = body["metadata"].get("managedFields") or ()
    owners = [
        e
        for e in entries
        if "f:replicas" in e.get("fieldsV1", {}).get("f:spec", {}) and e.get("manager") != FIELD_MANAGER
    ]
    return str(max(owners, key=lambda entry: entry.get("time", "")).get("manager", "")) if owners else ""


@dataclass(frozen=True, slots=True)
class Node:
    """A node, reduced to what it offers and to whom."""

    labels: Mapping[str, str]
    allocatable: Resources
    takes_pods: bool
    taints: tuple[Taint, ...] = ()
    addresses: tuple[str, ...] = ()

    @classmethod
    def parse(cls, body: Json) -> Self:
        return cls(
            body["metadata"].get("labels") or {},
            parse_resources(body.get("status", {}).get("allocatable") or {}),
            true_since(body, "Ready") is not None and not body["spec"].get("unschedulable"),
            tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in body["spec"].get("taints") or ()),
            tuple(entry["address"] for entry in body.get("status", {}).get("addresses") or ()),
        )


@dataclass(frozen=True, slots=True)
class Autoscaler:
    """A HorizontalPodAutoscaler, of which it matters only which workload it scales."""

    target: TargetName
    title: str

    @classmethod
    def parse(cls, body: Json) -> Self:
        title = f"HorizontalPodAutoscaler {body['metadata']['name']}"
        for owner in body["metadata"].get("ownerReferences") or ():  # KEDA scales through an HPA of its own.
            title += f" (of {owner['kind']} {owner['name']})"
        target = body["spec"]["scaleTargetRef"]
        return cls((target["kind"], target["name"]), title)


@dataclass(frozen=True, slots=True)
class Custom(Generic[SpecType]):
    """One of our own resources."""

    api_version: ClassVar[str] = API_VERSION

    kind: str
    namespace: str
    name: str
    uid: str
    generation: int
    resource_version: str
    created: str
    pool: str | None
    """The pool that it names, if any, even if its spec is otherwise unreadable."""
    spec: SpecType | None
    spec_error: str
    status: Json
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    """Only our own."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def parse(cls, spec_type: type[SpecType], body: Json) -> "Custom[SpecType]":
        metadata, raw_spec = body["metadata"], body.get("spec") or {}
        spec, error = _validated(spec_type, json.dumps(raw_spec, sort_keys=True))
        return cls(
            kind=spec_type.__name__.removesuffix("Spec"),
            namespace=metadata.get("namespace", ""),
            name=metadata["name"],
            uid=metadata["uid"],
            generation=metadata["generation"],
            resource_version=metadata.get("resourceVersion", ""),
            created=metadata["creationTimestamp"],
            pool=raw_spec.get("poolRef", {}).get("name"),
            spec=spec if isinstance(spec, spec_type) else None,
            spec_error=error,
            # The evidence is for people, and would be most of what the cache holds.
            status={key: value for key, value in (body.get("status") or {}).items() if key != "decision"},
            labels=metadata.get("labels") or {},
            annotations=own_annotations(metadata),
        )


def own_annotations(metadata: Json) -> dict[str, str]:
    return {key: value for key, value in (metadata.get("annotations") or {}).items() if key.startswith(f"{GROUP}/")}


def parse_model(body: Json) -> Custom[ScalingModelSpec]:
    """Without its weights."""
    return Custom.parse(ScalingModelSpec, body | {"spec": (body.get("spec") or {}) | {"weights": ""}})


def model_record(resource: Custom[ScalingModelSpec]) -> ModelRecord | None:
    if resource.spec is None:
        return None
    demotion = resource.status.get("demotion")
    holds = demotion and demotion.get("promotedAt") == resource.spec.promoted_at
    return ModelRecord(resource.name, resource.spec, demotion["message"] if demotion and holds else None)


@lru_cache(maxsize=8192)  # Most events change only the status.
def _validated(spec_type: type[Spec], text: str) -> tuple[Spec | None, str]:
    try:
        return spec_type.model_validate(json.loads(text)), ""
    except ValidationError as error:
        return None, describe_errors(error)
