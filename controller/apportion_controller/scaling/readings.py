"""Read all of a pool's apps at one timestamp and within one deadline."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

from apportion_controller.prometheus.client import MAX_REPLY_BYTES, Query
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.observe import Member
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import SERVER_REASONS
from apportion_models.domain.samples import (
    Answer,
    Answers,
    Sample,
    TooFewSamples,
    Unusable,
    scrape_seconds,
    window_too_short,
)
from apportion_models.kinds.interface import AppAnswers, MetricSource, QueryFamily, Shortcut
from apportion_models.kinds.registry import metric_source
from apportion_models.specs.pool import CapacityPoolSpec

# Keeps a query's URL well within what proxies accept.
MAX_BATCH = 100
SPLIT_BATCH = 10
# Any working server answers this, so it tells a bad batch from a bad server.
_CANARY = Query("vector(1)")
# Enough for the most pods that an app may have.
REPLY_BYTES_PER_APP = 4_000_000
# For fewer apps, a shortcut saves less than the second query that it sometimes needs.
MIN_SHORTCUT_APPS = 20
# A batch is read in full again after this many ticks, or once its shortcut has failed for this share of its apps.
SHORTCUT_TICKS = 40
SHORTCUT_MISSES = 0.1
# Measuring a scrape interval is dear, so it is done seldom, and for few apps in a tick.
CADENCE_WINDOWS = 10
MAX_CADENCES = 10


@dataclass(eq=False)
class _AppQueries:
    """One app's queries."""

    member: Member
    source: MetricSource
    made_from: tuple[object, ...]
    """All that `source` depends on, so that it is built again only when this changes."""
    own: dict[str, Query]
    """By role, the queries that are asked for this app alone."""


@dataclass
class _Batch:
    """Apps that are read by one set of queries."""

    family: QueryFamily
    apps: Sequence[_AppQueries]
    window_seconds: float
    shortcut: Shortcut | None = None
    shortcut_ticks: int = 0
    shortcut_misses: int = 0
    failed: bool = False

    def queries(self) -> dict[str, Query]:
        labels, teams = [asked.source.labels for asked in self.apps], {a.member.app.namespace for a in self.apps}
        by_role = self.shortcut.queries if self.shortcut else self.family.queries(labels, self.window_seconds)
        team, limit = min(teams) if len(teams) == 1 else "", min(REPLY_BYTES_PER_APP * len(labels), MAX_REPLY_BYTES)
        return {role: Query(promql, team, limit) for role, promql in by_role.items()}

    def distribute(self, answers: Mapping[str, list[Sample]]) -> list[Answers]:
        """Each app's own samples."""
        names = self.family.labels
        by_labels: dict[tuple[str, ...], dict[str, list[Sample]]] = {
            tuple(asked.source.labels.values()): {role: [] for role in answers} for asked in self.apps
        }
        blanks = ("",) * len(names)
        for role, samples in answers.items():
            for sample in samples:
                if own := by_labels.get(tuple(map(sample.labels.get, names, blanks))):
                    own[role].append(sample)
        return [by_labels[tuple(asked.source.labels.values())] for asked in self.apps]

    def take_shortcut(self, by_app: Sequence[Answers]) -> Sequence[Answers | None]:
        """What the full queries would have given, or None for an app that needs them. A full read plans the next."""
        apps, shortcut = list(zip(self.apps, by_app, strict=True)), self.shortcut
        if shortcut is None:
            if len(apps) >= MIN_SHORTCUT_APPS:
                seen = [AppAnswers(asked.source.labels, answers, asked.member.pods) for asked, answers in apps]
                self.shortcut, self.shortcut_ticks, self.shortcut_misses = self.apps[0].source.shortcut(seen), 0, 0
            return by_app
        completed = [shortcut.completed(n, answers, asked.member.pods) for n, (asked, answers) in enumerate(apps)]
        self.shortcut_ticks += 1
        self.shortcut_misses += completed.count(None)
        if self.shortcut_ticks >= SHORTCUT_TICKS or self.shortcut_misses > SHORTCUT_MISSES * len(apps):
            self.shortcut = None
        return completed


@dataclass
class _Round:
    """One tick's queries. Each app is read as soon as its answers are in, while Prometheus works on the others."""

    now: float
    unsent: deque[Query] = field(default_factory=deque)
    apps: dict[str, App] = field(default_factory=dict)
    _takers: dict[Query, list[Callable[[Answer], None]]] = field(default_factory=dict)
    _parts: dict[_AppQueries, tuple[Mapping[str, Sequence[Sample] | Problem], object]] = field(default_factory=dict)
    """For an app that has both a batch and its own queries: the answers that came first."""

    def ask(self, query: Query, taker: Callable[[Answer], None]) -> None:
        if query not in self._takers:
            self.unsent.append(query)
        self._takers.setdefault(query, []).append(taker)

    def take(self, query: Query, answer: Answer) -> None:
        for taker in self._takers.pop(query):
            taker(answer)

    def ask_batch(self, batch: _Batch) -> None:
        self._ask_all(batch.queries(), partial(self._take_batch, batch))

    def ask_own(self, asked: _AppQueries) -> None:
        self._ask_all(asked.own, partial(self._take_part, asked))

    def _ask_all(self, queries: Mapping[str, Query], taker: Callable[[dict[str, Answer]], None]) -> None:
        answers: dict[str, Answer] = {}

        def take(role: str, answer: Answer) -> None:
            answers[role] = answer
            if len(answers) == len(queries):
                taker(answers)

        for role, query in queries.items():
            self.ask(query, partial(take, role))
        if not queries:
            taker(answers)

    def _take_batch(self, batch: _Batch, answers: Mapping[str, Answer]) -> None:
        sound = {role: answer for role, answer in answers.items() if not isinstance(answer, Problem)}
        batch.failed = len(sound) < len(answers)
        if batch.failed:
            batch.shortcut = None
            for asked in batch.apps:
                self._take_part(asked, {role: answer for role, answer in answers.items() if role not in sound})
            return
        missed = []
        for asked, own in zip(batch.apps, batch.take_shortcut(batch.distribute(sound)), strict=True):
            if own is None:
                missed.append(asked)
            else:
                self._take_part(asked, own, answers)
        if missed:
            self.ask_batch(_Batch(batch.family, missed, batch.window_seconds))

    def _take_part(
        self, asked: _AppQueries, answers: Mapping[str, Sequence[Sample] | Problem], whole: object = None
    ) -> None:
        """`whole` is what the samples were taken from. It is kept with them, since it holds their room in memory."""
        if asked.own and asked.source.family:
            if asked not in self._parts:
                self._parts[asked] = answers, whole
                return
            answers = {**self._parts.pop(asked)[0], **answers}
        self.apps[asked.member.app.key] = _measured(asked, answers, self.now)


