"""A pool's account and its apps' status, as the planner takes them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from apportion.inputs.cluster_view import PoolState
from apportion.inputs.resources import ready_condition
from apportion_controller.kube.client import Json
from apportion_controller.scaling.observe import Member
from apportion_models.allocation.capacity_plan import CapacityPlan, NamespaceCap, PlannedApp
from apportion_models.allocation.tiers import Tiers
from apportion_models.domain.observation import App
from apportion_models.scaling.decision import FIXED_LIMITS, Limit
from apportion_models.units import Resources, is_device, parse_resources, price_of


class Bidder(NamedTuple):
    planned: PlannedApp
    has_curve: bool
    no_node_fits: bool = False
    wanted: int | None = None
    """As in its status. Without that, it is taken to want the most that it may have."""


def bidder(app: App, body: Json | None, prices_per_hour: Mapping[str, float], new_nodes: float) -> Bidder:
    """An app without a curve keeps what it has, within its schedules. Replicas that get no node hold nothing.

    `new_nodes` is what `nodes_for_replica` gave, or 0.
    """
    status, workload = body.get("status", {}) if body else {}, app.workload
    decision, size = status.get("decision"), workload.size
    if not (body and decision and app.objectives and ready_condition(body)["reason"] != "Pending"):
        count = min(max(workload.replicas, app.min_replicas), app.max_replicas) if app.scheduled else workload.replicas
        count, price = workload.holding(count), price_of(size, prices_per_hour)
        return Bidder(PlannedApp(app.key, np.zeros(count + 1), price, 1, size, count, count, workload.extra), False)
    counts, values = np.array([(point["replicas"], point["valuePerHour"]) for point in decision["curve"]]).T
    fewest, most = app.min_replicas, min(int(counts[-1]), app.max_replicas)
    # Sums would give an app that fits on no node the room that is scattered over all of them.
    no_node_fits = decision.get("limit") == Limit.NO_NODE_FITS
    if new_nodes := new_nodes * no_node_fits:
        fewest = status["recommendedReplicas"]
    elif no_node_fits or decision.get("limit") in FIXED_LIMITS:
        fewest = most = status["recommendedReplicas"]
    fewest, most = workload.holding(fewest), workload.holding(max(most, fewest))
    # A floor may lie beyond the curve's end, where a replica adds nothing but its price.
    each, price = np.arange(most + 1), decision["pricePerReplicaHour"]
    curve = np.interp(each, counts, values) - price * np.maximum(each - counts[-1], 0)
    planned = PlannedApp(app.key, curve, price, app.range_per_hour, size, fewest, most, workload.extra, new_nodes)
    return Bidder(planned, True, no_node_fits and not new_nodes, decision.get("wantedReplicas"))


def nodes_for_replica(member: Member, node: Resources) -> float:
    """How many empty nodes one replica takes, or 0 if it fits on none or that is not certain.

    Only devices make it certain, since other pods take some of a node's CPU. A group's pods are taken to be alike.
    """
    replica = member.app.workload.size
    if (device := next((name for name in node if is_device(name) and replica.get(name)), None)) is None:
        return 0.0
    pod = next((lead.size for lead in member.pods if lead.size.get(device)), replica)
    on_a_node = min(amount // pod[name] for name, amount in node.items() if pod.get(name))
    return on_a_node and replica[device] / pod[device] / on_a_node


def job_bidders(status: Json, prices_per_hour: Mapping[str, float]) -> list[Bidder]:
    """Each waiting Job that the pool's status shows gets all of its room or none."""
    bidders = []
    for bid in status.get("jobBids") or ():
        size, value = parse_resources(bid["size"]), bid["valuePerHour"]
        price = price_of(size, prices_per_hour)
        planned = PlannedApp(f"{bid['job']} (Job)", np.array([0, value]), price, value + price or 1, size, 0, 1)
        bidders.append(Bidder(planned, True))
    return bidders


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
