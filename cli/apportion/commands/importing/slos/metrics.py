"""An SLO's selector as a ManagedApp's `metrics` block."""

import re
from typing import Any

from apportion.commands.importing.foreign import parse
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.slos.indicator import HistogramSeries
from apportion.commands.importing.slos.labels import (
    STATUS_LABEL,
    WORKLOAD_LABELS,
    names_in,
    namespace_matcher,
    plain_values,
)
from apportion.commands.importing.slos.matching import SloCandidate
from apportion_models.kinds.promql import POD_LABEL, Matcher, alternatives
from apportion_models.kinds.requests.presets import HTTP_FAILURES, PRESETS
from apportion_models.specs.app import Metrics, PresetName
from apportion_models.specs.curve import Signal

# Of the other presets, the histogram's name does not show which labels it has.
_KNOWN_BY_HISTOGRAM: tuple[PresetName, ...] = ("istio", "linkerd", "ingress-nginx", "spring", "grpc")
_OF_A_SERVER = re.compile(r"(vllm|sglang):(\w+)_seconds")
_SIGNALS: dict[str, Signal] = {
    "time_to_first_token": "TimeToFirstToken",
    "inter_token_latency": "InterTokenLatency",
    "time_per_output_token": "InterTokenLatency",
    "e2e_request_latency": "Latency",
}
_SERVER_ERRORS = re.compile(r"(?<!\d)5(\d\d|[.x\\\[\])])|(?i:internal|unavailable|error)|\[4-?5\]")
_CLIENT_ERRORS = re.compile(r"(?<!\d)4(0\d|[.x\\\[|])|\[4-?5\]")


def server_of(series: HistogramSeries) -> tuple[str | None, Signal]:
    """The preset of the model server that has this histogram, if one does, and what the histogram times."""
    found = _OF_A_SERVER.fullmatch(series.histogram)
    return (found[1], _SIGNALS[found[2]]) if found and found[2] in _SIGNALS else (None, "Latency")


def metrics_block(
    series: HistogramSeries, workload: SloCandidate | None, grouped_by: str | None, notes: Notes
) -> dict[str, Any]:
    """Raises InputError if no valid block can hold the selector."""
    namespace = namespace_matcher(series)
    labels = {grouped_by: workload.name} if grouped_by and workload else {}
    exclusions, failures = [], []
    for matcher in sorted((series.matchers | series.good_only) - {namespace}):
        negative, is_status = matcher.operator.startswith("!"), STATUS_LABEL.fullmatch(matcher.label)
        if negative and is_status and matcher in series.good_only:
            failures.append(_rule(matcher))
        elif negative and is_status and _SERVER_ERRORS.search(matcher.value):
            # The SLO ignores these. Counting a caller's mistakes as failures would buy replicas that cannot help.
            own_faults = {"regex": HTTP_FAILURES} if _CLIENT_ERRORS.search(matcher.value) else {}
            failures.append(_rule(matcher) | own_faults)
        elif matcher in series.good_only or (is_status and not negative):
            notes.add(
                Topic.CHANGED,
                "The SLO's condition on a request's outcome was left out, since failed requests are load too. "
                "`apportion check` proposes a metrics.failures.",
                _shown(matcher),
            )
        elif negative and matcher.value:
            exclusions.append(_rule(matcher))
        elif value := _value_for(matcher, workload):
            labels[matcher.label] = value
        else:
            notes.add(
                Topic.CHANGED,
                "A part of the SLO's selector was left out, as matchLabels takes one exact value for each label. "
                "More requests may be judged than the SLO judges, so narrow them with metrics.exclude.",
                _shown(matcher),
            )
    block = _source(series, labels, notes)
    if workload and block.get("reportedAs") == workload.name:
        del block["reportedAs"]
    if namespace and namespace.label != "namespace" and namespace.label != _preset_namespace_label(block):
        block["namespaceLabel"] = namespace.label
    if failures:
        notes.add(Topic.CHANGED, "The errors that the SLO names became metrics.failures, and count as too slow.")
        same_label = [each["regex"] for each in failures if each["label"] == failures[0]["label"]]
        block["failures"] = failures[0] | {"regex": "|".join(same_label)}
        if others := [each["label"] for each in failures if each["label"] != failures[0]["label"]]:
            notes.add(Topic.CHANGED, "metrics.failures takes one label, so another was left out.", *map(ascii, others))
    block |= {"exclude": exclusions} if exclusions else {}
    parse(Metrics, block, "metrics")
    return block


def _source(series: HistogramSeries, labels: dict[str, str], notes: Notes) -> dict[str, Any]:
    """A preset where one fits, since it also knows the failures, and which series are copies."""
    native = {"native": True} if series.native else {}
    if name := _preset_for(series, labels):
        preset = PRESETS[name]
        implied = {preset.label, *(matcher.label for matcher in preset.always)}
        rest = {label: value for label, value in labels.items() if label not in implied}
        alias = {"reportedAs": labels[preset.label]} if preset.label in labels and preset.label != POD_LABEL else {}
        return {"preset": name} | alias | native | ({"matchLabels": rest} if rest else {})
    if not (series.in_milliseconds or "second" in series.histogram):
        notes.add(
            Topic.ASSUMED,
            "The SLO's histogram is in seconds, though its name does not say. If not, correct the curve's latency "
            "and set metrics.unit.",
        )
    if labels.keys().isdisjoint(WORKLOAD_LABELS):
        notes.add(
            Topic.NEXT,
            "No label from the SLO names the workload exactly, so the app reads this histogram from its whole "
            "namespace. If other workloads there report it too, give --preset, or add a label to metrics.matchLabels.",
        )
    unit = {"unit": "milliseconds"} if series.in_milliseconds else {}
    return {"histogram": series.histogram} | native | unit | ({"matchLabels": labels} if labels else {})


def _preset_for(series: HistogramSeries, labels: dict[str, str]) -> PresetName | None:
    name = next((name for name in _KNOWN_BY_HISTOGRAM if PRESETS[name].histogram == series.histogram), None)
    if name is None or (name == "ingress-nginx" and "service" not in labels):
        return None
    required = [matcher for matcher in PRESETS[name].always if matcher.operator == "="]
    return name if all(labels.get(matcher.label, matcher.value) == matcher.value for matcher in required) else None


def _preset_namespace_label(block: dict[str, Any]) -> str | None:
    return PRESETS[block["preset"]].namespace_label if "preset" in block else None


def _value_for(matcher: Matcher, workload: SloCandidate | None) -> str | None:
    """Of a list of workloads, each takes its own."""
    if len(values := plain_values(matcher)) == 1:
        return values[0]
    if workload is None or matcher.label not in WORKLOAD_LABELS:
        return None
    return next(filter(None, map(names_in(matcher).get, [workload.name, *sorted(workload.aliases)])), None)


def _rule(matcher: Matcher) -> dict[str, str]:
    return {
        "label": matcher.label,
        "regex": matcher.value if matcher.operator == "!~" else alternatives([matcher.value]),
    }


def _shown(matcher: Matcher) -> str:
    return ascii(str(matcher))[1:-1]
