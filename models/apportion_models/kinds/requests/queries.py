"""What to ask Prometheus about one app, from its spec."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from apportion_models.domain.observation import App
from apportion_models.kinds.requests.presets import PRESETS, expanded, failure_counter, pod_name_tail
from apportion_models.kinds.requests.promql import POD_LABEL, WORKLOAD_LABEL, Family, quoted
from apportion_models.specs.app import Metrics, ScaleTargetRef
from apportion_models.specs.pool import PrometheusSpec

# A user's query that is only a selector, as of a recording rule, still shows how old its sample is.
_SELECTOR = re.compile(r"\s*[a-zA-Z_:][\w:]*\s*(\{[^{}]*\})?\s*")


@dataclass(frozen=True)
class Source:
    metrics: Metrics
    """With its preset filled in."""
    family: Family | None
    labels: Mapping[str, str]
    namespace_label: str
    own_roles: list[str]
    queries: dict[str, str]
    """By role, as they would be for this app alone. Messages quote these, never a neighbour's labels."""


def source_of(app: App, metrics: Metrics, prometheus: PrometheusSpec) -> Source:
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
        family = Family(full.histogram, tuple(labels), by, regex, full.native, always, failure_counter(full), named_by)
    queries = family.queries([labels], prometheus.window_seconds) if family else {}
    return Source(full, family, labels, namespace_label, list(own), queries | own)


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
