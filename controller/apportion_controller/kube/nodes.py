"""What the operator keeps about a node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from apportion_controller.kube.client import Json
from apportion_controller.kube.metadata import true_since
from apportion_models.allocation.node_constraints import Taint
from apportion_models.units import Resources, parse_resources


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
