"""Replicas of several pods, which do not all come and go at the same moment."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from apportion_controller.capacity.ownership import WorkloadPods
from apportion_controller.capacity.sizes import accelerators
from apportion_controller.kube.pods import Pod

# In place of the name of a lead that has gone.
_NO_LEAD = ""


def with_departing_followers(pods: WorkloadPods, known: Mapping[str, Pod], unowned: Sequence[Pod]) -> WorkloadPods:
    """A follower is deleted only once its lead has gone, and then no longer shows whose it was.

    So it counts as terminating from the moment that its lead does, and until it has gone itself. `known` are the
    workload's followers in the last tick, by uid.
    """
    if not (pods.followers or known):
        return pods
    followers = {
        _NO_LEAD: [
            replace(pod, terminating=True, grace_seconds=known[pod.uid].grace_seconds)
            for pod in unowned
            if pod.uid in known
        ],
        **pods.followers,
    }
    for lead in pods.leads:
        if lead.terminating:
            followers[lead.name] = [
                replace(pod, terminating=True, since=lead.since, grace_seconds=lead.grace_seconds + pod.grace_seconds)
                for pod in followers.get(lead.name, ())
            ]
    return pods._replace(followers={lead: own for lead, own in followers.items() if own})


def staying(pods: WorkloadPods, lead: Pod) -> list[Pod]:
    return [pod for pod in pods.of_replica(lead) if not pod.terminating]


def forming(pods: WorkloadPods, custom_kind: bool) -> list[Pod]:
    """The leads whose followers may be yet to come, as they are in a LeaderWorkerSet that starts its leaders first."""
    if not (pods.followers or custom_kind):
        return []
    leads = [(lead, len(staying(pods, lead))) for lead in pods.leads if not lead.terminating]
    fullest = Counter[str]()
    for lead, count in leads:  # A rollout may change the size of a group.
        fullest[lead.revision] = max(fullest[lead.revision], count)

    def may_be_the_first(lead: Pod) -> bool:
        return lead.ready_since is None and lead.owner is not None and lead.owner[0] == "StatefulSet"

    return [lead for lead, count in leads if count < fullest[lead.revision] or (count == 1 and may_be_the_first(lead))]


def main_pods(group: Sequence[Pod]) -> list[Pod]:
    """Those with the most accelerators. A head that has none fits almost anywhere."""
    most = max((accelerators(pod.size) for pod in group), default=0)
    return [pod for pod in group if accelerators(pod.size) == most]


def least_size(pods: Sequence[Pod]) -> Counter[str]:
    """What each of these pods takes at least."""
    return Counter({name: min(pod.size.get(name, 0) for pod in pods) for name in pods[0].size})
