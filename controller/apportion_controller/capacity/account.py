"""One pool's account at one moment: what it has to share, what each app holds, and what fits on which node."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from apportion_controller.capacity.departures import in_order_of_removal
from apportion_controller.capacity.devices import nodes_with_devices
from apportion_controller.capacity.groups import least_size, main_pods, staying
from apportion_controller.capacity.nodes import SelectedNodes
from apportion_controller.capacity.ownership import WorkloadPods
from apportion_controller.capacity.priorities import preempts_below
from apportion_controller.capacity.prospects import Patience, PodJudge
from apportion_controller.capacity.rented_nodes import rented_nodes
from apportion_controller.capacity.replicas import Applicant, Holding, PoolTerms, measured_startup, sum_up, too_large
from apportion_controller.capacity.selection import selected_nodes
from apportion_controller.capacity.waits import Waits
from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.pods import Pod
from apportion_models.allocation.node_constraints import NodeConstraints
from apportion_models.allocation.nodes import ELSEWHERE, JobPods, NodeRoom, PodLayout, SeatedPod
from apportion_models.allocation.tiers import most_capacity
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


@dataclass(frozen=True)
class NodeAccount:
    """The account of a pool that selects its nodes, as `PoolNodes` describes it."""

    selected: SelectedNodes
    apps: Mapping[str, tuple[Applicant, Holding]]
    top_priority: float
    """That of the app which may preempt most. The pool's capacity is what this app finds."""
    rented: Resources
    now: float

    @cached_property
    def awaiting(self) -> frozenset[str]:
        return frozenset(key for key, (_, holding) in self.apps.items() if holding.awaited)

    @cached_property
    def room(self) -> NodeRoom:
        room = self.selected.room
        leaving = room.leaving.copy()
        for _, holding in self.apps.values():
            for node, size in map(self._seated, holding.leaving):
                if node != ELSEWHERE:
                    leaving[node] += size
        return room._replace(leaving=leaving)

    def layout(self, app: str) -> PodLayout:
        applicant, holding = self.apps[app]
        pods, sample, workload = applicant.pods, holding.sample, holding.workload
        allowed = self.selected.allowed(sample.constraints if sample else NodeConstraints())
        # Where we cannot tell, the sums decide, and the scheduler has the last word.
        known = sample and allowed.any() and not (pods.others or holding.forming or applicant.spec.replica_resources)
        unseated = {lead.name for lead in holding.unseated}
        seated = [pod for pod in pods.leads if pod.placed and not pod.terminating and pod.name not in unseated]
        leads = in_order_of_removal(seated, self.now)
        layout = PodLayout(
            new_pod=self.selected.room.vector(workload.size) if known else None,
            allowed=allowed,
            preempts_below=workload.preempts_below,
            awaited=holding.awaited,
            departures=[[self._seated(pod) for pod in staying(pods, lead)] for lead in leads],
            rolling=holding.rolling,
        )
        return self._for_groups(layout, pods, holding.unseated) if pods.followers else layout

    def _for_groups(self, layout: PodLayout, pods: WorkloadPods, unseated: Sequence[Pod]) -> PodLayout:
        """A new replica is taken to be the main pods of the fullest one, so no growth that could fit is refused."""
        fullest = max((staying(pods, lead) for lead in pods.leads), key=len, default=[])
        if len(fullest) < 2:
            return layout._replace(new_pod=None)
        main = main_pods(fullest)
        allowed = np.any([self.selected.allowed(pod.constraints) for pod in main], axis=0)
        size = least_size(main)
        placed = [pod for lead in unseated for pod in staying(pods, lead) if pod.placed]
        return layout._replace(
            new_pod=self.selected.room.vector(size) if allowed.any() else None,
            allowed=allowed,
            pods_per_replica=len(main),
            pods_placed=sum(size <= Counter(pod.size) for pod in placed),
        )

    def job_layout(self, pods: JobPods) -> PodLayout:
        allowed = self.selected.named(pods.nodes)
        # Its site may have nodes outside the pool, of which this account knows nothing.
        new_pod = self.selected.room.vector(pods.size) if allowed.sum() == len(pods.nodes) else None
        return PodLayout(new_pod, allowed, pods.preempts_below, awaited=0, departures=(), rolling=False)

    def correction(self, preempts_below: float) -> Resources:
        jobs = self.selected.yielded_by_jobs(preempts_below)
        return {name: amount + jobs.get(name, 0) for name, amount in self.more_for(preempts_below).items()}

    def more_for(self, preempts_below: float) -> Resources:
        """How much more than the pool's capacity other pods would leave to pods of this priority."""
        stated = self.selected.capacity(self.top_priority)
        return {name: amount - stated[name] for name, amount in self.selected.capacity(preempts_below).items()}

    def _seated(self, pod: Pod) -> SeatedPod:
        return SeatedPod(self.selected.row_of(pod), self.selected.room.vector(pod.size))


