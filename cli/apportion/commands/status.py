"""`apportion status`: who has what."""

from pathlib import Path

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from apportion.inputs.ages import ClusterTime, ago
from apportion.inputs.app_story import dated_summary
from apportion.inputs.liveness import Operators
from apportion.inputs.resources import list_resources, no_such_pool, ready_condition, scheduled_in_words
from apportion.terminal import cell, console, print_json, show, table
from apportion_controller.kube.client import Json, Kube

# In a narrower terminal the reasons go below the table, since their column would be a few letters wide.
WIDE_COLUMNS = 150


def show_status(kubeconfig: Path | None, pool: str | None, namespace: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    found_pools = list_resources(kube, "capacitypools", optional=bool(namespace))
    by_name = {found["metadata"]["name"]: found for found in found_pools}
    found_apps = list_resources(kube, "managedapps", namespace)
    names = sorted({*by_name, *map(_pool_of, found_apps)})
    if pool is not None:
        if pool not in names:
            raise no_such_pool(pool, names)
        names = [pool]
    found_sites = list_resources(kube, "placementsites", optional=True)
    operators = Operators.read(kube)
    times = {name: operators.clock(by_name.get(name)) for name in names}
    alive = {
        name: operators.liveness(by_name.get(name), [app for app in found_apps if _pool_of(app) == name])
        for name in names
    }
    time = ClusterTime(operators.now)
    pools: dict[str, Json] = {
        name: _pool_summary(by_name[name], time) | {"operator": alive[name].as_json()}
        for name in names
        if name in by_name
    }
    apps = [dated_summary(app, times[name], alive[name]) for app in found_apps if (name := _pool_of(app)) in names]
    sites = [_site_summary(site, time) for site in found_sites if pool in (None, _pool_of(site))]
    if as_json:
        print_json({"pools": list(pools.values()), "apps": apps, "sites": sites})
        return

    if not names:
        show("There are no CapacityPools or ManagedApps yet.")
    for name in names:
        summary = pools.get(name)
        show(Text(f"Pool {name}{_headline(summary) if summary else ''}", style="bold"), alive[name].as_text())
        if summary and summary["statusAgeSeconds"] is not None:
            show(f"The pool's figures last changed {ago(summary['statusAgeSeconds'])}.")
        for problem in summary["problems"] if summary else ():
            dated = problem if alive[name].state == "Running" else f'The operator said then: "{problem}"'
            show(Text(dated, style="yellow"))
        parts = _apps([app for app in apps if app["pool"] == name])
        parts += _sites([site for site in sites if site["pool"] == name])
        show(*parts, "" if parts else "No apps.\n")


def _pool_of(resource: Json) -> str:
    return str(resource["spec"]["poolRef"]["name"])


def _apps(apps: list[Json]) -> list[RenderableType]:
    wide = console().width >= WIDE_COLUMNS
    rows = table("App", "Work", "State", ">Current", ">Desired", ">Recommended", "Updated", *["Why"] * wide)
    reasons: list[RenderableType] = []
    for app in apps:
        key, style = f"{app['namespace']}/{app['name']}", "" if app["ready"] else "yellow"
        counts = [cell(app[f"{count}Replicas"]) for count in ("current", "desired", "recommended")]
        rows.add_row(key, cell(app["workKind"]), app["state"], *counts, _updated(app), *[_why(app)] * wide, style=style)
        reasons += [Text(key, style=style), Padding(_why(app), (0, 0, 0, 2))]
    for column in rows.columns[:-1] if wide else ():
        column.no_wrap = True
    return ["", rows, *([] if wide else ["", *reasons])] if apps else []


def _sites(sites: list[Json]) -> list[RenderableType]:
    rows = table("Site", "State", ">Index", ">Jobs", ">Slots", "Load", "Model", "Updated")
    for site in sites:
        cells = (cell(site[key]) for key in ("name", "state", "index", "runningJobs", "slots", "load", "model"))
        rows.add_row(*cells, _updated(site), style="" if site["ready"] else "yellow")
    return ["", rows] if sites else []


def _updated(summary: Json) -> str:
    return "-" if summary["statusAgeSeconds"] is None else ago(summary["statusAgeSeconds"], short=True)


def _why(app: Json) -> str:
    if not app["scheduled"] or app["limit"] == "Schedule":
        return cell(app["summary"])
    limits = scheduled_in_words(app["scheduled"], past=app["operator"]["state"] != "Running")
    return f"{cell(app['summary'])} A schedule {limits}."


def _site_summary(site: Json, time: ClusterTime) -> Json:
    status, ready = site.get("status", {}), ready_condition(site)
    return {
        "name": site["metadata"]["name"],
        "pool": site["spec"]["poolRef"]["name"],
        "ready": ready["status"] == "True",
        "state": ready["reason"],
        "load": next((c["reason"] for c in status.get("conditions", ()) if c["type"] == "LoadFresh"), None),
        **{key: status.get(key) for key in ("index", "model", "runningJobs", "slots", "readings")},
        "statusAgeSeconds": time.status_age(site),
    }


def _pool_summary(pool: Json, time: ClusterTime) -> Json:
    status, ready = pool.get("status", {}), ready_condition(pool)
    troubles = [c for c in status.get("conditions", ()) if c["type"] in ("Overcommitted", "Logging")]
    return {
        "name": pool["metadata"]["name"],
        "ready": ready["status"] == "True",
        "state": ready["reason"],
        **{key: status.get(key, {}) for key in ("capacity", "allocated", "wanted", "heldByJobs", "wantedByJobs")},
        "problems": [c["message"] for c in [ready] * (ready["status"] != "True") + troubles],
        "statusAgeSeconds": time.status_age(pool),
    }


def _headline(pool: Json) -> str:
    amounts = [
        f"{name} {pool['allocated'][name]} of {capacity} allocated, {pool['wanted'][name]} wanted"
        + (f", {pool['heldByJobs'][name]} held by Jobs" if pool["heldByJobs"] else "")
        + (f", {pool['wantedByJobs'][name]} bid for by Jobs" if pool["wantedByJobs"] else "")
        for name, capacity in pool["capacity"].items()
    ]
    return f" ({pool['state']}){': ' if amounts else ''}{'; '.join(amounts)}"
