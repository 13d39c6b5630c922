"""What the operator keeps about workloads, and about the other autoscalers that may scale them."""

import re
from dataclasses import dataclass
from typing import Self

from apportion_controller.kube.client import FIELD_MANAGER, Json
from apportion_controller.kube.metadata import TargetName, controller_of
from apportion_controller.kube.pods import MAX_MESSAGE_CHARACTERS, Pod


@dataclass(frozen=True, slots=True)
class Scalable:
    """A Deployment or a StatefulSet, reduced to its count and its pod template."""

    replicas: int
    template: Pod
    writer: str
    refusal: str | None
    knative_revision: str | None
    owner: TargetName | None = None
    count_is_ours: bool = False
    """Apportion set the count that it has."""

    @classmethod
    def parse(cls, body: Json) -> Self:
        conditions = body.get("status", {}).get("conditions") or ()
        refusal = next((c.get("message", "") for c in conditions if c.get("reason") == "FailedCreate"), None)
        # Each attempt names another pod, and a message that changes is written.
        refusal = refusal and re.sub(r'^pods "[^"]*" is ', "", refusal)[:MAX_MESSAGE_CHARACTERS]
        return cls(
            replicas=body["spec"].get("replicas", 0),
            template=Pod.of_template(body["spec"]["template"]["spec"]),
            writer=replicas_writer(body),
            refusal=refusal,
            knative_revision=_knative_revision(body),
            owner=controller_of(body),
            count_is_ours=_count_is_ours(body),
        )


def parse_replica_set(body: Json) -> TargetName | None:
    """Its owner, such as an Argo Rollout. Most belong to Deployments, which a pod's own labels lead to."""
    owner = controller_of(body)
    return None if owner is None or owner[0] == "Deployment" else owner


def _knative_revision(body: Json) -> str | None:
    """A Revision cannot be Ready without an autoscaler, and the usual one has no HPA to be known by."""
    owners = body["metadata"].get("ownerReferences") or ()
    return next((owner["name"] for owner in owners if owner["apiVersion"].startswith("serving.knative.dev/")), None)


def _replicas_owners(body: Json) -> list[Json]:
    entries = body["metadata"].get("managedFields") or ()
    return [entry for entry in entries if "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})]


def _count_is_ours(body: Json) -> bool:
    """The API server takes spec.replicas from us as soon as anyone else changes it."""
    return [entry.get("manager") for entry in _replicas_owners(body)] == [FIELD_MANAGER]


def replicas_writer(body: Json) -> str:
    """Who else owns spec.replicas."""
    owners = [entry for entry in _replicas_owners(body) if entry.get("manager") != FIELD_MANAGER]
    return str(max(owners, key=lambda entry: entry.get("time", "")).get("manager", "")) if owners else ""


@dataclass(frozen=True, slots=True)
class Autoscaler:
    """A HorizontalPodAutoscaler or a ScaledObject, of which it matters only which workload it scales."""

    target: TargetName
    title: str

    @classmethod
    def parse(cls, body: Json) -> Self:
        title = f"HorizontalPodAutoscaler {body['metadata']['name']}"
        for owner in body["metadata"].get("ownerReferences") or ():  # KEDA scales through an HPA of its own.
            title += f" (of {owner['kind']} {owner['name']})"
        target = body["spec"]["scaleTargetRef"]
        return cls((target["kind"], target["name"]), title)

    @classmethod
    def parse_scaled_object(cls, body: Json) -> Self:
        """KEDA deletes its HPA while it is paused, and a workload that someone has frozen is still not ours."""
        target = body["spec"]["scaleTargetRef"]
        return cls((target.get("kind") or "Deployment", target["name"]), f"ScaledObject {body['metadata']['name']}")
