"""A decision as a value. Status, events, metrics and the transition log all describe this one object."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.clearing_prices import clearing_prices
from apportion_models.allocation.job_bids import AppClaims, JobAwards, JobBid, RoomForJobs
from apportion_models.arrays import Floats, Ints
from apportion_models.domain.observation import App, DataQuality
from apportion_models.kinds.interface import WorkKind
from apportion_models.units import Resources


class Limit(StrEnum):
    """What kept an app from the count that its curve asked for. The values appear in status."""

    MIN_REPLICAS = "MinReplicas"
    MAX_REPLICAS = "MaxReplicas"
    POOL_CAPACITY = "PoolCapacity"
    TENANT_CAP = "TenantCap"
    SCALE_UP_BEHAVIOR = "ScaleUpBehavior"
    SCALE_DOWN_BEHAVIOR = "ScaleDownBehavior"
    COLLAPSE_GUARD = "CollapseGuard"
    REPLICAS_DO_NOT_HELP = "ReplicasDoNotHelp"
    SETTLING = "Settling"
    AWAITING_RELEASE = "AwaitingRelease"
    SUSPENDED = "Suspended"
    PAUSED = "Paused"
    PINNED = "Pinned"
    RESOURCE_QUOTA = "ResourceQuota"
    PODS_REFUSED = "PodsRefused"
    PODS_STUCK = "PodsStuck"
    NO_NODE_FITS = "NoNodeFits"
    SCHEDULE = "Schedule"


_NOT_THE_POOL = (Limit.TENANT_CAP, Limit.RESOURCE_QUOTA, Limit.PODS_REFUSED, Limit.PODS_STUCK)
# An app under one of these would not move if the pool grew.
FIXED_LIMITS = (*_NOT_THE_POOL, Limit.PAUSED, Limit.PINNED)


@dataclass(frozen=True, slots=True)
class Share:
    """Another app's part in a move, or a waiting Job's."""

    app: str
    replicas: int

    @classmethod
    def of_job(cls, job: JobBid) -> "Share":
        return cls(f"Job {job.key}", job.pods)

    @property
    def is_job(self) -> bool:
        return self.app.startswith("Job ")


class Alternative(NamedTuple):
    """What the policy that did not decide would have asked for."""

    policy: str
    model: str
    wanted: int


class Counts(NamedTuple):
    """Every app's count at each stage of sharing the pool, in the order in which they are worked out."""

    unbounded: Ints
    """The best count of its curve."""
    wanted: Ints
    """Its best count within its bounds, were the pool unlimited."""
    proposed: Ints
    """Its share of the pool, were there no rate limits."""
    solved: Ints
    """Its share, once limits on shrinking have kept capacity with the apps that have them."""
    recommended: Ints
    """The same, if every Shadow app were Active."""
    desired: Ints
    """The solved share, as far as the limit on growth lets it be reached in this tick."""
    granted: Ints
    """The count to write now. It is below `desired` while other pods still hold the capacity."""


class Decision(NamedTuple):
    """What was decided for one app in one tick, and why. `Counts` explains the four counts."""

    app: App
    kind: WorkKind
    quality: DataQuality
    controlled: bool
    """The count is ours to set: the app is Active, and neither held nor in a suspended pool."""
    wanted: int
    recommended: int
    desired: int
    granted: int
    limit: Limit | None
    policy: str
    model: str
    price_per_hour: float
    startup_seconds: float
    knee_requests_per_second: float | None
    value_scale: float
    """Below 1 when the tenant's cap on value binds."""
    net_values_per_hour: Floats
    """By replica count, less the price: the curve that the arbiter saw."""
    gained: tuple[Share, ...] = ()
    paid: tuple[Share, ...] = ()
    alternative: Alternative | None = None
    demotion: str | None = None
    """Why the app's model is no longer trusted, once its live results have fallen short."""
    quota: str | None = None
    """The ResourceQuota that bound."""
    net_values_by_objective: Floats | None = None
    """Where there are several objectives: [objective, count], the bid that each would make alone."""

    @property
    def current(self) -> int:
        return self.app.workload.replicas

    def footprint(self, replicas: int) -> Resources:
        """What its pods hold until it has reached this count, terminating and surge pods included."""
        workload = self.app.workload
        growth = max(workload.holding(replicas) - self.current, 0)
        return {**workload.occupied} | {
            name: workload.occupied.get(name, 0) + growth * size for name, size in workload.size.items()
        }

    def share(self, replicas: int) -> Resources:
        """What its pods would hold once it had reached this count."""
        workload = self.app.workload
        count = workload.holding(replicas)
        return {**workload.extra} | {
            name: workload.extra.get(name, 0) + count * size for name, size in workload.size.items()
        }


