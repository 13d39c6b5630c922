"""What pods hold on each node, and what that leaves a pool that selects its nodes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from apportion_controller.capacity.priorities import is_preemptible
from apportion_controller.kube.cache import Key
from apportion_controller.kube.nodes import Node
from apportion_controller.kube.pods import Pod
from apportion_models.allocation.node_constraints import Host, NodeConstraints
from apportion_models.allocation.nodes import ELSEWHERE, NodeRoom, pods_that_fit
from apportion_models.arrays import Flags, Floats
from apportion_models.units import Resources

# What a node that does not say how many pods it takes is taken to allow.
_ANY_NUMBER = 2**31
# Rules times nodes, in one tick. Any further pod is taken to suit every node, and the scheduler has the last word.
MAX_CONSTRAINT_CHECKS = 500_000


class NodeUse(NamedTuple):
    """By node. Each amount includes the number of pods, as the resource "pods"."""

    used: Mapping[str, Resources]
    preemptible: Mapping[str, Mapping[int, Resources]]
    """The part of that which pods of a higher priority may take, by its own priority."""


def node_use(pods: Mapping[Key, Pod], protected: Collection[Key]) -> NodeUse:
    """The `protected` pods are never counted on to give way."""
    used: defaultdict[str, dict[str, int]] = defaultdict(dict)
    preemptible: defaultdict[str, defaultdict[int, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for key, pod in pods.items():
        if pod.node:
            _add(used[pod.node], pod)
            if key not in protected and is_preemptible(pod):
                _add(preemptible[pod.node][pod.priority or 0], pod)
    return NodeUse(used, preemptible)


def _add(total: dict[str, int], pod: Pod) -> None:
    total["pods"] = total.get("pods", 0) + 1
    for name, amount in pod.size.items():
        total[name] = total.get(name, 0) + amount


class SelectedNodes:
    """The nodes of one pool at one moment. `members` are the pods of its apps, and `routed` those of its Jobs."""

    def __init__(
        self, nodes: Mapping[str, Node], pods: Mapping[Key, Pod], members: Collection[Key], routed: Collection[Key]
    ) -> None:
        self._pods, self._members = pods, members
        self._hosts = [
            Host(name, n.labels, n.taints, n.allocatable) for name, n in sorted(nodes.items()) if n.takes_pods
        ]
        self._rows = {host.name: row for row, host in enumerate(self._hosts)}
        self._allowed: dict[NodeConstraints, Flags] = {}
        self._checks_left = MAX_CONSTRAINT_CHECKS
        self._left = Counter[str]()
        self._foreign: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._routed: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self.allocatable = Counter[str]()
        for node in nodes.values():
            self.allocatable.update(node.allocatable)
            self._left.update({name: amount * node.takes_pods for name, amount in node.allocatable.items()})
        for key, pod in pods.items():
            if (host := nodes.get(pod.node or "")) is None or (host.takes_pods and key in members):
                continue
            ours = key in members or key in routed
            if not host.takes_pods:
                self._left.update(pod.size if ours else {})  # Such a node offers no more, but what runs there may stay.
            else:
                self._left.subtract({} if ours else pod.size)
                if is_preemptible(pod):
                    (self._routed if ours else self._foreign)[pod.priority or 0].update(pod.size)

    def capacity(self, preempts_below: float) -> Resources:
        """What other pods leave, or would give up to pods of this priority."""
        yielded = _below(self._foreign, preempts_below)
        shared = (name for name in sorted(self.allocatable) if name in ("cpu", "memory") or "/" in name)
        return {name: max(self._left[name] + yielded[name], 0) for name in shared}

    def yielded_by_jobs(self, preempts_below: float) -> Resources:
        return _below(self._routed, preempts_below)

    @cached_property
    def room(self) -> NodeRoom:
        """No pod counts as leaving here."""
        use, resources = node_use(self._pods, self._members), self._resources
        levels = {level for host in self._hosts for level in use.preemptible.get(host.name, ())}
        return NodeRoom(
            resources,
            free=self._allocatable - self._table(use.used.get(host.name, {}) for host in self._hosts),
            leaving=np.zeros(self._allocatable.shape),
            preemptible={
                level: self._table(use.preemptible.get(host.name, {}).get(level, {}) for host in self._hosts)
                for level in levels
            },
        )

    def row_of(self, pod: Pod) -> int:
        return self._rows.get(pod.node or "", ELSEWHERE)

    def named(self, names: Collection[str]) -> Flags:
        return np.array([host.name in names for host in self._hosts], dtype=bool)

    def allowed(self, constraints: NodeConstraints) -> Flags:
        if constraints not in self._allowed:
            rules = len(constraints.selector) + len(constraints.tolerances) + sum(map(len, constraints.affinity or ()))
            affordable = rules * len(self._hosts) <= self._checks_left
            self._checks_left -= affordable * rules * len(self._hosts)
            self._allowed[constraints] = np.array(
                [not affordable or constraints.allow(host) for host in self._hosts], dtype=bool
            )
        return self._allowed[constraints]

    def lacks_only_room(self, pod: Pod, preempts_below: float) -> bool:
        """Whether the pod fits no node now, but would fit one that other pods had left."""
        room, allowed = self.room, self.allowed(pod.constraints)
        size, free = room.vector(pod.size), room.free + room.takeable(preempts_below)
        return bool(
            pods_that_fit(self._allocatable[allowed], size).any() and not pods_that_fit(free[allowed], size).any()
        )

    @cached_property
    def _resources(self) -> list[str]:
        return sorted({"pods", *(name for host in self._hosts for name, amount in host.allocatable.items() if amount)})

    @cached_property
    def _allocatable(self) -> Floats:
        return self._table({"pods": _ANY_NUMBER, **host.allocatable} for host in self._hosts)

    def _table(self, rows: Iterable[Resources]) -> Floats:
        amounts = [[row.get(name, 0) for name in self._resources] for row in rows]
        return np.array(amounts, dtype=float).reshape(len(self._hosts), len(self._resources))


def _below(by_priority: Mapping[int, Counter[str]], level: float) -> Counter[str]:
    return sum((amounts for priority, amounts in by_priority.items() if priority < level), Counter[str]())
