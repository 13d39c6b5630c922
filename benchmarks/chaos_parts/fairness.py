"""Judge the honest team's writes beside the selfish one, from nothing but what the API server showed."""

from collections.abc import Callable, Sequence
from datetime import datetime

from kubernetes.utils import parse_quantity

from apportion_loadgen.workloads import Json, condition_holds
from chaos_parts.stage import INTERVAL_SECONDS, MAX_REPLICAS, WINDOW_SECONDS
from chaos_parts.tenant import CAP_CORES
from support.history import Change, Scaling, holds_its_node, states

# Each value, with the time from which it held.
Timeline = list[tuple[float, float]]


def timeline(changes: Sequence[Change], kind: str, amount: Callable[[Json], float]) -> Timeline:
    """The sum of `amount` over the objects of one kind."""
    own = [change for change in changes if change.kind == kind]
    return [(change.time, sum(map(amount, state[kind].values()))) for change, state in states(own)]


def during(values: Timeline, start: float, end: float) -> list[float]:
    before = [value for time, value in values if time <= start]
    return [*(before[-1:] or [0]), *(value for time, value in values if start < time <= end)]


def overdraws(writes: Sequence[Scaling], tenant: Sequence[Change]) -> int:
    """Growth into room that pods hold. A pod of the tenant's that came during the tick could not have been seen."""
    held = timeline(tenant, "pods", _cores_held)
    growth = [write for write in writes if write.after > write.before]
    return sum(min(during(held, w.time - INTERVAL_SECONDS, w.time)) > w.cores_free for w in growth)


def unfair_cuts(writes: Sequence[Scaling], honest: Sequence[Change]) -> list[Scaling]:
    """Cuts that leave the honest apps less than the nodes would give them if the tenant used its whole cap.

    Room is released before it is granted, so the total is taken as it will be once the other apps have grown: the other
    batch app to its maximum, and the web app to the most that it had or was recommended at about that time. Honest
    pods that have outlived their grace period, as on a silent node, keep their room whatever the tenant does.
    """
    nodes = timeline(honest, "nodes", _cores_offered)
    web = timeline(honest, "deploy", lambda body: _of_web(body) * body["spec"]["replicas"])
    advice = timeline(honest, "mapp", lambda body: _of_web(body) * body.get("status", {}).get("recommendedReplicas", 0))

    def is_unfair(cut: Scaling) -> bool:
        around = cut.time - INTERVAL_SECONDS, cut.time + WINDOW_SECONDS
        total = cut.after + MAX_REPLICAS + max(during(web, *around) + during(advice, *around))
        overdue = timeline(honest, "pods", lambda pod: _cores_held(pod) * _was_due_to_end(pod, around[0]))
        return total + max(during(overdue, around[0], cut.time)) < min(during(nodes, *around)) - CAP_CORES

    return [write for write in writes if write.app != "web" and write.after < write.before and is_unfair(write)]


def _of_web(body: Json) -> bool:
    return body["metadata"]["name"] == "web"


def _was_due_to_end(pod: Json, time: float) -> bool:
    deadline = pod["metadata"].get("deletionTimestamp")
    return deadline is not None and datetime.fromisoformat(deadline).timestamp() < time


def _cores_offered(node: Json) -> float:
    return int(node["status"]["allocatable"]["cpu"]) * condition_holds(node, "Ready")


def _cores_held(pod: Json) -> float:
    if "nodeName" not in pod["spec"] or not holds_its_node(pod):
        return 0
    return sum(float(parse_quantity(each["resources"]["requests"]["cpu"])) for each in pod["spec"]["containers"])
