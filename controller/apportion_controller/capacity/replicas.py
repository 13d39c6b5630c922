"""Sum up one workload's pods: what they hold, what one more replica would take, and which replicas are stuck."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from apportion_controller.capacity.departures import in_order_of_removal
from apportion_controller.capacity.faults import PodJudge, Prospect
from apportion_controller.capacity.ownership import WorkloadPods
from apportion_controller.capacity.sizes import sample_pod, size_shown, times, total_size
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.targets import Target
from apportion_models.domain.digest import digest
from apportion_models.domain.observation import STARTUP_SAMPLE, StuckPods, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.scaling.guards.stuck_pods import TRIAL_PODS
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.base import MAX_REPLICAS
from apportion_models.units import Resources

# A pod that took longer than this most likely lost its readiness later and regained it.
MAX_STARTUP_SECONDS = 3600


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
    leaving: Sequence[Pod] = ()
    rolling: bool = False
    at_rest: bool = False
    """It has just its count of pods, all Ready, so nothing about it changes with time."""


def measured_startup(leads: Sequence[Pod], bursts: bool) -> float | None:
    """With burst, the wait for a node is the tier's start-up time and not the app's."""
    newest = sorted((pod for pod in leads if not (pod.terminating or pod.restarted)), key=lambda pod: -pod.created)
    startups = [
        pod.ready_since - ((bursts and pod.scheduled) or pod.created) for pod in newest if pod.ready_since is not None
    ]
    startups = [max(seconds, 0) for seconds in startups if seconds < MAX_STARTUP_SECONDS][:STARTUP_SAMPLE]
    return statistics.median(startups) if startups else None


class ReplicaCount:
    """Sorts one workload's replicas by their prospects, and works out from that what the workload holds."""

    def __init__(self, app: Applicant, terms: PoolTerms, judge: PodJudge, last: Workload | None) -> None:
        self._app, self._terms, self._judge, self._last = app, terms, judge, last
        self._replicas, self._every = app.target.replicas, app.pods.every
        self._leads = [pod for pod in app.pods.leads if not pod.terminating]
        self._by_pod = {pod.name: judge.prospect(pod) for pod in self._every if not pod.terminating}
        self._rolling = len({(pod.revision, pod.images) for pod in self._leads}) > 1
        self._prospects = {lead.name: self._prospect_of(lead) for lead in self._leads}
        self._stalled = self._rolling and self._spread_to_revisions()
        self._holders = self._with(Prospect.FINE, Prospect.NEVER_READY)
        self._missing = min(max(self._replicas - len(self._leads), 0), MAX_REPLICAS)
        self._size = self._new_replica()
        self._uncreated = self._missing if self._missing and self._will_not_be_created() else 0

    def _prospect_of(self, lead: Pod) -> Prospect:
        return max(self._by_pod.get(pod.name, Prospect.FINE) for pod in self._app.pods.of_replica(lead))

    def _with(self, *prospects: Prospect) -> list[Pod]:
        return [lead for lead in self._leads if self._prospects[lead.name] in prospects]

    def _spread_to_revisions(self) -> bool:
        """Once a revision has failed and has no Ready pod, its new pods get no time. Returns whether one has failed."""
        failed = {
            (p.revision, p.images): self._prospects[p.name]
            for p in self._with(Prospect.NEVER_READY, Prospect.UNPLACEABLE)
        }
        ready = {(pod.revision, pod.images) for pod in self._leads if pod.ready_since is not None}
        for lead in self._with(Prospect.FINE, Prospect.ON_TRIAL):
            if (lead.revision, lead.images) in failed.keys() - ready:
                self._prospects[lead.name] = Prospect.NEVER_READY if lead.placed else Prospect.UNPLACEABLE
        return bool(failed)

    def _too_large(self, size: Resources) -> bool:
        return any(
            size.get(name, 0) > limit for limits in (self._terms.most, self._app.cap) for name, limit in limits.items()
        )

    def _new_replica(self) -> Resources:
        """Only pods show injected sidecars, and only the template shows a rollout that is about to grow them."""
        app, template = self._app, self._app.target.template
        declared = Counter(app.spec.replica_resources or {})
        remembered = Counter({} if self._too_large(app.last_size) else app.last_size)
        size = size_shown(app.pods, self._leads, not declared) if self._leads else remembered
        if (
            app.pods.every is not app.pods.leads
            and not declared
            and any(pod.ready_since is None for pod in self._every)
        ):
            size |= remembered  # Some of a replica's pods may not have been made yet.
        size |= Counter(template.size if template else {})
        # A new revision that cannot run says nothing about the pods that a higher count would bring.
        in_vain = app.target.refusal or self._with(Prospect.ON_TRIAL, Prospect.UNPLACEABLE) or self._too_large(size)
        if in_vain and (running := [pod for pod in self._holders if pod.placed]):
            size = size_shown(app.pods, running, not declared)
        return dict(size | declared)

    def _will_not_be_created(self) -> bool:
        if self._app.target.unreadable:
            return False
        overdue = self._judge.creation_overdue(len(self._leads))
        return overdue or self._app.target.refusal is not None or self._too_large(self._size)

    def holding(self, startup_seconds: float | None, preempts_below: float) -> Holding:
        app, size, replicas = self._app, self._size, self._replicas
        terminating = [pod for pod in self._every if pod.terminating]
        lingering = self._judge.lingering(terminating)
        held = total_size(
            pod for pod in self._every if self._by_pod.get(pod.name, Prospect.UNPLACEABLE) <= Prospect.NEVER_READY
        )
        stuck, live = self._stuck(lingering), len(self._holders)

        # Nodes keep the room of pods that wait for it, so only a pool that has no nodes must set it aside here.
        waiting = self._with(Prospect.ON_TRIAL) + (
            [] if self._terms.selects_nodes else self._with(Prospect.AWAITS_ROOM)
        )
        promised = min(len(waiting) + self._missing - self._uncreated, max(replicas - live, 0))
        lasting = self._stalled or (live > replicas and self._judge.surge_lasts())
        counted = min(replicas, live + stuck.idle if stuck and live < replicas else replicas) if lasting else live
        extra = Counter(held)
        extra.subtract(times(size, counted))
        for name in app.spec.replica_resources or ():
            extra[name] = max(extra[name], size[name] * (live - counted))
        occupied = total_size(pod for pod in terminating if pod.placed)
        for part in (extra, times(size, counted + promised)):
            occupied.update(part)
        extra.update(total_size(pod for pod in lingering if pod.placed))

        newest = max(self._leads, key=lambda pod: pod.created, default=None)
        workload = Workload(
            replicas=replicas,
            ready=sum(pod.ready_since is not None for pod in self._leads),
            live=min(live, replicas) if lasting else live,
            terminating=len(app.pods.leads) - len(self._leads),
            size=size,
            occupied=dict(occupied),
            startup_seconds=startup_seconds,
            revision=digest(newest.images, app.spec.metrics) if newest else self._last.revision if self._last else "",
            refusal=app.target.refusal,
            extra={name: amount for name, amount in extra.items() if amount},
            stuck=stuck,
            preempts_below=preempts_below,
        )
        awaited = len([pod for pod in self._with(Prospect.FINE) if not pod.placed] + self._with(Prospect.AWAITS_ROOM))
        return Holding(
            workload,
            sample=sample_pod(self._leads) or app.target.template,
            awaited=awaited + (self._missing - self._uncreated) * app.active,
            leaving=[pod for pod in terminating if pod not in lingering],
            rolling=self._rolling,
            at_rest=workload.ready == replicas == len(app.pods.leads)
            and not terminating
            and all(pod.ready_since is not None for pod in self._every),
        )

    def _stuck(self, lingering: Sequence[Pod]) -> StuckPods | None:
        # The pods of an app that is not ours to scale hold nothing until they exist, however many are asked for.
        unmade = self._uncreated or self._missing * (not self._app.active and not self._app.target.unreadable)
        faulty = [pod for pod in self._every if self._by_pod.get(pod.name)]
        if not (faulty or lingering or unmade):
            return None
        # Lowering the count removes some stuck replicas before any that serve. The others would stay.
        first: list[Prospect] = []
        for lead in () if self._rolling else in_order_of_removal(self._leads, self._terms.now):
            if lead.ready_since is not None and not self._prospects[lead.name]:
                break
            first.append(self._prospects[lead.name])
        unplaced = unmade + first.count(Prospect.ON_TRIAL) + first.count(Prospect.UNPLACEABLE)
        never_ready, working = first.count(Prospect.NEVER_READY), len(self._with(Prospect.FINE))
        staying = (
            len(self._with(Prospect.NEVER_READY, Prospect.UNPLACEABLE))
            - never_ready
            - first.count(Prospect.UNPLACEABLE)
        )
        placeable = max(min(self._replicas, len(self._leads) + self._missing - unplaced), 0) if unplaced else None

        newest_ready = max((pod.created for pod in self._leads if pod.ready_since is not None), default=-1.0)
        newest_fail = sum(pod.created > newest_ready for pod in self._with(Prospect.NEVER_READY)) >= TRIAL_PODS
        growth_fails = newest_fail and never_ready > 0
        return StuckPods(
            problem=self._problem(faulty, lingering),
            pods=len(faulty) + len(lingering) + self._uncreated,
            placeable=placeable,
            on_trial=Prospect.ON_TRIAL in first and Prospect.UNPLACEABLE not in first and not self._uncreated,
            useful=working + staying + TRIAL_PODS if growth_fails else None,
            idle=max(min(staying, self._replicas - unplaced - never_ready - working, working), 0),
            idle_first=0 if growth_fails else never_ready,
            no_node_came=self._judge.no_node_came,
        )

    def _problem(self, faulty: Sequence[Pod], lingering: Sequence[Pod]) -> Problem | None:
        """The worst fault. Its words name no pod and no count, since each change to them is written."""
        if worst := max(faulty, key=lambda pod: (self._by_pod[pod.name], -pod.created), default=None):
            prospect = self._by_pod[worst.name]
            if prospect is Prospect.NEVER_READY:
                cause = f" ({worst.waiting_reason})" if worst.waiting_reason else ""
                whose = "The pods of its new revision" if self._stalled else "Some of its pods"
                return Problem(Reason.NEVER_READY, f"{whose} do not turn Ready{cause}. Read their events and logs.")
            said = f"The scheduler says: {worst.unschedulable}" if worst.unschedulable else "No scheduler has answered."
            if prospect is Prospect.AWAITS_ROOM and self._terms.bursts and not self._judge.no_node_came:
                return Problem(Reason.WAITING_FOR_NODE, f"Some of its pods wait for a rented node. {said}")
            return Problem(Reason.UNSCHEDULABLE, f"Some of its pods get no node. {said}")
        if self._uncreated:
            cause = self._app.target.refusal or "its controller has not made them"
            return Problem(Reason.NOT_CREATED, f"Some of its pods do not exist: {cause.rstrip('.')}.")
        if lingering:
            return Problem(
                Reason.NEVER_ENDING,
                "Some of its pods do not end, and keep their room. Check their nodes and finalizers.",
            )
        return None
