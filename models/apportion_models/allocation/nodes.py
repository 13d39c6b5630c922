"""What a pool's nodes have free and where its pods are, which tells whether one more pod would get a node."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.units import Resources

# The row of a node that is not the pool's, or that takes no more pods. A pod that leaves it makes no room.
ELSEWHERE = -1
_MAX_PODS_PER_NODE = 2**20


class NodeRoom(NamedTuple):
    """The pool's nodes that take pods. Each array is [node, resource]."""

    resources: list[str]
    free: Floats
    leaving: Floats
    """What terminating pods are about to give back."""
    preemptible: Mapping[int, Floats]
    """By priority: what pods hold that are not of the pool's apps."""

    def vector(self, pod_size: Resources) -> Floats:
        """A resource that no node offers, such as a claimed device, is left to the scheduler."""
        return np.array([1 if name == "pods" else pod_size.get(name, 0) for name in self.resources], dtype=float)

    def takeable(self, preempts_below: float) -> Floats:
        return sum(
            (held for level, held in self.preemptible.items() if level < preempts_below), np.zeros(self.free.shape)
        )


class SeatedPod(NamedTuple):
    """A pod on its node."""

    node: int
    size: Floats


class PodLayout(NamedTuple):
    """One app's pods, as the nodes see them."""

    new_pod: Floats | None
    """None if we cannot tell where a new replica would go, as when no pod shows its size."""
    allowed: Flags
    """[node]"""
    preempts_below: float
    awaited: int
    """Its replicas that still need a node, or that are still to be made."""
    departures: Sequence[Sequence[SeatedPod]]
    """The pods of each replica that has a node, in the order in which lowering the count would remove them."""
    rolling: bool
    """It has pods of several revisions. Lowering its count would then remove pods that serve, not those that wait."""
    pods_per_replica: int = 1
    """Each is like `new_pod`. A replica is of use only if all of them get a node."""
    pods_placed: int = 0
    """Such pods of its awaited replicas that have a node already."""

    def pods_missing(self, replicas: int) -> int:
        """How many pods need a node before it has this many more replicas."""
        return max(replicas * self.pods_per_replica - self.pods_placed, 0)

    def after(self, replicas: int) -> "PodLayout":
        """The same, once this many more replicas have their nodes."""
        if not self.pods_placed or replicas <= 0:
            return self
        return self._replace(pods_placed=max(self.pods_placed - replicas * self.pods_per_replica, 0))


class JobPods(NamedTuple):
    """The pods of a waiting Job, and the nodes that they may go to."""

    size: Resources
    """Of one."""
    nodes: frozenset[str]
    preempts_below: float


class PoolNodes(Protocol):
    """What a pool with a nodeSelector knows beyond its capacity. Most ticks need neither `room` nor a `layout`."""

    @property
    def rented(self) -> Resources:
        """What the nodes that burst has brought add to the pool's own."""

    @property
    def awaiting(self) -> frozenset[str]:
        """The apps that have pods still to be placed."""

    @property
    def room(self) -> NodeRoom: ...

    def layout(self, app: str) -> PodLayout: ...

    def job_layout(self, pods: JobPods) -> PodLayout: ...

    def correction(self, preempts_below: float) -> Resources:
        """What pods of this priority have beyond the pool's capacity less its Jobs. It can be below 0."""


def pods_that_fit(free: Floats, pod: Floats) -> Ints:
    """[node], from `free[node, resource]` and `pod[resource]`."""
    counts = (free[:, pod > 0] // pod[pod > 0]).min(axis=1, initial=_MAX_PODS_PER_NODE)
    return np.asarray(np.maximum(counts, 0).astype(np.int64))


class Packing:
    """Plays the scheduler on a copy of what is free."""

    def __init__(self, room: NodeRoom, free: Floats) -> None:
        self._room, self.free = room, free.copy()
        self.used = np.zeros(len(free), dtype=bool)
        """[node]: a pod has been placed there."""

    def copy(self) -> "Packing":
        other = Packing(self._room, self.free)
        other.used |= self.used
        return other

    def open_to(self, preempts_below: float) -> Floats:
        return self.free + self._room.takeable(preempts_below)

    def slots(self, layout: PodLayout, preempts_below: float) -> Ints:
        assert layout.new_pod is not None
        return pods_that_fit(self.open_to(preempts_below), layout.new_pod) * layout.allowed

    def place(self, layout: PodLayout, pods: int) -> int:
        """Returns how many found a node. As in the scheduler, the emptiest nodes come first and preemption last."""
        if layout.new_pod is None:
            return pods
        placed = 0
        for preempts_below in (-math.inf, layout.preempts_below):
            if placed < pods:
                taken = _from_the_largest(self.slots(layout, preempts_below), pods - placed)
                self.free -= taken[:, None] * layout.new_pod
                self.used |= taken > 0
                placed += int(taken.sum())
        return placed

    def replicas_that_fit(self, layout: PodLayout, most: int) -> int:
        if layout.new_pod is None:
            return most
        slots = int(self.slots(layout, layout.preempts_below).sum())
        return min(most, (slots + layout.pods_placed) // layout.pods_per_replica)

    def place_replicas(self, layout: PodLayout, replicas: int) -> int:
        """Returns how many found nodes for all of their pods. No other pod is placed."""
        if layout.pods_per_replica == 1 and not layout.pods_placed:
            return self.place(layout, replicas)
        replicas = self.replicas_that_fit(layout, replicas)
        self.place(layout, layout.pods_missing(replicas))
        return replicas

    def vacate(self, replica: Sequence[SeatedPod], sign: int = 1) -> None:
        for node, size in replica:
            if node != ELSEWHERE:
                self.free[node] += sign * size


def _from_the_largest(slots: Ints, count: int) -> Ints:
    """Take up to `count` slots, one at a time from whichever node has most left."""
    if slots.sum() <= count:
        return slots
    level = bisect_left(range(int(slots.max()) + 1), True, key=lambda left: np.maximum(slots - left, 0).sum() <= count)
    taken = np.maximum(slots - level, 0)
    taken[np.flatnonzero(slots >= level)[: count - taken.sum()]] += 1
    return taken
