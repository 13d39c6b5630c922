"""What is read of an app that serves requests, and what it was worth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import App, ObjectiveResult, PublishedReading, Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.sla import Sla

# Far above any real service, and far below where arithmetic on them overflows.
MAX_REQUESTS_PER_SECOND = 1e9
MAX_LATENCY_SECONDS = 1e6


@dataclass(frozen=True, slots=True)
class RequestReading(Reading):
    """Traffic over the last window. Latencies are of successful requests, and None when there were none."""

    requests_per_second: float
    failures_per_second: float | None = None
    mean_latency_seconds: float | None = None
    latency_seconds: float | None = None
    """At the percentile of the app's first objective, or the mean when that has none."""
    histogram: Histogram | None = None
    latest_requests_per_second: float | None = None
    """Between the last two scrapes: noisier than the window's rate, but newer."""
    customers: float | None = None
    samples: float | None = None
    """How many scrapes the window holds, where that is known."""
    reporting_pods: float | None = None
    """How many pods the rates cover, on average, when the pods report for themselves. Idle ones do not count."""
    silent_pods: int = 0
    """Pods that have long been Ready, and whose requests Prometheus does not see."""
    idle_pods: int = 0
    """Pods that have long been Ready, and get no requests while others are busy."""
    delay_seconds: float = 0.0
    """How long before the tick the window ended."""
    doubt: Problem | None = None
    """Why the rates may be too low, where this window alone shows it."""

    @property
    def successes_per_second(self) -> float:
        return max(self.requests_per_second - (self.failures_per_second or 0.0), 0.0)

    @property
    def failed_share(self) -> float:
        if not (self.failures_per_second and self.requests_per_second):
            return 0.0
        return 1 - self.successes_per_second / self.requests_per_second

    @property
    def arrivals_per_second(self) -> float:
        return self.requests_per_second

    def published(self) -> PublishedReading:
        return PublishedReading(
            requests_per_second=self.requests_per_second,
            latest_requests_per_second=self.latest_requests_per_second,
            failures_per_second=self.failures_per_second,
            mean_latency_seconds=self.mean_latency_seconds,
            latency_seconds=self.latency_seconds,
            histogram=self.histogram,
            customers=self.customers,
            reporting_pods=self.reporting_pods,
        )

    def results(self, objectives: Sequence[Sla]) -> Sequence[ObjectiveResult]:
        pairs = zip(self.for_objectives(objectives), objectives, strict=True)
        return [ObjectiveResult(judged.latency_seconds, judged.value_per_hour(sla)) for judged, sla in pairs]

    def for_objectives(self, objectives: Sequence[Sla]) -> list["RequestReading"]:
        """This reading once for each objective, with `latency_seconds` as that objective judges it."""
        first, *others = objectives
        return [self, *(self if sla.quantile == first.quantile else self._judged_by(sla) for sla in others)]

    def _judged_by(self, sla: Sla) -> "RequestReading":
        if self.mean_latency_seconds is None:
            return self
        if self.histogram and sla.quantile is not None:
            return replace(self, latency_seconds=self.histogram.quantile(sla.quantile))
        return replace(self, latency_seconds=self.mean_latency_seconds * sla.tail_factor)

    def flaw(self) -> str | None:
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
        if None in (self.mean_latency_seconds, self.latency_seconds) and self.successes_per_second > 0:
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


def request_reading(app: App) -> RequestReading | None:
    """The app's reading, if it has one and serves requests."""
    return app.reading if isinstance(app.reading, RequestReading) else None
