"""Find an app's series under other labels, names and presets than its `metrics` block says."""

import json
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain, product
from typing import NamedTuple

from apportion.commands.check.browser import Browser, Labels, block_of, changed, label_with
from apportion_models.kinds.promql import POD_LABEL, Matcher, aggregated, selector
from apportion_models.kinds.requests.family import WORKLOAD_LABEL, both_spellings
from apportion_models.kinds.requests.presets import PRESETS, preset_of
from apportion_models.kinds.requests.queries import pods_matcher, source_of
from apportion_models.kinds.requests.source import HistogramSource
from apportion_models.specs.app import Metrics

MAX_LISTED = 8
# Histograms with these words in their names are of something else than the latency of the requests served.
_NOT_LATENCY = ("client", "outgoing", "outbound", "size", "bytes", "active", "gc_", "db_", "sql", "query")
# One pod's or one revision's labels would stop matching at the next rollout.
_SHORT_LIVED = ("__name__", "le", "pod", "instance", "pod_template_hash", "controller_revision_hash")


class Miss(NamedTuple):
    """Why the queries match nothing."""

    message: str
    metrics: Metrics | None = None
    """What would match, where the evidence leaves no doubt."""


def nearest_miss(browser: Browser, source: HistogramSource) -> Miss | None:
    if sure := next(
        chain(_same_histogram(browser, source), _other_presets(browser, source), _other_labels(browser, source)), None
    ):
        return sure
    names, own = pod_histograms(browser)
    hints = [*_near_names(browser, source)]
    if names:
        mend = (
            f"Try spec.metrics {json.dumps(block_of(own[0]))}."
            if own
            else "Name one, with matchLabels that tell the app from its neighbours."
        )
        hints.insert(0, f"Its pods report {', '.join(names[:MAX_LISTED])}. {mend}")
    return Miss(" ".join(hints), own[0] if own else None) if hints else None


def found_presets(browser: Browser, first: str | None = None) -> Iterator[Metrics]:
    """A block for each preset that finds the app, under its workload's name or under one of its other names."""
    # Those of the app itself know its routes, so they come before those of a proxy.
    for name in sorted(PRESETS, key=lambda name: (name != first, PRESETS[name].label != POD_LABEL)):
        other_names = browser.surroundings.other_names if PRESETS[name].label != POD_LABEL else []
        blocks = (changed(None, preset=name, reportedAs=alias) for alias in (None, *other_names))
        if found := next((block for block in blocks if block and _matches(browser, block)), None):
            yield found


def pod_histograms(browser: Browser) -> tuple[list[str], list[Metrics]]:
    """The latency histograms that the app's pods report, likeliest first, and a block for each that can have one."""
    app, pods = browser.app, pods_matcher(browser.app.spec.scale_target_ref)
    usual = browser.pool.prometheus.namespace_label
    every = selector("", [Matcher("__name__", ".+_bucket"), Matcher("le", "+Inf", "="), pods])
    found = [sample.labels for sample in browser.ask(every)]
    namespace_label = label_with(found, app.namespace, usual) or ""
    by_name: dict[str, list[Labels]] = {}
    for labels in found:
        name = labels["__name__"].removesuffix("_bucket")
        if labels.get(namespace_label) == app.namespace and not any(word in name for word in _NOT_LATENCY):
            by_name.setdefault(name, []).append(labels)
    names, blocks = sorted(by_name, key=lambda name: ("request" not in name, name))[:MAX_LISTED], []
    for name in names:
        fields: dict[str, object] = {"histogram": name}
        if name.endswith(("_ms", "_milliseconds")):
            fields["unit"] = "milliseconds"
        if namespace_label != usual:
            fields["namespaceLabel"] = namespace_label
        for label, value in _workload_labels(by_name[name], app.spec.scale_target_ref.name):
            picked = [Matcher(namespace_label, app.namespace, "="), Matcher(label, value, "=")]
            if not browser.series(selector(f"{name}_count", [*picked, pods.negated()])):
                blocks.append(changed(None, **fields, matchLabels={label: value}))
                break
    return names, [block for block in blocks if block]


def _workload_labels(series: list[Labels], name: str) -> list[tuple[str, str]]:
    """The labels that all of these series share, and that have the workload's name in them."""
    shared = set(series[0].items()).intersection(*(labels.items() for labels in series))
    named = [(label, value) for label, value in shared if name in value and label not in _SHORT_LIVED]
    return sorted(named, key=lambda pair: (pair[1] != name, "namespace" in pair[0], pair[0] != "app", pair))


def _matches(browser: Browser, metrics: Metrics) -> bool:
    source = source_of(browser.app, metrics, browser.pool.prometheus)
    assert isinstance(source, HistogramSource)
    found = [sample.labels for sample in browser.ask(source.queries["spellings"])]
    if metrics.preset == "fastapi" and found:  # Many frameworks give their histogram the same name.
        routed = [*source.family.matchers([source.labels]), Matcher("handler", "", "!=")]
        return bool(browser.series(selector("http_requests_total", [*routed, Matcher("status", "", "!=")])))
    return bool(found)


def _matching(browser: Browser, source: HistogramSource, without: set[str]) -> list[Labels]:
    labels = {label: value for label, value in source.labels.items() if label not in without}
    family = source.family
    return browser.series(family.part("count", family.series("count", family.matchers([labels]))))


