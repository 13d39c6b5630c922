"""PromQL for a latency histogram. Apps that differ only in label values share one set of queries."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from apportion_models.specs.app import Metrics
from apportion_models.units import promql_duration

POD_LABEL = "pod"


def quoted(text: str) -> str:
    """A PromQL string literal. Its escapes are Go's, of which JSON's are a subset."""
    return json.dumps(text, ensure_ascii=False)


def _one_of(label: str, values: set[str]) -> str:
    if len(values) == 1:
        return f"{label}={quoted(min(values))}"
    literals = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(values))
    return f"{label}=~{quoted('|'.join(literals))}"


def label_values(metrics: Metrics, namespace: str, namespace_label: str) -> dict[str, str]:
    """The labels that pick an app's series. The namespace comes last, so that an app cannot replace it."""
    own = {namespace_label: namespace} if namespace_label else {}
    return dict(sorted(((metrics.match_labels or {}) | own).items()))


@dataclass(frozen=True)
class Family:
    histogram: str
    labels: tuple[str, ...]
    failure_label: str | None
    failure_regex: str | None

    @classmethod
    def of(cls, metrics: Metrics, labels: Mapping[str, str]) -> Self:
        failures = metrics.failures
        label, regex = (failures.label, failures.regex) if failures else (None, None)
        return cls(metrics.histogram or "", tuple(labels), label, regex)

    def cadence(self, app: Mapping[str, str]) -> str:
        """About the time between the samples of one app's series."""
        series = f"{self.histogram}_count{{{', '.join(_one_of(label, {app[label]}) for label in self.labels)}}}"
        span = f"timestamp({series}) - min_over_time(timestamp({series})[15m:5s])"
        return f"min(({span}) / (count_over_time({series}[15m]) - 1 > 0))"

    def queries(self, apps: Sequence[Mapping[str, str]], window_seconds: float) -> dict[str, str]:
        matchers = [_one_of(label, {app[label] for app in apps}) for label in self.labels]
        window = promql_duration(window_seconds)

        def series(suffix: str, operator: str = "") -> str:
            outcome = [f"{self.failure_label}{operator}{quoted(self.failure_regex)}"] if self.failure_regex else []
            return f"{self.histogram}_{suffix}{{{', '.join(matchers + outcome * bool(operator))}}}[{window}]"

        def by(extra: str | None) -> str:
            return f"by ({', '.join(dict.fromkeys(filter(None, [*self.labels, extra])))})"

        instant = series("count").rpartition("[")[0]
        queries = {
            "buckets": f"sum {by('le')} (rate({series('bucket', '!~')}))",
            # Grouping by the failure label also shows whether the series have it at all.
            "seconds": f"sum {by(self.failure_label)} (rate({series('sum', '!~')}))",
            # 0 for a series that lookback still serves, though its newest sample is older than the window.
            "scrapes": f"max {by(POD_LABEL)} (count_over_time({series('count')}) or {instant} * 0)",
            # A range keeps an ended series until its samples leave the window. An instant selector does not.
            "latest": f"sum {by(POD_LABEL)} (irate({series('count')}) and {instant})",
        }
        if self.failure_regex:
            queries["failures"] = f"sum {by(None)} (rate({series('count', '=~')}))"
        return queries
