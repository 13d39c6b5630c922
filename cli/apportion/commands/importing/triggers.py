"""One of the things that an autoscaler scales on, and the demand that a CPU or Prometheus trigger stands for."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from apportion.commands.importing.notes import Notes, Topic
from apportion_models.kinds.promql import SELECTOR_PATTERN, Matcher, selector
from apportion_models.specs.app import ScaleTargetRef
from apportion_models.units import parse_amount

_READY_REPLICAS = {
    "Deployment": "kube_deployment_status_replicas_ready",
    "StatefulSet": "kube_statefulset_status_replicas_ready",
}


class Unconvertible(Exception):
    """Says why a trigger has no counterpart. It never quotes a setting, since that may hold a password."""


@dataclass
class Trigger:
    """In KEDA's terms, into which an HPA's metrics are put too."""

    type: str
    title: str
    settings: Mapping[str, str] = field(default_factory=dict)
    metric_type: str = ""
    signal: str = ""
    """The metric's name or the query."""
    used: set[str] = field(default_factory=set)
    """The settings that were asked for."""

    @property
    def wakes(self) -> bool:
        """Whether it can start an app that has no pods."""
        return self.type not in ("cpu", "memory")

    def get(self, key: str) -> str:
        self.used.add(key)
        return self.settings.get(key, "")

    def require(self, key: str) -> str:
        if value := self.get(key):
            return value
        if f"{key}FromEnv" in self.settings:
            raise Unconvertible(f"its {key} is in an environment variable whose value is not in the manifests")
        raise Unconvertible(f"it has no {key}")

    def number(self, key: str) -> float:
        try:
            value = float(self.require(key))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise Unconvertible(f"its {key} is not a number from 0 up")
        return int(value) if value == int(value) else value

    def is_on(self, key: str) -> bool:
        return self.get(key).lower() in ("true", "t", "1")


def cpu_metrics(trigger: Trigger) -> dict[str, Any]:
    if (trigger.get("type") or trigger.metric_type) == "AverageValue":
        try:
            demand = {"cpuPerReplica": parse_amount("cpu", trigger.require("value")) / 1000}
        except ValueError:
            raise Unconvertible("its value is not an amount of CPU") from None
    else:
        demand = {"cpuUtilization": trigger.number("value")}
    container = trigger.get("containerName")
    return {"demand": demand} | ({"matchLabels": {"container": container}} if container else {})


def query_metrics(trigger: Trigger, namespace: str | None, target: ScaleTargetRef, notes: Notes) -> dict[str, Any]:
    query, per_replica = trigger.require("query"), trigger.number("threshold")
    if re.fullmatch(SELECTOR_PATTERN, query):
        notes.add(Topic.NEXT, "The query must return one series. If each pod has its own, put it in sum().")
    if trigger.metric_type == "Value":
        query = _times_ready_replicas(query, namespace, target)
        notes.add(
            Topic.ASSUMED,
            "With metricType: Value the threshold is for the query as it is, so the demand is the query times the "
            "Ready replicas. Those are read from kube-state-metrics.",
        )
    notes.add(Topic.ASSUMED, "The pool's Prometheus answers the query, whichever server the trigger names.")
    metrics = {"demand": {"query": query, "perReplica": per_replica}}
    if trigger.is_on("ignoreNullValues"):
        return metrics | {"whenEmpty": "Idle"}
    if not trigger.get("ignoreNullValues"):
        notes.add(
            Topic.CHANGED,
            "While the query has no series, the app keeps its replicas. KEDA takes that for 0: "
            "set metrics.whenEmpty to Idle to do the same.",
        )
    return metrics


def _times_ready_replicas(query: str, namespace: str | None, target: ScaleTargetRef) -> str:
    why = "with metricType: Value, the query must be multiplied by the app's replicas"
    if target.api_version != "apps/v1" or target.kind not in _READY_REPLICAS:
        raise Unconvertible(f"{why}, and no metric is known for those of this kind of workload")
    if namespace is None:
        raise Unconvertible(f"{why}, which needs its namespace. Give -n")
    labels = [Matcher("namespace", namespace, "="), Matcher(target.kind.lower(), target.name, "=")]
    ready, end_of_comment = selector(_READY_REPLICAS[target.kind], labels), "\n" * ("#" in query)
    return f"({query}{end_of_comment}) * scalar(clamp_min(max({ready}), 1))"
