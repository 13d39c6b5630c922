"""Turn a preset's figures into a reading, or say why they make none."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Sample, Unusable, differing_labels
from apportion_models.kinds.queue.presets import QueuePreset
from apportion_models.kinds.queue.queries import FIGURE_LABEL, Figure
from apportion_models.kinds.queue.reading import QueueReading

# Copies of one queue are scraped at different moments. They are taken for different queues only if, throughout the
# window, one is above the other by this factor and by this many messages more.
APART_FACTOR, APART_MESSAGES = 1.5, 10
# Counters and gauges are not sampled at one moment, so their sums may disagree by this share without a fault.
BALANCE_TOLERANCE = 0.25
# A message's timestamp comes from its publisher's clock. One that is further ahead than this is not in seconds.
MAX_CLOCK_SKEW_SECONDS = 60
_FIGURES = {figure.value: figure for figure in Figure}


class Report(NamedTuple):
    """What one exporter says of the queue."""

    labels: Mapping[str, str]
    figures: Mapping[Figure, float]

    @property
    def messages(self) -> float:
        return sum(self.figures.get(part, 0.0) for part in (Figure.BACKLOG, Figure.IN_FLIGHT, Figure.UNCOUNTED))


def reports_in(samples: Sequence[Sample]) -> list[Report]:
    """One for each backlog. It also has the figures that were summed over some of the backlog's labels."""
    by_labels: dict[frozenset[tuple[str, str]], dict[Figure, float]] = {}
    for sample in samples:
        if figure := _FIGURES.get(sample.labels.get(FIGURE_LABEL, "")):
            pairs = frozenset(pair for pair in sample.labels.items() if pair[0] not in ("__name__", FIGURE_LABEL))
            by_labels.setdefault(pairs, {})[figure] = sample.value
    reporters = {pairs: own for pairs, own in by_labels.items() if Figure.BACKLOG in own or Figure.BROKER_UP in own}
    shared_names = sorted({frozenset(dict(pairs)) for pairs in by_labels.keys() - reporters.keys()}, key=len)

    def shared(pairs: frozenset[tuple[str, str]]) -> Iterator[tuple[Figure, float]]:
        for names in shared_names:
            if (part := frozenset(pair for pair in pairs if pair[0] in names)) not in reporters:
                yield from by_labels.get(part, {}).items()

    return [Report(dict(pairs), dict(shared(pairs)) | own) for pairs, own in reporters.items()]


def trusted_report(
    reports: Sequence[Report], preset: QueuePreset, scope_labels: Collection[str], series: str, window_seconds: float
) -> Report:
    """Of the copies that are alive, the one with the most messages. Messages name the queue by `series`."""
    if len({tuple(map(report.labels.get, scope_labels)) for report in reports}) > 1:
        raise _ambiguous(reports, preset, series)
    alive = [report for report in reports if _is_alive(report, window_seconds)]
    if not alive and any(Figure.BACKLOG in report.figures for report in reports):
        raise stale(series)
    if not alive:
        raise Unusable(Reason.NO_DATA, f"The exporter of {series} cannot reach its broker.")
    if len({report.labels.get("instance") for report in alive}) > 1:
        lowest = max(report.figures.get(Figure.LOWEST, 0.0) for report in alive)
        if lowest > APART_FACTOR * min(report.figures.get(Figure.HIGHEST, 0.0) for report in alive) + APART_MESSAGES:
            raise _ambiguous(alive, preset, series)
    if not all(report.messages >= 0 for report in alive):
        raise Unusable(Reason.INVALID_DATA, f"{series} counts NaN or a negative number of messages.")
    return max(alive, key=lambda report: (report.messages, len(report.figures)))


def _is_alive(report: Report, window_seconds: float) -> bool:
    if Figure.BACKLOG in report.figures:
        return report.figures.get(Figure.SAMPLE_AGE, math.inf) <= window_seconds
    return report.figures[Figure.BROKER_UP] == 1


def stale(series: str) -> Unusable:
    return Unusable(
        Reason.STALE_DATA,
        f"The newest sample of {series} is older than the window. Check the broker and its exporter. If samples always "
        "arrive this late, set the pool's prometheus.queryDelay, and if this seldom, its prometheus.window.",
    )


def _ambiguous(reports: Sequence[Report], preset: QueuePreset, series: str) -> Unusable:
    labels = differing_labels([Sample(report.labels, 0.0) for report in reports])
    field = "queue.group" if preset.group_label in labels else "matchLabels"
    return Unusable(
        Reason.AMBIGUOUS_DATA,
        f"{series} matches several queues, which differ in {', '.join(labels)}. Pick one with spec.metrics.{field}.",
    )


def reading_of(figures: Mapping[Figure, float], preset: QueuePreset) -> QueueReading:
    # What cannot be counted is taken for one message, so that a worker is started for it.
    uncounted = figures.get(Figure.UNCOUNTED, 0.0)
    backlog, worst = figures.get(Figure.BACKLOG, 0.0) + uncounted, figures.get(Figure.WORST_PARTITION)
    seen, declared = figures.get(Figure.PARTITIONS_SEEN, 0.0), figures.get(Figure.PARTITIONS, 0.0)
    doubt = preset.uncounted if uncounted else None
    if seen < declared:
        doubt = "The lag of some of the topic's partitions is missing."
    return QueueReading(
        backlog=backlog,
        in_flight=figures.get(Figure.IN_FLIGHT),
        published_per_second=_published(figures),
        completions_per_second=figures.get(Figure.COMPLETED),
        wait_seconds=_wait_seconds(figures.get(Figure.WAIT), backlog),
        partitions=int(max(seen, declared)) if 0 < seen + declared < math.inf else None,
        worst_partition_backlog=worst if worst is None else max(worst, min(uncounted, 1.0)),
        delay_seconds=max(figures.get(Figure.SAMPLE_AGE, 0.0), 0.0),
        doubt=Problem(Reason.PARTIAL_DATA, doubt) if doubt else None,
    )


def _published(figures: Mapping[Figure, float]) -> float | None:
    """A publisher that comes and goes between two scrapes is in no rate, but its messages were finished or are held."""
    counted, completed = figures.get(Figure.PUBLISHED), figures.get(Figure.COMPLETED)
    if Figure.GROWTH not in figures or Figure.UNCOUNTED in figures or (counted is None and completed is None):
        return counted
    implied = max((completed or 0.0) + figures[Figure.GROWTH], 0.0)
    if counted is None or implied - counted > BALANCE_TOLERANCE * max(implied, completed or 0.0):
        return implied
    return counted


def _wait_seconds(age_seconds: float | None, backlog: float) -> float | None:
    if age_seconds is None or not age_seconds > -MAX_CLOCK_SKEW_SECONDS:
        return None
    # Brokers also count the age of messages that workers hold.
    return max(age_seconds, 0.0) if backlog else 0.0
