"""The pieces of PromQL that the queue presets are built from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from apportion_models.kinds.promql import Matcher, selector
from apportion_models.units import promql_duration

# One query returns several figures, and this label of ours says which each series is.
FIGURE_LABEL = "apportion_figure"
COUNTS, RATES = "counts", "rates"


class Figure(StrEnum):
    """A number that a preset's queries return, for each exporter that reports the queue."""

    BACKLOG = "backlog"
    SAMPLE_AGE = "sample_age"
    LOWEST = "lowest"
    """The backlog's range over the window, which tells copies of one queue from different queues."""
    HIGHEST = "highest"
    BROKER_UP = "broker_up"
    """For a queue that has no series while it is empty: 1 if its exporter reaches the broker, and 0 if not."""
    IN_FLIGHT = "in_flight"
    PUBLISHED = "published"
    COMPLETED = "completed"
    GROWTH = "growth"
    """The change each second in the messages that the queue holds, where PUBLISHED is missing or can miss some."""
    WAIT = "wait"
    PARTITIONS = "partitions"
    PARTITIONS_SEEN = "partitions_seen"
    WORST_PARTITION = "worst_partition"
    UNCOUNTED = "uncounted"
    """How many parts of the queue may hold messages that the broker cannot count."""


Figures = dict[Figure, str]
_RATES = (Figure.PUBLISHED, Figure.COMPLETED, Figure.GROWTH)


def by_role(figures: Figures) -> dict[str, str]:
    """One query for the counts and one for the rates. Together they would be too long for a GET request."""
    parts: dict[str, list[str]] = {}
    for figure, query in figures.items():
        tagged = f'label_replace({query}, "{FIGURE_LABEL}", "{figure}", "", "")'
        parts.setdefault(RATES if figure in _RATES else COUNTS, []).append(tagged)
    return {role: " or ".join(queries) for role, queries in parts.items()}


def either(*vectors: str) -> str:
    return f"({' or '.join(vectors)})"


def sample_age(series: str) -> str:
    return f"(time() - timestamp({series}))"


@dataclass(frozen=True)
class QueueSelection:
    """Which queue an app reads, and over what window."""

    name: str
    group: str | None
    matchers: tuple[Matcher, ...]
    """The app's matchLabels, and what keeps it to its namespace."""
    pods_regex: str
    """It matches the names of the workload's pods."""
    window_seconds: float
    period_seconds: float

    @property
    def window(self) -> str:
        return promql_duration(self.window_seconds)

    def series(
        self, metric: str, *own: Matcher, lacks: Collection[str] = (), renamed: Mapping[str, str] | None = None
    ) -> str:
        """An exporter's metrics differ in their labels, so a matcher may have to be left out or given another label."""
        names = renamed or {}
        shared = [
            one._replace(label=names.get(one.label, one.label)) for one in self.matchers if one.label not in lacks
        ]
        return selector(metric, [*own, *shared])

    def named(self, label: str) -> Matcher:
        return Matcher(label, self.name, "=")

    def of_group(self, label: str) -> tuple[Matcher, ...]:
        return (Matcher(label, self.group, "="),) if self.group else ()

    def gauge(self, *spellings: str) -> Figures:
        """The figures of a backlog that is one series, under any of these selectors."""
        return {
            Figure.BACKLOG: either(*spellings),
            Figure.SAMPLE_AGE: either(*map(sample_age, spellings)),
            Figure.LOWEST: either(*(f"min_over_time({series}[{self.window}])" for series in spellings)),
            Figure.HIGHEST: either(*(f"max_over_time({series}[{self.window}])" for series in spellings)),
        }

    def rate(self, counter: str) -> str:
        """Unlike `rate` in VictoriaMetrics, this counts a series that began or ended only for the time that it had."""
        return f"increase({counter}[{self.window}]) / {self.window_seconds:g}"

    def slope(self, series: str, least: int | None = None) -> str:
        """The change each second over the window. It has no value if the series began the window below `least`.

        This is for positions in a log, too: `rate` would take one that was moved back for a counter that began again.
        """
        earlier = f"{series} offset {self.window}"
        start = earlier if least is None else f"({earlier} >= {least})"
        return f"(({series} - {start}) / (timestamp({series}) - timestamp({earlier}) > 0))"
