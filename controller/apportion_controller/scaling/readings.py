"""Read all of a pool's apps at one timestamp and within one deadline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.observe import Member
from apportion_models.domain.observation import App, RequestReading
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import (
    SERVER_REASONS,
    Reason,
)
from apportion_models.domain.samples import (
    Answer,
    Sample,
    TooFewSamples,
    Unusable,
    scrape_seconds,
    single,
    window_too_short,
)
from apportion_models.kinds.requests import interpret
from apportion_models.kinds.requests.promql import Family
from apportion_models.kinds.requests.queries import Source, source_of
from apportion_models.specs.pool import CapacityPoolSpec

# Keeps a query's URL well within what proxies accept.
MAX_BATCH = 100
SPLIT_BATCH = 10
_CANARY = "vector(1)"
# Measuring a scrape interval is dear, so it is done seldom, and for few apps in a tick.
CADENCE_WINDOWS = 10
MAX_CADENCES = 10
# A recording rule runs this often by default.
RULE_SECONDS = 60


@dataclass
class _Request:
    member: Member
    source: Source
    made_from: tuple[object, ...]
    answers: dict[str, Sequence[Sample]] = field(default_factory=dict)
    problem: Problem | None = None

    def take(self, role: str, answer: Answer) -> None:
        if not isinstance(answer, Problem):
            self.answers[role] = answer
        elif self.problem is None:
            about = "" if answer.reason in SERVER_REASONS else f" The query: {self.source.queries[role]}"
            self.problem = Problem(answer.reason, answer.message + about)


class MetricsReader:
    def __init__(self, connection: PrometheusConnection) -> None:
        self._connection = connection
        self._batch_limits: dict[str, int] = {}
        self._requests: dict[str, _Request] = {}
        self._cadences: dict[str, tuple[float, float | None]] = {}
        """For apps with too few samples: when their scrape interval was asked for, and what it was."""

    def read(self, pool: CapacityPoolSpec, members: Sequence[Member], now: float) -> list[App]:
        """The members' apps, each with its reading or with the reason that there is none."""
        requests = {
            m.app.key: request for m in members if (request := _request(pool, m, self._requests.get(m.app.key)))
        }
        window = pool.prometheus.window_seconds
        batches = [
            (family, batch, family.queries([request.source.labels for request in batch], window))
            for family, batch in self._batches(requests)
        ]
        own = [(request, role) for request in requests.values() for role in request.source.own_roles]
        promql = [_CANARY] * any(len(batch) > 1 for _, batch, _ in batches)
        promql += [query for _, _, queries in batches for query in queries.values()]
        promql += [request.source.queries[role] for request, role in own]
        due = [
            key
            for key, (asked, _) in self._cadences.items()
            if key in requests and now - asked > CADENCE_WINDOWS * window
        ]
        cadences = {
            key: family.cadence(requests[key].source.labels)
            for key in due[:MAX_CADENCES]
            if (family := requests[key].source.family)
        }
        answers = self._connection.ask(pool, [*promql, *cadences.values()], now)

        self._batch_limits = {}
        for family, batch, queries in batches:
            for role, query in queries.items():
                _distribute(answers[query], role, family, batch)
            # One app's series may be what broke the query, if the server can answer at all. Two splits find it.
            if batch[0].problem and (len(batch) == 1 or not isinstance(answers[_CANARY], Problem)):
                limit = SPLIT_BATCH if len(batch) > SPLIT_BATCH else 1
                self._batch_limits |= {request.member.app.key: limit for request in batch}
        for request, role in own:
            request.take(role, answers[request.source.queries[role]])
        self._cadences |= {key: (now, scrape_seconds(answers[query])) for key, query in cadences.items()}
        apps = [_measured(requests[m.app.key], now, window) if m.app.key in requests else m.app for m in members]
        self._requests = {key: replace(request, answers={}, problem=None) for key, request in requests.items()}
        return self._with_cadences(apps, window)

    def _with_cadences(self, apps: list[App], window_seconds: float) -> list[App]:
        before, self._cadences = self._cadences, {}
        for position, app in enumerate(apps):
            if isinstance(app.problem, TooFewSamples):
                _, seconds = self._cadences[app.key] = before.get(app.key, (-math.inf, None))
                if seconds and seconds > window_seconds / 3:
                    apps[position] = replace(app, problem=window_too_short(window_seconds, seconds))
        return apps

    def _batches(self, requests: Mapping[str, _Request]) -> Iterator[tuple[Family, list[_Request]]]:
        groups: defaultdict[tuple[Family, int], list[_Request]] = defaultdict(list)
        for key, request in sorted(requests.items()):
            if request.source.family:
                groups[request.source.family, self._batch_limits.get(key, MAX_BATCH)].append(request)
        for (family, limit), group in groups.items():
            for start in range(0, len(group), limit):
                yield family, group[start : start + limit]


def _request(pool: CapacityPoolSpec, member: Member, last: _Request | None) -> _Request | None:
    app, metrics = member.app, member.app.spec.metrics
    if app.problem or metrics is None or app.sla is None or app.sla.is_batch:
        return None
    made_from = (app.spec, app.sla, pool.prometheus)
    if last and all(new is old for new, old in zip(made_from, last.made_from, strict=True)):
        last.member = member
        return last
    return _Request(member, source_of(app, metrics, pool.prometheus), made_from)


def _distribute(answer: Answer, role: str, family: Family, batch: Sequence[_Request]) -> None:
    by_labels: defaultdict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for sample in () if isinstance(answer, Problem) else answer:
        by_labels[tuple(sample.labels.get(label, "") for label in family.labels)].append(sample)
    for request in batch:
        request.take(role, answer if isinstance(answer, Problem) else by_labels[tuple(request.source.labels.values())])


def _measured(request: _Request, now: float, window_seconds: float) -> App:
    app = request.member.app
    if request.problem:
        return replace(app, problem=request.problem)
    try:
        return replace(app, reading=_reading(request, now, window_seconds))
    except Unusable as error:
        return replace(app, problem=error.problem)


def _reading(request: _Request, now: float, window_seconds: float) -> RequestReading:
    metrics, queries = request.source.metrics, request.source.queries
    answers, sla = request.answers, request.member.app.sla
    if metrics.histogram:
        reading = interpret.from_histogram(metrics, sla.quantile if sla else None, answers, queries)
    else:
        interpret.require_fresh(answers, queries, now - window_seconds - RULE_SECONDS)
        reading = interpret.from_queries(metrics, answers, queries)
    if reading is None:
        if metrics.when_empty == "Idle" or single(answers, queries, "liveness"):
            return RequestReading(0.0, 0.0 if "failures" in queries else None)
        raise interpret.no_data(queries["buckets" if metrics.histogram else "requests"])
    if metrics.histogram:
        reading = interpret.with_coverage(reading, answers, request.member.pods, now, window_seconds)
    if "customers" in queries:
        if (customers := single(answers, queries, "customers")) is None:
            raise Unusable(Reason.NO_DATA, f"No series for {queries['customers']}.")
        reading = replace(reading, customers=customers)
    return reading
