"""Which pods a new pod may preempt."""

import math

from apportion_controller.kube.cache import Cache
from apportion_controller.kube.nodes import PriorityClass
from apportion_controller.kube.pods import Pod

# The scheduler would preempt their pods too, but a node needs its agents, and they come straight back.
_NODE_AGENTS = ("DaemonSet", "Node")
_NO_CLASS = PriorityClass(0, preempts=True, default=True)
_UNKNOWN_CLASS = PriorityClass(0, preempts=False, default=False)


def priority_of(cache: Cache, pod: Pod) -> PriorityClass:
    """A pod carries its priority. A template gets that of the class that it names, or of the default class."""
    if pod.priority is not None:
        return PriorityClass(pod.priority, pod.preempts, default=False)
    if pod.priority_class:
        return cache.priority_classes.get("", pod.priority_class) or _UNKNOWN_CLASS
    return min((found for found in cache.priority_classes.snapshot().values() if found.default), default=_NO_CLASS)


def preempts_below(cache: Cache, pod: Pod) -> float:
    priority = priority_of(cache, pod)
    return priority.value if priority.preempts else -math.inf


def is_preemptible(pod: Pod) -> bool:
    return pod.priority is not None and not (pod.owner and pod.owner[0] in _NODE_AGENTS)
