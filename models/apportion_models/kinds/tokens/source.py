"""From the answers about one model server to its reading, by way of the checks that it must pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from apportion_models.domain.observation import App, PodStatus
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Unusable
from apportion_models.kinds.requests import counters, freshness
from apportion_models.kinds.requests.coverage import Reporters, scrapes_by_pod
from apportion_models.kinds.requests.interpret import too_few_scrapes
from apportion_models.kinds.requests.processes import RESTARTED, Processes
from apportion_models.kinds.requests.queries import selection_of
from apportion_models.kinds.requests.scraped import ScrapedSource, SeriesFacts
from apportion_models.kinds.tokens import interpret
from apportion_models.kinds.tokens.family import UNDERSCORED, TokenFamily
from apportion_models.kinds.tokens.figures import figures_by_pod
from apportion_models.kinds.tokens.presets import server_of
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.specs.app import Metrics
from apportion_models.specs.curve import Signal
from apportion_models.specs.pool import PrometheusSpec

STALLED = Problem(
    Reason.PARTIAL_DATA,
    "A replica has held requests for a whole window without making a token, so its rates say nothing about the "
    "demand. It may have hung. Check its log, and give it a liveness probe.",
)
_NO_REPLICAS = TokenReading(
    started_per_second=0.0,
    prompt_tokens_per_second=0.0,
    generated_tokens_per_second=0.0,
    running=0.0,
    waiting=0.0,
    engines=0.0,
    reporting_pods=0.0,
)


@dataclass(frozen=True, kw_only=True)
class TokenSource(ScrapedSource):
    """Reads one app on vLLM or SGLang."""

    family: TokenFamily
    signals: tuple[Signal, ...]
    """Those that its objectives judge. It is held without their histograms."""

    @property
    def presence(self) -> str:
        """A selector for series that each of its servers has."""
        family = self.family.first_token
        return family.presence(family.matchers([self.labels]))

    def queries_of_the_past(self) -> dict[str, str]:
        checks = self.family.queries([self.labels], self.range_seconds, measure_interval=False)["checks"]
        return super().queries_of_the_past() | {"checks": checks}

    def further_queries(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> dict[str, str]:
        return super().further_queries(answers, pods, now) | self._likeness_queries(answers)

    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> TokenReading:
        seen_at, window_seconds, scrape_seconds = self._seen_at(now), self.range_seconds, self.facts.scrape_seconds
        late = self._require_sound(answers, pods, seen_at)
        # A server that runs always has series, so their absence cannot mean that it is idle.
        if not (answers["scrapes"] or pods) and self.metrics.when_empty == "Idle":
            return _NO_REPLICAS
        self._require_scrapes(answers)
        counters.require_one_copy(answers, self.presence, self.pod_label)
        figures = figures_by_pod(answers, self.pod_label, self.family.server.engine_label)
        if missing := interpret.missing_metrics(self.family, figures.values(), answers, self.signals):
            raise Unusable(
                Reason.NO_DATA,
                f"There are series for {self.presence}, but none for {', '.join(missing)}. Check that the scrape "
                "does not drop them, and that they have every label in spec.metrics.matchLabels.",
            )

        named = Reporters.of(answers, self.pod_label, pods, seen_at, window_seconds)
        reporters = named or Reporters(scrapes_by_pod(answers, self.pod_label), {}, seen_at, window_seconds)
        reading = interpret.reading_of(self.family, figures, reporters, answers)
        coverage = reporters.coverage(answers, {}, scrape_seconds)
        doubt = coverage.doubt
        if "ages" in answers:
            counts = [sample.value for sample in answers["scrapes"]]
            processes = Processes(counts, scrape_seconds, window_seconds, one_per_pod=True)
            doubt = processes.doubt(late, pods, named, seen_at - window_seconds) or doubt
        if self._many_restarts(answers, pods):
            doubt = RESTARTED
        whole = freshness.whole_window_samples(scrape_seconds, window_seconds) - 1
        if any(pod.stalled and reporters.scrapes.get(name, 0) >= max(whole, 2) for name, pod in figures.items()):
            doubt = STALLED
        return replace(reading, silent_pods=coverage.silent_pods, delay_seconds=now - seen_at, doubt=doubt)

    def _require_scrapes(self, answers: Answers) -> None:
        if not answers["scrapes"]:
            mend = f"Prometheus must scrape the pods, and {self.family.server.hint}."
            raise Unusable(Reason.NO_DATA, f"No series for {self.presence}. {mend}")
        if all(sample.value < 2 for sample in answers["scrapes"]):
            raise too_few_scrapes(self.presence)

    def _respelled(self, answers: Answers) -> SeriesFacts:
        family = self.family.first_token
        found = family.owned(self.labels, answers.get("spellings", ()))
        for underscored in (False, True):
            if alike := [each.labels for each in found if (counters.check_name(each) == UNDERSCORED) == underscored]:
                return self.facts._replace(exported=family.exported_in(alike), underscored=underscored)
        return self.facts


def token_source(
    app: App, metrics: Metrics, prometheus: PrometheusSpec, facts: SeriesFacts | None = None
) -> TokenSource:
    assert metrics.preset is not None
    facts = facts or SeriesFacts(prometheus.window_seconds / freshness.SCRAPES_PER_WINDOW)
    server, selection = server_of(metrics.preset, facts.underscored), selection_of(app, metrics, prometheus, facts)
    first_token = replace(
        selection.family, histogram=server.histograms["TimeToFirstToken"][0], ever_present=server.running.names[0]
    )
    family = TokenFamily(metrics.preset, facts.underscored, first_token)
    queries = family.queries([selection.labels], prometheus.window_seconds)
    return TokenSource(
        queries=queries,
        shared_roles=frozenset(queries),
        family=family,
        labels=selection.labels,
        refusal=selection.refusal,
        metrics=metrics,
        prometheus=prometheus,
        facts=facts,
        with_facts=partial(token_source, app, metrics, prometheus),
        counters=first_token.series("count", first_token.matchers([selection.labels])),
        range_seconds=prometheus.window_seconds,
        pod_label=first_token.pod_label,
        signals=tuple(dict.fromkeys(sla.spec.signal for sla in app.objectives)),
    )
