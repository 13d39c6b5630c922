"""Read our resources from a cluster, for the commands that only look."""

from apportion_controller.cache import api_path
from apportion_controller.kube import ApiError, Json, Kube, unreadable
from apportion_models.specs import API_VERSION

UNSEEN = {
    "type": "Ready",
    "status": "Unknown",
    "reason": "Pending",
    "message": "The operator has not seen this version of the resource. Is it running?",
}


def list_resources(kube: Kube, plural: str, namespace: str | None = None, *, optional: bool = False) -> list[Json]:
    """With `optional`, a list that the user may not read is empty: teams see their apps but not the pools."""
    try:
        return [item for page in kube.pages(api_path(API_VERSION, plural, namespace or "")) for item in page["items"]]
    except ApiError as error:
        if optional and error.status == 403:
            return []
        raise unreadable(plural, error) from error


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
