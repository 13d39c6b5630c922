"""What one more replica of a workload would take."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from apportion_controller.capacity.ownership import WorkloadPods
from apportion_controller.kube.pods import Pod
from apportion_models.units import Resources

_ACCELERATOR = re.compile(r"\b(v?gpu|tpu|npu|mig|neuron|gaudi)")


def accelerators(size: Resources) -> int:
    """The GPUs or the like in this size. A claimed device is listed under two names, so this is not a sum."""
    return max((amount for name, amount in size.items() if _ACCELERATOR.search(name)), default=0)


def total_size(pods: Iterable[Pod]) -> Counter[str]:
    total = Counter[str]()
    for pod in pods:
        total.update(pod.size)
    return total


def times(size: Resources, count: int) -> dict[str, int]:
    return {name: amount * count for name, amount in size.items()}


def sample_pod(leads: Sequence[Pod]) -> Pod | None:
    """The pod that a new one is most likely to resemble: the newest that is as it was made, or else the smallest."""
    if unaltered := [pod for pod in leads if not pod.altered]:
        return max(unaltered, key=lambda pod: pod.created)
    return min(leads, key=lambda pod: sorted(pod.size.items()), default=None)


def size_shown(pods: WorkloadPods, leads: Sequence[Pod], spread_others: bool) -> Counter[str]:
    """The size of a replica, going by these `leads` and the pods that come with them."""
    sample = sample_pod(leads)
    size, followers = Counter(sample.size if sample else {}), Counter[str]()
    for lead in leads if pods.followers else ():  # The newest group may not have all of its pods yet.
        followers |= total_size(pod for pod in pods.followers.get(lead.name, ()) if not pod.terminating)
    if leads and spread_others:
        others = total_size(pod for pod in pods.others if not pod.terminating)
        followers.update({name: -(-amount // len(leads)) for name, amount in others.items()})
    return size + followers
