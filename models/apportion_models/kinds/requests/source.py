"""From the answers about one app to its reading, by way of the checks that it must pass."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from apportion_models.domain.observation import PodStatus
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Unusable, require_measurements, single
from apportion_models.kinds.interface import AppAnswers, Shortcut
from apportion_models.kinds.promql import Matcher
from apportion_models.kinds.requests import counters, freshness, interpret
from apportion_models.kinds.requests.coverage import MAX_MISSING_SHARE, Reporters
from apportion_models.kinds.requests.family import HistogramFamily
from apportion_models.kinds.requests.presets import preset_of
from apportion_models.kinds.requests.processes import RESTARTED, UNEVENLY_LATE, Processes
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.kinds.requests.scraped import ScrapedSource, SeriesFacts
from apportion_models.kinds.requests.shortcut import HistogramShortcut

# A recording rule runs this often by default.
RULE_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class RequestSource(ScrapedSource):
    """Reads one app's requests. It has what a histogram and the user's own PromQL have in common."""

    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> RequestReading:
        queries, seen_at = self.queries, self._seen_at(now)
        late = self._require_sound(answers, pods, seen_at)
        if (reading := self._reading(answers, pods, late, seen_at)) is None:
            if self.metrics.when_empty == "Idle" or single(answers, queries, "liveness"):
                return RequestReading(0.0, 0.0 if "failures" in queries else None)
            raise interpret.no_data(queries.get("buckets") or queries["requests"])
        more: dict[str, Any] = {}
        if "customers" in queries:
            if (customers := single(answers, queries, "customers")) is None:
                raise Unusable(Reason.NO_DATA, f"No series for {queries['customers']}.")
            more["customers"] = customers
        if self._many_restarts(answers, pods):
            more["doubt"] = RESTARTED
        if now > seen_at:
            more["delay_seconds"] = now - seen_at
        return replace(reading, **more) if more else reading

    @abstractmethod
    def _reading(
        self, answers: Answers, pods: Sequence[PodStatus], late: freshness.Lateness | None, seen_at: float
    ) -> RequestReading | None:
        """None when there are no series at all."""


@dataclass(frozen=True, kw_only=True)
class QuerySource(RequestSource):
    """Reads the user's own PromQL."""

    def _reading(
        self, answers: Answers, pods: Sequence[PodStatus], late: freshness.Lateness | None, seen_at: float
    ) -> RequestReading | None:
        interpret.require_fresh(answers, self.queries, seen_at - self.prometheus.window_seconds - RULE_SECONDS)
        reading = interpret.from_queries(self.metrics.unit, answers, self.queries)
        lagging = late is not None and late.lagging > MAX_MISSING_SHARE * len(pods)
        return replace(reading, doubt=UNEVENLY_LATE) if reading and lagging else reading


@dataclass(frozen=True, kw_only=True)
class HistogramSource(RequestSource):
    """Reads a latency histogram."""

    family: HistogramFamily
    quantile: float | None
    namespace_label: str
    own_targets: tuple[Matcher, ...]
    """What keeps a query for `up` to the app's namespace."""

    def shortcut(self, apps: Sequence[AppAnswers]) -> Shortcut:
        return HistogramShortcut(self.family, apps, self.range_seconds, self.facts.delay_seconds)

    def queries_of_the_past(self) -> dict[str, str]:
        checks = self.family.queries([self.labels], self.range_seconds, measure_interval=False)["checks"]
        return super().queries_of_the_past() | {"checks": checks}

    def further_queries(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> dict[str, str]:
        queries = super().further_queries(answers, pods, now)
        reporters = Reporters.of(answers, self.pod_label, pods, self._seen_at(now), self.range_seconds)
        if scraped := reporters and reporters.scraped_query(self.own_targets):
            queries["scraped"] = scraped
        return queries | self._likeness_queries(answers)

    def _respelled(self, answers: Answers) -> SeriesFacts:
        found = [sample.labels for sample in self.family.owned(self.labels, answers.get("spellings", ()))]
        return self.facts._replace(exported=self.family.exported_in(found)) if found else self.facts

    def _reading(
        self, answers: Answers, pods: Sequence[PodStatus], late: freshness.Lateness | None, seen_at: float
    ) -> RequestReading | None:
        scrapes, window_seconds, scrape_seconds = answers["scrapes"], self.range_seconds, self.facts.scrape_seconds
        counters.require_one_copy(answers, self.counters, self.pod_label)
        preset, counts = preset_of(self.metrics), [sample.value for sample in scrapes]
        one_per_pod = preset.pushed_by_each_pod and all("instance" in sample.labels for sample in scrapes)
        processes = Processes(counts, scrape_seconds, window_seconds, one_per_pod)
        counted = counters.checked(answers, counters.COUNTED) if processes.lacking(1) else None
        most_per_second = math.inf if counted is None else counted / window_seconds
        reading = interpret.from_histogram(
            self.family, preset.unit, self.quantile, answers, self.queries, most_per_second
        )
        if reading is None:
            return None

        require_measurements(answers.get("scraped", ()), "up")
        latest = {sample.labels.get(self.pod_label, ""): sample.value for sample in answers.get("latest", ())}
        more: dict[str, Any] = {}
        if reporters := Reporters.of(answers, self.pod_label, pods, seen_at, window_seconds):
            # A removed pod's last rate would be counted again at the pods that took its traffic over.
            if not (self.facts.delay_seconds or self.prometheus.query_delay_seconds):
                latest = {name: rate for name, rate in latest.items() if name in reporters.live}
            more = reporters.coverage(answers, latest, scrape_seconds)._asdict()
        if "ages" in answers and (doubt := processes.doubt(late, pods, reporters, seen_at - window_seconds)):
            more["doubt"] = doubt
        newest = sum(latest.values()) if latest else None
        return replace(reading, samples=max(counts, default=0.0), latest_requests_per_second=newest, **more)
