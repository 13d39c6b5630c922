"""Read all of a pool's apps at one timestamp and within one deadline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.observe import Member
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import SERVER_REASONS
from apportion_models.domain.samples import Answer, Sample, TooFewSamples, Unusable, scrape_seconds, window_too_short
from apportion_models.kinds.interface import MetricSource, QueryFamily
from apportion_models.kinds.registry import metric_source
from apportion_models.specs.pool import CapacityPoolSpec

# Keeps a query's URL well within what proxies accept.
MAX_BATCH = 100
SPLIT_BATCH = 10
# Any working server answers this, so it tells a bad batch from a bad server.
_CANARY = "vector(1)"
# Measuring a scrape interval is dear, so it is done seldom, and for few apps in a tick.
CADENCE_WINDOWS = 10
MAX_CADENCES = 10


@dataclass
class _AppQueries:
    """One app's queries, and their answers as they come in."""

    member: Member
    source: MetricSource
    made_from: tuple[object, ...]
    """All that `source` depends on, so that it is built again only when this changes."""
    own_roles: list[str]
    """The queries that are asked for this app alone."""
    answers: dict[str, Sequence[Sample]] = field(default_factory=dict)
    problem: Problem | None = None

    def take(self, role: str, answer: Answer) -> None:
        if not isinstance(answer, Problem):
            self.answers[role] = answer
        elif self.problem is None:
            about = "" if answer.reason in SERVER_REASONS else f" The query: {self.source.queries[role]}"
            self.problem = Problem(answer.reason, answer.message + about)


class _Batch(NamedTuple):
    """Apps that are read by one set of queries."""

    family: QueryFamily
    apps: list[_AppQueries]
    queries: dict[str, str]


class MetricsReader:
    """Asks Prometheus what each app's kind of work wants to know, for many apps in one query where it can."""

    def __init__(self, connection: PrometheusConnection) -> None:
        self._connection = connection
        self._batch_limits: dict[str, int] = {}
        self._by_app: dict[str, _AppQueries] = {}
        self._cadences: dict[str, tuple[float, float | None]] = {}
        """For apps with too few samples: when their scrape interval was asked for, and what it was."""

    def read(self, pool: CapacityPoolSpec, members: Sequence[Member], now: float) -> list[App]:
        """The members' apps, each with its reading or with the reason that there is none."""
        by_app = {m.app.key: asked for m in members if (asked := _queries_for(pool, m, self._by_app.get(m.app.key)))}
        window = pool.prometheus.window_seconds
        batches, cadences = list(self._batches(by_app, window)), self._due_cadences(by_app, window, now)
        own = [(asked, role) for asked in by_app.values() for role in asked.own_roles]
        promql = [_CANARY] * any(len(batch.apps) > 1 for batch in batches)
        promql += [query for batch in batches for query in batch.queries.values()]
        promql += [asked.source.queries[role] for asked, role in own]
        answers = self._connection.ask(pool, [*promql, *cadences.values()], now)

        for batch in batches:
            for role, query in batch.queries.items():
                _distribute(answers[query], role, batch.family, batch.apps)
        self._batch_limits = _smaller_batches(batches, answers)
        for asked, role in own:
            asked.take(role, answers[asked.source.queries[role]])
        self._cadences |= {key: (now, scrape_seconds(answers[query])) for key, query in cadences.items()}
        apps = [_measured(by_app[m.app.key], now) if m.app.key in by_app else m.app for m in members]
        self._by_app = {key: replace(asked, answers={}, problem=None) for key, asked in by_app.items()}
        return self._with_cadences(apps, window)

    def _due_cadences(self, by_app: Mapping[str, _AppQueries], window_seconds: float, now: float) -> dict[str, str]:
        """By app: PromQL for its scrape interval, for a few of those whose windows hold too few samples."""
        due = [
            key
            for key, (measured_at, _) in self._cadences.items()
            if key in by_app and now - measured_at > CADENCE_WINDOWS * window_seconds
        ]
        sources = {key: by_app[key].source for key in due[:MAX_CADENCES]}
        return {key: source.family.cadence(source.labels) for key, source in sources.items() if source.family}

    def _with_cadences(self, apps: list[App], window_seconds: float) -> list[App]:
        """Where too few samples come from a long scrape interval, say so instead, since that has a plain mend."""
        before, self._cadences = self._cadences, {}
        for position, app in enumerate(apps):
            if isinstance(app.problem, TooFewSamples):
                _, seconds = self._cadences[app.key] = before.get(app.key, (-math.inf, None))
                if seconds and seconds > window_seconds / 3:
                    apps[position] = replace(app, problem=window_too_short(window_seconds, seconds))
        return apps

    def _batches(self, by_app: Mapping[str, _AppQueries], window_seconds: float) -> Iterator[_Batch]:
        groups: defaultdict[tuple[QueryFamily, int], list[_AppQueries]] = defaultdict(list)
        for key, asked in sorted(by_app.items()):
            if asked.source.family:
                groups[asked.source.family, self._batch_limits.get(key, MAX_BATCH)].append(asked)
        for (family, limit), group in groups.items():
            for start in range(0, len(group), limit):
                apps = group[start : start + limit]
                yield _Batch(family, apps, family.queries([asked.source.labels for asked in apps], window_seconds))


def _smaller_batches(batches: Sequence[_Batch], answers: Mapping[str, Answer]) -> dict[str, int]:
    """By app: how large its batch may be in the next tick, if this tick's failed.

    One app's series may be what broke the query, if the server can answer at all. Two splits find that app.
    """
    limits: dict[str, int] = {}
    for _, apps, _ in batches:
        if apps[0].problem and (len(apps) == 1 or not isinstance(answers[_CANARY], Problem)):
            limits |= {asked.member.app.key: SPLIT_BATCH if len(apps) > SPLIT_BATCH else 1 for asked in apps}
    return limits


def _distribute(answer: Answer, role: str, family: QueryFamily, batch: Sequence[_AppQueries]) -> None:
    by_labels: defaultdict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for sample in () if isinstance(answer, Problem) else answer:
        by_labels[tuple(sample.labels.get(label, "") for label in family.labels)].append(sample)
    for asked in batch:
        asked.take(role, answer if isinstance(answer, Problem) else by_labels[tuple(asked.source.labels.values())])


def _queries_for(pool: CapacityPoolSpec, member: Member, last: _AppQueries | None) -> _AppQueries | None:
    app, prometheus = member.app, pool.prometheus
    if app.problem:
        return None
    made_from = (app.spec, app.objectives, prometheus)
    if last and last.made_from == made_from:
        last.member = member
        return last
    if (source := metric_source(app, prometheus)) is None:
        return None
    shared = source.family.queries([source.labels], prometheus.window_seconds) if source.family else {}
    return _AppQueries(member, source, made_from, [role for role in source.queries if role not in shared])


def _measured(asked: _AppQueries, now: float) -> App:
    app = asked.member.app
    if asked.problem:
        return replace(app, problem=asked.problem)
    try:
        return replace(app, reading=asked.source.read(asked.answers, asked.member.pods, now))
    except Unusable as error:
        return replace(app, problem=error.problem)
