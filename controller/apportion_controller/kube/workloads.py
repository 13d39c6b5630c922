"""What the operator keeps about workloads, and about the other autoscalers that may scale them."""

import re
from dataclasses import dataclass
from typing import Self

from apportion_controller.kube.client import FIELD_MANAGER, Json
from apportion_controller.kube.metadata import TargetName
from apportion_controller.kube.pods import Pod, pod_size

MAX_REFUSAL_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class Scalable:
    """A Deployment or a StatefulSet, reduced to its count and its pod template."""

    replicas: int
    template: Pod
    writer: str
    refusal: str | None
    knative_revision: str | None

    @classmethod
    def parse(cls, body: Json) -> Self:
        spec = body["spec"]["template"]["spec"]
        size, limits = pod_size(spec), pod_size(spec, "limits")
        template = Pod("", None, {}, None, size, 0, None, False, False, "", limits, spec.get("priorityClassName"))
        conditions = body.get("status", {}).get("conditions") or ()
        refusal = next((c.get("message", "") for c in conditions if c.get("reason") == "FailedCreate"), None)
        # Each attempt names another pod, and a message that changes is written.
        refusal = refusal and re.sub(r'^pods "[^"]*" is ', "", refusal)[:MAX_REFUSAL_CHARACTERS]
        return cls(body["spec"].get("replicas", 0), template, replicas_writer(body), refusal, _knative_revision(body))


def _knative_revision(body: Json) -> str | None:
    """A Revision cannot be Ready without an autoscaler, and the usual one has no HPA to be known by."""
    owners = body["metadata"].get("ownerReferences") or ()
    return next((owner["name"] for owner in owners if owner["apiVersion"].startswith("serving.knative.dev/")), None)


def replicas_writer(body: Json) -> str:
    """Who else owns spec.replicas."""
    entries = body["metadata"].get("managedFields") or ()
    owners = [
        e
        for e in entries
        if "f:replicas" in e.get("fieldsV1", {}).get("f:spec", {}) and e.get("manager") != FIELD_MANAGER
    ]
    return str(max(owners, key=lambda entry: entry.get("time", "")).get("manager", "")) if owners else ""


@dataclass(frozen=True, slots=True)
class Autoscaler:
    """A HorizontalPodAutoscaler, of which it matters only which workload it scales."""

    target: TargetName
    title: str

    @classmethod
    def parse(cls, body: Json) -> Self:
        title = f"HorizontalPodAutoscaler {body['metadata']['name']}"
        for owner in body["metadata"].get("ownerReferences") or ():  # KEDA scales through an HPA of its own.
            title += f" (of {owner['kind']} {owner['name']})"
        target = body["spec"]["scaleTargetRef"]
        return cls((target["kind"], target["name"]), title)
