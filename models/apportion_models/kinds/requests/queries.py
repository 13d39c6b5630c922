"""What to ask Prometheus about one app, from its spec and from what its series have shown."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.kinds.promql import EXPORTED, POD_LABEL, SELECTOR_PATTERN, STRING_PATTERN, Matcher, aggregated
from apportion_models.kinds.requests import counters, freshness
from apportion_models.kinds.requests.confinement import foreign_series
from apportion_models.kinds.requests.family import WORKLOAD_LABEL, HistogramFamily
from apportion_models.kinds.requests.presets import failure_rules, pod_name_tail, preset_of
from apportion_models.kinds.requests.scraped import SeriesFacts
from apportion_models.kinds.requests.source import HistogramSource, QuerySource, RequestSource
from apportion_models.specs.app import Metrics, ScaleTargetRef
from apportion_models.specs.pool import PrometheusSpec
from apportion_models.units import parse_duration

# Strings and comments are matched too, so that a rate within one is passed over.
_RATE = re.compile(
    rf"{STRING_PATTERN}|#.*|"
    rf"\b(?:i?rate|increase)\s*\(\s*(?P<series>{SELECTOR_PATTERN})\s*\[(?P<range>[1-9]\d{{0,3}}[smh])\]\s*\)"
)


def source_of(
    app: App, metrics: Metrics, prometheus: PrometheusSpec, facts: SeriesFacts | None = None
) -> RequestSource:
    facts = facts or SeriesFacts(prometheus.window_seconds / freshness.SCRAPES_PER_WINDOW)
    build = _query_source if metrics.queries else _histogram_source
    return build(app, metrics, prometheus, facts, partial(source_of, app, metrics, prometheus))


def pods_matcher(target: ScaleTargetRef, label: str = POD_LABEL) -> Matcher:
    return Matcher(label, target.name.replace(".", "[.]") + pod_name_tail(target.kind))


class SeriesSelection(NamedTuple):
    """How one app's series of a preset or a histogram are picked."""

    family: HistogramFamily
    labels: dict[str, str]
    namespace_label: str
    refusal: Problem | None


def selection_of(app: App, metrics: Metrics, prometheus: PrometheusSpec, facts: SeriesFacts) -> SeriesSelection:
    target, preset, preset_labels = app.spec.scale_target_ref, preset_of(metrics), list[str]()

    def spelled(label: str) -> str:
        """One of the preset's labels, as this app's series have it. The user's own are taken as written."""
        if not metrics.preset or not label or label.startswith(EXPORTED):
            return label
        preset_labels.append(EXPORTED + label if label in facts.exported else label)
        return preset_labels[-1]

    def respelled(*matchers: Matcher) -> tuple[Matcher, ...]:
        return tuple(matcher._replace(label=spelled(matcher.label)) for matcher in matchers)

    labels, named_by = dict(metrics.match_labels or {}), None
    if label := spelled(preset.label.format(kind=target.kind.lower())):
        if tail := pod_name_tail(target.kind) if preset.label == POD_LABEL else preset.tail:
            label, named_by = WORKLOAD_LABEL, (label, tail)
        name = metrics.reported_as or target.name.removesuffix(preset.drops_suffix)
        labels[label] = preset.value.format(namespace=app.namespace, name=name)
    usual = prometheus.namespace_label if preset.namespace_label is None else preset.namespace_label
    # What holds the namespace comes last, so that an app cannot replace it.
    if namespace_label := metrics.namespace_label or spelled(usual):
        labels[namespace_label] = app.namespace
    labels = dict(sorted(labels.items()))

    failures, counter = failure_rules(metrics)
    if metrics.failures is None:
        failures, counter = respelled(*failures), counter and counter._replace(failed=respelled(counter.failed)[0])
    own_exclusions = (Matcher(entry.label, entry.regex) for entry in metrics.exclude or ())
    always, excluded = respelled(*preset.always), (*respelled(*preset.excluded), *own_exclusions)
    family = HistogramFamily(
        histogram=preset.histogram,
        labels=tuple(labels),
        scrape_seconds=facts.scrape_seconds,
        native=metrics.native,
        named_by=named_by,
        pod_label=named_by[0] if named_by and preset.label == POD_LABEL else POD_LABEL,
        always=always,
        excluded=excluded,
        failures=failures,
        failure_counter=counter,
        preset_labels=tuple(preset_labels),
    )
    refusal = foreign_series(app, labels, prometheus, preset if metrics.preset else None)
    return SeriesSelection(family, labels, namespace_label, refusal)


def _histogram_source(
    app: App,
    metrics: Metrics,
    prometheus: PrometheusSpec,
    facts: SeriesFacts,
    with_facts: Callable[[SeriesFacts], RequestSource],
) -> HistogramSource:
    family, labels, namespace_label, refusal = selection_of(app, metrics, prometheus, facts)
    # `up` has the scrape's own labels, whatever the exporter calls its namespace.
    scrape_label = (metrics.namespace_label or prometheus.namespace_label).removeprefix(EXPORTED)
    shared = family.queries([labels], prometheus.window_seconds)
    return HistogramSource(
        queries=shared | _own_queries(app, metrics),
        shared_roles=frozenset(shared),
        family=family,
        labels=labels,
        refusal=refusal,
        metrics=metrics,
        prometheus=prometheus,
        facts=facts,
        with_facts=with_facts,
        counters=family.series("count", family.matchers([labels])),
        range_seconds=prometheus.window_seconds,
        pod_label=family.pod_label,
        quantile=app.sla.quantile if app.sla else None,
        namespace_label=namespace_label,
        own_targets=(Matcher(scrape_label, app.namespace, "="),) if scrape_label else (),
    )


def _query_source(
    app: App,
    metrics: Metrics,
    prometheus: PrometheusSpec,
    facts: SeriesFacts,
    with_facts: Callable[[SeriesFacts], RequestSource],
) -> QuerySource:
    """The counters of the first rate in the user's query are checked as a histogram's are."""
    queries, series, range_seconds = _own_queries(app, metrics), "", prometheus.window_seconds
    if rate := next((found for found in _RATE.finditer(queries["requests"]) if found["series"]), None):
        series, range_seconds = rate["series"], parse_duration(rate["range"])
        queries["ages"] = freshness.ages_query(series, facts.scrape_seconds, range_seconds, aggregated, POD_LABEL)
        queries["checks"] = counters.checks_query(
            {
                counters.RESETS: counters.resets_query(series, prometheus.window_seconds, aggregated),
                freshness.INTERVAL: freshness.interval_query(series, range_seconds, aggregated),
            }
        )
    elif re.fullmatch(SELECTOR_PATTERN, queries["requests"].strip()):  # As of a recording rule, whose age shows.
        queries["sampled"] = f"timestamp({queries['requests']})"
    return QuerySource(
        queries=queries,
        metrics=metrics,
        prometheus=prometheus,
        facts=facts,
        with_facts=with_facts,
        counters=series,
        range_seconds=range_seconds,
    )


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
    return {role: query for role, query in queries.items() if query}
