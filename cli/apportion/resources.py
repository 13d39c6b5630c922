"""Read our resources from a cluster, for the commands."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from apportion_controller.cache import api_path
from apportion_controller.kube import ApiError, Json, Kube, unreadable
from apportion_controller.objects import Custom, model_entry, parse_model
from apportion_models.errors import InputError
from apportion_models.learned.succession import Entry
from apportion_models.specs import API_VERSION
from apportion_models.specs.model import ScalingModelSpec

UNSEEN = {
    "type": "Ready",
    "status": "Unknown",
    "reason": "Pending",
    "message": "The operator has not seen this version of the resource. Is it running?",
}


def list_resources(kube: Kube, plural: str, namespace: str | None = None, *, optional: bool = False) -> list[Json]:
    """With `optional`, a list that the user may not read is empty: teams see their apps but not the pools."""
    return list(_items(kube, plural, namespace, optional))


def _items(kube: Kube, plural: str, namespace: str | None, optional: bool = False) -> Iterator[Json]:
    try:
        for page in kube.pages(api_path(API_VERSION, plural, namespace or "")):
            yield from page["items"]
    except ApiError as error:
        if not (optional and error.status == 403):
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


class StoredModel(NamedTuple):
    resource: Custom[ScalingModelSpec]
    entry: Entry
    resource_version: str


ModelsByApp = Mapping[str, list[StoredModel]]


def list_models(kube: Kube, namespace: str | None) -> ModelsByApp:
    """Without their weights, the oldest first. An app with none has an empty list."""
    by_app: defaultdict[str, list[StoredModel]] = defaultdict(list)
    for body in _items(kube, "scalingmodels", namespace):
        if entry := model_entry(resource := parse_model(body)):
            model = StoredModel(resource, entry, body["metadata"]["resourceVersion"])
            insort(by_app[f"{resource.namespace}/{entry.spec.app_ref.name}"], model, key=lambda m: m.entry.trained)
    return by_app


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
        "limit": status.get("decision", {}).get("limit"),
        "reason": ready["message"] if ready is UNSEEN else status.get("reason"),
    }
