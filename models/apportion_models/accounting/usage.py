"""What one app, or the Jobs of one namespace, held and lost at the moment of a tick."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from apportion_models.domain.sla import Sla
from apportion_models.routing.job_value import due_seconds
from apportion_models.scaling.decision import Decision, Limit, PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources, prices_of

# In place of an app's name. No Kubernetes object can have it.
JOBS = "(jobs)"
# A full pool may have a thousand holders. The largest few are what a reader can act on.
MOST_HOLDERS = 5
# From this many times its objective on, violations in the tuning scenarios read a whole window too long, less a tick.
LINGERING_FACTOR = 5
# Under these limits an app is short because others have the room: in the pool, or in its own namespace.
POOL_LIMITS = (Limit.POOL_CAPACITY, Limit.AWAITING_RELEASE, Limit.NO_NODE_FITS)
NAMESPACE_LIMITS = (Limit.TENANT_CAP, Limit.RESOURCE_QUOTA)


class JobState(NamedTuple):
    """A Job of the pool that waits, runs, or still has pods."""

    namespace: str
    created: float
    waiting: bool
    pods: int
    """Those that it runs. A waiting Job has none."""
    size: Resources
    """What it holds of the pool, or what it asks for while it waits."""
    sla: Sla | None


class Usage(NamedTuple):
    """Money is by the hour, so that it can be multiplied by the time since the last tick."""

    key: str
    """namespace/name"""
    active: bool
    replicas: int
    """All that hold room, starting and terminating ones included."""
    held: Resources
    cost_per_hour: float
    loss_per_hour: float | None
    """None while its metrics cannot be used. `over_slo` and the arrivals then say nothing either."""
    over_slo: bool
    arrivals_per_second: float
    short: bool
    lost_to: tuple[str, ...] = ()
    """The keys of the largest holders of the resource that it lacks."""
    lingers: bool = False
    """It is so far over an objective that a single interval of this would keep a whole window over it."""


def usages_of(pool: CapacityPoolSpec, outcome: PoolDecision, jobs: Sequence[JobState], now: float) -> list[Usage]:
    """One for each app, and one for each namespace that has Jobs."""
    jobs_by_key: defaultdict[str, list[JobState]] = defaultdict(list)
    for job in jobs:
        jobs_by_key[f"{job.namespace}/{JOBS}"].append(job)
    held = {decision.app.key: decision.app.workload.occupied for decision in outcome.decisions}
    held |= {key: _total([job.size for job in own if not job.waiting]) for key, own in jobs_by_key.items()}
    holders = _Holders(held, outcome.capacity)
    prices = _prices_with_rent(pool, outcome, holders.total)
    costs = dict(zip(held, prices_of(list(held.values()), prices), strict=True))

    usages = [_of_app(decision, costs[decision.app.key], holders) for decision in outcome.decisions]
    for key, own in jobs_by_key.items():
        # Every Job waits for a moment, until the router has seen it.
        kept_waiting = [job for job in own if job.waiting and now - job.created > pool.interval_seconds]
        late = [(job.sla, now - job.created) for job in own if job.sla and now - job.created > due_seconds(job.sla)]
        lacking = next((job.size for job in kept_waiting if holders.fullness(job.size) > 1), None)
        usages.append(
            Usage(
                key,
                active=True,
                replicas=sum(job.pods for job in own),
                held=held[key],
                cost_per_hour=costs[key],
                loss_per_hour=sum(sla.worst_and_best[1] - float(sla.at_latency(age)) for sla, age in late),
                over_slo=bool(late),
                arrivals_per_second=0.0,
                short=bool(kept_waiting),
                lost_to=holders.largest(key, lacking) if lacking else (),
            )
        )
    return usages


def _of_app(decision: Decision, cost_per_hour: float, holders: "_Holders") -> Usage:
    app, workload = decision.app, decision.app.workload
    loss_per_hour, over_slo = (None, False) if decision.quality.problem or not app.objectives else _loss(decision)
    # In Shadow mode another autoscaler sets the count, so nothing that the app lacks is the pool's doing.
    short = decision.controlled and workload.holding(decision.granted) < decision.wanted
    lost_to: tuple[str, ...] = ()
    if short and decision.limit in POOL_LIMITS + NAMESPACE_LIMITS:
        lost_to = holders.largest(app.key, workload.size, app.namespace if decision.limit in NAMESPACE_LIMITS else None)
    return Usage(
        app.key,
        app.spec.mode == "Active",
        workload.live + workload.terminating,
        workload.occupied,
        cost_per_hour,
        loss_per_hour,
        over_slo,
        app.reading.arrivals_per_second if app.reading and loss_per_hour is not None else 0.0,
        short,
        lost_to,
        lingers=over_slo and _lingers(decision),
    )


def _loss(decision: Decision) -> tuple[float, bool]:
    """How far the last window fell short of the best that the app's curves offer, and whether it missed one."""
    app = decision.app
    values = [result.value_per_hour for result in app.reading.results(app.objectives)] if app.reading else []
    values = values or [decision.kind.earned_per_hour([sla], app) for sla in app.objectives]
    loss_per_hour, over_slo = 0.0, False
    for sla, value in zip(app.objectives, values, strict=True):
        if sla.is_batch:  # It has no objective to miss, and replicas that are not worth their price are no loss.
            loss_per_hour += max(float(sla.at_replicas(decision.wanted)) - value, 0)
        else:
            loss_per_hour += sla.worst_and_best[1] - value
            over_slo = over_slo or not sla.is_met(value)
    return loss_per_hour, over_slo


