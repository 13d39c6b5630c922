"""Read an app's demand from the user's own PromQL."""

from collections.abc import Sequence
from dataclasses import dataclass

from apportion_models.domain.observation import PodStatus
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Unusable, single
from apportion_models.kinds.demand.reading import DemandReading
from apportion_models.kinds.interface import MetricSource
from apportion_models.kinds.promql import sole_selector
from apportion_models.kinds.requests.interpret import no_data
from apportion_models.kinds.requests.source import RULE_SECONDS
from apportion_models.specs.app import Metrics
from apportion_models.specs.pool import PrometheusSpec


@dataclass(frozen=True, kw_only=True)
class DemandQuerySource(MetricSource):
    """Reads one number, of which each replica should carry `per_replica`."""

    per_replica: float
    idle_when_empty: bool
    oldest_seconds: float
    """Prometheus serves a sample for five minutes as if it were new. One that is older than this is refused."""

    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> DemandReading:
        query = self.queries["demand"]
        if any(sample.value < now - self.oldest_seconds for sample in answers.get("sampled", ())):
            raise Unusable(Reason.STALE_DATA, f"The newest sample of {query} is old. Check its exporter or rule.")
        if (total := single(answers, self.queries, "demand")) is None:
            if not (self.idle_when_empty or single(answers, self.queries, "liveness")):
                raise no_data(query)
            return DemandReading(0.0)
        return DemandReading(total / self.per_replica)


def query_source(metrics: Metrics, query: str, per_replica: float, prometheus: PrometheusSpec) -> DemandQuerySource:
    queries = {"demand": query}
    if metrics.liveness_query:
        queries["liveness"] = metrics.liveness_query
    if gauge := sole_selector(query):
        queries["sampled"] = f"max(timestamp({gauge}))"
    return DemandQuerySource(
        queries=queries,
        per_replica=per_replica,
        idle_when_empty=metrics.when_empty == "Idle",
        oldest_seconds=(prometheus.query_delay_seconds or 0.0) + prometheus.window_seconds + RULE_SECONDS,
    )
