"""Demand as a kind of work: what a HorizontalPodAutoscaler scales on, on the pool's scale of value."""

from collections.abc import Sequence

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.demand.cpu_source import cpu_source
from apportion_models.kinds.demand.query_source import query_source
from apportion_models.kinds.demand.reading import demand_reading
from apportion_models.kinds.demand.valuation import DemandValuer
from apportion_models.kinds.interface import Learned, MetricSource, TrustRule, Valuer, WorkKind
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import PrometheusSpec


class DemandTrustRule(TrustRule):
    """Doubts a reading when pods are unseen, or when none is Ready and it would take some of them away."""

    def assess(self, app: App) -> Problem | None:
        reading, workload = demand_reading(app), app.workload
        assert reading is not None
        if not workload.ready and reading.needed(workload.replicas) < workload.replicas:
            return Problem(Reason.NO_READY_PODS, "No pod is Ready, so a low reading says nothing about its demand.")
        return reading.doubt


class DemandKind(WorkKind):
    """Work that loses its curve's range in proportion to the replicas that are missing."""

    name = "Demand"

    def claims(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> bool:
        return spec.metrics is not None and spec.metrics.demand is not None

    def source(self, app: App, prometheus: PrometheusSpec) -> MetricSource:
        metrics = app.spec.metrics
        assert metrics is not None
        assert metrics.demand is not None
        if metrics.demand.query and metrics.demand.per_replica:
            return query_source(metrics, metrics.demand.query, metrics.demand.per_replica, prometheus)
        return cpu_source(app, metrics, metrics.demand, prometheus)

    def new_trust_rule(self, timing: Timing) -> TrustRule:
        return DemandTrustRule()

    def new_valuer(self, timing: Timing, learned: Learned) -> Valuer:
        return DemandValuer()

    def earned_per_hour(self, objectives: Sequence[Sla], seen: App) -> float:
        reading, ready = demand_reading(seen), seen.workload.ready
        assert reading is not None
        missing_share = max(1 - ready / needed, 0) if (needed := reading.needed(ready)) else 0
        return sum(sla.worst_and_best[1] - missing_share * sla.range_per_hour for sla in objectives)

    def describe_need(self, app: App, wanted: int) -> str:
        if (reading := demand_reading(app)) is None or not (reading.replicas or wanted):
            return "no demand"
        demand = f"a demand of {reading.replicas:.1f} replicas"
        if wanted > max(reading.needed(wanted), app.min_replicas):
            return f"{demand}, which was higher a moment ago, calls for {wanted}"
        return f"{demand} calls for {wanted}"
