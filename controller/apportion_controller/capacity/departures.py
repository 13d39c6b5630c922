"""Foresee which replicas a workload's controller would remove first. We set only the count."""

import math
from collections import Counter
from collections.abc import Sequence

from apportion_controller.kube.pods import Pod


def in_order_of_removal(leads: Sequence[Pod], now: float) -> list[Pod]:
    """A StatefulSet removes its highest ordinal. Every other kind is taken to choose as a ReplicaSet does."""
    if all(pod.owner and pod.owner[0] == "StatefulSet" for pod in leads):
        return sorted(leads, key=lambda pod: (len(pod.name), pod.name), reverse=True)
    on_node = Counter(pod.node for pod in leads)

    def rank(pod: Pod) -> tuple[object, ...]:
        # A ReplicaSet compares ages by their power of two in nanoseconds, and breaks ties by uid.
        age_seconds = now - (pod.created if pod.ready_since is None else pod.ready_since)
        age = int(math.log2(max(age_seconds * 1e9, 1)))
        return pod.placed, pod.ready_since is not None, pod.deletion_cost, -on_node[pod.node], age, pod.uid

    return sorted(leads, key=rank)
