"""Read an app's history from Prometheus, in pages."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from statistics import median_low
from typing import Generic, Self, TypeVar, cast

import numpy as np

from apportion_controller.prometheus.client import PrometheusClient
from apportion_models.arrays import Floats
from apportion_models.backtest.demand import DemandHistory
from apportion_models.backtest.history import History, PodHistory
from apportion_models.backtest.queue_history import QueueHistory
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.domain.observation import App, PodStatus, Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Sample, Unusable
from apportion_models.domain.timing import timing_of
from apportion_models.errors import InputError
from apportion_models.kinds.demand.cpu_source import CpuSource, MeteredPod
from apportion_models.kinds.demand.query_source import DemandQuerySource
from apportion_models.kinds.interface import MAX_REVIEWS, MetricSource
from apportion_models.kinds.promql import quoted
from apportion_models.kinds.queue.source import QueueSource
from apportion_models.kinds.registry import metric_source
from apportion_models.kinds.requests.queries import pods_matcher
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.kinds.requests.scraped import ScrapedSource
from apportion_models.kinds.requests.source import HistogramSource, RequestSource
from apportion_models.kinds.tokens.figures import figures_by_pod
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.kinds.tokens.source import TokenSource
from apportion_models.specs.pool import CapacityPoolSpec

# Far below Prometheus' limit of 11,000 points: it visits every pod of a page at every step, however short the pod
# lived, so long pages are slow. A page that is too much for it anyway is halved.
PAGE_STEPS, MIN_PAGE_STEPS = 600, 50
TIMEOUT_SECONDS = 120
# Enough to keep the server busy while we parse, and few enough to spare one that is in production.
PARALLEL_PAGES = 2
MAX_TICKS = 500_000
# A window with less than this share of the usual number of samples lies at a gap, or its last ones have yet to arrive.
WHOLE_WINDOW_SHARE = 0.8
_FITTING_ROLES = ("ages", "checks", "spellings")
_COUNT = {"Deployment": "spec_replicas", "StatefulSet": "replicas"}

AnyReading = TypeVar("AnyReading", bound=Reading)
CountedReading = TypeVar("CountedReading", RequestReading, TokenReading)
Entry = TypeVar("Entry")
AnySource = TypeVar("AnySource", bound=ScrapedSource)
Read = Callable[[Answers, Sequence[PodStatus], float], AnyReading]


@dataclass(frozen=True)
class Grid:
    """Evenly spaced moments at which history is read."""

    start: float
    step_seconds: float
    steps: int

    @classmethod
    def until(cls, end: float, seconds: float, step_seconds: float, multiple: int = 1) -> Self:
        steps = max(math.ceil(seconds / step_seconds / multiple), 1) * multiple
        if steps > MAX_TICKS:
            raise InputError(f"That is over {MAX_TICKS:,} intervals of history. Ask for less.")
        # VictoriaMetrics and the query frontends of Thanos and Mimir move any other steps to these moments.
        end -= end % (multiple * step_seconds)
        return cls(round(end - (steps - 1) * step_seconds, 3), step_seconds, steps)

    @property
    def end(self) -> float:
        return self.start + (self.steps - 1) * self.step_seconds

    def every(self, stride: int) -> "Grid":
        return Grid(self.start + (stride - 1) * self.step_seconds, stride * self.step_seconds, self.steps // stride)

    def part(self, first: int, steps: int) -> "Grid":
        return Grid(self.start + first * self.step_seconds, self.step_seconds, min(steps, self.steps - first))

    def moments(self) -> list[float]:
        return [self.start + step * self.step_seconds for step in range(self.steps)]

    def pages(self) -> Iterator["Grid"]:
        return (self.part(first, PAGE_STEPS) for first in range(0, self.steps, PAGE_STEPS))


class _StepReader(Generic[AnyReading]):
    """Makes readings of answers, and keeps the causes of the steps that give none."""

    def __init__(self, read: Read[AnyReading]) -> None:
        self._read, self._problems = read, dict[float, Unusable]()

    @property
    def newest_problem(self) -> Unusable | None:
        return self._problems[max(self._problems)] if self._problems else None

    def readings(self, steps: Sequence[Answers], page: Grid) -> list[AnyReading | None]:
        return list(map(self._reading, steps, page.moments()))

    def _reading(self, answers: Answers, moment: float) -> AnyReading | None:
        try:
            reading = self._read(answers, (), moment)
        except Unusable as error:
            self._problems[moment] = error.with_traceback(None)
            return None
        return None if reading.flaw() else reading


class HistoryReader:
    """Reads an app's past traffic and replicas, with the queries that the operator uses live."""

    def __init__(self, client: PrometheusClient, pool: CapacityPoolSpec) -> None:
        self._client, self._pool = client, pool

    def history(self, app: App, grid: Grid, stride: int) -> History:
        """With a reading at every `stride` steps. Raises `Unusable` if the queries are refused or fail."""
        allowed = self._allowed_source(app)
        source = self._fitted(allowed, grid) if isinstance(allowed, RequestSource) else None
        readings: list[RequestReading | None] = [None] * (grid.steps // stride)
        load = np.full(grid.steps, np.nan)
        if source:
            readings, _ = self._windows(source, source.read, source.queries_of_the_past(), grid.every(stride))
            rates = np.repeat([reading.requests_per_second if reading else np.nan for reading in readings], stride)
            newest = self._numbers(_newest_rate(source, readings), grid)
            load = np.where(np.isfinite(newest + rates) & (newest >= 0), newest, rates)
        replicas, ready = self._replicas(app, source, grid)
        return History(app, timing_of(self._pool), grid.start, replicas, ready, stride, load, readings)

    def of_any_kind(self, app: App, pods: Sequence[MeteredPod], grid: Grid, stride: int) -> PodHistory:
        """`pods` are those of today. A queue and demand are read at every step."""
        source = self._allowed_source(app)
        if isinstance(source, TokenSource):
            return self._of_model_server(app, self._fitted(source, grid), grid, stride)
        if not isinstance(source, QueueSource | CpuSource | DemandQuerySource):
            return self.history(app, grid, stride)
        replicas, ready = self._replicas(app, None, grid)
        common = app, timing_of(self._pool), grid.start, replicas, ready, stride
        if isinstance(source, QueueSource):
            return QueueHistory.of(PodHistory(*common), self._at_every_step(source, source.read, grid))
        if isinstance(source, CpuSource):
            return DemandHistory(*common, self._numbers(_cpu_demand(app, source, pods), grid))
        readings = self._at_every_step(source, source.read, grid)
        return DemandHistory(*common, np.array([reading and reading.replicas for reading in readings], dtype=float))

    def unknown(self, app: App, grid: Grid, stride: int) -> PodHistory:
        blank = np.full(grid.steps, np.nan)
        return PodHistory(app, timing_of(self._pool), grid.start, blank, blank, stride)

    def _allowed_source(self, app: App) -> MetricSource | None:
        source = metric_source(app, self._pool.prometheus)
        if source and source.refusal:
            raise Unusable(source.refusal.reason, source.refusal.message)
        return source

    def _of_model_server(self, app: App, source: TokenSource, grid: Grid, stride: int) -> TokenHistory:
        latest = {"latest": source.queries["latest"]}
        readings, problem = self._windows(
            source, source.read, source.queries_of_the_past() | latest, grid.every(stride)
        )
        if problem and not any(readings):
            raise problem

        def prompt_rates(page: Grid) -> list[float]:
            return [_latest_prompt_rate(source, answers) for answers in self._by_step(latest, page)]

        rates = np.array(_in_pages(prompt_rates, grid))
        return TokenHistory(
            app, timing_of(self._pool), grid.start, *self._replicas(app, source, grid), stride, rates, readings
        )

    def _at_every_step(self, source: MetricSource, read: Read[AnyReading], grid: Grid) -> list[AnyReading | None]:
        """Raises `Unusable`, with the newest step's cause, if no step has a reading."""
        reader = _StepReader(read)
        readings = _in_pages(lambda page: reader.readings(self._by_step(source.queries, page), page), grid)
        if reader.newest_problem and not any(readings):
            raise reader.newest_problem
        return readings

    def _by_step(self, queries: Mapping[str, str], page: Grid) -> list[Answers]:
        answers = {role: self._samples(query, page) for role, query in queries.items()}
        return [{role: samples[step] for role, samples in answers.items()} for step in range(page.steps)]

    def _fitted(self, source: AnySource, grid: Grid) -> AnySource:
        """The queries, once they have been fitted to the app's series as the operator does it."""
        moment = Grid(grid.end - (self._pool.prometheus.query_delay_seconds or 0.0), 1, 1)
        for _ in range(MAX_REVIEWS):
            asked = {role: query for role, query in source.queries.items() if role in _FITTING_ROLES}
            better, ask_again = source.reviewed(self._by_step(asked, moment)[0], ())
            source = cast("AnySource", better)
            if not ask_again:
                break
        # The samples of the past have arrived.
        return cast("AnySource", source.with_facts(source.facts._replace(delay_seconds=0.0)))

    def _windows(
        self, source: ScrapedSource, read: Read[CountedReading], queries: Mapping[str, str], grid: Grid
    ) -> tuple[list[CountedReading | None], Unusable | None]:
        """With the cause of the newest window that has no reading."""
        reader = _StepReader(read)

        def of_page(page: Grid) -> list[CountedReading | None]:
            steps = self._by_step(queries, page)
            further = dict(ChainMap(*map(source.further_queries, steps, repeat(()), page.moments())))
            answers = [{**first, **more} for first, more in zip(steps, self._by_step(further, page), strict=True)]
            return _of_whole_windows(reader.readings(answers, page))

        return _in_pages(of_page, grid), reader.newest_problem

    def _replicas(self, app: App, source: ScrapedSource | None, grid: Grid) -> tuple[Floats, Floats]:
        """The count and the Ready pods, from kube-state-metrics. Without it, both are the pods that had series."""
        ref = app.spec.scale_target_ref
        kind = ref.kind.lower()
        # Unless its scrape job honours labels, `namespace` is that of kube-state-metrics itself.
        labels = dict.fromkeys(filter(None, ["exported_namespace", self._pool.prometheus.namespace_label, "namespace"]))

        def state(metric: str) -> Floats:
            own = [f"{{{label}={quoted(app.namespace)}, {kind}={quoted(ref.name)}}}" for label in labels]
            return self._numbers(" or ".join(f"max(kube_{kind}_{metric}{matchers})" for matchers in own), grid)

        if ref.kind in _COUNT and np.isfinite(replicas := state(_COUNT[ref.kind])).any():
            return replicas, state("status_replicas_ready")
        pods = np.full(grid.steps, np.nan)
        if isinstance(source, HistogramSource | TokenSource):
            family = source.family.first_token if isinstance(source, TokenSource) else source.family
            series = family.series("count", [*family.matchers([source.labels]), pods_matcher(ref, source.pod_label)])
            pods = self._numbers(f"count(count by ({source.pod_label}) ({series}))", grid)
        return pods, pods

    def _numbers(self, query: str, grid: Grid) -> Floats:
        steps = _in_pages(lambda page: self._samples(query, page), grid)
        return np.array([step[0].value if len(step) == 1 else np.nan for step in steps])

    def _samples(self, query: str, page: Grid) -> list[list[Sample]]:
        answer = self._client.query_range(query, page.start, page.step_seconds, page.steps, TIMEOUT_SECONDS)
        if not isinstance(answer, Problem):
            return answer
        too_much = (
            answer.reason in (Reason.REPLY_TOO_LARGE, Reason.QUERY_TIMED_OUT) or "too many samples" in answer.message
        )
        if not too_much or page.steps <= MIN_PAGE_STEPS:
            raise Unusable(answer.reason, f"{answer.message} The query: {query}")
        half = page.steps // 2
        return self._samples(query, page.part(0, half)) + self._samples(query, page.part(half, page.steps))


def _cpu_demand(app: App, source: CpuSource, pods: Sequence[MeteredPod]) -> str:
    """PromQL for the demand in replicas, at today's CPU request."""
    requests = pods[0].cpu_requests if pods else {"": app.workload.size.get("cpu", 0)}
    millicores = requests.get(source.container, 0) if source.container else requests.get("") or sum(requests.values())
    if (query := source.query_of_the_past(millicores)) is None:
        raise Unusable(
            Reason.NO_DATA,
            "Its past CPU use cannot be read. That needs a CPU request, and a Deployment or StatefulSet whose name is "
            "short enough for its pods to be known by theirs.",
        )
    return query


def _newest_rate(source: RequestSource, readings: Sequence[RequestReading | None]) -> str:
    if not source.family:
        return source.queries["requests"]
    # The series may once have been scraped more seldom, and must not be taken for ended between those scrapes.
    intervals = [source.range_seconds / reading.samples for reading in readings if reading and reading.samples]
    seldom = source.with_facts(source.facts._replace(scrape_seconds=max([source.facts.scrape_seconds, *intervals])))
    return f"sum({seldom.queries['latest']})"


def _latest_prompt_rate(source: TokenSource, answers: Answers) -> float:
    try:
        pods = figures_by_pod(answers, source.pod_label, source.family.server.engine_label)
    except Unusable:
        return math.nan
    rates = [tokens.prompt for pod in pods.values() if (tokens := pod.latest_tokens())]
    return sum(rates) if rates else math.nan


def _in_pages(of_page: Callable[[Grid], list[Entry]], grid: Grid) -> list[Entry]:
    with ThreadPoolExecutor(PARALLEL_PAGES) as threads:
        return [entry for page in threads.map(of_page, grid.pages()) for entry in page]


def _of_whole_windows(readings: list[CountedReading | None]) -> list[CountedReading | None]:
    counts = [reading.samples for reading in readings if reading and reading.samples]
    least = WHOLE_WINDOW_SHARE * median_low(counts or [0])
    return [None if reading and reading.samples and reading.samples < least else reading for reading in readings]
