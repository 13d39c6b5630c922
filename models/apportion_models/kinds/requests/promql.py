"""PromQL for a latency histogram. Apps that differ only in label values share one set of queries."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from apportion_models.units import promql_duration

POD_LABEL = "pod"
# Made in the query, for sources that name a workload only as the start of a longer value.
WORKLOAD_LABEL = "apportion_workload"


def quoted(text: str) -> str:
    """A PromQL string literal. Its escapes are Go's, of which JSON's are a subset."""
    return json.dumps(text, ensure_ascii=False)


def _alternatives(values: Collection[str]) -> str:
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(values))


def one_of(label: str, values: set[str]) -> str:
    return f"{label}={quoted(min(values))}" if len(values) == 1 else f"{label}=~{quoted(_alternatives(values))}"


@dataclass(frozen=True)
class HistogramFamily:
    """Builds the queries for all apps that have the same histogram and the same label names."""

    histogram: str
    labels: tuple[str, ...]
    failure_label: str | None
    failure_regex: str | None
    native: bool = False
    always: str = ""
    failure_counter: str = ""
    named_by: tuple[str, str] | None = None
    """The label that WORKLOAD_LABEL is cut from, and a regular expression for the part that is cut off."""

    def matchers(self, apps: Sequence[Mapping[str, str]]) -> list[str]:
        found = []
        for label in apps[0]:
            values = {app[label] for app in apps}
            if self.named_by and label == WORKLOAD_LABEL:
                found.append(f"{self.named_by[0]}=~{quoted(f'({_alternatives(values)}){self.named_by[1]}')}")
            else:
                found.append(one_of(label, values))
        return found + [self.always] * bool(self.always)

    def series(self, suffix: str, matchers: Sequence[str]) -> str:
        return f"{self.histogram}{'' if self.native else f'_{suffix}'}{{{', '.join(matchers)}}}"

    def cadence(self, app: Mapping[str, str]) -> str:
        """About the time between the samples of one app's series."""
        series = self.series("count", self.matchers([app]))
        span = f"timestamp({series}) - min_over_time(timestamp({series})[15m:5s])"
        return f"min(({span}) / (count_over_time({series}[15m]) - 1 > 0))"

    def queries(
        self,
        apps: Sequence[Mapping[str, str]],
        window_seconds: float,
        *,
        skipped_edges: Collection[str] = (),
        lookback: bool = True,
    ) -> dict[str, str]:
        """A shortcut leaves out some buckets, and the series that have no sample within the window."""
        matchers, window = self.matchers(apps), f"[{promql_duration(window_seconds)}]"

        def rate(suffix: str, operator: str, *narrower: str) -> str:
            outcome = [f"{self.failure_label}{operator}{quoted(self.failure_regex)}"] if self.failure_regex else []
            return part(suffix, f"rate({self.series(suffix, [*matchers, *outcome, *narrower])}{window})")

        def part(suffix: str, vector: str) -> str:
            return f"histogram_{suffix}({vector})" if self.native and suffix != "bucket" else vector

        def grouped(operator: str, extra: str | None, vector: str) -> str:
            if self.named_by:
                label, tail = self.named_by
                vector = f'label_replace({vector}, "{WORKLOAD_LABEL}", "$1", "{label}", {quoted(f"(.+){tail}")})'
            return f"{operator} by ({', '.join(dict.fromkeys(filter(None, [*self.labels, extra])))}) ({vector})"

        counts = self.series("count", matchers)
        instant, newest = part("count", counts), part("count", f"irate({counts}{window})")
        # 0 for a series that lookback still serves, though its newest sample is older than the window.
        older = f" or {instant} * 0" if lookback else ""
        edges = [f"le!~{quoted(_alternatives(skipped_edges))}"] if skipped_edges else []
        queries = {
            "buckets": grouped("sum", "le", rate("bucket", "!~", *edges)),
            # Grouping by the failure label also shows whether the series have it at all.
            "seconds": grouped("sum", self.failure_label, rate("sum", "!~")),
            "scrapes": grouped("max", POD_LABEL, f"count_over_time({counts}{window}){older}"),
            # A range keeps an ended series until its samples leave the window. An instant selector does not.
            "latest": grouped("sum", POD_LABEL, f"{newest} and {instant}"),
        }
        if self.failure_regex:
            queries["failures"] = grouped("sum", None, rate("count", "=~"))
        elif self.failure_counter:
            counter = ", ".join([self.failure_counter.removesuffix("}"), *matchers])
            queries["failures"] = grouped("sum", None, f"rate({counter}}}{window})")
        return queries
