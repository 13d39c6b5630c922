"""Requests as a kind of work. Each method hands on to the file of this folder that does the job."""

from collections.abc import Mapping, Sequence

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import Learned, MetricSource, TrustRule, Valuer, WorkKind
from apportion_models.kinds.requests.queries import source_of
from apportion_models.kinds.requests.reading import RequestReading, request_reading
from apportion_models.kinds.requests.trust import RequestTrustRule
from apportion_models.kinds.requests.valuation import RequestValuer, policy_of
from apportion_models.kinds.requests.warnings import bucket_problem, hidden_failures, idle_pods
from apportion_models.policies import DEFAULT_POLICY
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import PrometheusSpec
from apportion_models.units import format_duration

# A smaller share of failures would be shown as 0 %.
MENTIONED_FAILED_SHARE = 0.005


class RequestKind(WorkKind):
    """Work that is judged by how long its requests take, and by how many of them fail."""

    name = "Requests"
    times_whole_windows = True

    def claims(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> bool:
        return spec.metrics is not None

    def misfit(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> Problem | None:
        queries = spec.metrics and spec.metrics.queries
        for name, sla in zip(spec.sla_names, objectives, strict=True):
            if sla.is_batch:
                fault = "is a batch curve, which cannot go with one that judges latency."
            elif not queries or sla.quantile is None:
                continue
            elif not queries.percentile_latency:
                fault = f"judges {sla.statistic}, so spec.metrics.queries.percentileLatency must be set."
            elif sla.quantile != objectives[0].quantile:
                fault = (
                    f"judges {sla.statistic}, but spec.metrics.queries gives only the percentile of the first curve "
                    "in spec.slaRefs. For several percentiles, use a histogram or a preset."
                )
            else:
                continue
            return Problem(Reason.CURVE_MISMATCH, f"SLACurve {name} {fault}")
        return None

    def source(self, app: App, prometheus: PrometheusSpec) -> MetricSource:
        assert app.spec.metrics is not None
        return source_of(app, app.spec.metrics, prometheus)

    def new_trust_rule(self, timing: Timing) -> TrustRule:
        return RequestTrustRule(timing)

    def new_valuer(self, timing: Timing, learned: Learned) -> Valuer:
        return RequestValuer(timing, learned)

    def earned_per_hour(self, objectives: Sequence[Sla], seen: App) -> float:
        assert isinstance(seen.reading, RequestReading)
        return sum(result.value_per_hour for result in seen.reading.results(objectives))

    def model_name(self, app: App) -> str:
        return policy_of(app.spec)

    def serves_trained_models(self, spec: ManagedAppSpec) -> bool:
        return policy_of(spec) == DEFAULT_POLICY

    def describe_need(self, app: App, wanted: int) -> str:
        reading = request_reading(app)
        if reading is None or app.sla is None or reading.requests_per_second == 0:
            return "no traffic"
        rate = reading.requests_per_second
        seen = f"{rate:.3g} requests/s" if rate < 100 else f"{rate:.0f} requests/s"
        if reading.latency_seconds is not None:
            pairs = zip(app.objectives, reading.for_objectives(app.objectives), strict=True)
            latencies = {sla.statistic: format_duration(judged.latency_seconds or 0.0) for sla, judged in pairs}
            seen += " at " + " and ".join(f"{statistic} {latency}" for statistic, latency in latencies.items())
        if reading.failed_share >= MENTIONED_FAILED_SHARE:
            seen += f", {reading.failed_share:.0%} failing,"
        return f"{seen} calls for {wanted}"

    def warnings(self, app: App) -> Mapping[str, Problem]:
        found = {
            "FailuresVisible": hidden_failures(app),
            "BucketsFit": bucket_problem(app),
            "TrafficSpread": idle_pods(app),
        }
        return {condition: problem for condition, problem in found.items() if problem}