@dataclass(frozen=True)
class PoolDecision:
    """One tick's decisions for all of a pool's apps, and the totals that follow from them."""

    decisions: list[Decision]
    own_capacity: Resources
    jobs: Mapping[str, Resources]
    """What routed Jobs hold, by namespace."""
    rented: Resources = field(default_factory=dict)
    """What the shares take from burst tiers."""
    no_node_came: tuple[str, ...] = ()
    """The apps that waited in vain for a rented node, and must make do with the nodes that there are."""
    awards: JobAwards = field(default_factory=JobAwards)
    left_by_floors: Callable[[float], Resources] | None = field(default=None, compare=False)
    """As in `RoomForJobs`."""

    @cached_property
    def capacity(self) -> Resources:
        return {name: amount + self.rented.get(name, 0) for name, amount in self.own_capacity.items()}

    @cached_property
    def held_by_jobs(self) -> Resources:
        return {name: sum(size.get(name, 0) for size in self.jobs.values()) for name in self.capacity}

    @property
    def job_bids(self) -> tuple[JobBid, ...]:
        return tuple(self.awards.bids.values())

    @cached_property
    def wanted_by_jobs(self) -> Resources:
        """What the waiting Jobs that bid, or whose turn it is, would take."""
        return {name: sum(bid.size.get(name, 0) for bid in self.job_bids) for name in self.capacity}

    @cached_property
    def set_aside_for_jobs(self) -> Resources:
        """The part of that which they have won."""
        sizes = [self.awards.bids[uid].size for uid in self.awards.winners]
        return {name: sum(size.get(name, 0) for size in sizes) for name in self.capacity}

    @cached_property
    def room_for_jobs(self) -> RoomForJobs:
        footprints = [decision.footprint(decision.desired) for decision in self.decisions]
        by_namespace: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for decision, footprint in zip(self.decisions, footprints, strict=True):
            by_namespace[decision.app.namespace].update(footprint)
        wanted = AppClaims(self.claimed, self.claimed_by_namespace)
        shares = AppClaims(self._charged(footprints), dict(by_namespace))
        batch = (d for d in self.decisions if d.controlled and d.app.sla and d.app.sla.is_batch)
        could_yield = any(d.desired > d.app.min_replicas for d in batch)
        return RoomForJobs(self.capacity, wanted, shares, self.awards, could_yield, self.left_by_floors)

    @cached_property
    def allocated(self) -> Resources:
        return self._charged([decision.share(decision.desired) for decision in self.decisions])

    @cached_property
    def wanted(self) -> Resources:
        sizes = [(decision.wanted, decision.app.workload.size) for decision in self.decisions]
        return {name: sum(count * size.get(name, 0) for count, size in sizes) for name in self.capacity}

    @cached_property
    def claimed(self) -> Resources:
        """What a Job must win to take. An app that is short has first call on what Jobs give back, or would starve."""
        footprints = [decision.footprint(decision.desired) for decision in self.decisions]
        total, left = Counter(self._charged(footprints)), self._left_under_caps(footprints)
        for decision in self.decisions:
            if decision.controlled and decision.wanted > decision.desired and decision.limit not in _NOT_THE_POOL:
                size = decision.app.workload.size
                fits = [(limit - total[name]) // size[name] for name, limit in self.capacity.items() if size.get(name)]
                caps = [(decision.app.namespace, name) for name in size if size[name]]
                caps = [cap for cap in caps if cap in left]
                fits += [left[cap] // size[cap[1]] for cap in caps]
                more = max(min([decision.wanted - decision.desired, *fits]), 0)
                total.update({name: more * amount for name, amount in size.items()})
                left |= {cap: left[cap] - more * size[cap[1]] for cap in caps}
        return total

    @cached_property
    def claimed_by_namespace(self) -> Mapping[str, Resources]:
        totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for decision in self.decisions:
            replicas = max(decision.desired, decision.wanted * decision.controlled)
            totals[decision.app.namespace].update(decision.footprint(replicas))
        return dict(totals)

    def _charged(self, amounts: list[Resources]) -> Resources:
        """The sum of one amount for each app. What a namespace takes beyond its cap is not the pool's to give."""
        total = {name: sum(amount.get(name, 0) for amount in amounts) for name in self.capacity}
        for (_, name), amount_left in self._left_under_caps(amounts).items():
            if amount_left < 0 and name in total:
                total[name] += amount_left
        return total

    def _left_under_caps(self, amounts: list[Resources]) -> dict[tuple[str, str], int]:
        """By namespace and resource, beside its Jobs and one amount for each app."""
        left: dict[tuple[str, str], int] = {}
        for decision, amount in zip(self.decisions, amounts, strict=True):
            for name, cap in (decision.app.tenant.max_resources or {}).items():
                key = (decision.app.namespace, name)
                left[key] = left.get(key, cap - self.jobs.get(key[0], {}).get(name, 0)) - amount.get(name, 0)
        return left

    @cached_property
    def marginal_values_per_hour(self) -> dict[str, float]:
        """What one more unit of each resource would earn above its price, were every Shadow app Active."""
        short = [d for d in self.decisions if d.recommended < d.wanted and d.limit not in FIXED_LIMITS]
        if not short:
            return dict.fromkeys(self.capacity, 0.0)
        moving = [d for d in self.decisions if d.quality.problem is None and d.limit not in FIXED_LIMITS]
        taken = self._charged([d.share(d.recommended) for d in self.decisions])
        floors = [min(d.app.min_replicas, d.recommended) for d in moving]
        sizes = np.array([[d.app.workload.size.get(name, 0) for name in self.capacity] for d in moving], dtype=float)
        sizes = sizes.reshape(len(moving), len(self.capacity))
        held, set_aside = self.held_by_jobs, self.set_aside_for_jobs
        room = [limit - held[name] - set_aside[name] - taken[name] for name, limit in self.capacity.items()]
        room += np.subtract([d.recommended for d in moving], floors) @ sizes
        gains = np.zeros((len(moving), max(d.wanted for d in self.decisions) + 1))
        for row, (decision, floor) in enumerate(zip(moving, floors, strict=True)):
            values = decision.net_values_per_hour[floor : max(decision.wanted, floor) + 1]
            gains[row, : len(values)] = values - values[0]
        return dict(zip(self.capacity, clearing_prices(gains, sizes, np.maximum(room, 0)).tolist(), strict=True))

    @property
    def overcommitted(self) -> list[str]:
        """Resources that floors and held apps alone overdraw."""
        return [name for name, amount in self.allocated.items() if amount > self.capacity[name]]
