"""Which sites a Job fits, and for each of the others why not."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.node_constraints import Host, NodeConstraints, Tolerance
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.specs.routing import PlacementSiteSpec
from apportion_models.units import Resources

# Enough for a long queue in which no two Jobs are alike.
MAX_REMEMBERED_DEMANDS = 8192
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
    KEPT = 8
    FLOOR_AHEAD = 9


_WORDS = {
    Obstacle.NO_NODES: "no node is Ready and schedulable",
    Obstacle.NOT_ALLOWED: "the Job's nodeSelector, affinity or tolerations rule out every node",
    Obstacle.TOO_LARGE: "the Job's pods would not fit even if nothing else ran",
    Obstacle.MAX_JOBS: "maxJobs is reached",
    Obstacle.NO_ROOM: "there is no room for the Job's pods",
    Obstacle.POOL_FULL: "the pool's capacity is taken by replicas and other Jobs",
    Obstacle.TENANT_CAP: "the namespace's maxResources allows no more",
    Obstacle.KEPT: "the room is kept for a Job that has waited longer, or that bids more",
    Obstacle.FLOOR_AHEAD: "an app's schedule will need the room before the Job would end",
}


class JobDemand(NamedTuple):
    """The pods that a Job will run at once, and the nodes that they may use."""

    needs: NodeConstraints
    pod_size: Resources
    pods: int
    """How many run at once."""
    preempts_below: int | None = None
    """Its pods may preempt those of a priority below this. None if they preempt nothing."""

    @property
    def size(self) -> Resources:
        return {name: amount * self.pods for name, amount in self.pod_size.items()}

    @property
    def key(self) -> Hashable:
        """Equal for Jobs that fit the same places."""
        return self.needs, tuple(self.pod_size.items()), self.pods, self.preempts_below


class _Claim(NamedTuple):
    """All that follows from a demand and the sites alone, whatever runs there."""

    resources: Ints
    """Those of which a pod takes any."""
    pod: Floats
    """[one of those, 1]"""
    size: Floats
    """[resource], of all its pods."""
    allowed: Flags
    """[seat]"""
    obstacles: Ints
    """[site]: those that no waiting will remove."""
    hopeless: bool
    """Every site has one."""

    def pods_in(self, room: Floats) -> Floats:
        """How many pods each node could take, where `room` is [resource, node]."""
        counts: Floats = (room.take(self.resources, axis=0) / self.pod).min(axis=0)
        return np.floor(np.maximum(counts, 0))


def describe_obstacles(sites: Sequence[str], obstacles: Ints) -> str:
    clauses, found = [], obstacles.tolist()
    for obstacle in sorted(set(found) - {Obstacle.NONE}):
        names, words = [site for site, own in zip(sites, found, strict=True) if own == obstacle], _WORDS[obstacle]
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
        self.allocatable = self._table([{"pods": 2**31, **host.allocatable} for host in known.values()]).T.copy()
        """[resource, node]"""
        self.seat_sites = np.array([row for row, _ in self._seats], dtype=np.int64)
        self.seat_hosts = np.array([self.host_rows[host.name] for _, host in self._seats], dtype=np.int64)
        ends = np.searchsorted(self.seat_sites, np.arange(len(sites) + 1)).tolist()
        self.seats_of = [slice(start, end) for start, end in pairwise(ends)]
        self.max_jobs = np.array([np.inf if spec.max_jobs is None else spec.max_jobs for spec in sites.values()])
        self.grows = np.array([spec.capacity is not None for spec in sites.values()], dtype=bool)
        self.limits = self._table([spec.capacity or {} for spec in sites.values()], np.inf)
        self._has_nodes = np.diff(ends) > 0
        self._added = [[Tolerance.of(vars(t)) for t in spec.tolerations or ()] for spec in sites.values()]
        self._allowed: dict[NodeConstraints, Flags] = {}
        self._claims: dict[Hashable, _Claim] = {}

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

    def claim(self, demand: JobDemand) -> _Claim:
        key = demand.key
        if (claim := self._claims.get(key)) is None:
            if len(self._claims) >= MAX_REMEMBERED_DEMANDS:
                self._claims, self._allowed = {}, {}
            claim = self._claims[key] = self._new_claim(demand)
        return claim

    def _new_claim(self, demand: JobDemand) -> _Claim:
        if (allowed := self._allowed.get(demand.needs)) is None:
            seats = [demand.needs.allow(host, self._added[row]) for row, host in self._seats]
            allowed = self._allowed[demand.needs] = np.array(seats, dtype=bool)
        offered = all(name in self.resources for name, amount in demand.pod_size.items() if amount)
        pod, obstacles = self.vector({**demand.pod_size, "pods": 1}), np.zeros(len(self.sites), dtype=np.int64)
        (resources,) = pod.nonzero()
        usable = allowed if offered else np.zeros_like(allowed)
        claim = _Claim(resources, pod[resources, None], self.vector(demand.size), usable, obstacles, hopeless=False)
        too_few = self.pods_by_site(claim, self.allocatable) < np.where(self.grows, 1, demand.pods)
        # Where several apply, the last of these is named.
        obstacles[too_few | (claim.size > self.limits).any(axis=1)] = Obstacle.TOO_LARGE
        obstacles[np.bincount(self.seat_sites, allowed, len(self.sites)) == 0] = Obstacle.NOT_ALLOWED
        obstacles[~self._has_nodes] = Obstacle.NO_NODES
        return claim._replace(hopeless=bool(obstacles.all()))

    def allowed_nodes(self, demand: JobDemand, rows: Sequence[int]) -> frozenset[str]:
        """The nodes of these sites that the Job's pods may use."""
        seats = zip(self._seats, self.claim(demand).allowed.tolist(), strict=True)
        return frozenset(host.name for (row, host), allowed in seats if allowed and row in rows)

    def pods_by_site(self, claim: _Claim, room: Floats) -> Floats:
        by_seat = claim.pods_in(room).take(self.seat_hosts) * claim.allowed
        return np.asarray(np.bincount(self.seat_sites, by_seat, len(self.sites)), dtype=float)


