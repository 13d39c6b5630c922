"""Who races, and the resources that make each of them scale the apps."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from apportion_loadgen.simulator.policies.hpa import STABILISATION_TICKS
from apportion_models.specs import API_VERSION
from apportion_models.units import timestamp
from live_race.case import INTERVAL_SECONDS, Case, Json


@dataclass(frozen=True)
class Contender:
    name: str
    """Also that of its namespace and its pool."""
    cpu_target: float | None = None
    """Of an HPA. Without it, this is Apportion."""
    models: Mapping[str, Json] = field(default_factory=dict)
    """What `train` made for each app."""
    promotes_rejected: bool = False

    def resources(self, case: Case, prometheus_url: str) -> list[Json]:
        if self.cpu_target is None:
            return case.resources(self.name, prometheus_url)
        return [_hpa(self.name, app, self.cpu_target, case.size.pool_pods) for app in case.loads]

    def scaling_model(self, app: str, revision: str) -> Json | None:
        """Simulated pods have no image, so the model takes the revision of the live ones."""
        if (spec := self.models[app].get("spec")) is None:
            return None
        spec = spec | {"trainedOn": spec["trainedOn"] | {"revision": revision}}
        if spec["evidence"]["passed"] or self.promotes_rejected:
            spec["promotedAt"] = timestamp(time.time())
        metadata = {"name": f"{app}-trained", "namespace": self.name}
        return {"apiVersion": API_VERSION, "kind": "ScalingModel", "metadata": metadata, "spec": spec}

    def verdict(self, app: str) -> Json:
        if (spec := self.models[app].get("spec")) is None:
            return {"passedGate": False, "forced": False, "refusal": self.models[app]["refusal"]}
        passed = spec["evidence"]["passed"]
        return {"passedGate": passed, "forced": self.promotes_rejected and not passed, "evidence": spec["evidence"]}


def _hpa(namespace: str, app: str, target: float, max_replicas: int) -> Json:
    def policy(kind: str, value: int) -> Json:
        return {"type": kind, "value": value, "periodSeconds": INTERVAL_SECONDS}

    utilisation = {"type": "Utilization", "averageUtilization": round(100 * target)}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": app},
        "minReplicas": 2,
        "maxReplicas": max_replicas,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": utilisation}}],
        "behavior": {
            "scaleUp": {"policies": [policy("Pods", 4), policy("Percent", 100)]},
            "scaleDown": {
                "stabilizationWindowSeconds": STABILISATION_TICKS * INTERVAL_SECONDS,
                "policies": [policy("Percent", 100)],
            },
        },
    }
    metadata = {"name": app, "namespace": namespace}
    return {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec}
