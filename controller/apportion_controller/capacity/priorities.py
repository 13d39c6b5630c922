"""Which pods a new pod may preempt."""

import math

from apportion_controller.kube.cache import Cache
from apportion_controller.kube.pods import Pod

# The scheduler would preempt their pods too, but a node needs its agents, and they come straight back.
_NODE_AGENTS = ("DaemonSet", "Node")


def preempts_below(cache: Cache, pod: Pod) -> float:
    """The priority of a pod or a template, or minus infinity if it preempts nothing."""
    if pod.priority is not None:
        return pod.priority if pod.preempts else -math.inf
    if pod.priority_class:
        found = cache.priority_classes.get("", pod.priority_class)
        return found.value if found and found.preempts else -math.inf
    default = min((found for found in cache.priority_classes.snapshot().values() if found.default), default=None)
    return 0 if default is None else default.value if default.preempts else -math.inf


def is_preemptible(pod: Pod) -> bool:
    return pod.priority is not None and not (pod.owner and pod.owner[0] in _NODE_AGENTS)
