"""`apportion models`: list, promote, pin and roll back."""

from pathlib import Path

from apportion.commands.models import routing
from apportion.inputs.resources import StoredModel, find_resource, key_of, list_models, list_resources, list_routers
from apportion.terminal import print_json, show, table
from apportion_controller.kube.client import Json, Kube
from apportion_controller.kube.model_store import ModelStore
from apportion_controller.scaling.model_selection import resting_status
from apportion_models.domain.model_lifecycle import ModelRecord, in_charge
from apportion_models.errors import InputError
from apportion_models.specs.model import NO_MODEL, Evidence


def gain_share(evidence: Evidence) -> float:
    return round(1 - evidence.candidate.cost_per_hour / evidence.incumbent.cost_per_hour, 4)


def show_models(
    kubeconfig: Path | None, namespace: str | None, app: str | None, pool: str | None, as_json: bool
) -> None:
    kube = Kube(kubeconfig)
    routers = [] if app or namespace else routing.router_summaries(kube, pool)
    apps = (
        [find_resource(kube, "ManagedApp", app, namespace)] if app else list_resources(kube, "managedapps", namespace)
    )
    pins = {
        key_of(found): found["spec"].get("pinnedModel")
        for found in apps
        if pool in (None, found["spec"]["poolRef"]["name"])
    }
    by_app = list_models(kube, apps[0]["metadata"]["namespace"] if app else namespace)
    summaries = []
    for key in sorted(pins if app or pool else by_app):
        leader = in_charge([model.entry for model in by_app[key]], pins.get(key))
        summaries += [_summary(model, model.entry is leader, pins.get(key)) for model in by_app[key]]
    if as_json:
        print_json({"models": summaries, "routingModels": routers})
        return
    rows = table("App", "Model", "Learner", "Phase", ">Gain", "Over", ">Transitions", "Log ends")
    for model in summaries:
        phase = model["phase"] + ", pinned" * model["pinned"]
        facts = (
            f"{model['gainShare']:+.1%}",
            model["evidence"]["incumbentName"],
            str(model["trainedOn"]["transitions"]),
        )
        app_key = f"{model['namespace']}/{model['app']}"
        rows.add_row(app_key, model["name"], model["learner"], phase, *facts, model["trainedOn"]["end"])
    tables = [rows] * bool(summaries) + [routing.router_table(routers)] * bool(routers)
    show(*tables, *["There are no models yet. `apportion train` makes them."] * (not tables))


def _summary(model: StoredModel, leads: bool, pinned: str | None) -> Json:
    resource, spec = model.resource, model.entry.spec
    serves = leads and not model.entry.demotion
    return {
        "namespace": resource.namespace,
        "name": resource.name,
        "app": spec.app_ref.name,
        "learner": spec.learner,
        "phase": (model.observed_phase or "Promoted") if serves else resting_status(model.entry).phase,
        "inCharge": leads,
        "pinned": pinned == resource.name,
        "gainShare": gain_share(spec.evidence),
        **spec.model_dump(mode="json", by_alias=True, include={"promoted_at", "trained_on", "evidence"}),
    }


def promote(kubeconfig: Path | None, namespace: str | None, name: str, force: bool, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    for router in (model.entry for own in list_routers(kube).values() for model in own):
        if router.name == name and not namespace:
            return routing.promote(kube, router, force, as_json)
    model = find_resource(kube, "ScalingModel", name, namespace)
    namespace, name = model["metadata"]["namespace"], model["metadata"]["name"]
    app = find_resource(kube, "ManagedApp", model["spec"]["appRef"]["name"], namespace)
    entries = _entries(kube, app)
    entry = _named(entries, name, app)
    if not force and (entry.demotion or not entry.spec.evidence.passed):
        why = f"was demoted: {entry.demotion}" if entry.demotion else "did not pass the gate"
        raise InputError(f"ScalingModel {name} {why}. To promote it all the same, add --force.")
    ModelStore(kube).promote(namespace, name, entries)
    return _report(kube, app, f"Promoted {name}.", as_json)


def roll_back(kubeconfig: Path | None, namespace: str | None, app_name: str, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    app = find_resource(kube, "ManagedApp", app_name, namespace)
    if pinned := app["spec"].get("pinnedModel"):
        raise InputError(f"{key_of(app)} is pinned to {pinned}. First run: apportion models unpin {key_of(app)}")
    if (leader := in_charge(_entries(kube, app), None)) is None:
        raise InputError(f"{key_of(app)} has no promoted model to roll back. Queueing decides for it.")
    ModelStore(kube).roll_back(app["metadata"]["namespace"], leader.name)
    _report(kube, app, f"Rolled back {leader.name}. A later training may promote another, unless you pin one.", as_json)


def pin(kubeconfig: Path | None, namespace: str | None, app_name: str, name: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    app = find_resource(kube, "ManagedApp", app_name, namespace)
    if name not in (None, NO_MODEL):
        _named(_entries(kube, app), name or "", app)
    ModelStore(kube).pin(app["metadata"]["namespace"], app["metadata"]["name"], name)
    app["spec"]["pinnedModel"] = name
    _report(kube, app, f"Pinned {key_of(app)} to {name}." if name else f"Unpinned {key_of(app)}.", as_json)


def _entries(kube: Kube, app: Json) -> list[ModelRecord]:
    return [model.entry for model in list_models(kube, app["metadata"]["namespace"])[key_of(app)]]


def _named(entries: list[ModelRecord], name: str, app: Json) -> ModelRecord:
    if found := next((entry for entry in entries if entry.name == name), None):
        return found
    names = ", ".join([*(entry.name for entry in entries), NO_MODEL])
    raise InputError(f"{key_of(app)} has no ScalingModel {name}. Name one of: {names}.")


def _report(kube: Kube, app: Json, done: str, as_json: bool) -> None:
    pinned = app["spec"].get("pinnedModel")
    leader = in_charge(_entries(kube, app), pinned)
    if as_json:
        names = {"namespace": app["metadata"]["namespace"], "app": app["metadata"]["name"]}
        print_json(names | {"inCharge": leader and leader.name, "pinnedModel": pinned})
    else:
        show(
            f"{done} In charge of {key_of(app)}{', by its pin' * bool(pinned)}: {leader.name if leader else NO_MODEL}."
        )
