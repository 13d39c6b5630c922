"""PromQL for model servers. Apps that differ only in label values share one set of queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from apportion_models.kinds.promql import selector
from apportion_models.kinds.requests import counters, freshness
from apportion_models.kinds.requests.family import HistogramFamily, Labels, both_spellings
from apportion_models.kinds.tokens.presets import Measure, Metric, ServerPreset, server_of
from apportion_models.specs.app import PresetName
from apportion_models.specs.curve import Signal
from apportion_models.units import promql_duration

UNDERSCORED = "underscored"
# Those whose rate between the last two scrapes is read too.
_TOKEN_COUNTS = (
    *(Measure.PROMPT, Measure.CACHED, Measure.GENERATED),
    *(Measure.STEP_PROMPT, Measure.STEP_CACHED, Measure.STEP_GENERATED),
)


@dataclass(frozen=True)
class TokenFamily:
    """Builds the queries for all apps that have the same preset, label names and scrape interval."""

    preset: PresetName
    underscored: bool
    first_token: HistogramFamily
    """It also picks and groups the series of every other metric."""

    @property
    def server(self) -> ServerPreset:
        return server_of(self.preset, self.underscored)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.first_token.labels

    def cadence(self, app: Labels) -> str:
        return self.first_token.cadence(app)

    def owner(self, labels: Labels) -> tuple[str, ...]:
        return self.first_token.owner(labels)

    def queries(
        self, apps: Sequence[Labels], window_seconds: float, *, measure_interval: bool = True
    ) -> dict[str, str]:
        """The role of a histogram's buckets is its signal."""
        family, window = self.first_token, f"[{promql_duration(window_seconds)}]"
        every, grouped = family.matchers(apps), family.grouped
        present = family.presence(every)
        checks = {counters.RESETS: counters.resets_query(family.series("count", every), window_seconds, grouped)}
        if measure_interval:
            checks[freshness.INTERVAL] = freshness.interval_query(present, window_seconds, grouped)
        queries = {
            "scrapes": grouped("max", f"count_over_time({present}{window})", family.pod_label, *counters.COPY_KEY),
            "gauges": counters.checks_query(self._gauges(apps, window, window_seconds)),
            "rates": counters.checks_query(self._rates(apps, window, window_seconds)),
            "latest": counters.checks_query(self._latest(apps, window)),
            "ages": freshness.ages_query(present, family.scrape_seconds, window_seconds, grouped, family.pod_label),
            "spellings": self._spellings(apps),
        }
        for signal in self.server.histograms:
            queries[signal] = family.buckets(self._histogram_rates(signal, "bucket", apps, window))
            checks[signal] = grouped("sum", family.part("sum", self._histogram_rates(signal, "sum", apps, window)))
        return queries | {"checks": counters.checks_query(checks)}

    def _spellings(self, apps: Sequence[Labels]) -> str:
        found = {}
        for name, underscored in (("plain", False), (UNDERSCORED, True)):
            running = server_of(self.preset, underscored).running.names[0]
            found[name] = replace(self.first_token, ever_present=running).spellings(apps)
        return counters.checks_query(found)

    def _histogram_rates(self, signal: Signal, suffix: str, apps: Sequence[Labels], window: str) -> str:
        """Only these heed `exclude`, since every request takes its share of a batch."""
        family, matchers = self.first_token, self.first_token.load_matchers(apps)
        named = (replace(family, histogram=name).series(suffix, matchers) for name in self.server.histograms[signal])
        return " or ignoring (le) ".join(f"rate({series}{window})" for series in named)

    def _gauges(self, apps: Sequence[Labels], window: str, window_seconds: float) -> dict[str, str]:
        server, newest = self.server, self._while_fresh("SERIES")
        asked = {
            Measure.RUNNING: (server.running, f"avg_over_time(SERIES{window})"),
            Measure.MOST_RUNNING: (server.running, f"max_over_time(SERIES{window})"),
            Measure.LEAST_RUNNING: (server.running, f"min_over_time(SERIES{window})"),
            Measure.RUNNING_NOW: (server.running, newest),
            Measure.LEAST_WAITING: (server.waiting, f"min_over_time(SERIES{window})"),
            Measure.WAITING_NOW: (server.waiting, newest),
            Measure.WAITING_GROWTH: (server.waiting, f"delta(SERIES{window}) / {window_seconds:g}"),
            Measure.KV_CACHE: (server.kv_cache, f"avg_over_time(SERIES{window})"),
        }
        if server.cache_hit_share:  # It is -1 while the cache is off.
            asked[Measure.CACHE_HIT_SHARE] = server.cache_hit_share, f"last_over_time(SERIES{window}) >= 0"
        return {figure: self._by_engine(metric, apps, form) for figure, (metric, form) in asked.items()}

    def _rates(self, apps: Sequence[Labels], window: str, window_seconds: float) -> dict[str, str]:
        # Not `rate`, by which VictoriaMetrics counts a pod that came or went for the whole window.
        family, growth = self.first_token, f"increase(SERIES{window})"
        asked = {figure: (metric, growth) for figure, metric in self.server.counters.items()}
        timed, suffix = family.part("count", growth), "" if family.native else "_count"
        histograms = self.server.histograms
        counted = {Measure.STARTED: histograms["TimeToFirstToken"], Measure.GAPS: histograms["InterTokenLatency"]}
        for figure, names in counted.items():
            asked[figure] = Metric(tuple(name + suffix for name in names)), timed
        if family.failure_counter:  # The user's own `failures` replace the preset's.
            own = Metric((family.failure_counter.name,), (family.failure_counter.failed,)), growth
        else:
            own = asked[Measure.STARTED][0]._replace(matchers=family.failures), timed
        if family.failure_counter or family.failures:
            asked = {key: value for key, value in asked.items() if key not in (Measure.REFUSED, Measure.HUNG_UP)}
            asked[Measure.BROKEN] = own
        return {
            figure: f"{self._by_engine(metric, apps, form)} / {window_seconds:g}"
            for figure, (metric, form) in asked.items()
        }

    def _latest(self, apps: Sequence[Labels], window: str) -> dict[str, str]:
        form, known = self._while_fresh(f"irate(SERIES{window})"), self.server.counters
        return {figure: self._by_engine(known[figure], apps, form) for figure in _TOKEN_COUNTS if figure in known}

    def _while_fresh(self, form: str) -> str:
        return f"({form} and {freshness.fresh('SERIES', self.first_token.scrape_seconds)})"

    def _by_engine(self, metric: Metric, apps: Sequence[Labels], form: str) -> str:
        """`form` is PromQL of our own, in which SERIES stands for the metric's selector."""
        family = self.first_token
        matchers = [*family.matchers(apps), *metric.matchers]
        vector = " or ".join(form.replace("SERIES", selector(name, matchers)) for name in metric.names)
        engine = (family.pod_label, *freshness.PROCESS_LABELS, *both_spellings(self.server.engine_label))
        return family.grouped("max" if metric.on_every_rank else "sum", vector, *engine)
