"""A decision in words."""

from collections.abc import Sequence

from apportion_models.scaling.decision import Decision, Limit, Share
from apportion_models.scaling.objectives import objective_standings
from apportion_models.specs.app import PAUSED_ANNOTATION, REPLICAS_ANNOTATION


def describe(decision: Decision) -> str:
    """What was decided, on what evidence, and what stood in the way."""
    if (problem := decision.quality.problem) and not decision.controlled:
        return f"Holding at {decision.current}. {problem.message}"
    if decision.app.spec.mode == "Shadow":
        action = f"Shadow: would run {decision.recommended}"
    elif decision.app.write_blocker:
        return f"Holding at {decision.current}. {decision.app.write_blocker.message}"
    elif decision.granted == decision.current:
        action = f"Keeping {decision.current}"
    else:
        direction = "up" if decision.granted > decision.current else "down"
        action = f"Scaling {direction} from {decision.current} to {decision.granted}"
    clauses = [_evidence(decision), describe_limit(decision)]
    if decision.gained and decision.limit is Limit.POOL_CAPACITY and not decision.gained[0].is_job:
        clauses[-1] = f"the pool is full, and the capacity is worth more to {_names(decision.gained)}"
    elif decision.gained:
        clauses.append(f"making room for {_names(decision.gained)}")
    if decision.paid:
        clauses.append(f"room comes from {_names(decision.paid)}")
    if decision.value_scale < 1:
        clauses.append(f"the namespace's maxValuePerHour counts its values at {decision.value_scale:.2g} times")
    return f"{action}: {'; '.join(filter(None, clauses))}."


def _evidence(decision: Decision) -> str:
    if decision.app.pinned_replicas is not None:
        return "" if decision.limit is Limit.PINNED else f"it is pinned to {decision.app.pinned_replicas}"
    if decision.quality.problem:
        return "nothing can be decided from its metrics"
    need = decision.kind.describe_need(decision.app, decision.wanted)
    binding = [each.curve for each in objective_standings(decision) if each.binds]
    return f"{need}; SLACurve {binding[0]} binds" if binding else need


def describe_limit(decision: Decision) -> str:
    return {
        None: "",
        Limit.MIN_REPLICAS: "that is minReplicas",
        Limit.MAX_REPLICAS: "maxReplicas allows no more",
        Limit.SCHEDULE: f"spec.schedules keeps it between {decision.app.min_replicas} and {decision.app.max_replicas}",
        Limit.POOL_CAPACITY: "the pool is full",
        Limit.TENANT_CAP: "the namespace's maxResources allows no more",
        Limit.SCALE_UP_BEHAVIOR: "the limit on scaling up allows no more yet",
        Limit.SCALE_DOWN_BEHAVIOR: "behavior.scaleDown allows no fewer yet",
        Limit.COLLAPSE_GUARD: "traffic has collapsed, and collapseGuard keeps replicas for its return",
        Limit.REPLICAS_DO_NOT_HELP: "more replicas were tried and do not help, so look for a slow dependency",
        Limit.SETTLING: "no scale-down until a whole window of complete data has passed",
        Limit.AWAITING_RELEASE: f"its share is {decision.desired}, once other pods have released the capacity",
        Limit.SUSPENDED: "the pool is suspended",
        Limit.PAUSED: f"the annotation {PAUSED_ANNOTATION} is true",
        Limit.PINNED: f"the annotation {REPLICAS_ANNOTATION} pins it to {decision.app.pinned_replicas}",
        Limit.RESOURCE_QUOTA: f"ResourceQuota {decision.quota} allows no more",
        Limit.PODS_STUCK: "some of its pods get no node or do not turn Ready, so no other app gives way to more",
        Limit.NO_NODE_FITS: "no node has room for another of its pods, and making room would cost more than it adds",
        Limit.PODS_REFUSED: f"its pods cannot be created ({decision.app.workload.refusal})",
    }[decision.limit]


def _names(shares: Sequence[Share]) -> str:
    return ", ".join(share.app for share in shares)
