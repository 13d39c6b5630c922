"""What to ask Prometheus about a queue, and how to read the answers."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from apportion_models.domain.observation import App, PodStatus
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Unusable, single
from apportion_models.kinds.interface import MetricSource
from apportion_models.kinds.promql import EXPORTED, Matcher, sole_selector
from apportion_models.kinds.queue import interpret
from apportion_models.kinds.queue.presets import QueuePreset, queue_preset
from apportion_models.kinds.queue.queries import COUNTS, RATES, QueueSelection, by_role, sample_age
from apportion_models.kinds.queue.reading import QueueReading
from apportion_models.kinds.requests.confinement import NAMESPACE_LABELS, foreign_series
from apportion_models.kinds.requests.queries import pods_matcher
from apportion_models.kinds.requests.source import RULE_SECONDS
from apportion_models.specs.app import Metrics
from apportion_models.specs.pool import PrometheusSpec
from apportion_models.specs.queue import Queue

# YACE's default, for both the period of a statistic and the time between its fetches.
CLOUDWATCH_PERIOD_SECONDS = 300.0
# The fields of a reading that a query of the user's gives, by role.
_OWN_FIGURES = {"inFlight": "in_flight", "arrivals": "published_per_second", "completions": "completions_per_second"}


@dataclass(frozen=True, kw_only=True)
class QueueSource(MetricSource):
    """Reads one app's queue. It has what a preset and the user's own PromQL have in common."""

    metrics: Metrics
    queue: Queue
    prometheus: PrometheusSpec

    def gives_one_value(self, role: str) -> bool:
        return role not in (COUNTS, RATES)

    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> QueueReading:
        if (reading := self._reading(answers)) is None:
            if self.metrics.when_empty != "Idle" and not single(answers, self.queries, "liveness"):
                raise Unusable(Reason.NO_DATA, self._no_series())
            reading = QueueReading(0.0)
        own: dict[str, Any] = {
            field: single(answers, self.queries, role) for role, field in _OWN_FIGURES.items() if role in self.queries
        }
        # The query may read the workers' own metrics, which go with the last worker.
        if own.get("in_flight", 0.0) is None and any(pod.ready_since is not None for pod in pods):
            own["doubt"] = Problem(Reason.PARTIAL_DATA, f"No series for {self.queries['inFlight']}, though pods run.")
        return replace(
            reading,
            **own,
            partitions=min(filter(None, [reading.partitions, self.queue.max_consumers]), default=None),
            delay_seconds=reading.delay_seconds + (self.prometheus.query_delay_seconds or 0.0),
        )

    @abstractmethod
    def _reading(self, answers: Answers) -> QueueReading | None:
        """None when the backlog has no series at all."""

    @abstractmethod
    def _no_series(self) -> str: ...


@dataclass(frozen=True, kw_only=True)
class BacklogQuerySource(QueueSource):
    """Reads the user's own PromQL."""

    def _reading(self, answers: Answers) -> QueueReading | None:
        if (backlog := single(answers, self.queries, "backlog")) is None:
            return None
        age_seconds = max([0.0, *(sample.value for sample in answers.get("age", ()))])
        if age_seconds > self.prometheus.window_seconds + RULE_SECONDS:
            raise interpret.stale(self.queries["backlog"])
        return QueueReading(backlog, delay_seconds=age_seconds)

    def _no_series(self) -> str:
        return (
            f"No series for {self.queries['backlog']}. If that means an empty queue, set spec.metrics.livenessQuery "
            "to a query that is above 0 while the broker answers."
        )


@dataclass(frozen=True, kw_only=True)
class BrokerSource(QueueSource):
    """Reads what a known broker's exporter reports."""

    preset: QueuePreset
    selection: QueueSelection

    @property
    def series(self) -> str:
        """The backlog's selector in its usual spelling, by which messages name the queue."""
        named = self.selection.named(self.preset.name_labels[0])
        return self.selection.series(self.preset.backlog_metrics[0], named, *self.group_matchers)

    @property
    def group_matchers(self) -> tuple[Matcher, ...]:
        return self.selection.of_group(self.preset.group_label) if self.preset.group_label else ()

    @property
    def scope_labels(self) -> tuple[str, ...]:
        """Series that differ in one of these are of different queues, however alike their values."""
        namespaces = filter(None, [self.prometheus.namespace_label, *NAMESPACE_LABELS])
        places = (prefix + label for label in (*namespaces, "cluster") for prefix in ("", EXPORTED))
        return tuple(dict.fromkeys((*self.preset.scope_labels, *places)))

    def _reading(self, answers: Answers) -> QueueReading | None:
        if not (reports := interpret.reports_in([*answers[COUNTS], *answers.get(RATES, ())])):
            return None
        window_seconds = self.prometheus.window_seconds
        report = interpret.trusted_report(reports, self.preset, self.scope_labels, self.series, window_seconds)
        reading = interpret.reading_of(report.figures, self.preset)
        if self.preset.reports_past_period:
            return replace(reading, delay_seconds=reading.delay_seconds + self.selection.period_seconds)
        return reading

    def _no_series(self) -> str:
        return f"No series for {self.series}. Check that the broker runs. {self.preset.needs}"


def source_of(app: App, prometheus: PrometheusSpec) -> QueueSource:
    metrics = app.spec.metrics
    assert metrics is not None
    assert metrics.queue is not None
    queue = metrics.queue
    given = {
        "backlog": queue.backlog,
        "inFlight": queue.in_flight,
        "arrivals": queue.arrivals_per_second,
        "completions": queue.completions_per_second,
        "liveness": metrics.liveness_query,
    }
    queries = {role: query for role, query in given.items() if query}
    if queue.name is None:
        if series := sole_selector(queries["backlog"]):
            queries["age"] = f"min({sample_age(series)})"
        return BacklogQuerySource(queries=queries, metrics=metrics, queue=queue, prometheus=prometheus)

    labels, preset = _labels(app, metrics, prometheus), queue_preset(queue)
    selection = QueueSelection(
        name=queue.name,
        group=queue.group,
        matchers=tuple(Matcher(label, value, "=") for label, value in sorted(labels.items())),
        pods_regex=pods_matcher(app.spec.scale_target_ref).value,
        window_seconds=prometheus.window_seconds,
        period_seconds=queue.period_seconds or CLOUDWATCH_PERIOD_SECONDS,
    )
    return BrokerSource(
        queries=by_role(preset.figures(selection)) | queries,
        refusal=foreign_series(app, labels, prometheus),
        metrics=metrics,
        queue=queue,
        prometheus=prometheus,
        preset=preset,
        selection=selection,
    )


def _labels(app: App, metrics: Metrics, prometheus: PrometheusSpec) -> dict[str, str]:
    """A broker's series carry the broker's namespace, so the app's is required only if it or its tenant says so."""
    labels = dict(metrics.match_labels or {})
    if metrics.namespace_label:
        return labels | {metrics.namespace_label: app.namespace}
    if app.tenant.allow_raw_queries or not prometheus.namespace_label:
        return labels
    return {prometheus.namespace_label: app.namespace} | labels  # Another namespace in matchLabels is then refused.
