"""Read all of a pool's apps at one timestamp and within one deadline."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from apportion_controller.metrics import interpret
from apportion_controller.metrics.client import Answer, PrometheusClient, Sample
from apportion_controller.metrics.promql import Family, label_values
from apportion_controller.observe import Member
from apportion_models.observation import App, Problem, Reading
from apportion_models.specs.app import Metrics
from apportion_models.specs.pool import CapacityPoolSpec

# Keeps a query's URL well within what proxies accept.
MAX_BATCH = 100


@dataclass
class _Request:
    member: Member
    metrics: Metrics
    labels: Mapping[str, str]
    queries: dict[str, str]
    """By role, as they would be for this app alone. Messages quote these, never a neighbour's labels."""
    answers: dict[str, Sequence[Sample]] = field(default_factory=dict)
    problem: Problem | None = None

    def take(self, role: str, answer: Answer) -> None:
        if not isinstance(answer, Problem):
            self.answers[role] = answer
        elif self.problem is None:
            about = "" if answer.reason == "PrometheusUnreachable" else f" The query: {self.queries[role]}"
            self.problem = Problem(answer.reason, answer.message + about)


class MetricsReader:
    def __init__(self, url: str) -> None:
        self.client = PrometheusClient(url)
        self._batch_limits: dict[str, int] = {}

    def close(self) -> None:
        self.client.close()

    def read(self, pool: CapacityPoolSpec, members: Sequence[Member], now: float) -> list[App]:
        """The members' apps, each with its reading or with the reason that there is none."""
        requests = {member.app.key: request for member in members if (request := _request(pool, member))}
        window = pool.prometheus.window_seconds
        batches = [
            (family, batch, family.queries([request.labels for request in batch], window))
            for family, batch in self._batches(requests)
        ]
        own = [(request, role) for request in requests.values() for role in _own_queries(request.member.app)]
        promql = [query for _, _, queries in batches for query in queries.values()]
        promql += [request.queries[role] for request, role in own]
        answers = self.client.ask(promql, now, pool.timeout_seconds)

        self._batch_limits = {}
        for family, batch, queries in batches:
            for role, query in queries.items():
                _distribute(answers[query], role, family, batch)
            if (problem := batch[0].problem) and problem.reason != "PrometheusUnreachable":
                # One app's series may be what broke the query. Halving finds it, and frees the others.
                self._batch_limits |= {request.member.app.key: (len(batch) + 1) // 2 for request in batch}
        for request, role in own:
            request.take(role, answers[request.queries[role]])
        return [_measured(requests[m.app.key], now, window) if m.app.key in requests else m.app for m in members]

    def _batches(self, requests: Mapping[str, _Request]) -> Iterator[tuple[Family, list[_Request]]]:
        groups: defaultdict[tuple[Family, int], list[_Request]] = defaultdict(list)
        for key, request in sorted(requests.items()):
            if request.metrics.histogram:
                groups[Family.of(request.metrics, request.labels), self._batch_limits.get(key, MAX_BATCH)].append(
                    request
                )
        for (family, limit), group in groups.items():
            for start in range(0, len(group), limit):
                yield family, group[start : start + limit]


def _request(pool: CapacityPoolSpec, member: Member) -> _Request | None:
    app, metrics = member.app, member.app.spec.metrics
    if app.problem or metrics is None or app.curve is None or app.curve.is_batch:
        return None
    labels = label_values(metrics, app.namespace, pool.prometheus.namespace_label)
    queries = Family.of(metrics, labels).queries([labels], pool.prometheus.window_seconds) if metrics.histogram else {}
    return _Request(member, metrics, labels, queries | _own_queries(app))


def _own_queries(app: App) -> dict[str, str]:
    """The PromQL that the user wrote, by role."""
    metrics, queueing = app.spec.metrics, app.spec.queueing
    queries = {
        "liveness": metrics.liveness_query if metrics else None,
        "customers": queueing.customers_query if queueing else None,
    }
    if metrics and (given := metrics.queries):
        queries |= {
            "requests": given.requests_per_second,
            "failures": given.failures_per_second,
            "mean": given.mean_latency,
            "percentile": given.percentile_latency if app.curve and app.curve.quantile else None,
        }
    return {role: query for role, query in queries.items() if query}


def _distribute(answer: Answer, role: str, family: Family, batch: Sequence[_Request]) -> None:
    by_labels: defaultdict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for sample in () if isinstance(answer, Problem) else answer:
        by_labels[tuple(sample.labels.get(label, "") for label in family.labels)].append(sample)
    for request in batch:
        request.take(role, answer if isinstance(answer, Problem) else by_labels[tuple(request.labels.values())])


def _measured(request: _Request, now: float, window_seconds: float) -> App:
    app = request.member.app
    if request.problem:
        return replace(app, problem=request.problem)
    try:
        return replace(app, reading=_reading(request, now, window_seconds))
    except interpret.Unusable as error:
        return replace(app, problem=error.problem)


def _reading(request: _Request, now: float, window_seconds: float) -> Reading:
    metrics, answers, queries, curve = (request.metrics, request.answers, request.queries, request.member.app.curve)
    if metrics.histogram:
        reading = interpret.from_histogram(metrics, curve.quantile if curve else None, answers, queries)
    else:
        reading = interpret.from_queries(metrics, answers, queries)
    if reading is None:
        if metrics.when_empty == "Idle" or interpret.single(answers, queries, "liveness"):
            return Reading(0.0, 0.0 if "failures" in queries else None)
        raise interpret.no_data(queries["buckets" if metrics.histogram else "requests"])
    if metrics.histogram:
        reading = interpret.with_coverage(reading, answers, request.member.pods, now, window_seconds)
    if "customers" in queries:
        if (customers := interpret.single(answers, queries, "customers")) is None:
            raise interpret.Unusable("NoData", f"No series for {queries['customers']}.")
        reading = replace(reading, customers=customers)
    return reading
