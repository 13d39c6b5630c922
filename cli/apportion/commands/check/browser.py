"""Ask Prometheus about one app's series, and try `metrics` blocks on it by the operator's own way of reading."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from apportion.commands.check.surroundings import Surroundings
from apportion_controller.prometheus.client import PrometheusClient
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.observe import Member
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.samples import Sample
from apportion_models.kinds.interface import MetricSource
from apportion_models.kinds.promql import Matcher, aggregated, selector
from apportion_models.kinds.requests.source import HistogramSource
from apportion_models.specs.app import Metrics
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import promql_duration

TIMEOUT_SECONDS = 30
SAMPLED_SERIES = 200
# Routes and counters are judged by their requests over this long.
EVIDENCE_SECONDS = 3600
Labels = Mapping[str, str]


class TriedBlock(NamedTuple):
    """What the operator would make of the app with one `metrics` block."""

    app: App
    source: HistogramSource

    @property
    def metrics(self) -> Metrics:
        return self.source.metrics

    @property
    def matchers(self) -> list[Matcher]:
        """For all of its series, excluded ones too."""
        return self.source.family.matchers([self.source.labels])


@dataclass(frozen=True)
class Browser:
    """Looks through the series in Prometheus for one app.

    A query that fails shows nothing, since no advice is better than advice from a part of the facts.
    """

    connection: PrometheusConnection
    client: PrometheusClient
    pool: CapacityPoolSpec
    member: Member
    surroundings: Surroundings
    now: float

    @property
    def app(self) -> App:
        return self.member.app

    def ask(self, query: str) -> list[Sample]:
        answer = self.client.query(query, self.now - (self.pool.prometheus.query_delay_seconds or 0), TIMEOUT_SECONDS)
        return [] if isinstance(answer, Problem) else answer

    def series(self, vector: str) -> list[Labels]:
        """The labels of some of them."""
        return [sample.labels for sample in self.ask(f"topk({SAMPLED_SERIES}, {vector})")]

    def series_of(self, trial: TriedBlock) -> list[Labels]:
        family = trial.source.family
        return self.series(family.part("count", family.series("count", trial.matchers)))

    def names(self, regex: str, matchers: Iterable[Matcher]) -> list[str]:
        """Of the metrics that have such series."""
        found = self.ask(aggregated("count", selector("", [Matcher("__name__", regex), *matchers]), "__name__"))
        return sorted(sample.labels.get("__name__", "") for sample in found)

    def totals(self, series: str, *by: str, part: str = "") -> list[Sample]:
        """How much counters have grown lately. `part` is that of a native histogram."""
        growth = f"increase({series}[{promql_duration(max(EVIDENCE_SECONDS, self.pool.prometheus.window_seconds))}])"
        return self.ask(aggregated("sum", f"histogram_{part}({growth})" if part else growth, *by))

    def read_with(self, metrics: Metrics) -> tuple[App, MetricSource | None]:
        """The app with its reading or its problem, and the queries that gave that."""
        app = replace(self.app, spec=self.app.spec.model_copy(update={"metrics": metrics}), problem=None)
        reader = MetricsReader(self.connection)
        (seen,) = reader.read(self.pool, [replace(self.member, app=app)], self.now)
        return seen, reader.source_of(app.key)

    def tried(self, metrics: Metrics) -> TriedBlock | None:
        """None if the app's tenant may not have it."""
        seen, source = self.read_with(metrics)
        return TriedBlock(seen, source) if isinstance(source, HistogramSource) and not source.refusal else None

    def tried_in_place_of(self, old: Metrics, new: Metrics) -> TriedBlock | None:
        """With each of the user's settings that means something for the new block's series."""
        if (bare := self.tried(new)) is None:
            return None
        pairs = {pair for labels in self.series_of(bare) for pair in labels.items()}
        labels, given = {label for label, _ in pairs}, block_of(old)
        kept: dict[str, object] = {key: given[key] for key in ("whenEmpty", "livenessQuery") if key in given}
        if narrowing := {label: value for label, value in (old.match_labels or {}).items() if (label, value) in pairs}:
            kept["matchLabels"] = narrowing | (new.match_labels or {})
        if exclusions := [entry for entry in given.get("exclude", ()) if entry["label"] in labels]:
            kept["exclude"] = exclusions
        if old.failures and (old.failures.counter or old.failures.label in labels):
            kept["failures"] = given["failures"]
        merged = changed(new, **kept)
        return self.tried(merged) if merged and merged != new else bare


def block_of(metrics: Metrics) -> dict[str, Any]:
    """As a user would write it."""
    return metrics.model_dump(by_alias=True, exclude_defaults=True)


def changed(metrics: Metrics | None, **fields: object) -> Metrics | None:
    """With these fields, named as in YAML. None if names or values from Prometheus make no valid block."""
    try:
        return Metrics.model_validate((block_of(metrics) if metrics else {}) | fields)
    except ValidationError:
        return None


def label_with(series: Iterable[Labels], value: str, preferred: str = "") -> str | None:
    labels = {label for labels in series for label, text in labels.items() if text == value}
    return min(labels, key=lambda label: (label != preferred, "namespace" not in label, label), default=None)
