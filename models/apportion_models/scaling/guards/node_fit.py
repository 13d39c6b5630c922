"""Fit the arbiter's counts to the nodes. It shares sums, and a pod needs all of its room on one node."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.job_bids import JobBid
from apportion_models.allocation.nodes import ELSEWHERE, Packing, PodLayout, PoolNodes
from apportion_models.allocation.tiers import Tiers
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.scaling.guards.budget import Budget, replicas_within

# The search for room looks at no more pods than this in one solve. The most valuable growth is served first.
MAX_PODS_SEARCHED = 100_000


class Shares(NamedTuple):
    """The arbiter's answer and what it was given. The first axis is the app."""

    keys: Sequence[str]
    values: Floats
    moving: Flags
    holding: Ints
    """The replicas that hold room now, or are promised it."""
    low: Ints
    wanted: Ints
    counts: Ints
    sizes: Floats
    room: Floats
    """[column]: what all of the counts may take without renting."""
    may_rent: Flags


class Fitted(NamedTuple):
    """Counts whose pods would all get a node."""

    counts: Ints
    no_node_fits: Flags
    most_now: Ints
    """More than this must wait until other pods have left their nodes."""
    rented: Floats
    """[column]: what is left to a node autoscaler."""
    unseated_jobs: list[str]
    """The uids of the Jobs for whose pods no room can be made. The counts are then of no use."""


class _Eviction(NamedTuple):
    """The replicas that apps would give up to make room for one pod."""

    loss_per_hour: float
    replicas_by_row: dict[int, int]


_IMPOSSIBLE = _Eviction(np.inf, {})


