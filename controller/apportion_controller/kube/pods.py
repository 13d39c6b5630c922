"""What the operator keeps about a pod. Whole pods would fill its memory."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self, TypeVar

from apportion_controller.kube.client import Json
from apportion_controller.kube.metadata import TargetName, true_since
from apportion_models.allocation.node_constraints import NodeConstraints, Requirement, Tolerance
from apportion_models.units import Resources, parse_resources, seconds_of

Value = TypeVar("Value")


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


def node_constraints(pod: Json) -> NodeConstraints:
    selector = [Requirement(key, "In", (value,)) for key, value in (pod.get("nodeSelector") or {}).items()]
    if pod.get("nodeName"):
        selector.append(Requirement(None, "In", (pod["nodeName"],)))
    required = ((pod.get("affinity") or {}).get("nodeAffinity") or {}).get(
        "requiredDuringSchedulingIgnoredDuringExecution"
    )
    terms = tuple(_term(term) for term in required["nodeSelectorTerms"]) if required else None
    return NodeConstraints(tuple(selector), terms, tuple(map(Tolerance.of, pod.get("tolerations") or ())))


def _term(term: Json) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(
            found["key"] if part == "matchExpressions" else None, found["operator"], tuple(found.get("values") or ())
        )
        for part in ("matchExpressions", "matchFields")
        for found in term.get(part) or ()
    )
