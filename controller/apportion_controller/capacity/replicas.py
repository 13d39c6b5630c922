"""Sum up one workload's pods: what they hold, and what one more replica would take."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from apportion_controller.capacity.groups import forming, staying
from apportion_controller.capacity.ownership import WorkloadPods
from apportion_controller.capacity.prospects import PodJudge, Prospect
from apportion_controller.capacity.sizes import sample_pod, size_shown, times, total_size
from apportion_controller.capacity.stuck import SortedReplicas
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.targets import Target
from apportion_models.domain.observation import STARTUP_SAMPLE, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.revision import revision_of
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.base import MAX_REPLICAS
from apportion_models.units import Resources

# A pod that took longer than this most likely lost its readiness later and regained it.
MAX_STARTUP_SECONDS = 3600
_OVERSTATED = Problem(
    Reason.REPLICA_TOO_LARGE,
    "spec.replicaResources is more than the whole pool, or than the namespace's cap. Check its units.",
)


class Applicant(NamedTuple):
    """An app that has joined a pool, and its workload as it stands."""

    key: str
    uid: str
    spec: ManagedAppSpec
    target: Target
    pods: WorkloadPods
    active: bool
    """Its count is meant to be ours to set."""
    cap: Resources
    last_size: Resources
    """The size that a replica was last known to have, unless its template or its spec has changed since."""


class PoolTerms(NamedTuple):
    """What summing up a workload needs to know of its pool."""

    most: Resources
    """Its capacity with every tier rented."""
    selects_nodes: bool
    bursts: bool
    now: float


@dataclass(frozen=True, slots=True)
class Holding:
    """One workload's part of the account."""

    workload: Workload
    sample: Pod | None
    """A pod like those that it would add."""
    awaited: int = 0
    """Replicas, surge included, that need a node and may get one."""
    unseated: Sequence[Pod] = ()
    """The leads of those that exist. Some pods of such a replica may have a node already."""
    leaving: Sequence[Pod] = ()
    rolling: bool = False
    forming: bool = False
    """Some of its replicas may have more pods to come."""
    at_rest: bool = False
    """It has just its count of pods, all Ready and none about to grow, so nothing about it changes with time."""
    problem: Problem | None = None


def measured_startup(leads: Sequence[Pod], bursts: bool) -> float | None:
    """With burst, the wait for a node is the tier's start-up time and not the app's."""
    newest = sorted((pod for pod in leads if not (pod.terminating or pod.restarted)), key=lambda pod: -pod.created)
    startups = [
        pod.ready_since - ((bursts and pod.scheduled) or pod.created) for pod in newest if pod.ready_since is not None
    ]
    startups = [max(seconds, 0) for seconds in startups if seconds < MAX_STARTUP_SECONDS][:STARTUP_SAMPLE]
    return statistics.median(startups) if startups else None


