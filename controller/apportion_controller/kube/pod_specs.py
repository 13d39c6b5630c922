"""Read what a pod's spec asks of the scheduler: its size, its devices, and the nodes that it may run on."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

from apportion_controller.kube.client import Json
from apportion_controller.kube.metadata import condition_of
from apportion_models.allocation.node_constraints import NodeConstraints, Requirement, Tolerance
from apportion_models.units import Resources, read_resources

Value = TypeVar("Value")


class ClaimReference(NamedTuple):
    """A pod's use of a ResourceClaim."""

    claim: str | None
    """Its name, once it exists."""
    template: str | None
    """The ResourceClaimTemplate from which each pod gets its own. Without one, pods share the claim."""


@lru_cache(maxsize=4096)
def shared(items: tuple[tuple[str, Value], ...]) -> Mapping[str, Value]:
    """The pods of a workload are alike, and can share one copy."""
    return dict(items)


def _amounts(holder: Json, kind: str) -> Counter[str]:
    resources = holder.get("resources") or {}
    # A template may give only limits; the pods made from it then request the same.
    return Counter(read_resources((resources.get("limits") or {}) | (resources.get(kind) or {})))


def pod_size(spec: Json, kind: str = "requests") -> Resources:
    """What the scheduler would reserve for a new pod, or the sum of its limits."""
    return _total(spec, kind, lambda container: _amounts(container, kind))


def cpu_requests(spec: Json) -> Mapping[str, int]:
    """What CPU utilisation is a share of. Unlike the pod's size, it has no overhead and no container that ends."""
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    found = {each.get("name", ""): _amounts(each, "requests")["cpu"] for each in (*spec["containers"], *sidecars)}
    if whole := read_resources((spec.get("resources") or {}).get("requests")).get("cpu"):
        found[""] = whole
    return shared(tuple(found.items()))


def held_size(body: Json) -> Resources:
    """What the scheduler reserves for a pod that may be in the middle of a resize."""
    status = body.get("status", {})
    reports = [*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ())]
    by_name = {report.get("name"): report for report in reports if "resources" in report}
    infeasible = "Infeasible" in (condition_of(body, "PodResizePending").get("reason"), status.get("resize"))

    def held(container: Json) -> Counter[str]:
        if (report := by_name.get(container.get("name"))) is None:
            return _amounts(container, "requests")
        granted = Counter(read_resources(report["resources"].get("requests")))
        granted |= Counter(read_resources(report.get("allocatedResources")))
        return granted if infeasible else granted | _amounts(container, "requests")

    return _total(body["spec"], "requests", held)


def _total(spec: Json, kind: str, amounts: Callable[[Json], Counter[str]]) -> Resources:
    sidecars, while_starting = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += amounts(container)
        else:
            while_starting |= sidecars + amounts(container)
    size = sum(map(amounts, spec["containers"]), sidecars) | while_starting
    # Amounts for the pod as a whole replace its containers'. Its limit stands in for a request that nobody makes.
    whole = spec.get("resources") or {}
    total = read_resources(whole.get("limits")) | size | read_resources(whole.get(kind))
    return shared(tuple((Counter(total) + Counter(read_resources(spec.get("overhead")))).items()))


def claim_references(spec: Json, status: Json) -> tuple[ClaimReference, ...]:
    made = {entry["name"]: entry.get("resourceClaimName") for entry in status.get("resourceClaimStatuses") or ()}
    return tuple(
        ClaimReference(
            entry.get("resourceClaimName") or made.get(entry["name"]), entry.get("resourceClaimTemplateName")
        )
        for entry in spec.get("resourceClaims") or ()
    )


def node_constraints(pod: Json, *, template: bool) -> NodeConstraints:
    """Only in a template is nodeName a wish. In a pod, it is where the scheduler has put it."""
    selector = [Requirement(key, "In", (value,)) for key, value in (pod.get("nodeSelector") or {}).items()]
    if template and pod.get("nodeName"):
        selector.append(Requirement(None, "In", (pod["nodeName"],)))
    required = ((pod.get("affinity") or {}).get("nodeAffinity") or {}).get(
        "requiredDuringSchedulingIgnoredDuringExecution"
    )
    terms = tuple(_term(term) for term in required["nodeSelectorTerms"]) if required else None
    return _shared_constraints(tuple(selector), terms, tuple(map(Tolerance.of, pod.get("tolerations") or ())))


_shared_constraints = lru_cache(maxsize=1024)(NodeConstraints)


def _term(term: Json) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(
            found["key"] if part == "matchExpressions" else None, found["operator"], tuple(found.get("values") or ())
        )
        for part in ("matchExpressions", "matchFields")
        for found in term.get(part) or ()
    )