def _to_come(name: str, spec: PlacementSiteSpec) -> list[Host]:
    """All that is known of the nodes of a pool that has scaled to zero."""
    if spec.capacity is None:
        return []
    unlimited = dict.fromkeys(("cpu", "memory", "ephemeral-storage"), 2**60)
    return [Host(f"/{name}", {"kubernetes.io/os": "linux", **(spec.node_labels or {})}, (), unlimited | spec.capacity)]


class FreeCapacity:
    """What is free at this moment. Each Job that is routed is taken off before the next is tried."""

    def __init__(
        self,
        site_map: SiteMap,
        used: Mapping[str, Resources],
        preemptible: Mapping[str, Mapping[int, Resources]] | None = None,
    ) -> None:
        """`used` is by node. `preemptible` is a part of it, by node and priority. Both count "pods" too."""
        self._map, self._free = site_map, site_map.allocatable - self._by_node(site_map, used)
        self._preemptible = preemptible or {}
        self._priorities = sorted({priority for own in self._preemptible.values() for priority in own})
        self._held_by_lowest: dict[int, Floats] = {}
        self._jobs, self._taken = np.zeros(len(site_map.sites)), np.zeros(site_map.limits.shape)
        self._any_grows = bool(site_map.grows.any())

    def obstacles(self, demand: JobDemand) -> Ints:
        """[site]"""
        site_map, claim = self._map, self._map.claim(demand)
        if claim.hopeless:
            return claim.obstacles.copy()
        yielded = self._yielded_to(demand)
        full = site_map.pods_by_site(claim, self._free if yielded is None else self._free + yielded) < demand.pods
        if self._any_grows:
            at_limit = ((self._taken + claim.size > site_map.limits) & (claim.size > 0)).any(axis=1)
            full = np.where(site_map.grows, at_limit, full)
        passing = np.where(self._jobs >= site_map.max_jobs, Obstacle.MAX_JOBS.value, full * Obstacle.NO_ROOM.value)
        return np.where(claim.obstacles, claim.obstacles, passing)

    def take(self, row: int, demand: JobDemand, unbound_pods: int) -> None:
        """Pods that the scheduler has not bound yet are put on the emptiest nodes, as it would put them.

        They preempt only once nothing is free. What is free on a node then falls below zero, by what its victims hold.
        """
        claim = self._map.claim(demand)
        self._jobs[row] += 1
        self._taken[row] += claim.size
        left = self._place(row, claim, unbound_pods, None)
        if left > 0 and (yielded := self._yielded_to(demand)) is not None:
            self._place(row, claim, left, yielded)

    def keeping(self, row: int, demand: JobDemand, eventually: "FreeCapacity") -> "FreeCapacity":
        """A copy in which a Job's room is taken, on the nodes that will `eventually` fit it and are nearest to that."""
        kept, claim, seats = copy(self), self._map.claim(demand), self._map.seats_of[row]
        kept._free, kept._jobs, kept._taken = self._free.copy(), self._jobs.copy(), self._taken.copy()
        kept.take(row, demand, 0)
        hosts, yielded = self._map.seat_hosts[seats], eventually._yielded_to(demand)
        room = eventually._free if yielded is None else eventually._free + yielded
        counts = claim.pods_in(room.take(hosts, axis=1)) * claim.allowed[seats]
        nearest = np.argsort(-(self._free[claim.resources][:, hosts] / claim.pod).min(axis=0), kind="stable")
        given = np.diff(np.minimum(counts[nearest].cumsum(), demand.pods), prepend=0)
        kept._free[claim.resources[:, None], hosts[nearest]] -= claim.pod * given
        return kept

    def _place(self, row: int, claim: _Claim, pods: int, yielded: Floats | None) -> int:
        """Returns how many pods found no room."""
        seats = self._map.seats_of[row]
        hosts = self._map.seat_hosts[seats]
        if pods <= 0 or not len(hosts):
            return pods
        room = self._free.take(hosts, axis=1)
        counts = claim.pods_in(room if yielded is None else room + yielded.take(hosts, axis=1)) * claim.allowed[seats]
        placed = min(pods, int(counts.sum()))
        if placed == 1:  # As for most Jobs.
            self._free[:, hosts[counts.argmax()]][claim.resources] -= claim.pod[:, 0]
        elif placed:
            self._free[claim.resources[:, None], hosts] -= claim.pod * _spread(placed, counts)
        return pods - placed

    def _yielded_to(self, demand: JobDemand) -> Floats | None:
        """[resource, node]: what is held by pods that the Job's may preempt. None if there are none."""
        below = demand.preempts_below
        if below is None or not (levels := bisect_left(self._priorities, below)):
            return None
        if levels not in self._held_by_lowest:
            by_priority = (
                {node: own[priority] for node, own in self._preemptible.items() if priority in own}
                for priority in self._priorities[:levels]
            )
            self._held_by_lowest[levels] = np.sum([self._by_node(self._map, held) for held in by_priority], axis=0)
        return self._held_by_lowest[levels]

    @staticmethod
    def _by_node(site_map: SiteMap, sizes: Mapping[str, Resources]) -> Floats:
        table = np.zeros(site_map.allocatable.shape)
        for name, size in sizes.items():
            if (column := site_map.host_rows.get(name)) is not None:
                table[:, column] = site_map.vector(size)
        return table


def _spread(pods: int, counts: Floats) -> Floats:
    """How many pods each node gets, if each in turn goes to the first of those that could take most.

    That levels the highest counts, so the level can be worked out at once however many pods there are.
    """
    highest = np.sort(counts)[::-1]
    level = np.ceil(((highest.cumsum() - pods) / np.arange(1, len(counts) + 1)).max())
    given: Floats = np.maximum(counts - level, 0)
    given[np.flatnonzero(counts >= level)[: pods - int(given.sum())]] += 1
    return given
