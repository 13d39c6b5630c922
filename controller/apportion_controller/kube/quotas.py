"""What each ResourceQuota leaves for a pool's apps. Replicas beyond that would only waste their share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from apportion_controller.kube.client import Json
from apportion_controller.kube.pods import Pod
from apportion_models.domain.observation import Quota, Workload
from apportion_models.specs.base import LabelRequirement
from apportion_models.units import read_amount

_PLAIN = ("cpu", "memory", "ephemeral-storage")
_DEVICES = ".deviceclass.resource.k8s.io/devices"
# The pods of a Deployment or a StatefulSet have no deadline, and those that we scale have requests.
_ALWAYS_IN_SCOPE = ("NotTerminating", "NotBestEffort")


def _measure(key: str) -> tuple[str, str] | None:
    """For a key of a quota that counts pods: whether by requests, limits or number, and of which resource."""
    if key in ("pods", "count/pods"):
        return "pods", ""
    if key in _PLAIN or key.startswith("hugepages-") or key.endswith(_DEVICES):
        return "requests", key.removesuffix(_DEVICES)
    kind, _, resource = key.partition(".")
    return (kind, resource) if kind in ("requests", "limits") and resource != "storage" else None


@dataclass(frozen=True, slots=True)
class ResourceQuota:
    """The limits of a ResourceQuota that bear on pods."""

    amounts: Mapping[str, tuple[int, int]]
    """By key: the limit, and what is used."""
    priority_classes: tuple[LabelRequirement, ...]

    @classmethod
    def parse(cls, body: Json) -> Self | None:
        """None for one whose scope rules out our pods, or cannot be judged."""
        spec, used = body.get("spec") or {}, body.get("status", {}).get("used") or {}
        scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or ()]
        scopes += (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
        narrowing = [scope for scope in scopes if scope["scopeName"] not in _ALWAYS_IN_SCOPE]
        if any(scope["scopeName"] != "PriorityClass" for scope in narrowing):
            return None
        amounts = {
            key: (read_amount(measure[1], hard), read_amount(measure[1], used[key]))
            for key, hard in (spec.get("hard") or {}).items()
            if (measure := _measure(key)) and key in used
        }
        classes = (
            LabelRequirement.model_construct(key="", operator=s["operator"], values=s.get("values")) for s in narrowing
        )
        return cls(amounts, tuple(classes))

    def covers(self, pod: Pod) -> bool:
        return all(
            rule.matches({"": pod.priority_class} if pod.priority_class else {}) for rule in self.priority_classes
        )


def _size(key: str, pod: Pod) -> int:
    kind, resource = _measure(key) or ("", "")
    return 1 if kind == "pods" else (pod.size if kind == "requests" else pod.limits).get(resource, 0)


class QuotaWatch:
    """Works out each app's part of its namespace's quotas, and remembers what others used in the last tick."""

    def __init__(self) -> None:
        self._used_by_others: dict[tuple[str, str, str], int] = {}

    def shares(
        self,
        quotas: Mapping[tuple[str, str], ResourceQuota],
        apps: Sequence[tuple[str, Workload, Sequence[Pod], Pod | None]],
    ) -> list[tuple[Quota, ...]]:
        """Each app is its namespace, its workload, its pods, and a pod like those that it would add."""
        by_namespace, limited = defaultdict(list), {namespace for namespace, _ in quotas}
        for row, (namespace, workload, pods, sample) in enumerate(apps):
            if sample and namespace in limited:
                by_namespace[namespace].append((row, workload, pods, sample))
        shares: list[tuple[Quota, ...]] = [()] * len(apps)
        before, self._used_by_others = self._used_by_others, {}
        for (namespace, name), quota in sorted(quotas.items()):
            covered = [entry for entry in by_namespace[namespace] if quota.covers(entry[-1])]
            for key, (hard, used) in quota.amounts.items() if covered else ():
                sizes = [(_size(key, pod), pod.terminating) for _, _, pods, _ in covered for pod in pods]
                others = self._used_by_others[namespace, name, key] = max(used - sum(size for size, _ in sizes), 0)
                # A quota's status and the pods arrive by different watches, so ours may briefly count as others'.
                # One reading is enough to stop growth, but a count is lowered only when two agree.
                asked = sum(_size(key, sample) * workload.replicas for _, workload, _, sample in covered)
                declared = min(asked, hard - before.get((namespace, name, key), 0))
                # A quota that is lowered evicts nothing, and neither do we.
                limit = max(hard - others, declared, sum(size for size, terminating in sizes if not terminating))
                for row, workload, _, sample in covered:
                    if size := _size(key, sample):
                        occupied = size * (max(workload.live, workload.replicas) + workload.terminating)
                        shares[row] += (Quota(f"{name} ({key})", limit, size, occupied),)
        return shares
