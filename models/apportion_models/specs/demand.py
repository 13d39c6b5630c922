"""`spec.metrics.demand`: a measure of how many replicas an app needs, as a HorizontalPodAutoscaler has one."""

from pydantic import Field

from apportion_models.specs.base import Query, Rule, Spec, exactly_one_of


class Demand(Spec):
    cpu_utilization: int | None = Field(None, ge=1, le=100_000)
    """The CPU that the average pod should use, as a percentage of its request."""
    cpu_per_replica: float | None = Field(None, ge=0.001, le=10_000)
    """The cores that the average pod should use. Set it in place of cpuUtilization."""
    query: Query | None = None
    """PromQL for the app's total demand, in any unit. Set it, with perReplica, in place of a CPU target."""
    per_replica: float | None = Field(None, gt=0, le=1_000_000_000_000)
    """With a query: how much of that demand one replica should carry."""

    rules = (
        exactly_one_of("cpu_utilization", "cpu_per_replica", "query"),
        Rule(
            "must be set with a query, and only then",
            "has(self.perReplica) == has(self.query)",
            lambda spec: (spec.per_replica is None) == (spec.query is None),
            "perReplica",
        ),
    )
