"""What every source of scraped counters does: fit its queries to the series, and refuse late or false samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion_models.domain.observation import PodStatus
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, TooFewSamples, Unusable
from apportion_models.kinds.interface import MetricSource, Review
from apportion_models.kinds.promql import POD_LABEL
from apportion_models.kinds.requests import counters, freshness
from apportion_models.kinds.requests.processes import MAX_LOST_IN_ROLLOUT
from apportion_models.specs.app import Metrics
from apportion_models.specs.pool import PrometheusSpec


class SeriesFacts(NamedTuple):
    """What earlier answers have shown about an app's series."""

    scrape_seconds: float
    delay_seconds: float = 0.0
    """How much later than the pool's queryDelay its samples arrive."""
    exported: frozenset[str] = frozenset()
    """Those of its preset's labels that are stored with `exported_` in front."""
    underscored: bool = False
    """Its metrics are stored with an underscore in place of the colon in their names."""


@dataclass(frozen=True, kw_only=True)
class ScrapedSource(MetricSource):
    """Reads counters of requests. It knows the roles `ages`, `checks`, `scrapes`, `spellings` and `latest`."""

    metrics: Metrics
    prometheus: PrometheusSpec
    facts: SeriesFacts
    with_facts: Callable[[SeriesFacts], "ScrapedSource"] = field(compare=False, repr=False)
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
        if (respelled := self._respelled(answers)) != old:
            return Review(self.with_facts(respelled), ask_again=True)
        scrape_seconds = freshness.scrape_interval(old.scrape_seconds, counters.checked(answers, freshness.INTERVAL))
        needed = delay = 0.0
        if (late := self._lateness(answers, pods, scrape_seconds)) and late.age_seconds < self.range_seconds:
            needed = late.delay_needed(scrape_seconds, window_seconds)
            delay = late.delay_to_keep(old.delay_seconds, scrape_seconds, window_seconds)
        facts = old._replace(scrape_seconds=scrape_seconds, delay_seconds=delay)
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

    def _require_sound(self, answers: Answers, pods: Sequence[PodStatus], seen_at: float) -> freshness.Lateness | None:
        """Raises `Unusable` if the samples are too late, or if the counters fall without cause."""
        if late := self._lateness(answers, pods, self.facts.scrape_seconds):
            self._require_in_time(late)
        if false_resets := answers.get("falseResets"):
            since = seen_at - counters.RESET_WINDOWS * self.prometheus.window_seconds
            counters.require_true_resets(false_resets, self.counters, self.pod_label, pods, since)
        return late

    def _many_restarts(self, answers: Answers, pods: Sequence[PodStatus]) -> bool:
        if not (restarts := answers.get("restarts")):
            return False
        processes = len(answers.get("scrapes") or pods)
        return restarts[0].value * self.facts.scrape_seconds > MAX_LOST_IN_ROLLOUT * processes * self.range_seconds

    def _likeness_queries(self, answers: Answers) -> dict[str, str]:
        if self.metrics.native or counters.copy_label(answers["scrapes"], self.pod_label) != counters.UNCERTAIN_LABEL:
            return {}
        return {"likeness": counters.likeness_query(self.counters, self.range_seconds)}

    def _respelled(self, answers: Answers) -> SeriesFacts:
        """The facts, with the names of labels and metrics as these answers show them."""
        return self.facts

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
