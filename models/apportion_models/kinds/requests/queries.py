"""What to ask Prometheus about one app, from its spec."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from apportion_models.domain.observation import App, PodStatus
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Unusable, single
from apportion_models.kinds.interface import AppAnswers, MetricSource, Shortcut
from apportion_models.kinds.requests import interpret
from apportion_models.kinds.requests.confinement import foreign_series
from apportion_models.kinds.requests.presets import PRESETS, expanded, failure_counter, pod_name_tail
from apportion_models.kinds.requests.promql import POD_LABEL, WORKLOAD_LABEL, HistogramFamily, quoted
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.kinds.requests.shortcut import HistogramShortcut
from apportion_models.specs.app import Metrics, ScaleTargetRef
from apportion_models.specs.pool import PrometheusSpec

# A user's query that is only a selector, as of a recording rule, still shows how old its sample is.
_SELECTOR = re.compile(r"\s*[a-zA-Z_:][\w:]*\s*(\{[^{}]*\})?\s*")


# A recording rule runs this often by default.
RULE_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class RequestSource(MetricSource):
    """Reads one app's requests, from a latency histogram or from the user's own PromQL."""

    metrics: Metrics
    """With its preset filled in."""
    family: HistogramFamily | None
    namespace_label: str
    quantile: float | None
    window_seconds: float

    def shortcut(self, apps: Sequence[AppAnswers]) -> Shortcut | None:
        return HistogramShortcut(self.family, apps, self.window_seconds) if self.family else None

    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> RequestReading:
        metrics, queries = self.metrics, self.queries
        if metrics.histogram:
            reading = interpret.from_histogram(metrics, self.quantile, answers, queries)
        else:
            interpret.require_fresh(answers, queries, now - self.window_seconds - RULE_SECONDS)
            reading = interpret.from_queries(metrics, answers, queries)
        if reading is None:
            if metrics.when_empty == "Idle" or single(answers, queries, "liveness"):
                return RequestReading(0.0, 0.0 if "failures" in queries else None)
            raise interpret.no_data(queries["buckets" if metrics.histogram else "requests"])
        if metrics.histogram:
            reading = interpret.with_coverage(reading, answers, pods, now, self.window_seconds)
        if "customers" in queries:
            if (customers := single(answers, queries, "customers")) is None:
                raise Unusable(Reason.NO_DATA, f"No series for {queries['customers']}.")
            reading = replace(reading, customers=customers)
        return reading


def source_of(app: App, metrics: Metrics, prometheus: PrometheusSpec) -> RequestSource:
    target, preset = app.spec.scale_target_ref, PRESETS.get(metrics.preset) if metrics.preset else None
    labels, namespace_label, named_by = dict(metrics.match_labels or {}), prometheus.namespace_label, None
    if preset:
        name = metrics.reported_as or target.name.removesuffix(preset.drops_suffix)
        label = preset.label.format(kind=target.kind.lower())
        if tail := pod_name_tail(target.kind) if label == POD_LABEL else preset.tail:
            label, named_by = WORKLOAD_LABEL, (label, tail)
        namespace_label = namespace_label if preset.namespace_label is None else preset.namespace_label
        labels[label] = preset.value.format(namespace=app.namespace, name=name)
    # What holds the namespace comes last, so that an app cannot replace it.
    if namespace_label := metrics.namespace_label or namespace_label:
        labels[namespace_label] = app.namespace
    labels = dict(sorted(labels.items()))

    full, own, family = expanded(metrics), _own_queries(app, metrics), None
    if full.histogram:
        by, regex = (full.failures.label, full.failures.regex) if full.failures else (None, None)
        always = preset.always if preset else ""
        family = HistogramFamily(
            full.histogram, tuple(labels), by, regex, full.native, always, failure_counter(full), named_by
        )
    queries = family.queries([labels], prometheus.window_seconds) if family else {}
    return RequestSource(
        queries=queries | own,
        family=family,
        labels=labels,
        refusal=foreign_series(app, labels, prometheus, preset) if family else None,
        metrics=full,
        namespace_label=namespace_label,
        quantile=app.sla.quantile if app.sla else None,
        window_seconds=prometheus.window_seconds,
    )


def pods_matcher(target: ScaleTargetRef) -> str:
    return f"{POD_LABEL}=~{quoted(target.name.replace('.', '[.]') + pod_name_tail(target.kind))}"


def _own_queries(app: App, metrics: Metrics) -> dict[str, str]:
    """The PromQL that the user wrote, by role."""
    queueing = app.spec.queueing
    queries = {"liveness": metrics.liveness_query, "customers": queueing.customers_query if queueing else None}
    if given := metrics.queries:
        queries |= {
            "requests": given.requests_per_second,
            "failures": given.failures_per_second,
            "mean": given.mean_latency,
            "percentile": given.percentile_latency if app.sla and app.sla.quantile else None,
        }
    if _SELECTOR.fullmatch(rate := queries.get("requests") or ""):
        queries["sampled"] = f"timestamp({rate})"
    return {role: query for role, query in queries.items() if query}
