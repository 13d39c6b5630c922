"""One pool's plan in the terminal."""

from collections.abc import Mapping

from rich.console import RenderableType

from apportion.terminal import show, table
from apportion_controller.kube.client import Json

MAX_NAMED_APPS = 4


def show_pool(plan: Json) -> None:
    notes = []
    if first := plan["firstToHurt"]:
        less = (
            f"{_counted(first['devicesLess'])} fewer"
            if "devicesLess" in first
            else f"{first['stepsLess']:g} steps down"
        )
        notes.append(f"With less, {first['app']} hurts first, from {less}.")
    elif plan["tiers"]:
        notes.append("At the present load no app would hurt, even with rented capacity alone.")
    elif plan["options"]:
        notes.append("At the present load no app would hurt, even at its minimum.")
    if plan["held"]:
        notes.append(f"These have no value curve now, and keep what they have: {', '.join(plan['held'])}.")
    if plan["noNodeFits"]:
        notes.append(
            "These want replicas that fit on no node. Sums cannot price that, so they keep what they have: "
            f"{', '.join(plan['noNodeFits'])}."
        )
    heading = f"Pool {plan['name']}, at the present load, in steps of {_listed(_changing(plan, plan['step']))}:"
    show(heading, _steps(plan), *notes, *_devices(plan), *_tiers(plan), *_floors(plan))


def _steps(plan: Json) -> RenderableType:
    bursts = bool(plan["tiers"])
    rows = table(">Steps", "Capacity", ">Value/h", ">Price/h", *[">Rent/h"] * bursts, "Replicas")
    for option in plan["options"]:
        steps = option["steps"]
        figures = [option["valuePerHour"], steps * plan["stepPricePerHour"], *[option["rentPerHour"]] * bursts]
        rows.add_row(
            f"{steps:+}" if steps else "now",
            _listed(_changing(plan, option["capacity"])),
            *(f"{figure:+.2f}" if steps else "" for figure in figures),
            ", ".join(_moves(option) + ["minimums do not fit"] * option["overcommitted"]),
        )
    return rows


def _changing(plan: Json, amounts: Mapping[str, str]) -> Mapping[str, str]:
    return {name: amount for name, amount in amounts.items() if plan["step"][name] != "0"}


def _devices(plan: Json) -> list[RenderableType]:
    rows = table("App", "Device", ">Per replica", ">Share", ">Wanted")
    for row in plan["devices"]:
        rows.add_row(*(str(row[key]) for key in ("app", "resource", "perReplica", "share", "wanted")))
    return ["", "How the devices are shared now, and how many each app would use:", rows] if plan["devices"] else []


def _tiers(plan: Json) -> list[RenderableType]:
    rows = table(">Tier", "At most", "Worth renting", ">Value/h", ">Price/h", "Replicas")
    for number, tier in enumerate(plan["tiers"], 1):
        amounts = _listed(tier["capacity"]), _listed(tier["worthRenting"])
        figures = f"{tier['valuePerHour']:+.2f}", f"{tier['pricePerHour']:.2f}"
        rows.add_row(str(number), *amounts, *figures, ", ".join(_moves(tier)))
    return ["", "What each burst tier adds to those before it:", rows] if plan["tiers"] else []


def _floors(plan: Json) -> list[RenderableType]:
    rows = table("From", "At least", ">Value/h", "Replicas")
    for floor in plan["floors"]:
        moves = ", ".join(_moves(floor) + ["minimums do not fit"] * floor["overcommitted"])
        rows.add_row(floor["start"], _listed(floor["minReplicas"]), f"{floor['valuePerHour']:+.2f}", moves)
    return ["", "What the next scheduled floors would change, at the present load:", rows] if plan["floors"] else []


def _moves(change: Json) -> list[str]:
    moves = [f"{app['app']} {app['replicas']:+}" for app in change["apps"]]
    moves[MAX_NAMED_APPS:] = [f"{len(moves) - MAX_NAMED_APPS} more"] * (len(moves) > MAX_NAMED_APPS)
    return moves


def _counted(devices: Mapping[str, str]) -> str:
    return " and ".join(f"{amount} {name}" for name, amount in devices.items())


def _listed(quantities: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {amount}" for name, amount in quantities.items())
