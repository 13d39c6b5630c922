"""Find the pods of each workload: all that it owns at any remove, and any others that its selector picks."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.metadata import TargetName
from apportion_controller.kube.pods import Pod
from apportion_models.specs.base import LabelSelector

# Owner references can form a loop. The longest real chain, from a LeaderWorkerSet's worker, has four links.
MAX_OWNERS = 8


class WorkloadPods(NamedTuple):
    """The pods of one workload. Most workloads have only the first kind."""

    leads: list[Pod]
    """One for each replica. They are the pods that its metrics are expected from."""
    followers: Mapping[str, list[Pod]]
    """By the lead that owns them."""
    others: list[Pod]
    """Those of no one replica, such as a preview or a head node."""

    @property
    def every(self) -> list[Pod]:
        if not (self.followers or self.others):
            return self.leads
        return [*self.leads, *(pod for pods in self.followers.values() for pod in pods), *self.others]

    def of_replica(self, lead: Pod) -> list[Pod]:
        return [lead, *self.followers.get(lead.name, ())]


class Ownership:
    """Gives each pod to the nearest of its owners that a ManagedApp names, so that no pod counts twice."""

    def __init__(self, cache: Cache, pods: Mapping[Key, Pod], managed: Collection[tuple[str, TargetName]]) -> None:
        self._cache = cache
        by_owner: defaultdict[tuple[str, TargetName | None], list[Pod]] = defaultdict(list)
        for (namespace, _), pod in pods.items():
            by_owner[namespace, pod.owner].append(pod)
        self._owned: defaultdict[tuple[str, TargetName | None], list[Pod]] = defaultdict(list)
        for (namespace, owner), alike in by_owner.items():
            chain = self._chain(namespace, owner)
            nearest = (
                owner if (namespace, owner) in managed else next((o for o in chain if (namespace, o) in managed), None)
            )
            self._owned[namespace, nearest] += alike

    def pods_of(self, namespace: str, target: TargetName, selector: LabelSelector | None) -> WorkloadPods:
        """Only a custom kind has a selector here, and only while its scale subresource can be read."""
        owned = self._owned[namespace, target]
        if selector is None and all(pod.owner == target for pod in owned):
            return WorkloadPods(owned, {}, [])
        unowned = self._owned[namespace, None]
        pods = {
            pod.name: pod for pod in (*owned, *(pod for pod in unowned if selector and selector.matches(pod.labels)))
        }
        unowned[:] = [pod for pod in unowned if pod.name not in pods]
        found = WorkloadPods([], defaultdict(list), [])
        for pod in pods.values():
            above = [name for kind, name in self._chain(namespace, pod.owner) if kind == "Pod" and name in pods]
            if above:
                found.followers[above[-1]].append(pod)
            else:
                (found.leads if selector is None or selector.matches(pod.labels) else found.others).append(pod)
        return found

    def unowned(self, namespace: str) -> list[Pod]:
        return self._owned[namespace, None]

    def _chain(self, namespace: str, owner: TargetName | None) -> Iterator[TargetName]:
        """This owner, its owner, and so on, as far as the cache knows them."""
        cache = self._cache
        for _ in range(MAX_OWNERS):
            if owner is None:
                return
            yield owner
            kind, name = owner
            if kind == "ReplicaSet":
                owner = cache.replica_set_owners.get(namespace, name)
            else:
                table = cache.pods if kind == "Pod" else cache.workloads.get(("apps/v1", kind))
                found = table.get(namespace, name) if table else None
                owner = found.owner if found else None
