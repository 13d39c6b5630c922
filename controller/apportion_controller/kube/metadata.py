"""Read what every Kubernetes object has."""

from apportion_controller.kube.client import Json
from apportion_models.units import seconds_of

# A workload within its namespace: kind and name.
TargetName = tuple[str, str]


def true_since(body: Json, condition_type: str) -> float | None:
    for condition in body.get("status", {}).get("conditions") or ():
        if condition["type"] == condition_type and condition["status"] == "True":
            return seconds_of(condition.get("lastTransitionTime") or body["metadata"]["creationTimestamp"])
    return None
