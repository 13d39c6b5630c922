"""What the operator keeps about a pod. Whole pods would fill its memory."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from apportion_controller.kube.client import Json
from apportion_controller.kube.metadata import TargetName, changed_at, condition_of, controller_of, true_since
from apportion_controller.kube.pod_specs import (
    ClaimReference,
    claim_references,
    cpu_requests,
    held_size,
    node_constraints,
    pod_size,
    shared,
)
from apportion_models.allocation.node_constraints import NodeConstraints
from apportion_models.specs.routing import ROUTED_POD_LABEL
from apportion_models.units import Resources, seconds_of

MAX_MESSAGE_CHARACTERS = 300
_REVISION_LABELS = ("pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash")
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod that has not finished, or a template for one, reduced to what it holds and whether it serves."""

    name: str
    owner: TargetName | None
    labels: Mapping[str, str]
    node: str | None
    size: Resources
    created: float
    ready_since: float | None
    restarted: bool
    terminating: bool
    images: str
    limits: Resources = field(default_factory=dict)
    priority_class: str | None = None
    priority: int | None = None
    """None in a template, which only names its class."""
    preempts: bool = True
    constraints: NodeConstraints = field(default_factory=NodeConstraints)
    claims: tuple[ClaimReference, ...] = ()
    uid: str = ""
    revision: str = ""
    """Its controller's hash of the template that it was made from."""
    altered: bool = False
    """Its spec has changed since it was made, as by a resize, so a new pod may be of another size."""
    scheduled: float | None = None
    """When it got a node."""
    unschedulable: str | None = None
    """Why the scheduler finds no node for it. It is None while the scheduler is preempting pods for it."""
    since: float = 0.0
    """When it was deleted, or else when it last became or stopped being Ready, or else when it was made."""
    grace_seconds: float = 0.0
    """How long it may take to end."""
    waiting_reason: str = ""
    """What keeps a container from running, such as ImagePullBackOff."""
    deletion_cost: int = 0
    cpu_requests: Mapping[str, int] = field(default_factory=dict)
    """In millicores, for each container that keeps running. A request for the whole pod has an empty name."""

    @classmethod
    def parse(cls, body: Json) -> Self | None:
        """None for a pod that has finished, since it holds nothing."""
        metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
        if status.get("phase") in ("Succeeded", "Failed"):
            return None
        labels, owner = metadata.get("labels") or {}, controller_of(body)
        if owner and owner[0] == "ReplicaSet" and (revision := labels.get("pod-template-hash")):
            # Ownership, not the selector, which may also match a canary's pods.
            owner = ("Deployment", owner[1].removesuffix(f"-{revision}"))
        containers = status.get("containerStatuses") or ()
        ready_since, created = true_since(body, "Ready"), seconds_of(metadata["creationTimestamp"])
        # The scheduler keeps a nominated pod's room for it, while those that it preempts are leaving.
        node = spec.get("nodeName") or status.get("nominatedNodeName") or None
        scheduled = true_since(body, "PodScheduled")
        if scheduled is None and (spec.get("nodeName") or ready_since is not None):
            scheduled = created
        grace_seconds, deadline = metadata.get("deletionGracePeriodSeconds", 0), metadata.get("deletionTimestamp")
        return cls(
            name=metadata["name"],
            owner=owner,
            labels=shared(tuple(labels.items())),
            node=node and sys.intern(node),
            size=held_size(body),
            created=created,
            ready_since=ready_since,
            restarted=any(container.get("restartCount") for container in containers),
            terminating=deadline is not None,
            images=sys.intern(" ".join(sorted(container.get("image", "") for container in spec["containers"]))),
            limits=pod_size(spec, "limits"),
            priority_class=spec.get("priorityClassName"),
            priority=spec.get("priority", 0),
            preempts=spec.get("preemptionPolicy") != "Never",
            constraints=node_constraints(spec, template=False),
            claims=claim_references(spec, status),
            uid=metadata.get("uid", ""),
            revision=next((sys.intern(labels[key]) for key in _REVISION_LABELS if key in labels), ""),
            altered=metadata.get("generation", 1) > 1,
            scheduled=scheduled,
            unschedulable=None if node or scheduled is not None else _scheduler_message(body),
            since=seconds_of(deadline) - grace_seconds if deadline else changed_at(body, condition_of(body, "Ready")),
            grace_seconds=grace_seconds if deadline else spec.get("terminationGracePeriodSeconds", 30),
            waiting_reason=_waiting_reason(status),
            deletion_cost=int((metadata.get("annotations") or {}).get(_DELETION_COST, 0)),
            cpu_requests=cpu_requests(spec),
        )

    @classmethod
    def of_template(cls, spec: Json) -> Self:
        return cls(
            name="",
            owner=None,
            labels={},
            node=None,
            size=pod_size(spec),
            created=0,
            ready_since=None,
            restarted=False,
            terminating=False,
            images="",
            limits=pod_size(spec, "limits"),
            priority_class=spec.get("priorityClassName"),
            constraints=node_constraints(spec, template=True),
            claims=claim_references(spec, {}),
        )

    @property
    def placed(self) -> bool:
        return self.node is not None or self.scheduled is not None

    @property
    def routed_in(self) -> str | None:
        """The pool that routed its Job. A workload's pods may have the label too, but they count as replicas."""
        return self.labels.get(ROUTED_POD_LABEL) if self.owner is None or self.owner[0] == "Job" else None


def _scheduler_message(body: Json) -> str | None:
    condition = condition_of(body, "PodScheduled")
    if condition.get("status") != "False":
        return None
    return sys.intern(str(condition.get("message") or condition.get("reason", "no reason"))[:MAX_MESSAGE_CHARACTERS])


def _waiting_reason(status: Json) -> str:
    reports = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    waits = (report.get("state", {}).get("waiting", {}).get("reason", "") for report in reports)
    return next(filter(None, waits), "")[:MAX_MESSAGE_CHARACTERS]
