"""`apportion status`: who has what."""

from pathlib import Path

from rich.text import Text

from apportion.resources import app_summary, list_resources, ready_condition
from apportion.terminal import cell, print_json, show, table
from apportion_controller.kube import Json, Kube
from apportion_models.errors import InputError


def show_status(kubeconfig: Path | None, pool: str | None, namespace: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    pools = [_pool_summary(found) for found in list_resources(kube, "capacitypools", optional=bool(namespace))]
    apps = [app_summary(found) for found in list_resources(kube, "managedapps", namespace)]
    names = sorted({found["name"] for found in pools} | {app["pool"] for app in apps})
    if pool is not None:
        if pool not in names:
            raise InputError(f"There is no CapacityPool {pool}. The pools are: {', '.join(names) or 'none'}.")
        names = [pool]
    pools, apps = [p for p in pools if p["name"] in names], [app for app in apps if app["pool"] in names]
    if as_json:
        print_json({"pools": pools, "apps": apps})
        return

    if not names:
        show("There are no CapacityPools or ManagedApps yet.")
    for name in names:
        summary = next((found for found in pools if found["name"] == name), None)
        show(Text(f"Pool {name}{_headline(summary) if summary else ''}", style="bold"))
        for problem in summary["problems"] if summary else ():
            show(Text(problem, style="yellow"))
        rows = table("App", "State", ">Current", ">Desired", ">Recommended", "Why")
        for app in apps:
            if app["pool"] == name:
                counts = [cell(app[f"{key}Replicas"]) for key in ("current", "desired", "recommended")]
                style = "" if app["ready"] else "yellow"
                rows.add_row(f"{app['namespace']}/{app['name']}", app["state"], *counts, app["reason"], style=style)
        rows.columns[0].no_wrap = rows.columns[1].no_wrap = True
        show(rows if rows.row_count else "No apps.", "")


def _pool_summary(pool: Json) -> Json:
    status, ready = pool.get("status", {}), ready_condition(pool)
    troubles = [c for c in status.get("conditions", ()) if c["type"] in ("Overcommitted", "Logging")]
    return {
        "name": pool["metadata"]["name"],
        "ready": ready["status"] == "True",
        "state": ready["reason"],
        **{key: status.get(key, {}) for key in ("capacity", "allocated", "wanted")},
        "problems": [c["message"] for c in [ready] * (ready["status"] != "True") + troubles],
    }


def _headline(pool: Json) -> str:
    amounts = [
        f"{name} {pool['allocated'][name]} of {capacity} allocated, {pool['wanted'][name]} wanted"
        for name, capacity in pool["capacity"].items()
    ]
    return f" ({pool['state']}){': ' if amounts else ''}{'; '.join(amounts)}"