@dataclass(frozen=True)
class PoolAccount:
    """What a pool has, and what its apps hold of it. `Reservations.holdings` adds its Jobs."""

    capacity: Resources
    """Its own, without burst."""
    holdings: list[Holding]
    nodes: NodeAccount | None


class Accountant:
    """Draws up one pool's account in each tick. It remembers how long pods have waited."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._waits = cache, Waits()
        self._last: dict[str, tuple[Applicant, Holding]] = {}
        self._last_terms: object = None

    def take(
        self,
        pool: Custom[CapacityPoolSpec],
        spec: CapacityPoolSpec,
        apps: Sequence[Applicant],
        pods: Mapping[Key, Pod],
        now: float,
    ) -> PoolAccount:
        self._waits.start_tick(now, spec.interval_seconds)
        priorities = [self._priority(app) for app in apps]
        top_priority, selected, rented = max(priorities, default=-math.inf), None, dict[str, int]()
        capacity = largest = spec.capacity or {}
        if spec.node_selector is not None:
            members = {(app.key.partition("/")[0], pod.name) for app in apps for pod in app.pods.every}
            routed = {key for key, pod in pods.items() if pod.routed_in == pool.name}
            nodes = nodes_with_devices(self._cache, selected_nodes(spec, self._cache.nodes.snapshot()), pods)
            selected = SelectedNodes(nodes, pods, members, routed)
            # A tier may bring a resource that no node has yet.
            left = {name: 0 for tier in spec.burst or () for name in tier.capacity}
            left.update(selected.capacity(top_priority))
            rented = rented_nodes(pool, spec, selected.allocatable)
            capacity = {name: max(left[name] - rented.get(name, 0), 0) for name in sorted(left)}
            largest = {name: selected.allocatable[name] for name in capacity}

        terms = PoolTerms(most_capacity(spec, largest), selected is not None, bool(spec.burst), now)
        same_terms, self._last_terms = terms[:-1] == self._last_terms, terms[:-1]
        holdings = []
        for app, priority in zip(apps, priorities, strict=True):
            before, last = self._last.get(app.uid, (None, None))
            # Most workloads are as they were in the last tick, and summing them up again would be most of the work.
            if last and last.at_rest and same_terms and app == before and last.workload.preempts_below == priority:
                holdings.append(last)
            else:
                holdings.append(self._holding(app, spec, terms, selected, priority, last))
        self._last = {app.uid: (app, holding) for app, holding in zip(apps, holdings, strict=True)}
        if selected is None:
            return PoolAccount(capacity, holdings, None)
        by_key = {app.key: (app, holding) for app, holding in self._last.values()}
        return PoolAccount(capacity, holdings, NodeAccount(selected, by_key, top_priority, rented, now))

    def _priority(self, app: Applicant) -> float:
        """A pod shows what admission made of the template's class, unless the template has changed since."""
        template, pod = app.target.template, next(reversed(app.pods.leads), None)
        if template and (pod is None or (template.priority_class and template.priority_class != pod.priority_class)):
            pod = template
        return preempts_below(self._cache, pod) if pod else -math.inf

    def _holding(
        self,
        app: Applicant,
        spec: CapacityPoolSpec,
        terms: PoolTerms,
        selected: SelectedNodes | None,
        priority: float,
        last: Holding | None,
    ) -> Holding:
        startup_seconds = measured_startup(app.pods.leads, terms.bursts)
        if startup_seconds is None and last:
            startup_seconds = last.workload.startup_seconds
        patience = Patience.of(spec, app.spec.startup_seconds or startup_seconds, bool(app.spec.startup_seconds))
        lacks_only_room = partial(selected.lacks_only_room, preempts_below=priority) if selected else lambda _: False
        judge = PodJudge(
            app.uid, self._waits, patience, app.active, lacks_only_room, partial(too_large, app=app, terms=terms)
        )
        return sum_up(app, terms, judge, startup_seconds, priority, last.workload.revision if last else "")