def _neighbours(browser: Browser, source: HistogramSource) -> list[Labels]:
    """The same metric in the same namespace."""
    if not source.namespace_label:
        return []
    return _matching(browser, source, source.labels.keys() - {source.namespace_label})


def _same_histogram(browser: Browser, source: HistogramSource) -> Iterator[Miss]:
    app, family, metrics = browser.app, source.family, source.metrics
    if label := label_with(_matching(browser, source, {source.namespace_label}), app.namespace):
        yield Miss(
            f"The series have the namespace in {label}. Set spec.metrics.namespaceLabel to {label}, or for all "
            "apps the pool's prometheus.namespaceLabel.",
            changed(metrics, namespaceLabel=label),
        )
    other_form = replace(family, native=not family.native)
    if browser.series(other_form.part("count", other_form.series("count", family.matchers([source.labels])))):
        form = "a native histogram" if other_form.native else "no native histogram"
        message = f"It is {form}. Set spec.metrics.native to {json.dumps(other_form.native)}."
        yield Miss(message, changed(metrics, native=other_form.native))
    name = app.spec.scale_target_ref.name
    if not metrics.preset and (label := label_with(_neighbours(browser, source), name)):
        message = f"The series have {name} in {label}. Set spec.metrics.matchLabels to {json.dumps({label: name})}."
        yield Miss(message, changed(metrics, matchLabels={label: name}))


def _other_presets(browser: Browser, source: HistogramSource) -> Iterator[Miss]:
    for found in found_presets(browser, first=source.metrics.preset):
        if found.preset == source.metrics.preset and found.reported_as not in (None, source.metrics.reported_as):
            message = f"The series call it {found.reported_as}. Set spec.metrics.reportedAs to {found.reported_as}."
            yield Miss(message, changed(source.metrics, reportedAs=found.reported_as))
        else:
            yield Miss(f"The preset {found.preset} finds it. Set spec.metrics to {json.dumps(block_of(found))}.", found)


def _other_labels(browser: Browser, source: HistogramSource) -> Iterator[Miss]:
    """The preset's histogram, where a server keeps OpenTelemetry's resource attributes or a scrape's labels instead."""
    app, family, name = browser.app, source.family, browser.app.spec.scale_target_ref.name
    if not source.metrics.preset or family.always:
        return
    namespace_labels = filter(
        None, (browser.pool.prometheus.namespace_label, "k8s_namespace_name", "service_namespace")
    )
    for namespace_label, label in product(namespace_labels, ("k8s_deployment_name", "service_name", "job", "app")):
        series = family.series("count", [Matcher(namespace_label, app.namespace, "="), Matcher(label, name, "=")])
        if browser.series(family.part("count", series)):
            fields = {"preset": None, "reportedAs": None, "histogram": family.histogram, "matchLabels": {label: name}}
            message = f"The series have the namespace in {namespace_label} and the name in {label}, unlike the preset."
            unit = preset_of(source.metrics).unit
            yield Miss(message, changed(source.metrics, **fields, unit=unit, namespaceLabel=namespace_label))


def _near_names(browser: Browser, source: HistogramSource) -> Iterator[str]:
    metrics, found = source.metrics, _neighbours(browser, source)
    for label in sorted((metrics.match_labels or {}).keys() - {source.namespace_label}):
        values = {labels[label] for labels in found if label in labels}
        if values and source.labels[label] not in values:
            yield _one_of(f"In this namespace {label}", values, source.labels[label], "matchLabels")
    if metrics.preset:
        yield from _near_preset_names(browser, source)


def _near_preset_names(browser: Browser, source: HistogramSource) -> Iterator[str]:
    app, family, preset = browser.app, source.family, preset_of(source.metrics)
    name, label = app.spec.scale_target_ref.name, preset.label.format(kind=app.spec.scale_target_ref.kind.lower())
    spellings = [*both_spellings(label), *(both_spellings(source.namespace_label) if source.namespace_label else ())]
    found = [
        sample.labels for sample in browser.ask(aggregated("count", family.series("count", family.always), *spellings))
    ]
    key, prefix = WORKLOAD_LABEL if family.named_by else label, preset.value.format(namespace=app.namespace, name="")
    names = set()
    for labels in found:
        own = dict(zip(family.labels, family.owner(labels), strict=True))
        if own.get(source.namespace_label, app.namespace) == app.namespace and own.get(key, "").startswith(prefix):
            names.add(own.get(key, "").removeprefix(prefix))
    values = {value for labels in found if (value := next(filter(None, map(labels.get, both_spellings(label))), None))}
    if near := sorted(value for value in values if name in value and label != POD_LABEL and not names - {""}):
        expected = preset.value.format(namespace=app.namespace, name=name) + "..." * bool(family.named_by)
        yield f"The preset looks for {expected} in {label}, and the nearest are: {', '.join(near[:MAX_LISTED])}."
    elif names - {""}:
        yield _one_of(f"In this namespace the name in {label}", names - {""}, name, "reportedAs")
    elif found and not values:
        yield (
            f"The series of {family.histogram} have no label {label}. If they are pushed, have the server promote "
            "that resource attribute to a label."
        )


def _one_of(what: str, values: set[str], wanted: str, field: str) -> str:
    listed = ", ".join(get_close_matches(wanted, sorted(values), MAX_LISTED, cutoff=0))
    return f"{what} is one of: {listed}. If one is this app, set spec.metrics.{field}."
