"""Which sites a Job fits, and for each of the others why not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.node_constraints import Host, NodeConstraints, Tolerance
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.specs.routing import PlacementSiteSpec
from apportion_models.units import Resources

MAX_REMEMBERED_NEEDS = 1024
MAX_NAMED_SITES = 4


class Obstacle(IntEnum):
    """Why a Job cannot go to a site."""

    NONE = 0
    NO_NODES = 1
    NOT_ALLOWED = 2
    TOO_LARGE = 3
    MAX_JOBS = 4
    NO_ROOM = 5
    POOL_FULL = 6
    TENANT_CAP = 7


_WORDS = {
    Obstacle.NO_NODES: "no node is Ready and schedulable",
    Obstacle.NOT_ALLOWED: "the Job's nodeSelector, affinity or tolerations rule out every node",
    Obstacle.TOO_LARGE: "the Job's pods would not fit even if nothing else ran",
    Obstacle.MAX_JOBS: "maxJobs is reached",
    Obstacle.NO_ROOM: "there is no room for the Job's pods",
    Obstacle.POOL_FULL: "the pool's capacity is taken by replicas and other Jobs",
    Obstacle.TENANT_CAP: "the namespace's maxResources allows no more",
}


class JobDemand(NamedTuple):
    """The pods that a Job will run at once, and the nodes that they may use."""

    needs: NodeConstraints
    pod_size: Resources
    pods: int
    """How many run at once."""

    @property
    def size(self) -> Resources:
        return {name: amount * self.pods for name, amount in self.pod_size.items()}


def describe_obstacles(sites: Sequence[str], obstacles: Ints) -> str:
    clauses = []
    for obstacle, words in _WORDS.items():
        if names := [sites[row] for row in np.flatnonzero(obstacles == obstacle).tolist()]:
            more = f" and {len(names) - MAX_NAMED_SITES} more" * (len(names) > MAX_NAMED_SITES)
            clauses.append(f"at {', '.join(names[:MAX_NAMED_SITES])}{more}, {words}")
    return f"No site fits: {'; '.join(clauses)}."


class SiteMap:
    """Sites and their nodes. It lasts until one of them changes. A *seat* is one node as part of one site."""

    def __init__(self, sites: Mapping[str, PlacementSiteSpec], hosts: Sequence[Host]) -> None:
        self.sites, self.hosts = sites, hosts
        self.members = [
            [host for host in hosts if (spec.node_labels or {}).items() <= host.labels.items()]
            for spec in sites.values()
        ]
        self._seats = [
            (row, host)
            for row, (name, spec) in enumerate(sites.items())
            for host in self.members[row] or _to_come(name, spec)
        ]
        known = {host.name: host for _, host in self._seats}
        self.host_rows = {name: row for row, name in enumerate(known)}
        self.resources = sorted({"pods"}.union(*(host.allocatable for host in known.values())))
        self.allocatable = self._table([{"pods": 2**31, **host.allocatable} for host in known.values()])
        self.seat_sites = np.array([row for row, _ in self._seats], dtype=np.int64)
        self.seat_hosts = np.array([self.host_rows[host.name] for _, host in self._seats], dtype=np.int64)
        self.max_jobs = np.array([np.inf if spec.max_jobs is None else spec.max_jobs for spec in sites.values()])
        self.grows = np.array([spec.capacity is not None for spec in sites.values()], dtype=bool)
        self.limits = self._table([spec.capacity or {} for spec in sites.values()], np.inf)
        self._allowed: dict[NodeConstraints, Flags] = {}

    def _table(self, rows: Sequence[Resources], missing: float = 0) -> Floats:
        amounts = [[row.get(name, missing) for name in self.resources] for row in rows]
        return np.array(amounts, dtype=float).reshape(len(rows), len(self.resources))

    def vector(self, size: Resources) -> Floats:
        return np.array([size.get(name, 0) for name in self.resources], dtype=float)

    def allocatable_of(self, row: int) -> Resources:
        total = Counter[str]()
        for host in self.members[row]:
            total.update(host.allocatable)
        return {**total, **(list(self.sites.values())[row].capacity or {})}

    def allowed(self, needs: NodeConstraints) -> Flags:
        """[seat]"""
        if needs not in self._allowed:
            if len(self._allowed) >= MAX_REMEMBERED_NEEDS:
                self._allowed.clear()
            added = [[Tolerance.of(vars(t)) for t in spec.tolerations or ()] for spec in self.sites.values()]
            self._allowed[needs] = np.array([needs.allow(host, added[row]) for row, host in self._seats], dtype=bool)
        return self._allowed[needs]

    def per_site(self, by_seat: Floats | Flags) -> Floats:
        return np.bincount(self.seat_sites, by_seat, len(self.sites)).astype(float)


def _to_come(name: str, spec: PlacementSiteSpec) -> list[Host]:
    """All that is known of the nodes of a pool that has scaled to zero."""
    if spec.capacity is None:
        return []
    unlimited = dict.fromkeys(("cpu", "memory", "ephemeral-storage"), 2**60)
    return [Host(f"/{name}", {"kubernetes.io/os": "linux", **(spec.node_labels or {})}, (), unlimited | spec.capacity)]


class FreeCapacity:
    """What is free at this moment. Each Job that is routed is taken off before the next is tried."""

    def __init__(self, site_map: SiteMap, used: Mapping[str, Resources]) -> None:
        """`used` is by node."""
        self._map, self._free = site_map, site_map.allocatable.copy()
        for name, size in used.items():
            if (row := site_map.host_rows.get(name)) is not None:
                self._free[row] -= site_map.vector(size)
        self._jobs, self._taken = np.zeros(len(site_map.sites)), np.zeros(site_map.limits.shape)

    def obstacles(self, demand: JobDemand) -> Ints:
        """[site]"""
        site_map, size = self._map, self._map.vector(demand.size)
        allowed = site_map.allowed(demand.needs)
        needed = np.where(site_map.grows, 1, demand.pods)
        at_most = site_map.per_site(self._pods_by_seat(site_map.allocatable, demand))
        at_once = site_map.per_site(self._pods_by_seat(self._free, demand))
        causes = {
            Obstacle.NO_NODES: site_map.per_site(np.ones(len(allowed))) == 0,
            Obstacle.NOT_ALLOWED: site_map.per_site(allowed) == 0,
            Obstacle.TOO_LARGE: (at_most < needed) | (size > site_map.limits).any(axis=1),
            Obstacle.MAX_JOBS: self._jobs >= site_map.max_jobs,
            Obstacle.NO_ROOM: np.where(
                site_map.grows, ((self._taken + size > site_map.limits) & (size > 0)).any(axis=1), at_once < needed
            ),
        }
        return np.select(list(causes.values()), list(causes), Obstacle.NONE)

    def take(self, row: int, demand: JobDemand, unbound_pods: int) -> None:
        """Pods that the scheduler has not bound yet are put on the emptiest nodes, as it would put them."""
        site_map = self._map
        self._jobs[row] += 1
        self._taken[row] += site_map.vector(demand.size)
        if unbound_pods <= 0:
            return
        here = site_map.seat_sites == row
        counts, hosts = self._pods_by_seat(self._free, demand)[here], site_map.seat_hosts[here]
        pod = site_map.vector({**demand.pod_size, "pods": 1})
        for _ in range(int(min(unbound_pods, counts.sum()))):
            seat = counts.argmax()
            counts[seat] -= 1
            self._free[hosts[seat]] -= pod

    def _pods_by_seat(self, free: Floats, demand: JobDemand) -> Floats:
        site_map = self._map
        pod = site_map.vector({**demand.pod_size, "pods": 1})
        offered = all(name in site_map.resources for name, amount in demand.pod_size.items() if amount)
        counts = np.floor(np.maximum(free[:, pod > 0] / pod[pod > 0], 0).min(axis=1))
        return np.asarray(counts[site_map.seat_hosts] * site_map.allowed(demand.needs) * offered)
