"""PromQL for a latency histogram. Apps that differ only in label values share one set of queries."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from apportion_models.domain.samples import Sample
from apportion_models.kinds.promql import (
    EXPORTED,
    POD_LABEL,
    FailureCounter,
    Matcher,
    aggregated,
    alternatives,
    one_of,
    quoted,
    selector,
)
from apportion_models.kinds.requests import counters, freshness
from apportion_models.units import promql_duration

# Made in the query, for sources that name a workload only as the start of a longer value.
WORKLOAD_LABEL = "apportion_workload"

Labels = Mapping[str, str]


def both_spellings(label: str) -> tuple[str, str]:
    """The exporter's own value comes first."""
    plain = label.removeprefix(EXPORTED)
    return EXPORTED + plain, plain


@dataclass(frozen=True, kw_only=True)
class HistogramFamily:
    """Builds the queries for all apps that have the same histogram, label names and scrape interval."""

    histogram: str
    labels: tuple[str, ...]
    scrape_seconds: float
    native: bool = False
    named_by: tuple[str, str] | None = None
    """The label that WORKLOAD_LABEL is cut from, and a regular expression for the part that is cut off."""
    pod_label: str = POD_LABEL
    always: tuple[Matcher, ...] = ()
    excluded: tuple[Matcher, ...] = ()
    failures: tuple[Matcher, ...] = ()
    failure_counter: FailureCounter | None = None
    preset_labels: tuple[str, ...] = ()
    """The labels that a preset chose, as they are spelled here. Each may be stored with or without `exported_`."""
    ever_present: str = ""
    """A metric that a process has before its first request. Without one, the histogram shows who reports."""

    def matchers(self, apps: Sequence[Labels]) -> list[Matcher]:
        """For all series of these apps."""
        return [*self._naming(apps), *self.always]

    def load_matchers(self, apps: Sequence[Labels]) -> list[Matcher]:
        """For the series of the requests that are not excluded."""
        return [*self.matchers(apps), *(matcher.negated() for matcher in self.excluded)]

    def series(self, suffix: str, matchers: Sequence[Matcher]) -> str:
        return selector(self.histogram if self.native else f"{self.histogram}_{suffix}", matchers)

    def presence(self, matchers: Sequence[Matcher]) -> str:
        """Series that every reporting process has."""
        return selector(self.ever_present, matchers) if self.ever_present else self.series("count", matchers)

    def part(self, suffix: str, vector: str) -> str:
        """The count or the sum of a vector that was made from `series(suffix)`."""
        return f"histogram_{suffix}({vector})" if self.native else vector

    def grouped(self, operator: str, vector: str, *by: str) -> str:
        """Aggregated for each app, and by these further labels."""
        if self.named_by:
            label, tail = self.named_by
            vector = f'label_replace({vector}, "{WORKLOAD_LABEL}", "$1", "{label}", {quoted(f"(.+){tail}")})'
        return aggregated(operator, vector, *self.labels, *by)

    def cadence(self, app: Labels) -> str:
        """About the time between the samples of one app's series, even if that is longer than a window."""
        series = self.presence(self.matchers([app]))
        span = f"timestamp({series}) - min_over_time(timestamp({series})[15m:5s])"
        return f"min(({span}) / (count_over_time({series}[15m]) - 1 > 0))"

    def queries(
        self,
        apps: Sequence[Labels],
        window_seconds: float,
        *,
        skipped_edges: Collection[str] = (),
        measure_interval: bool = True,
    ) -> dict[str, str]:
        """A shortcut leaves out some buckets, and takes the scrape interval as known."""
        window, load = f"[{promql_duration(window_seconds)}]", self.load_matchers(apps)
        succeeded = [*load, *(matcher.negated() for matcher in self.failures)]
        edges = [Matcher("le", alternatives(skipped_edges), "!~")] if skipped_edges else []
        every, counts = self.series("count", self.matchers(apps)), self.series("count", load)

        def rate(suffix: str, matchers: Sequence[Matcher]) -> str:
            return f"rate({self.series(suffix, matchers)}{window})"

        newest = self.part("count", f"irate({counts}{window})")
        checks = {
            counters.RESETS: counters.resets_query(every, window_seconds, self.grouped),
            counters.COUNTED: self.grouped("sum", self.part("count", f"increase({counts}{window})")),
        }
        if measure_interval:
            checks[freshness.INTERVAL] = freshness.interval_query(every, window_seconds, self.grouped)
        queries = {
            "buckets": self.buckets(rate("bucket", [*succeeded, *edges])),
            # Grouping by the failure labels also shows whether the series have them at all.
            "seconds": self.grouped("sum", self.part("sum", rate("sum", succeeded)), *(m.label for m in self.failures)),
            "scrapes": self.grouped("max", f"count_over_time({every}{window})", self.pod_label, *counters.COPY_KEY),
            "latest": self.grouped(
                "sum", f"{newest} and {freshness.fresh(counts, self.scrape_seconds)}", self.pod_label
            ),
            "ages": freshness.ages_query(every, self.scrape_seconds, window_seconds, self.grouped, self.pod_label),
            "checks": counters.checks_query(checks),
        }
        if self.failures:
            failed = [self.part("count", rate("count", [*load, matcher])) for matcher in self.failures]
            queries["failures"] = self.grouped("sum", " or ".join(failed))
        if self.failure_counter:
            name, matcher = self.failure_counter
            outcomes = (matcher, Matcher(matcher.label, "", "!="))
            failing, any_outcome = (
                self.grouped("sum", f"rate({selector(name, [*load, m])}{window})") for m in outcomes
            )
            # A counter has no series for failures until the first. The 0 tells that from a counter that is missing.
            queries[self.counter_role] = f"{failing} or {any_outcome} * 0"
        if self.preset_labels:
            queries["spellings"] = self.spellings(apps)
        return queries

    @property
    def counter_role(self) -> str:
        return "countedFailures" if self.failures else "failures"

    def spellings(self, apps: Sequence[Labels]) -> str:
        """Finds the apps' series however the preset's labels are spelled, and keeps the labels that show how."""
        naming = self._naming(apps)
        choices = [[matcher._replace(label=name) for name in self._names_of(matcher.label)] for matcher in naming]
        found = " or ".join(self.presence(matchers) for matchers in product(*choices))
        if self.failure_counter and (label := self.failure_counter.failed.label) in self.preset_labels:
            found += (
                f" or {selector(self.failure_counter.name, [*naming, Matcher(both_spellings(label)[0], '', '!=')])}"
            )
        kept = [name for matcher in naming for name in self._names_of(matcher.label)]
        return aggregated("count", found, *kept, *(both_spellings(label)[0] for label in self.preset_labels))

    def owned(self, app: Labels, spellings: Sequence[Sample]) -> list[Sample]:
        """One app's part of the answer to `spellings`."""
        own = tuple(app.values())
        return [sample for sample in spellings if self.owner(sample.labels) == own]

    def exported_in(self, series: Sequence[Labels]) -> frozenset[str]:
        """Which of the preset's labels have `exported_` in front, in one app's part of the answer to `spellings`."""
        naming = {self.named_by[0] if self.named_by and label == WORKLOAD_LABEL else label for label in self.labels}
        plain_naming = {both_spellings(label)[1] for label in naming}
        names = [both_spellings(label) for label in self.preset_labels]
        each = [frozenset(plain for exported, plain in names if exported in labels) for labels in series]
        # The fewest, so that no other exporter can stand in for an app that is scraped under its own name.
        fewest = min((found & plain_naming for found in each), key=lambda found: (len(found), sorted(found)))
        return fewest.union(*(found for found in each if found & plain_naming == fewest))

    def owner(self, labels: Labels) -> tuple[str, ...]:
        """The values of `self.labels` for a series that has them in another spelling, or not yet cut."""

        def value(label: str) -> str:
            if self.named_by and label == WORKLOAD_LABEL:
                cut = re.fullmatch(f"(.+){self.named_by[1]}", value(self.named_by[0]))
                return cut[1] if cut else ""
            return next((labels[name] for name in self._names_of(label) if name in labels), "")

        return tuple(map(value, self.labels))

    def _names_of(self, label: str) -> Sequence[str]:
        return both_spellings(label) if label in self.preset_labels else [label]

    def _naming(self, apps: Sequence[Labels]) -> list[Matcher]:
        found = []
        for label in apps[0]:
            values = {app[label] for app in apps}
            if self.named_by and label == WORKLOAD_LABEL:
                found.append(Matcher(self.named_by[0], f"({alternatives(values)}){self.named_by[1]}"))
            else:
                found.append(one_of(label, values))
        return found

    def buckets(self, rates: str) -> str:
        if self.native and self.named_by:  # The label_replace of early versions drops native histograms.
            return aggregated(
                "sum", rates, *(label for label in self.labels if label != WORKLOAD_LABEL), self.named_by[0]
            )
        return self.grouped("sum", rates, "le")