def sum_up(
    app: Applicant,
    terms: PoolTerms,
    judge: PodJudge,
    startup_seconds: float | None,
    priority: float,
    last_revision: str,
) -> Holding:
    target, replicas = app.target, SortedReplicas(app.pods, judge)
    overstated = too_large(app.spec.replica_resources or {}, app, terms)
    declared = Counter({} if overstated else app.spec.replica_resources)
    incomplete = forming(app.pods, custom_kind=target.selector is not None)
    size = _new_replica(app, terms, replicas, declared, bool(incomplete))
    missing, to_come, never_made = max(target.replicas - len(replicas.leads), 0), 0, 0
    if missing and target.unreadable:
        to_come = missing
    elif missing and (judge.creation_overdue(replicas.leads) or target.refusal or too_large(size, app, terms)):
        never_made = missing
    elif app.active:  # Any other app's pods hold nothing until they exist, however many are asked for.
        to_come = min(missing, MAX_REPLICAS)
    stuck = replicas.stuck(target.replicas, to_come, never_made, target.refusal, terms.now)

    live = len(replicas.having(Prospect.FINE, Prospect.NEVER_READY))
    held = total_size(replicas.pods_that_hold_room())
    for lead in replicas.having(Prospect.FINE) if incomplete else ():
        if lead in incomplete:
            held += Counter(size) - total_size(staying(app.pods, lead))
    for name in declared:
        held[name] = max(held[name], live * size[name])
    # The nodes keep the room of pods that wait for it, so only a pool that has no nodes must set that aside here.
    waiting = replicas.having(Prospect.ON_TRIAL, *[Prospect.AWAITS_ROOM] * (not terms.selects_nodes))
    promised = min(len(waiting) + to_come, max(target.replicas - live, 0))
    lingering = total_size(pod for pod in replicas.lingering if pod.placed)
    occupied = held + lingering + total_size(pod for pod in replicas.leaving if pod.placed)
    occupied.update(times(size, promised))

    # A surge usually passes. One that does not, and stuck replicas that a lower count would leave, are overhead.
    counted = live
    if (replicas.rolling and replicas.having(Prospect.NEVER_READY)) or (live > target.replicas and judge.surge_lasts()):
        counted = min(live, target.replicas)
    sharing = target.replicas if stuck is None or stuck.placeable is None else stuck.placeable
    undecided = len(replicas.having(Prospect.AWAITS_ROOM, Prospect.ON_TRIAL)) + to_come
    extra = held + lingering
    extra.subtract(times(size, max(counted, sharing - undecided)))
    # A replica that waits for room is charged whole, so those of its pods that have a node are no extra.
    extra.subtract(total_size(replicas.pods_that_hold_room(replicas.having(Prospect.AWAITS_ROOM))))

    newest = max(replicas.leads, key=lambda pod: pod.created, default=None)
    workload = Workload(
        replicas=target.replicas,
        ready=sum(pod.ready_since is not None for pod in replicas.leads),
        live=counted,
        terminating=len(app.pods.leads) - len(replicas.leads),
        size=size,
        occupied=dict(occupied),
        startup_seconds=startup_seconds,
        revision=revision_of(newest.images, app.spec.metrics) if newest else last_revision,
        refusal=target.refusal,
        extra={name: amount for name, amount in extra.items() if amount},
        rollout_growth=_rollout_growth(target, replicas, extra, judge),
        stuck=stuck,
        preempts_below=priority,
        grace_seconds=newest.grace_seconds if newest else 0.0,
    )
    unseated = replicas.having(Prospect.AWAITS_ROOM) + [
        lead
        for lead in replicas.having(Prospect.FINE)
        if (app.pods.followers and lead in incomplete) or not all(pod.placed for pod in staying(app.pods, lead))
    ]
    all_ready = all(pod.ready_since is not None and not pod.terminating for pod in app.pods.every)
    return Holding(
        workload,
        sample=sample_pod(replicas.leads) or target.template,
        awaited=len(unseated) + to_come,
        unseated=unseated,
        leaving=replicas.leaving,
        rolling=replicas.rolling,
        forming=bool(incomplete),
        at_rest=all_ready and len(replicas.leads) == target.replicas and not workload.rollout_growth,
        problem=_OVERSTATED if overstated else None,
    )


def too_large(size: Resources, app: Applicant, terms: PoolTerms) -> bool:
    """Not even one of this size could ever be given room."""
    return any(size.get(name, 0) > limit for limits in (terms.most, app.cap) for name, limit in limits.items())


def _rollout_growth(target: Target, replicas: SortedReplicas, extra: Counter[str], judge: PodJudge) -> Resources:
    """Pods that are smaller than a new one stay so if they were resized, but not if a rollout is replacing them."""
    if not (growth := -extra) or replicas.having(Prospect.NEVER_READY):
        return {}
    template = Counter(target.template.size if target.template else {})
    outdated = [pod for pod in replicas.leads if not pod.altered and template - Counter(pod.size)]
    return dict(growth) if (outdated or replicas.rolling) and not judge.rollout_stands_still(growth) else {}


def _new_replica(
    app: Applicant, terms: PoolTerms, replicas: SortedReplicas, declared: Counter[str], followers_to_come: bool
) -> Resources:
    """Only pods show injected sidecars, and only the template shows a rollout that is about to grow them."""
    pods, template = app.pods, app.target.template
    size = size_shown(pods, replicas.leads, spread_others=not declared)
    incomplete = (pods.followers or pods.others) and any(pod.ready_since is None for pod in pods.every)
    if (incomplete or followers_to_come or not replicas.leads) and not too_large(app.last_size, app, terms):
        size |= Counter(app.last_size)
    size |= Counter(template.size if template else {})

    # A new revision that cannot run says nothing about the pods that a higher count would bring.
    rejected = app.target.refusal or replicas.having(Prospect.ON_TRIAL, Prospect.UNPLACEABLE)
    running = [pod for pod in replicas.leads if pod.placed]
    if running and (rejected or too_large(size, app, terms)):
        size = size_shown(pods, running, spread_others=not declared)
    return dict(size | declared)
