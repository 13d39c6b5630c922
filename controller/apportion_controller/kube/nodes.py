"""What the operator keeps about a node, and about the priorities by which pods take one from each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from apportion_controller.kube.client import Json
from apportion_controller.kube.metadata import true_since
from apportion_models.allocation.node_constraints import Taint
from apportion_models.units import Resources, read_resources

# A node with one of these is about to be removed, or is unwell. No app tolerates them, so they are as good as a cordon.
_CLOSING_TAINTS = (
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "karpenter.sh/disrupt",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/out-of-service",
    "node.kubernetes.io/pid-pressure",
)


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
        spec, status = body["spec"], body.get("status", {})
        taints = tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints") or ())
        closing = any(taint.key.startswith(_CLOSING_TAINTS) and taint.effect != "PreferNoSchedule" for taint in taints)
        return cls(
            body["metadata"].get("labels") or {},
            read_resources(status.get("allocatable")),
            true_since(body, "Ready") is not None and not (spec.get("unschedulable") or closing),
            taints,
            tuple(entry["address"] for entry in status.get("addresses") or ()),
        )


class PriorityClass(NamedTuple):
    """The priority that pods get by naming it, or by naming none if it is the default."""

    value: int
    preempts: bool
    default: bool

    @classmethod
    def parse(cls, body: Json) -> Self:
        return cls(body.get("value", 0), body.get("preemptionPolicy") != "Never", bool(body.get("globalDefault")))
