"""Read what every Kubernetes object has."""

from apportion_controller.kube.client import Json
from apportion_models.units import seconds_of

# A workload within its namespace: kind and name.
TargetName = tuple[str, str]


def condition_of(body: Json, condition_type: str) -> Json:
    """It is empty if the object has no such condition."""
    return next((c for c in body.get("status", {}).get("conditions") or () if c["type"] == condition_type), {})


def changed_at(body: Json, condition: Json) -> float:
    return seconds_of(condition.get("lastTransitionTime") or body["metadata"]["creationTimestamp"])


def true_since(body: Json, condition_type: str) -> float | None:
    condition = condition_of(body, condition_type)
    return changed_at(body, condition) if condition.get("status") == "True" else None


def controller_of(body: Json) -> TargetName | None:
    owners = body["metadata"].get("ownerReferences") or ()
    return next(((owner["kind"], owner["name"]) for owner in owners if owner.get("controller")), None)
