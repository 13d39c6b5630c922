"""`apportion models` for a pool's RoutingModels."""

from pathlib import Path

from rich.table import Table

from apportion.inputs.resources import StoredModel, find_pool, list_resources, list_routers
from apportion.terminal import print_json, show, table
from apportion_controller.kube.client import Json, Kube
from apportion_controller.kube.model_store import ROUTING_MODELS, ModelStore
from apportion_controller.routing.policy_selection import resting_routing_status
from apportion_models.domain.model_lifecycle import ModelRecord, in_charge
from apportion_models.errors import InputError
from apportion_models.routing.trial import on_trial
from apportion_models.specs.routing import HAND_INDEX, RoutingModelSpec

PIN = ROUTING_MODELS.pin_field


def router_summaries(kube: Kube, pool: str | None) -> list[Json]:
    pools = [find_pool(kube, pool)] if pool else list_resources(kube, "capacitypools", optional=True)
    pins = {found["metadata"]["name"]: found["spec"].get(PIN) for found in pools}
    summaries = []
    for name, models in sorted(list_routers(kube).items()):
        leader = in_charge([model.entry for model in models], pins.get(name))
        summaries += [_summary(m, m.entry is leader, pins.get(name)) for m in models if pool in (None, name)]
    return summaries


def _summary(model: StoredModel[RoutingModelSpec], leads: bool, pinned: str | None) -> Json:
    spec = model.entry.spec
    return {
        "name": model.entry.name,
        "pool": spec.pool_ref.name,
        "learner": spec.learner,
        "phase": model.observed_phase or resting_routing_status(model.entry, leads).phase,
        "inCharge": leads,
        "pinned": pinned == model.entry.name,
        **spec.model_dump(mode="json", by_alias=True, include={"promoted_at", "trained_on", "trial", "verdict"}),
    }


def router_table(summaries: list[Json]) -> Table:
    rows = table("Pool", "Routing model", "Learner", "Phase", ">Gain", "Over", ">Jobs", "Log ends")
    for model in summaries:
        verdict, trained_on = model["verdict"], model["trainedOn"]
        result = (f"{verdict['gain']:+.1%}", verdict["incumbentName"]) if verdict else ("-", "-")
        phase = model["phase"] + ", pinned" * model["pinned"]
        rows.add_row(
            model["pool"], model["name"], model["learner"], phase, *result, str(trained_on["jobs"]), trained_on["end"]
        )
    return rows


def promote(kube: Kube, entry: ModelRecord[RoutingModelSpec], force: bool, as_json: bool) -> None:
    pool = find_pool(kube, entry.spec.pool_ref.name)
    if not force and not entry.spec.passed:
        why = "did not win its trial" if entry.spec.verdict else "has not finished its trial"
        raise InputError(f"RoutingModel {entry.name} {why}. To promote it all the same, add --force.")
    ModelStore(kube, ROUTING_MODELS).promote("", entry.name, _entries(kube, pool))
    _report(kube, pool, f"Promoted {entry.name}.", as_json)


def roll_back(kubeconfig: Path | None, name: str, as_json: bool) -> None:
    """It also ends a trial, since whoever rolls back wants no untried model routing either."""
    kube = Kube(kubeconfig)
    pool = find_pool(kube, name)
    if pinned := pool["spec"].get(PIN):
        raise InputError(f"{name} is pinned to {pinned}. First run: apportion models unpin --pool {name}")
    entries = _entries(kube, pool)
    if not (withdrawn := [entry.name for entry in (in_charge(entries, None), on_trial(entries)) if entry]):
        raise InputError(f"{name} has no RoutingModel to roll back. The hand index routes its Jobs.")
    for model in withdrawn:
        ModelStore(kube, ROUTING_MODELS).roll_back("", model)
    _report(
        kube,
        pool,
        f"Rolled back {' and '.join(withdrawn)}. A later training may try another, unless you pin one.",
        as_json,
    )


def pin(kubeconfig: Path | None, name: str, model: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    pool = find_pool(kube, name)
    names = [*(entry.name for entry in _entries(kube, pool)), HAND_INDEX]
    if model and model not in names:
        raise InputError(f"{name} has no RoutingModel {model}. Name one of: {', '.join(names)}.")
    ModelStore(kube, ROUTING_MODELS).pin("", name, model)
    pool["spec"][PIN] = model
    _report(kube, pool, f"Pinned {name} to {model}." if model else f"Unpinned {name}.", as_json)


def _entries(kube: Kube, pool: Json) -> list[ModelRecord[RoutingModelSpec]]:
    return [model.entry for model in list_routers(kube)[pool["metadata"]["name"]]]


def _report(kube: Kube, pool: Json, done: str, as_json: bool) -> None:
    name, pinned = pool["metadata"]["name"], pool["spec"].get(PIN)
    leader = in_charge(_entries(kube, pool), pinned)
    if as_json:
        print_json({"pool": name, "inCharge": leader and leader.name, "pinnedModel": pinned})
    else:
        router = leader.name if leader else HAND_INDEX
        show(f"{done} Routing the Jobs of {name}{', by its pin' * bool(pinned)}: {router}.")
