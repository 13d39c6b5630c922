"""`apportion plan`: price more capacity, and less, from the value curves in the apps' status."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from apportion.commands.plan.account import Bidder, bidder, held_by_jobs, job_bidders, market_of, nodes_for_replica
from apportion.commands.plan.floors import coming_floors
from apportion.commands.plan.step import default_step
from apportion.commands.plan.view import show_pool
from apportion.inputs.cluster_view import ClusterView, PoolState
from apportion.inputs.resources import find_pool, key_of, list_resources
from apportion.terminal import print_json
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Json, Kube
from apportion_models.allocation.capacity_plan import CapacityPlan, PlannedAllocation
from apportion_models.errors import InputError
from apportion_models.scaling.guards.schedules import with_schedules
from apportion_models.units import Resources, format_resources, is_device, parse_resources, price_of, timestamp

STEPS = (-2, -1, 0, 1, 2, 3)


def show_plan(kubeconfig: Path | None, only: str | None, node: str | None, as_json: bool) -> None:
    step, kube = _amounts(node) if node else None, Kube(kubeconfig)
    bodies, plans = {key_of(app): app for app in list_resources(kube, "managedapps")}, []
    for name, pool in ClusterView(kube, [], None, None).pools(only):
        if isinstance(pool, PoolState):
            status = find_pool(kube, name).get("status", {})
            jobs, waiting = (
                held_by_jobs(pool, status, _may_list_jobs(kube)),
                job_bidders(status, pool.spec.price_per_hour),
            )
            plans.append(plan_pool(pool, bodies, jobs, step, waiting, time.time()))
        elif only:
            find_pool(kube, name)
            raise InputError(pool.message)
    if not any(plan["options"] for plan in plans):
        raise InputError("No app has a value curve yet. `apportion status` shows what each is waiting for.")
    if as_json:
        print_json({"pools": plans})
    else:
        for plan in plans:
            show_pool(plan)


def _amounts(text: str) -> Resources:
    try:
        amounts = parse_resources(dict(part.strip().split("=", 1) for part in text.split(",")))
    except ValueError:
        amounts = {}
    if not any(amounts.values()):
        raise InputError(f"--node: {text!r} is not a list of amounts, such as cpu=8,memory=32Gi.")
    return amounts


def _may_list_jobs(kube: Kube) -> bool:
    try:
        kube.get(api_path("batch/v1", "jobs"), {"limit": 1})
    except ApiError:
        return False
    return True


def plan_pool(
    pool: PoolState,
    bodies: Mapping[str, Json],
    jobs: Resources,
    node: Resources | None,
    waiting_jobs: Sequence[Bidder],
    now: float,
) -> Json:
    capacity, prices, apps = pool.view.capacity, pool.spec.price_per_hour, [member.app for member in pool.view.members]
    new_nodes = {member.app.key: nodes_for_replica(member, node or {}) for member in pool.view.members}

    def bidders_at(moment: float) -> list[Bidder]:
        scheduled = with_schedules(apps, pool.spec, moment)
        return [*(bidder(app, bodies.get(app.key), prices, new_nodes[app.key]) for app in scheduled), *waiting_jobs]

    bidders = bidders_at(now)
    if node and not any(node.get(name) for name in capacity):
        raise InputError(f"--node names none of the resources of pool {pool.name}: {', '.join(capacity)}.")
    sizes = [app.workload.size for app in apps]
    step = {name: node.get(name, 0) for name in capacity} if node else default_step(capacity, sizes)
    plan: Json = {
        "name": pool.name,
        "step": format_resources(step),
        "stepPricePerHour": round(price_of(step, prices), 6),
        "held": [each.planned.key for each in bidders if not each.has_curve],
        "noNodeFits": [each.planned.key for each in bidders if each.no_node_fits],
        "devices": [],
        "options": [],
        "tiers": [],
        "floors": [],
        "firstToHurt": None,
    }
    if len(plan["held"]) == len(bidders) or not any(step.values()):
        return plan
    market = market_of(pool, [each.planned for each in bidders], jobs)
    plan["devices"] = _devices(market, bidders)
    for steps in STEPS:
        if all(capacity[name] + steps * step[name] >= 0 for name in capacity):
            outcome = market.with_change(step, steps)
            plan["options"].append(
                {
                    "steps": steps,
                    "capacity": format_resources({name: capacity[name] + steps * step[name] for name in capacity}),
                    "overcommitted": outcome.overcommitted,
                    "rentPerHour": round(float(sum(outcome.rents_per_hour) - sum(market.now.rents_per_hour)), 6),
                    **_difference(market, market.now, outcome),
                }
            )
    plan["tiers"] = _tiers(pool, market)
    for start, floors in coming_floors(apps, now):
        then = market_of(pool, [each.planned for each in bidders_at(start)], jobs).now
        plan["floors"].append(
            {
                "start": timestamp(start),
                "minReplicas": floors,
                "overcommitted": then.overcommitted,
                **_difference(market, market.now, then),
            }
        )
    if first := market.first_to_hurt(step):
        plan["firstToHurt"] = {"app": first[0].key, "stepsLess": round(first[1], 2)}
        left = market.with_change(step, -first[1]).capacity
        if less := {
            name: gone for name in step if is_device(name) and (gone := market.now.capacity[name] - left[name])
        }:
            plan["firstToHurt"]["devicesLess"] = format_resources(less)
    return plan


def _devices(market: CapacityPlan, bidders: Sequence[Bidder]) -> list[Json]:
    """Who has the pool's GPUs or other devices, and who would use more."""
    rows = []
    for own, replicas in zip(bidders, market.now.counts.tolist(), strict=True):
        bid, wanted = own.planned, own.planned.most if own.wanted is None else own.wanted
        for name in filter(is_device, market.now.capacity):
            if each := bid.size.get(name):
                share, best = (count * each + bid.extra.get(name, 0) for count in (replicas, wanted))
                rows.append({"app": bid.key, "resource": name, "perReplica": each, "share": share, "wanted": best})
    return rows


def _difference(market: CapacityPlan, before: PlannedAllocation, after: PlannedAllocation) -> Json:
    changes = zip(
        market.bids, after.counts - before.counts, after.values_per_hour - before.values_per_hour, strict=True
    )
    apps: list[Json] = [{"app": b.key, "replicas": int(n), "valuePerHour": round(v, 6)} for b, n, v in changes if n]
    return {
        "valuePerHour": round(sum(app["valuePerHour"] for app in apps), 6),
        "apps": sorted(apps, key=lambda app: -abs(app["valuePerHour"])),
    }


def _tiers(pool: PoolState, market: CapacityPlan) -> list[Json]:
    """Each tier is compared with a pool that has only the tiers before it."""
    burst = pool.spec.burst or []
    with_first = [*(market.with_change({}, 0, count) for count in range(len(burst))), market.now]
    return [
        {
            "capacity": format_resources(tier.capacity),
            "worthRenting": format_resources(
                {name: market.now.rented[index].get(name, 0) for name in pool.view.capacity}
            ),
            "pricePerHour": round(market.now.rents_per_hour[index], 6),
            **_difference(market, with_first[index], with_first[index + 1]),
        }
        for index, tier in enumerate(burst)
    ]