class MetricsReader:
    """Asks Prometheus what each app's kind of work wants to know, for many apps in one query where it can."""

    def __init__(self, connection: PrometheusConnection) -> None:
        self._connection = connection
        self._batch_limits: dict[str, int] = {}
        self._by_app: dict[str, _AppQueries] = {}
        self._last_batches: dict[tuple[_AppQueries, ...], _Batch] = {}
        self._cadences: dict[str, tuple[float, float | None]] = {}
        """For apps with too few samples: when their scrape interval was asked for, and what it was."""

    def read(self, pool: CapacityPoolSpec, members: Sequence[Member], now: float) -> list[App]:
        """The members' apps, each with its reading or with the reason that there is none."""
        self._by_app = {
            m.app.key: asked for m in members if (asked := _queries_for(pool, m, self._by_app.get(m.app.key)))
        }
        by_app = {key: asked for key, asked in self._by_app.items() if not asked.source.refusal}
        window, tick, canary = pool.prometheus.window_seconds, _Round(now), list[Answer]()
        batches = list(self._batches(by_app, window))
        if any(len(batch.apps) > 1 for batch in batches):
            tick.ask(_CANARY, canary.append)
        for batch in batches:
            tick.ask_batch(batch)
        for key, asked in self._by_app.items():
            if asked.source.refusal:
                tick.apps[key] = replace(asked.member.app, problem=asked.source.refusal)
            elif asked.own or not asked.source.family:
                tick.ask_own(asked)
        for key, promql in self._due_cadences(by_app, window, now).items():
            tick.ask(Query(promql, by_app[key].member.app.namespace), partial(self._take_cadence, key, now))

        for query, answer in self._connection.stream(pool, tick.unsent, now):
            tick.take(query, answer)

        self._last_batches = {tuple(batch.apps): batch for batch in batches}
        self._batch_limits = _smaller_batches(batches, server_answers=not any(isinstance(a, Problem) for a in canary))
        return self._with_cadences(
            [tick.apps[m.app.key] if m.app.key in self._by_app else m.app for m in members], window
        )

    def _take_cadence(self, key: str, now: float, answer: Answer) -> None:
        self._cadences[key] = now, scrape_seconds(answer)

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
                apps = tuple(group[start : start + limit])
                yield self._last_batches.get(apps) or _Batch(family, apps, window_seconds)


def _smaller_batches(batches: Sequence[_Batch], *, server_answers: bool) -> dict[str, int]:
    """By app: how large its batch may be in the next tick, if this tick's failed.

    One app's series may be what broke the query, if the server can answer at all. Two splits find that app.
    """
    limits: dict[str, int] = {}
    for batch in batches:
        if batch.failed and (len(batch.apps) == 1 or server_answers):
            limit = SPLIT_BATCH if len(batch.apps) > SPLIT_BATCH else 1
            limits |= {asked.member.app.key: limit for asked in batch.apps}
    return limits


def _queries_for(pool: CapacityPoolSpec, member: Member, last: _AppQueries | None) -> _AppQueries | None:
    app, prometheus = member.app, pool.prometheus
    if app.problem:
        return None
    made_from = (app.spec, app.objectives, app.tenant, prometheus)
    if last and last.made_from == made_from:
        last.member = member
        return last
    if (source := metric_source(app, prometheus)) is None:
        return None
    shared = source.family.queries([source.labels], prometheus.window_seconds) if source.family else {}
    own = {role: Query(promql, app.namespace) for role, promql in source.queries.items() if role not in shared}
    return _AppQueries(member, source, made_from, own)


def _measured(asked: _AppQueries, answers: Mapping[str, Sequence[Sample] | Problem], now: float) -> App:
    app, source = asked.member.app, asked.source
    for role, query in source.queries.items():
        if isinstance(answer := answers.get(role), Problem):
            about = "" if answer.reason in SERVER_REASONS else f" The query: {query}"
            return replace(app, problem=Problem(answer.reason, answer.message + about))
    try:
        return replace(app, reading=source.read(cast("Answers", answers), asked.member.pods, now))
    except Unusable as error:
        return replace(app, problem=error.problem)
