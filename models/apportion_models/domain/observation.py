"""What a tick sees of one app: only what Prometheus and the API server can show."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Protocol

from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import (
    UNTOUCHABLE_REASONS,
    Reason,
)
from apportion_models.domain.sla import Sla
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import Tenant
from apportion_models.units import Resources, format_duration

# Far above any real service, and far below where arithmetic on them overflows.
MAX_REQUESTS_PER_SECOND = 1e9
MAX_LATENCY_SECONDS = 1e6
# Start-up time is the median over this many of an app's newest pods.
STARTUP_SAMPLE = 7
NEAR_AN_EDGE = 1.1


@dataclass(frozen=True, slots=True)
class RequestReading:
    """Traffic over the last window. Latencies are of successful requests, and None when there were none."""

    requests_per_second: float
    failures_per_second: float | None = None
    mean_latency_seconds: float | None = None
    latency_seconds: float | None = None
    """At the curve's percentile, or the mean when it has none."""
    histogram: Histogram | None = None
    latest_requests_per_second: float | None = None
    """Between the last two scrapes: noisier than the window's rate, but newer."""
    customers: float | None = None
    samples: float | None = None
    """How many scrapes the window holds, where that is known."""
    reporting_pods: float | None = None
    """How many pods the rates cover, averaged over the window, when the pods report for themselves."""
    silent_pods: int = 0
    """Pods that have long been Ready and yet have no series."""

    @property
    def successes_per_second(self) -> float:
        return max(self.requests_per_second - (self.failures_per_second or 0.0), 0.0)

    @property
    def failed_share(self) -> float:
        return 1 - self.successes_per_second / self.requests_per_second if self.requests_per_second else 0.0

    def flaw(self) -> str | None:
        """What makes this reading unbelievable, if anything."""
        for name, value, limit in (
            ("request rate", self.requests_per_second, MAX_REQUESTS_PER_SECOND),
            ("latest request rate", self.latest_requests_per_second, MAX_REQUESTS_PER_SECOND),
            ("failure rate", self.failures_per_second, MAX_REQUESTS_PER_SECOND),
            ("customer count", self.customers, MAX_REQUESTS_PER_SECOND),
            ("mean latency", self.mean_latency_seconds, MAX_LATENCY_SECONDS),
            ("percentile latency", self.latency_seconds, MAX_LATENCY_SECONDS),
        ):
            if value is not None and not 0 <= value <= limit:
                return f"the {name} is not a number between 0 and {limit:g}"
        if self.successes_per_second > 0 and None in (self.mean_latency_seconds, self.latency_seconds):
            return "requests succeed, yet they have no latency"
        return None

    def value_per_hour(self, sla: Sla) -> float:
        """What this window was worth, before the price of the replicas."""
        latency, failed = self.latency_seconds or 0.0, self.failed_share
        if not failed:
            return float(sla.at_latency(latency))
        if self.histogram and sla.quantile is not None and sla.quantile < 1 - failed:
            # Failures fill the slowest places, which moves the percentile up among the successes.
            latency = self.histogram.quantile(sla.quantile / (1 - failed))
        return float(sla.with_failures(latency, failed))

    def loss_share(self, sla: Sla) -> float:
        """How much of the curve's range this window lost. Failures can take it above 1."""
        return (sla.worst_and_best[1] - self.value_per_hour(sla)) / sla.range_per_hour


class PodStatus(Protocol):
    """What the reading of an app's metrics needs to know about one of its pods."""

    @property
    def name(self) -> str: ...

    @property
    def ready_since(self) -> float | None: ...

    @property
    def terminating(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class Workload:
    replicas: int
    """The count in its spec."""
    ready: int
    live: int
    """Pods that are not terminating. Above `replicas` while a rollout surges."""
    terminating: int
    size: Resources
    """What one replica requests."""
    occupied: Resources
    """What its pods hold now, terminating ones and ones yet to be created included."""
    startup_seconds: float | None = None
    """As measured, if any pod shows it."""
    revision: str = ""
    """A digest of its newest pod's images, and of where its metrics are read."""
    refusal: str | None = None
    """Why the API server will not create its pods, if it will not."""


@dataclass(frozen=True, slots=True)
class Quota:
    """One limit of a ResourceQuota, as it bears on one app."""

    name: str
    limit: int
    """What it leaves for the pool's apps in the namespace."""
    size: int
    occupied: int


@dataclass(frozen=True, slots=True)
class App:
    key: str
    """namespace/name"""
    identity: str
    """Changes when what was learned about the app no longer applies."""
    spec: ManagedAppSpec
    tenant: Tenant
    workload: Workload
    sla: Sla | None
    reading: RequestReading | None = None
    """None for a batch app, and when there is a problem."""
    problem: Problem | None = None
    """Anything that rules out a decision."""
    rival: Problem | None = None
    """Why the count is not ours to set, such as another autoscaler."""
    model: ServedModel | None = None
    quotas: tuple[Quota, ...] = ()
    paused: bool = False
    pinned_replicas: int | None = None

    def forced_replicas(self, problem: Problem | None) -> int | None:
        """A count that needs no data: a pin, or the minimum of an app that has fallen below it."""
        if problem is None:
            return self.pinned_replicas
        if problem.reason in UNTOUCHABLE_REASONS:
            return None
        if self.pinned_replicas is None and self.workload.replicas < self.spec.min_replicas:
            return self.spec.min_replicas
        return self.pinned_replicas

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]


def misfit(spec: ManagedAppSpec, sla: Sla) -> Problem | None:
    """What the app lacks for its curve. The API server cannot check this, since it spans two resources."""
    if sla.is_batch:
        return None
    name = spec.sla_ref.name
    if spec.metrics is None:
        return Problem(Reason.CURVE_MISMATCH, f"SLACurve {name} judges latency, so spec.metrics must be set.")
    queries = spec.metrics.queries
    if queries and sla.quantile is not None and queries.percentile_latency is None:
        return Problem(
            Reason.CURVE_MISMATCH,
            f"SLACurve {name} judges {sla.statistic}, so spec.metrics.queries.percentileLatency must be set.",
        )
    return None


def bucket_problem(app: App) -> Problem | None:
    """A warning when the histogram is too coarse, where it matters, for the percentile to be more than an estimate."""
    if not (app.reading and app.reading.histogram and app.sla and app.sla.quantile):
        return None
    if app.spec.metrics and app.spec.metrics.native:  # Its buckets are fine, and it shows only those in use.
        return None
    edges, steps = app.reading.histogram.edges_seconds, app.sla.step_seconds
    latency = float(steps[len(steps) // 2])
    position = bisect_left(edges, latency * (1 - 1e-6))
    lower = edges[position - 1] if position else 0.0
    mend = f"so {app.sla.statistic} near it is an estimate. Add a bucket at {format_duration(latency)}."
    if position == len(edges):
        return Problem(
            Reason.ABOVE_LAST_EDGE, f"The objective is above the last bucket edge, {format_duration(lower)}, {mend}"
        )
    if latency > lower * NEAR_AN_EDGE and edges[position] > latency * NEAR_AN_EDGE:
        between = f"{format_duration(lower)} and {format_duration(edges[position])}"
        return Problem(Reason.BETWEEN_EDGES, f"The objective lies between the bucket edges {between}, {mend}")
    return None
