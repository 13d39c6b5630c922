"""`apportion plan`: price more capacity, and less, from the value curves in the apps' status."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from apportion.inputs.cluster_view import ClusterView, PoolState
from apportion.inputs.resources import find_pool, key_of, list_resources, ready_condition
from apportion.terminal import print_json, show, table
from apportion_controller.kube.client import Json, Kube
from apportion_models.allocation.capacity_plan import CapacityPlan, PlannedApp
from apportion_models.domain.observation import App
from apportion_models.errors import InputError
from apportion_models.scaling.decision import FIXED_LIMITS
from apportion_models.units import Resources, format_resources, parse_resources, price_of

STEPS = (-2, -1, 0, 1, 2, 3)
DEFAULT_STEP_SHARE = 0.1
MAX_NAMED_APPS = 4


def show_plan(kubeconfig: Path | None, only: str | None, node: str | None, as_json: bool) -> None:
    step, kube = _amounts(node) if node else None, Kube(kubeconfig)
    bodies, plans = {key_of(app): app for app in list_resources(kube, "managedapps")}, []
    for name, pool in ClusterView(kube, [], None, None).pools(only):
        if isinstance(pool, PoolState):
            jobs = parse_resources(find_pool(kube, name).get("status", {}).get("heldByJobs") or {})
            plans.append(_plan(pool, bodies, jobs, step))
        elif only:
            find_pool(kube, name)
            raise InputError(pool.message)
    if not any(plan["options"] for plan in plans):
        raise InputError("No app has a value curve yet. `apportion status` shows what each is waiting for.")
    if as_json:
        print_json({"pools": plans})
    else:
        for plan in plans:
            _show(plan)


def _amounts(text: str) -> Resources:
    try:
        amounts = parse_resources(dict(part.strip().split("=", 1) for part in text.split(",")))
    except ValueError:
        amounts = {}
    if not any(amounts.values()):
        raise InputError(f"--node: {text!r} is not a list of amounts, such as cpu=8,memory=32Gi.")
    return amounts


def _bid(app: App, body: Json | None) -> tuple[PlannedApp, bool]:
    """And whether it has a curve. An app without one keeps what it has."""
    status = body.get("status", {}) if body else {}
    decision, size = status.get("decision"), app.workload.size
    if not (body and decision and app.sla and ready_condition(body)["reason"] != "Pending"):
        return PlannedApp(
            app.key, np.zeros(app.workload.replicas + 1), 0, 1, size, *(app.workload.replicas,) * 2
        ), False
    counts, values = np.array([(point["replicas"], point["valuePerHour"]) for point in decision["curve"]]).T
    fewest, most = app.spec.min_replicas, int(counts[-1])
    if decision.get("limit") in FIXED_LIMITS:
        fewest = most = status["recommendedReplicas"]
    sla = np.interp(np.arange(max(most, fewest) + 1), counts, values)
    price = decision["pricePerReplicaHour"]
    return PlannedApp(app.key, sla, price, app.sla.range_per_hour, size, fewest, max(most, fewest)), True


def _plan(pool: PoolState, bodies: Mapping[str, Json], jobs: Resources, node: Resources | None) -> Json:
    capacity, bids = pool.view.capacity, [_bid(m.app, bodies.get(m.app.key)) for m in pool.view.members]
    if node and not any(node.get(name) for name in capacity):
        raise InputError(f"--node names none of the resources of pool {pool.name}: {', '.join(capacity)}.")
    step = {name: node.get(name, 0) if node else _round_step(name, amount) for name, amount in capacity.items()}
    plan: Json = {
        "name": pool.name,
        "step": format_resources(step),
        "stepPricePerHour": round(price_of(step, pool.spec.price_per_hour), 6),
        "held": [bid.key for bid, has_curve in bids if not has_curve],
        "options": [],
        "firstToHurt": None,
    }
    if len(plan["held"]) == len(bids) or not any(step.values()):
        return plan
    market = CapacityPlan(
        [bid for bid, _ in bids], {name: amount - jobs.get(name, 0) for name, amount in capacity.items()}
    )
    for steps in STEPS:
        if all(capacity[name] + steps * step[name] >= 0 for name in capacity):
            outcome = market.with_change(step, steps)
            changes = zip(
                market.bids,
                outcome.counts - market.now.counts,
                outcome.values_per_hour - market.now.values_per_hour,
                strict=True,
            )
            apps = [{"app": b.key, "replicas": int(n), "valuePerHour": round(v, 6)} for b, n, v in changes if n]
            plan["options"].append(
                {
                    "steps": steps,
                    "capacity": format_resources({name: capacity[name] + steps * step[name] for name in capacity}),
                    "valuePerHour": round(sum(app["valuePerHour"] for app in apps), 6),
                    "overcommitted": outcome.overcommitted,
                    "apps": sorted(apps, key=lambda app: -abs(app["valuePerHour"])),
                }
            )
    if first := market.first_to_hurt(step):
        plan["firstToHurt"] = {"app": first[0].key, "stepsLess": round(first[1], 2)}
    return plan


def _round_step(resource: str, capacity: int) -> int:
    """A tenth of the pool, in a round number."""
    tenth = max(capacity * DEFAULT_STEP_SHARE, 1)
    unit = 2 ** max(int(math.log2(tenth)) - 2, 0) if resource == "memory" else 10 ** int(math.log10(tenth))
    return int(round(tenth / unit) * unit)


def _listed(quantities: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {amount}" for name, amount in quantities.items())


def _show(plan: Json) -> None:
    rows = table(">Steps", "Capacity", ">Value/h", ">Price/h", "Replicas")
    for option in plan["options"]:
        moves = [f"{app['app']} {app['replicas']:+}" for app in option["apps"]]
        moves[MAX_NAMED_APPS:] = [f"{len(moves) - MAX_NAMED_APPS} more"] * (len(moves) > MAX_NAMED_APPS)
        moves += ["minimums do not fit"] * option["overcommitted"]
        figures = (f"{option['valuePerHour']:+.2f}", f"{option['steps'] * plan['stepPricePerHour']:+.2f}")
        steps = f"{option['steps']:+}" if option["steps"] else "now"
        rows.add_row(steps, _listed(option["capacity"]), *(figures if option["steps"] else ("", "")), ", ".join(moves))
    notes = []
    if first := plan["firstToHurt"]:
        notes.append(f"With less, {first['app']} hurts first, from {first['stepsLess']:g} steps down.")
    elif plan["options"]:
        notes.append("At the present load no app would hurt, even at its minimum.")
    if plan["held"]:
        notes.append(f"These have no value curve now, and keep what they have: {', '.join(plan['held'])}.")
    show(f"Pool {plan['name']}, at the present load, in steps of {_listed(plan['step'])}:", rows, *notes)