def _lingers(decision: Decision) -> bool:
    app = decision.app
    results = app.reading.results(app.objectives) if app.reading and decision.kind.times_whole_windows else ()
    pairs = zip(results, app.objectives, strict=False)
    return any((result.seconds or 0) > LINGERING_FACTOR * sla.target_seconds for result, sla in pairs)


def _prices_with_rent(pool: CapacityPoolSpec, outcome: PoolDecision, held: Resources) -> dict[str, float]:
    """Everyone who holds a resource shares the rent for it, since nobody chooses the node that a pod lands on."""
    prices = dict(pool.price_per_hour)
    for name, capacity in outcome.own_capacity.items() if pool.burst else ():
        # A team can make its Jobs claim any amount. The pool rents nothing for what is beyond that team's cap.
        counted = outcome.held_by_jobs[name] + sum(d.app.workload.occupied.get(name, 0) for d in outcome.decisions)
        beyond, own_price = min(held[name], counted) - capacity, pool.price_per_hour.get(name, 0.0)
        for tier in pool.burst or ():
            if (rented := min(beyond, tier.capacity.get(name, 0))) > 0:
                surcharge = tier.price_per_hour.get(name, own_price) - own_price
                prices[name] = prices.get(name, 0.0) + surcharge * rented / held[name]
                beyond -= rented
    return prices


def _total(sizes: Sequence[Resources]) -> Resources:
    total = Counter[str]()
    for size in sizes:
        total.update(size)
    return total


class _Holders:
    """Who holds how much of a pool."""

    def __init__(self, held: Mapping[str, Resources], capacity: Resources) -> None:
        self._held, self._capacity = held, capacity
        self.total = {name: sum(own.get(name, 0) for own in held.values()) for name in capacity}
        self._rankings: dict[tuple[str, str | None], list[str]] = {}

    def fullness(self, size: Resources) -> float:
        """Above 1 if this size does not fit into what is free."""
        return max(self._fullness_by_resource(size).values(), default=0)

    def largest(self, key: str, size: Resources, namespace: str | None = None) -> tuple[str, ...]:
        """Those other than `key` that hold most of the scarcest resource in `size`."""
        if not (fullness := self._fullness_by_resource(size)):
            return ()
        resource = max(fullness, key=fullness.__getitem__)
        if (resource, namespace) not in self._rankings:
            prefix = f"{namespace}/" if namespace else ""
            amounts = {k: own[resource] for k, own in self._held.items() if own.get(resource) and k.startswith(prefix)}
            self._rankings[resource, namespace] = heapq.nlargest(MOST_HOLDERS + 1, amounts, key=amounts.__getitem__)
        return tuple(other for other in self._rankings[resource, namespace] if other != key)[:MOST_HOLDERS]

    def _fullness_by_resource(self, size: Resources) -> dict[str, float]:
        limits = self._capacity.items()
        return {name: (self.total[name] + size[name]) / max(limit, 1) for name, limit in limits if size.get(name)}
