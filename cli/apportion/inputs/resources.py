"""Read our resources from a cluster, for the commands."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic

from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Json, Kube, unreadable
from apportion_controller.kube.objects import Custom, model_record, parse_model
from apportion_models.domain.model_lifecycle import Model, ModelRecord
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION
from apportion_models.specs.routing import RoutingModelSpec

UNSEEN = {
    "type": "Ready",
    "status": "Unknown",
    "reason": "Pending",
    "message": "The operator has not seen this version of the resource. Is it running?",
}


def list_resources(kube: Kube, plural: str, namespace: str | None = None, *, optional: bool = False) -> list[Json]:
    """With `optional`, a list that cannot be had is empty: teams see no pools, and older installs lack kinds."""
    return list(_items(kube, plural, namespace, optional))


def _items(kube: Kube, plural: str, namespace: str | None, optional: bool = False) -> Iterator[Json]:
    return items_of(kube, "batch/v1" if plural == "jobs" else API_VERSION, plural, namespace or "", optional)


def items_of(
    kube: Kube, api_version: str, plural: str, namespace: str, optional: bool, label: str = ""
) -> Iterator[Json]:
    """With `label`, only the objects that have it."""
    try:
        for page in kube.pages(api_path(api_version, plural, namespace), {"labelSelector": label} if label else {}):
            yield from page["items"]
    except ApiError as error:
        if not (optional and error.status in (403, 404)):
            raise unreadable(plural, error) from error


def find_resource(kube: Kube, kind: str, name: str, namespace: str | None) -> Json:
    """By NAME or NAMESPACE/NAME."""
    if "/" in name:
        namespace, _, name = name.partition("/")
    found = {key_of(resource): resource for resource in list_resources(kube, f"{kind.lower()}s", namespace)}
    matches = [key for key in found if key.partition("/")[2] == name]
    if len(matches) > 1:
        raise InputError(f"Several {kind}s are called {name}. Name one of: {', '.join(matches)}.")
    if not matches:
        where = f" in namespace {namespace}" if namespace else ""
        raise InputError(f"There is no {kind} {name}{where}. Found: {', '.join(list(found)[:20]) or 'none'}.")
    return found[matches[0]]


def key_of(resource: Json) -> str:
    return f"{resource['metadata']['namespace']}/{resource['metadata']['name']}"


def find_pool(kube: Kube, name: str) -> Json:
    pools = {pool["metadata"]["name"]: pool for pool in list_resources(kube, "capacitypools")}
    if name not in pools:
        raise no_such_pool(name, pools)
    return pools[name]


def no_such_pool(name: str, pools: Iterable[str]) -> InputError:
    return InputError(f"There is no CapacityPool {name}. The pools are: {', '.join(pools) or 'none'}.")


@dataclass(frozen=True)
class StoredModel(Generic[Model]):
    resource: Custom[Model]
    entry: ModelRecord[Model]
    resource_version: str

    @property
    def observed_phase(self) -> str | None:
        """Only the operator knows whether a model can be served."""
        status = self.resource.status
        return status.get("phase") if status.get("observedGeneration") == self.resource.generation else None


ModelsByApp = Mapping[str, list[StoredModel]]


def list_models(kube: Kube, namespace: str | None) -> ModelsByApp:
    """Without their weights, the oldest first. An app with none has an empty list."""
    by_app: defaultdict[str, list[StoredModel]] = defaultdict(list)
    for body in _items(kube, "scalingmodels", namespace):
        if entry := model_record(resource := parse_model(body)):
            model = StoredModel(resource, entry, body["metadata"]["resourceVersion"])
            insort(by_app[f"{resource.namespace}/{entry.spec.app_ref.name}"], model, key=lambda m: m.entry.trained)
    return by_app


def list_routers(kube: Kube) -> Mapping[str, list[StoredModel[RoutingModelSpec]]]:
    """By pool, the oldest first."""
    by_pool: defaultdict[str, list[StoredModel[RoutingModelSpec]]] = defaultdict(list)
    for body in _items(kube, "routingmodels", None, optional=True):
        if spec := (resource := Custom.parse(RoutingModelSpec, body)).spec:
            model = StoredModel(resource, ModelRecord(resource.name, spec), body["metadata"]["resourceVersion"])
            insort(by_pool[spec.pool_ref.name], model, key=lambda m: m.entry.trained)
    return by_pool


def ready_condition(resource: Json) -> Json:
    status = resource.get("status", {})
    if status.get("observedGeneration") != resource["metadata"]["generation"]:
        return UNSEEN
    return next((c for c in status.get("conditions", ()) if c["type"] == "Ready"), UNSEEN)


def app_summary(app: Json) -> Json:
    """The keys of `status --json` and `explain --json`."""
    spec, status, ready = app["spec"], app.get("status", {}), ready_condition(app)
    return {
        "namespace": app["metadata"]["namespace"],
        "name": app["metadata"]["name"],
        "pool": spec["poolRef"]["name"],
        "mode": spec["mode"],
        "ready": ready["status"] == "True",
        "state": ready["reason"],
        **{key: status.get(key) for key in ("currentReplicas", "desiredReplicas", "recommendedReplicas", "readings")},
        **{key: status.get(key) for key in ("workKind", "scheduled")},
        "limit": status.get("decision", {}).get("limit"),
        "reason": ready["message"] if ready is UNSEEN else status.get("reason"),
    }


def scheduled_in_words(limits: Json, *, past: bool) -> str:
    """What a schedule does to an app, from its `status.scheduled`."""
    fewest, most = limits["minReplicas"], limits["maxReplicas"]
    keeps, closes = ("kept", "closed") if past else ("keeps", "closes")
    if fewest < most:
        return f"{keeps} it between {fewest} and {most}"
    return f"{keeps} it at {most}" if most else f"{closes} it"
