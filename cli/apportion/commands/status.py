"""`apportion status`: who has what."""

from pathlib import Path

from rich.text import Text

from apportion.inputs.resources import app_summary, list_resources, no_such_pool, ready_condition, scheduled_in_words
from apportion.terminal import cell, print_json, show, table
from apportion_controller.kube.client import Json, Kube


def show_status(kubeconfig: Path | None, pool: str | None, namespace: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    pools = [_pool_summary(found) for found in list_resources(kube, "capacitypools", optional=bool(namespace))]
    apps = [app_summary(found) for found in list_resources(kube, "managedapps", namespace)]
    names = sorted({found["name"] for found in pools} | {app["pool"] for app in apps})
    if pool is not None:
        if pool not in names:
            raise no_such_pool(pool, names)
        names = [pool]
    pools, apps = [p for p in pools if p["name"] in names], [app for app in apps if app["pool"] in names]
    sites = [_site_summary(found) for found in list_resources(kube, "placementsites", optional=True)]
    sites = [site for site in sites if pool in (None, site["pool"])]
    if as_json:
        print_json({"pools": pools, "apps": apps, "sites": sites})
        return

    if not names:
        show("There are no CapacityPools or ManagedApps yet.")
    for name in names:
        summary = next((found for found in pools if found["name"] == name), None)
        show(Text(f"Pool {name}{_headline(summary) if summary else ''}", style="bold"))
        for problem in summary["problems"] if summary else ():
            show(Text(problem, style="yellow"))
        rows = table("App", "Work", "State", ">Current", ">Desired", ">Recommended", "Why")
        for app in apps:
            if app["pool"] == name:
                counts = [cell(app[f"{key}Replicas"]) for key in ("current", "desired", "recommended")]
                style = "" if app["ready"] else "yellow"
                key = f"{app['namespace']}/{app['name']}"
                rows.add_row(key, cell(app["workKind"]), app["state"], *counts, _why(app), style=style)
        for column in rows.columns[:3]:
            column.no_wrap = True
        own_sites = table("Site", "State", ">Index", ">Jobs", ">Slots", "Load", "Model")
        for site in sites:
            if site["pool"] == name:
                cells = (cell(site[key]) for key in ("name", "state", "index", "runningJobs", "slots", "load", "model"))
                own_sites.add_row(*cells, style="" if site["ready"] else "yellow")
        tables = [part for part in (rows, own_sites) if part.row_count]
        show(*tables, "" if tables else "No apps.\n")


def _why(app: Json) -> str:
    unmentioned = app["scheduled"] and app["limit"] != "Schedule"
    return cell(app["reason"]) + (f" A schedule {scheduled_in_words(app['scheduled'])}." if unmentioned else "")


def _site_summary(site: Json) -> Json:
    status, ready = site.get("status", {}), ready_condition(site)
    return {
        "name": site["metadata"]["name"],
        "pool": site["spec"]["poolRef"]["name"],
        "ready": ready["status"] == "True",
        "state": ready["reason"],
        "load": next((c["reason"] for c in status.get("conditions", ()) if c["type"] == "LoadFresh"), None),
        **{key: status.get(key) for key in ("index", "model", "runningJobs", "slots", "readings")},
    }


def _pool_summary(pool: Json) -> Json:
    status, ready = pool.get("status", {}), ready_condition(pool)
    troubles = [c for c in status.get("conditions", ()) if c["type"] in ("Overcommitted", "Logging")]
    return {
        "name": pool["metadata"]["name"],
        "ready": ready["status"] == "True",
        "state": ready["reason"],
        **{key: status.get(key, {}) for key in ("capacity", "allocated", "wanted", "heldByJobs", "wantedByJobs")},
        "problems": [c["message"] for c in [ready] * (ready["status"] != "True") + troubles],
    }


def _headline(pool: Json) -> str:
    amounts = [
        f"{name} {pool['allocated'][name]} of {capacity} allocated, {pool['wanted'][name]} wanted"
        + (f", {pool['heldByJobs'][name]} held by Jobs" if pool["heldByJobs"] else "")
        + (f", {pool['wantedByJobs'][name]} bid for by Jobs" if pool["wantedByJobs"] else "")
        for name, capacity in pool["capacity"].items()
    ]
    return f" ({pool['state']}){': ' if amounts else ''}{'; '.join(amounts)}"
