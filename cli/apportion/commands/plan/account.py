"""A pool's account and its apps' status, as the planner takes them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from apportion.inputs.cluster_view import PoolState
from apportion.inputs.resources import ready_condition
from apportion_controller.kube.client import Json
from apportion_models.allocation.capacity_plan import CapacityPlan, NamespaceCap, PlannedApp
from apportion_models.allocation.tiers import Tiers
from apportion_models.domain.observation import App
from apportion_models.scaling.decision import FIXED_LIMITS, Limit
from apportion_models.units import Resources, parse_resources, price_of


class Bidder(NamedTuple):
    planned: PlannedApp
    has_curve: bool
    no_node_fits: bool = False


def bidder(app: App, body: Json | None, prices_per_hour: Mapping[str, float]) -> Bidder:
    """An app without a curve keeps what it has. Replicas that get no node hold nothing."""
    status, workload = body.get("status", {}) if body else {}, app.workload
    decision, size = status.get("decision"), workload.size
    if not (body and decision and app.sla and ready_condition(body)["reason"] != "Pending"):
        count, price = workload.holding(workload.replicas), price_of(size, prices_per_hour)
        return Bidder(PlannedApp(app.key, np.zeros(count + 1), price, 1, size, count, count, workload.extra), False)
    counts, values = np.array([(point["replicas"], point["valuePerHour"]) for point in decision["curve"]]).T
    fewest, most = app.spec.min_replicas, int(counts[-1])
    # Sums would give an app that fits on no node the room that is scattered over all of them.
    no_node_fits = decision.get("limit") == Limit.NO_NODE_FITS
    if no_node_fits or decision.get("limit") in FIXED_LIMITS:
        fewest = most = status["recommendedReplicas"]
    fewest, most = workload.holding(fewest), workload.holding(max(most, fewest))
    curve, price = np.interp(np.arange(most + 1), counts, values), decision["pricePerReplicaHour"]
    planned = PlannedApp(app.key, curve, price, app.sla.range_per_hour, size, fewest, most, workload.extra)
    return Bidder(planned, True, no_node_fits)


def market_of(pool: PoolState, bids: Sequence[PlannedApp], jobs: Resources) -> CapacityPlan:
    own = pool.view.capacity
    caps = {
        NamespaceCap(
            app.namespace, name, cap - pool.jobs.by_namespace.get(app.namespace, dict[str, int]()).get(name, 0)
        )
        for app in (member.app for member in pool.view.members)
        for name, cap in (app.tenant.max_resources or {}).items()
    }
    tiers = Tiers.of(pool.spec, own, list(own), [bid.size for bid in bids])
    return CapacityPlan(bids, {name: amount - jobs.get(name, 0) for name, amount in own.items()}, sorted(caps), tiers)


def held_by_jobs(pool: PoolState, status: Json, may_list_jobs: bool) -> Resources:
    """Whoever may not list Jobs has the operator's last word for it."""
    if not may_list_jobs:
        return parse_resources(status.get("heldByJobs") or {})
    return {name: sum(size[name] for size in pool.jobs.by_namespace.values()) for name in pool.view.capacity}
