"""From the answers about one app to its reading, by way of the checks that it must pass."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from apportion_models.domain.observation import PodStatus
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, TooFewSamples, Unusable, require_measurements, single
from apportion_models.kinds.interface import AppAnswers, MetricSource, Review, Shortcut
from apportion_models.kinds.promql import POD_LABEL, Matcher
from apportion_models.kinds.requests import counters, freshness, interpret
from apportion_models.kinds.requests.coverage import MAX_MISSING_SHARE, Reporters
from apportion_models.kinds.requests.family import HistogramFamily
from apportion_models.kinds.requests.presets import preset_of
from apportion_models.kinds.requests.processes import MAX_LOST_IN_ROLLOUT, RESTARTED, UNEVENLY_LATE, Processes
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.kinds.requests.shortcut import HistogramShortcut
from apportion_models.specs.app import Metrics
from apportion_models.specs.pool import PrometheusSpec

# A recording rule runs this often by default.
RULE_SECONDS = 60


class SeriesFacts(NamedTuple):
    """What earlier answers have shown about an app's series."""

    scrape_seconds: float
    delay_seconds: float = 0.0
    """How much later than the pool's queryDelay its samples arrive."""
    exported: frozenset[str] = frozenset()
    """Those of its preset's labels that are stored with `exported_` in front."""


@dataclass(frozen=True, kw_only=True)
class RequestSource(MetricSource):
    """Reads one app's requests. It has what a histogram and the user's own PromQL have in common."""

    metrics: Metrics
    prometheus: PrometheusSpec
    facts: SeriesFacts
    with_facts: Callable[[SeriesFacts], "RequestSource"] = field(compare=False, repr=False)
    counters: str
    """A selector for the series that the request rate comes from, or "" if they are not known."""
    range_seconds: float
    """The range of that rate."""
    pod_label: str = POD_LABEL

    def delay_seconds(self, role: str = "") -> float:
        return 0.0 if role == "ages" else self.facts.delay_seconds

    def gives_one_value(self, role: str) -> bool:
        return role not in ("ages", "checks", "falseResets")

    def queries_of_the_past(self) -> dict[str, str]:
        """Those that a reading needs when all of its samples have long arrived."""
        return {role: query for role, query in self.queries.items() if role not in ("ages", "latest", "spellings")}

    def reviewed(self, answers: Answers, pods: Sequence[PodStatus]) -> Review:
        old, window_seconds = self.facts, self.prometheus.window_seconds
        if (exported := self._exported(answers)) != old.exported:
            return Review(self.with_facts(old._replace(exported=exported)), ask_again=True)
        scrape_seconds = freshness.scrape_interval(old.scrape_seconds, counters.checked(answers, freshness.INTERVAL))
        needed = delay = 0.0
        if (late := self._lateness(answers, pods, scrape_seconds)) and late.age_seconds < self.range_seconds:
            needed = late.delay_needed(scrape_seconds, window_seconds)
            delay = late.delay_to_keep(old.delay_seconds, scrape_seconds, window_seconds)
        facts = SeriesFacts(scrape_seconds, delay, exported)
        ask_again = needed > old.delay_seconds or scrape_seconds != old.scrape_seconds
        return Review(self if facts == old else self.with_facts(facts), ask_again)

    def further_queries(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> dict[str, str]:
        if not counters.checked(answers, counters.RESETS):
            return {}
        window_seconds, native = self.prometheus.window_seconds, self.metrics.native
        return {
            "falseResets": counters.false_resets_query(self.counters, window_seconds, self.pod_label, native=native),
            "restarts": counters.restarts_query(self.counters, window_seconds, self.pod_label),
        }

    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> RequestReading:
        queries, window_seconds, seen_at = self.queries, self.prometheus.window_seconds, self._seen_at(now)
        if late := self._lateness(answers, pods, self.facts.scrape_seconds):
            self._require_in_time(late)
        if false_resets := answers.get("falseResets"):
            since = seen_at - counters.RESET_WINDOWS * window_seconds
            counters.require_true_resets(false_resets, self.counters, self.pod_label, pods, since)
        if (reading := self._reading(answers, pods, late, seen_at)) is None:
            if self.metrics.when_empty == "Idle" or single(answers, queries, "liveness"):
                return RequestReading(0.0, 0.0 if "failures" in queries else None)
            raise interpret.no_data(queries.get("buckets") or queries["requests"])
        more: dict[str, Any] = {}
        if "customers" in queries:
            if (customers := single(answers, queries, "customers")) is None:
                raise Unusable(Reason.NO_DATA, f"No series for {queries['customers']}.")
            more["customers"] = customers
        if restarts := answers.get("restarts"):
            processes = len(answers.get("scrapes") or pods)
            if restarts[0].value * self.facts.scrape_seconds > MAX_LOST_IN_ROLLOUT * processes * self.range_seconds:
                more["doubt"] = RESTARTED
        if now > seen_at:
            more["delay_seconds"] = now - seen_at
        return replace(reading, **more) if more else reading

    @abstractmethod
    def _reading(
        self, answers: Answers, pods: Sequence[PodStatus], late: freshness.Lateness | None, seen_at: float
    ) -> RequestReading | None:
        """None when there are no series at all."""

    def _exported(self, answers: Answers) -> frozenset[str]:
        return frozenset()

    def _seen_at(self, now: float) -> float:
        return now - (self.prometheus.query_delay_seconds or 0.0) - self.facts.delay_seconds

    def _lateness(
        self, answers: Answers, pods: Sequence[PodStatus], scrape_seconds: float
    ) -> freshness.Lateness | None:
        if not (ages := answers.get("ages")):
            return None
        live = self._awaited_pods(answers, pods) if len(ages) > 1 else ()
        return freshness.lateness(
            ages, self.pod_label, live, scrape_seconds, self.range_seconds, self.facts.delay_seconds
        )

    def _awaited_pods(self, answers: Answers, pods: Sequence[PodStatus]) -> set[str]:
        """The values of the pod label whose processes are taken to be alive."""
        live = {pod.name for pod in pods if not pod.terminating}
        named = [sample.labels.get(self.pod_label, "") for sample in answers.get("scrapes", ())]
        # Processes that are not named after the pods have probably not ended, unless they outnumber the pods.
        return set(named) if 0 < len(named) <= len(live) and live.isdisjoint(named) else live

    def _require_in_time(self, late: freshness.Lateness) -> None:
        mend = "Check their exporter. If they always arrive this late, set the pool's prometheus.queryDelay."
        if not late.age_seconds < self.range_seconds:
            raise Unusable(
                Reason.STALE_DATA, f"The samples of {self.counters} are older than the window. {mend}", TooFewSamples
            )
        if late.delay_needed(self.facts.scrape_seconds, self.prometheus.window_seconds) > self.facts.delay_seconds:
            raise Unusable(Reason.STALE_DATA, f"The samples of {self.counters} arrive too late. {mend}")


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
        if (
            not self.metrics.native
            and counters.copy_label(answers["scrapes"], self.pod_label) == counters.UNCERTAIN_LABEL
        ):
            queries["likeness"] = counters.likeness_query(self.counters, self.range_seconds)
        return queries

    def _exported(self, answers: Answers) -> frozenset[str]:
        own = tuple(self.labels.values())
        found = [sample.labels for sample in answers.get("spellings", ()) if self.family.owner(sample.labels) == own]
        return self.family.exported_in(found) if found else self.facts.exported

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