class NodeFit:
    """Places one solve's growth, makes room where that pays, and undoes every cut whose room nobody can use."""

    def __init__(self, shares: Shares, nodes: PoolNodes, budget: Budget, tiers: Tiers, rented: Floats) -> None:
        """`rented` is what the tiers already give, by column."""
        self._shares, self._nodes, self._tiers, self._already_rented = shares, nodes, tiers, rented
        self._packing = Packing(nodes.room, nodes.room.free + nodes.room.leaving)
        self._layouts: dict[int, PodLayout] = {}
        self._counts = shares.counts.copy()
        self._running = shares.holding.copy()
        """The replicas that have a node now."""
        self._budget, self._surging = budget, budget.surging.copy()
        """Replicas that have a node too, but that a rollout will remove."""
        for row, key in enumerate(shares.keys):
            if key in nodes.awaiting:
                self._running[row] -= self._layout(row).awaited
                self._surging[row] = max(len(self._layout(row).departures) - self._running[row], 0)
        self._seated = self._running.copy()
        """The replicas that will have a node, which the plan changes as it goes."""
        self._rented = np.zeros(len(shares.counts), np.int64)
        self._growers: list[int] = []
        self._job_layouts: list[PodLayout] = []
        self._searched = 0
        self._evictions: dict[tuple[bytes, bytes, float], _Eviction] = {}

    def fit(self, jobs: Sequence[JobBid] = ()) -> Fitted:
        """`jobs` have won room in the sums, and need it on the nodes too."""
        shares = self._shares
        for row in np.flatnonzero(self._counts < self._seated).tolist():
            self._release(row, int(self._seated[row] - self._counts[row]))
        growing = self._by_urgency(self._counts > self._seated, self._counts)
        # Jobs come before growth that is a choice, or an app would take back the room that it has just made for one.
        bound = {row for row in growing if jobs and self._gain_per_replica(row, int(self._counts[row])) == np.inf}
        for row in filter(bound.__contains__, growing):
            self._grow(row, int(shares.low[row]))
        unseated = [job.uid for job in jobs if not self._seat_job(job)]
        for row in growing:
            self._grow(row, int(self._counts[row]))
        no_node_fits = shares.moving & (self._seated + self._rented < self._counts)
        for row in np.flatnonzero(no_node_fits).tolist():
            kept = min(self._counts[row], shares.holding[row]) if self._layout(row).rolling else 0
            self._counts[row] = max(self._seated[row] + self._rented[row], shares.low[row], kept)
        if no_node_fits.any() or (self._counts != shares.counts).any():
            self._hand_out_the_rest(no_node_fits)
        return Fitted(self._counts, no_node_fits, self._most_now(), self._rented @ shares.sizes, unseated)

    def _layout(self, row: int) -> PodLayout:
        if row not in self._layouts:
            self._layouts[row] = self._nodes.layout(self._shares.keys[row])
        return self._layouts[row]

    def _gain_per_replica(self, row: int, goal: int) -> float:
        """The best average on the way to `goal`, since the first replicas of a step add nothing by themselves."""
        shares, count = self._shares, max(int(self._seated[row] + self._rented[row]), 0)
        if not shares.moving[row] or count < shares.low[row]:
            return np.inf
        gains = shares.values[row, count + 1 : goal + 1] - shares.values[row, count]
        return float((gains / np.arange(1, len(gains) + 1)).max(initial=0))

    def _by_urgency(self, chosen: Flags, goals: Ints) -> list[int]:
        """Pods that exist whatever we do come first, and then those that add most for their share of the pool."""
        shares = self._shares
        bulk = np.maximum((shares.sizes / np.maximum(shares.room, 1)).max(axis=1), 1e-12)
        rows: list[int] = np.flatnonzero(chosen).tolist()
        return sorted(
            rows, key=lambda row: (shares.moving[row], -self._gain_per_replica(row, int(goals[row])) / bulk[row])
        )

    def _release(self, row: int, replicas: int) -> None:
        gone = int(self._running[row] - self._seated[row])
        for replica in self._layout(row).departures[gone : gone + replicas]:
            self._packing.vacate(replica)
        self._seated[row] -= replicas
        self._counts[row] = self._seated[row]

    def _layout_by_now(self, row: int) -> PodLayout:
        return self._layout(row).after(int(self._seated[row] - self._running[row]))

    def _place(self, row: int, replicas: int) -> None:
        if placed := self._packing.place_replicas(self._layout_by_now(row), replicas):
            self._seated[row] += placed
            self._growers.append(row)
            self._evictions.clear()

    def _grow(self, row: int, count: int) -> None:
        shares, seated = self._shares, int(self._seated[row])
        # No room is kept or made for a pod that would take its namespace beyond a cap or a quota.
        held = self._seated + self._rented + self._surging
        goal = seated + self._budget.replicas_allowed(row, held, count - seated)
        self._place(row, max(goal - int(self._seated[row] + self._rented[row]), 0))
        while shares.moving[row] and self._seated[row] + self._rented[row] < goal:
            eviction, surcharge = self._eviction_for_replica(row), np.inf
            if shares.may_rent[row]:
                beyond = self._already_rented + self._rented @ shares.sizes
                surcharge = self._tiers.next_surcharge_per_hour(row, shares.sizes[row], beyond)
            if self._gain_per_replica(row, goal) <= min(eviction.loss_per_hour, surcharge):
                return
            if surcharge < eviction.loss_per_hour:
                self._rented[row] += 1
                continue
            for victim, replicas in eviction.replicas_by_row.items():
                self._release(victim, replicas)
            self._evictions.clear()
            self._place(row, goal - int(self._seated[row] + self._rented[row]))

    def _seat_job(self, job: JobBid) -> bool:
        """Whether the evictions are worth it is for the caller to judge, since only all of a Job's pods are of use."""
        layout = self._nodes.job_layout(job.placing) if job.placing else None
        if layout and self._force_in(layout, job.pods, None) is _IMPOSSIBLE:
            return False
        self._evictions.clear()
        self._job_layouts += [layout] if layout and layout.new_pod is not None else []
        return True

    def _force_in(self, layout: PodLayout, pods: int, row: int | None) -> _Eviction:
        """Place these pods, whatever must give way to them, and return what did."""
        loss_per_hour, replicas_by_row = 0.0, Counter[int]()
        while pods := pods - self._packing.place(layout, pods):
            self._evictions.clear()
            if (eviction := self._cheapest_eviction(layout, row)) is _IMPOSSIBLE:
                return _IMPOSSIBLE
            for victim, replicas in eviction.replicas_by_row.items():
                self._release(victim, replicas)
            loss_per_hour += eviction.loss_per_hour
            replicas_by_row.update(eviction.replicas_by_row)
        return _Eviction(loss_per_hour, replicas_by_row)

    def _eviction_for_replica(self, row: int) -> _Eviction:
        """Room for several pods is sought on a copy of the plan, since it must be made for all of them or for none."""
        layout = self._layout_by_now(row)
        if layout.pods_per_replica == 1:
            return self._cheapest_eviction(layout, row)
        plan = self._packing, self._seated, self._counts
        self._packing, self._seated, self._counts = plan[0].copy(), plan[1].copy(), plan[2].copy()
        eviction = self._force_in(layout, layout.pods_missing(1), row)
        self._packing, self._seated, self._counts = plan
        self._evictions.clear()
        return eviction

    @cached_property
    def _residents(self) -> dict[int, list[tuple[int, int, Floats]]]:
        """By node, each pod that could be given up: its app, its place among the app's departures, and its size."""
        shares, residents = self._shares, defaultdict(list)
        for row in np.flatnonzero(shares.moving & (self._running > shares.low)).tolist():
            for place, replica in enumerate(self._layout(row).departures[: self._running[row] - shares.low[row]]):
                for node, size in replica:
                    if node != ELSEWHERE:
                        residents[node].append((row, place, size))
        return residents

    def _cheapest_eviction(self, layout: PodLayout, row: int | None) -> _Eviction:
        """`row` is the app that needs the room, or None for a Job."""
        assert layout.new_pod is not None
        shape = (layout.new_pod.tobytes(), layout.allowed.tobytes(), layout.preempts_below)
        known = self._evictions.get(shape)
        if known is None or row in known.replicas_by_row:
            lacking = layout.new_pod - self._packing.open_to(layout.preempts_below)
            lacking[:, layout.new_pod == 0] = 0
            options = [self._eviction_at(node, lacking[node], row) for node in self._residents if layout.allowed[node]]
            known = self._evictions[shape] = min(options, key=lambda option: option.loss_per_hour, default=_IMPOSSIBLE)
        return known

    def _eviction_at(self, node: int, lacking: Floats, grower: int | None) -> _Eviction:
        """We choose only counts, so removing one pod also removes all that its controller would remove before it."""
        self._searched += len(self._residents[node])
        if self._searched > MAX_PODS_SEARCHED:
            return _IMPOSSIBLE
        options, values = [], self._shares.values
        for row, place, size in self._residents[node]:
            count = min(int(self._seated[row]), values.shape[1] - 1)
            replicas = place + 1 - int(self._running[row] - self._seated[row])
            if replicas > 0 and row != grower and self._seated[row] <= self._running[row] and not self._rented[row]:
                options.append((float(values[row, count] - values[row, max(count - replicas, 0)]), replicas, row, size))
        losses, replicas_by_row = dict[int, float](), dict[int, int]()
        for loss, replicas, row, size in sorted(options, key=lambda option: option[:2]):
            if size[lacking > 0].any():
                if replicas > replicas_by_row.get(row, 0):
                    losses[row], replicas_by_row[row] = loss, replicas
                lacking = lacking - size
                if (lacking <= 0).all():
                    return _Eviction(sum(losses.values()), replicas_by_row)
        return _IMPOSSIBLE

    def _hand_out_the_rest(self, no_node_fits: Flags) -> None:
        """Cuts are undone first, since those pods are running. An app that is still cut cannot also grow."""
        shares, packing = self._shares, self._packing
        left = shares.room - (self._seated + self._rented) @ shares.sizes
        kept = np.minimum(self._running, shares.wanted)
        for row in self._by_urgency(shares.moving & (self._seated < kept), kept):
            layout = self._layout(row)
            for _ in range(replicas_within(left, shares.sizes[row], kept[row] - self._seated[row])):
                place = int(self._running[row] - self._seated[row]) - 1
                replica = layout.departures[place] if place < len(layout.departures) else ()
                packing.vacate(replica, -1)
                open_room = packing.open_to(layout.preempts_below)
                if any(
                    n != ELSEWHERE and packing.used[n] and (open_room[n, size > 0] < 0).any() for n, size in replica
                ):
                    packing.vacate(replica)
                    break
                self._seated[row] += 1
                self._counts[row], left = self._seated[row], left - shares.sizes[row]
        may_grow = shares.moving & ~no_node_fits & (self._seated >= self._running) & (self._seated == self._counts)
        for row in self._by_urgency(may_grow & (self._counts < shares.wanted), shares.wanted):
            count = int(self._counts[row])
            if most := replicas_within(left, shares.sizes[row], shares.wanted[row] - count):
                most = packing.replicas_that_fit(self._layout_by_now(row), most)
            self._place(row, int(shares.values[row, count : count + most + 1].argmax()))
            self._counts[row] = self._seated[row]
            left = left - (self._counts[row] - count) * shares.sizes[row]

    def _most_now(self) -> Ints:
        now, most = Packing(self._nodes.room, self._nodes.room.free), self._running + self._rented
        scarce = [(job, int(self._packing.slots(job, job.preempts_below).sum())) for job in self._job_layouts]
        largest_growth = (self._seated - self._running).max()
        for row in dict.fromkeys(self._growers):
            layout, replicas = self._layout(row), int(self._seated[row] - self._running[row])
            pods = layout.pods_missing(replicas)
            # The scheduler sends a small pod to the emptiest node, which may be the only one that fits a large pod.
            if not any(spare < pods and _could_displace(layout, larger) for larger, spare in scarce):
                most[row] += now.place_replicas(layout, replicas)
            if layout.new_pod is not None and self._shares.moving[row]:
                spare = int(self._packing.slots(layout, layout.preempts_below).sum())
                if spare < largest_growth:
                    scarce.append((layout, spare))
        return most


def _could_displace(small: PodLayout, large: PodLayout) -> bool:
    if small.new_pod is None or large.new_pod is None:
        return False
    return bool((large.new_pod > small.new_pod).any() and (large.allowed & small.allowed).any())
