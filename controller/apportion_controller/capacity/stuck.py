"""Sort a workload's replicas by their prospects, and say what the stuck ones mean for its share."""

from collections import Counter
from collections.abc import Sequence

from apportion_controller.capacity.departures import in_order_of_removal
from apportion_controller.capacity.ownership import WorkloadPods
from apportion_controller.capacity.prospects import PodJudge, Prospect
from apportion_controller.kube.pods import Pod
from apportion_models.domain.observation import StuckPods
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.scaling.guards.stuck_pods import TRIAL_PODS

_FAILED = (Prospect.NEVER_READY, Prospect.UNPLACEABLE)


def _revision(pod: Pod) -> tuple[str, str]:
    return pod.revision, pod.images


class SortedReplicas:
    """One workload's replicas in one tick. Each is known by its lead pod."""

    def __init__(self, pods: WorkloadPods, judge: PodJudge) -> None:
        self._judge, self._replicas = judge, pods
        self.leads = [pod for pod in pods.leads if not pod.terminating]
        self.rolling = len(set(map(_revision, self.leads))) > 1
        self.leaving: list[Pod] = []
        self.lingering: list[Pod] = []
        self._pods: list[tuple[Pod, Prospect]] = []
        for pod in pods.every:
            if pod.terminating:
                (self.lingering if judge.lingers(pod) else self.leaving).append(pod)
            else:
                self._pods.append((pod, judge.prospect(pod)))
        self._overstaying = sum(map(judge.overstays, self.lingering))
        by_pod = {pod.name: prospect for pod, prospect in self._pods}
        self._prospects = {
            lead.name: max(by_pod.get(pod.name, Prospect.FINE) for pod in pods.of_replica(lead)) for lead in self.leads
        }
        if self.rolling:
            self._give_up_on_failed_revisions()

    def having(self, *prospects: Prospect) -> list[Pod]:
        return [lead for lead in self.leads if self._prospects[lead.name] in prospects]

    def pods_that_hold_room(self, leads: Sequence[Pod] | None = None) -> list[Pod]:
        """Of these replicas, or of the whole workload. Terminating pods are left out."""
        names = None if leads is None else {pod.name for lead in leads for pod in self._replicas.of_replica(lead)}
        holding = (pod for pod, prospect in self._pods if prospect <= Prospect.NEVER_READY)
        return [pod for pod in holding if names is None or pod.name in names]

    def _give_up_on_failed_revisions(self) -> None:
        """Once a revision has stuck pods and no Ready one, its newer pods get no time to prove themselves."""
        ready = {_revision(pod) for pod in self.leads if pod.ready_since is not None}
        failed = set(map(_revision, self.having(*_FAILED))) - ready
        for lead in self.having(Prospect.FINE, Prospect.ON_TRIAL):
            if _revision(lead) in failed:
                self._prospects[lead.name] = Prospect.NEVER_READY if lead.placed else Prospect.UNPLACEABLE

    def _first_to_go(self, now: float) -> Counter[Prospect]:
        """The replicas that a lower count would remove before any that serves. A rollout removes from each revision."""
        first = Counter[Prospect]()
        for lead in () if self.rolling else in_order_of_removal(self.leads, now):
            if lead.ready_since is not None and self._prospects[lead.name] is Prospect.FINE:
                break
            first[self._prospects[lead.name]] += 1
        return first

    def stuck(self, replicas: int, to_come: int, never_made: int, refusal: str | None, now: float) -> StuckPods | None:
        """Of the replicas that have no pod, `to_come` are expected, and `never_made` are a fault."""
        faulty = [(pod, prospect) for pod, prospect in self._pods if prospect is not Prospect.FINE]
        unmade = max(replicas - len(self.leads) - to_come, 0)
        if not (faulty or self._overstaying or unmade):
            return None
        first, working = self._first_to_go(now), len(self.having(Prospect.FINE))
        unplaced = first[Prospect.ON_TRIAL] + first[Prospect.UNPLACEABLE]
        placeable = min(replicas, len(self.leads) + to_come - unplaced)
        staying = len(self.having(*_FAILED)) - first[Prospect.NEVER_READY] - first[Prospect.UNPLACEABLE]
        out_of_service = min(staying, placeable - first[Prospect.NEVER_READY] - working)
        growth_fails = first[Prospect.NEVER_READY] > 0 and self._newest_never_ready() >= TRIAL_PODS
        return StuckPods(
            problem=self._problem(faulty, never_made > 0, refusal),
            pods=len(faulty) + self._overstaying + never_made,
            placeable=placeable if unplaced or unmade else None,
            on_trial=first[Prospect.ON_TRIAL] > 0 and not (first[Prospect.UNPLACEABLE] or never_made),
            useful=working + staying + TRIAL_PODS if growth_fails else None,
            # No more are made up for than serve, or a count that never helps would rise for ever.
            idle=max(min(out_of_service, working), 0),
            idle_first=0 if growth_fails else first[Prospect.NEVER_READY],
            no_node_came=self._judge.no_node_came,
        )

    def _newest_never_ready(self) -> int:
        newest_ready = max((pod.created for pod in self.leads if pod.ready_since is not None), default=-1.0)
        return sum(pod.created > newest_ready for pod in self.having(Prospect.NEVER_READY))

    def _problem(self, faulty: Sequence[tuple[Pod, Prospect]], never_made: bool, refusal: str | None) -> Problem | None:
        """The worst fault. Its words name no pod and no count, since each change to them is written."""
        if faulty:
            return self._describe(*max(faulty, key=lambda entry: (entry[1], -entry[0].created)))
        if never_made:
            cause = (refusal or "its controller has not made them").rstrip(".")
            return Problem(Reason.NOT_CREATED, f"Some of its pods do not exist: {cause}.")
        if self._overstaying:
            message = "Some of its pods do not end, and keep their room. Check their nodes and finalizers."
            return Problem(Reason.NEVER_ENDING, message)
        return None

    def _describe(self, pod: Pod, prospect: Prospect) -> Problem:
        if prospect is Prospect.NEVER_READY:
            cause = f" ({pod.waiting_reason})" if pod.waiting_reason else ""
            effect = ", and its rollout has stalled" if self.rolling else ""
            message = f"Some of its pods do not turn Ready{cause}{effect}. Read their events and logs."
            return Problem(Reason.NEVER_READY, message)
        said = f"The scheduler says: {pod.unschedulable}" if pod.unschedulable else "No scheduler has answered."
        if prospect is Prospect.AWAITS_ROOM and self._judge.expects_node:
            return Problem(Reason.WAITING_FOR_NODE, f"Some of its pods wait for a rented node. {said}")
        return Problem(Reason.UNSCHEDULABLE, f"Some of its pods get no node. {said}")
