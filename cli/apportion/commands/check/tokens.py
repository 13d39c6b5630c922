"""Check what a model server's series give, and whether its objectives can be seen and met."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from statistics import median

from apportion.commands.check.advice import (
    MIN_OBJECTIVE_REQUESTS,
    grid_of_last_day,
    suggested_objective,
    too_few_sampled,
)
from apportion.commands.check.browser import Browser, block_of, changed
from apportion.commands.check.copies import one_copy
from apportion.commands.check.findings import CheckedResource, Finding
from apportion.commands.check.metrics import check_window
from apportion.commands.check.penalties import check_penalty
from apportion.commands.check.token_discovery import server_miss
from apportion.inputs.prometheus_history import HistoryReader
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Unusable
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.tokens.reading import TokenReading, token_reading
from apportion_models.kinds.tokens.source import TokenSource
from apportion_models.kinds.tokens.trust import TokenTrustRule
from apportion_models.kinds.tokens.warnings import bucket_problems, token_warnings
from apportion_models.specs.app import Metrics
from apportion_models.units import format_duration

# An engine that runs no more requests than this, on average, is about as fast as one that runs nothing else.
LIGHT_BATCH = 2
# Fewer requests than this, at so light a load, do not show how fast that is.
MIN_LIGHT_REQUESTS = 30


def check_tokens(subject: CheckedResource, browser: Browser, app: App, source: TokenSource) -> None:
    """`app` has its reading, or its problem."""
    check_window(subject, browser, app, source.family.cadence(source.labels))
    if not subject.has_errors and app.problem:
        _mend(subject, browser, app.problem, source)
    if (reading := token_reading(app)) is None:
        return
    if flaw := reading.flaw():
        subject.add("error", Problem(Reason.INVALID_DATA, f"Its metrics cannot be right: {flaw}."))
        return
    subject.add("note", Explanation(Reason.READING, _summary(app, reading)))
    subject.add("warning", TokenTrustRule(timing_of(browser.pool)).assess(app) if app.workload.ready else None)
    subject.add("warning", token_warnings(app).get("TrafficSpread"))
    readings, replicas = [reading], list[float]()
    try:
        past = HistoryReader(browser.client, browser.pool).of_any_kind(app, (), grid_of_last_day(browser), 1)
    except Unusable as error:
        # A server that has only just started has no past.
        subject.add("warning", None if error.problem.reason == Reason.NO_DATA else error.problem)
    else:
        assert isinstance(past, TokenHistory)
        readings, replicas = [*filter(None, past.readings), reading], list(past.ready)
    check_penalty(subject, browser, app, replicas)
    loaded = [each for each in readings if each.started_per_second]
    for problem in bucket_problems(app, loaded[-1]) if loaded else ():
        subject.add("warning", problem)
    subject.findings += _objectives(app, loaded, browser.pool.prometheus.window_seconds)


def propose_server(subject: CheckedResource, browser: Browser, app: App) -> None:
    """For an app whose curves judge tokens, and whose block is not a model server's."""
    if any(sla.judges_tokens for sla in app.objectives) and (miss := server_miss(browser, app.spec.metrics)):
        _propose(subject, browser, miss.metrics)


def _mend(subject: CheckedResource, browser: Browser, problem: Problem, source: TokenSource) -> None:
    block = None
    if problem.reason == Reason.AMBIGUOUS_DATA:
        block = one_copy(browser, source)
    elif problem.reason == Reason.NO_DATA and browser.series(source.presence):
        block = changed(source.metrics, native=not source.metrics.native)
    elif problem.reason == Reason.NO_DATA and (miss := server_miss(browser, source.metrics)):
        problem, block = Problem(Reason.NO_DATA, f"No series match. {miss.message}"), miss.metrics
    subject.add("error", problem)
    _propose(subject, browser, block)


def _propose(subject: CheckedResource, browser: Browser, block: Metrics | None) -> None:
    """Only if it gives a reading."""
    if block and (reading := token_reading(app := browser.read_with(block)[0])):
        subject.suggested_metrics = block_of(block)
        subject.add("note", Explanation(Reason.SUGGESTED_METRICS, f"With the block below: {_summary(app, reading)}"))


def _summary(app: App, reading: TokenReading) -> str:
    parts = [
        f"{reading.arrivals_per_second:,.1f} requests/s",
        f"{reading.prompt_tokens_per_second:,.0f} prompt tokens/s",
        f"{reading.generated_tokens_per_second:,.0f} generated tokens/s",
        f"{reading.running:,.0f} running and {reading.waiting:,.0f} waiting",
    ]
    if reading.kv_cache_share is not None:
        parts.append(f"KV cache {reading.kv_cache_share:.0%} full")
    for sla in app.objectives:
        if (seconds := reading.judged_seconds(sla)) is not None:
            parts.append(f"{sla.measure} {format_duration(seconds)}")
    if reading.failures_per_second:
        parts.append(f"{reading.failed_share:.0%} failing")
    return ", ".join(dict.fromkeys(parts)) + "."


def _objectives(app: App, loaded: Sequence[TokenReading], window_seconds: float) -> Iterator[Finding]:
    def requests(readings: Sequence[TokenReading]) -> float:
        return window_seconds * sum(each.started_per_second for each in readings)

    if not (enough := requests(loaded) >= MIN_OBJECTIVE_REQUESTS):
        yield too_few_sampled(requests(loaded), window_seconds)
    for name, sla in zip(app.spec.sla_names, app.objectives, strict=True):
        timed = [(each, histogram) for each in loaded if (histogram := each.histogram_of(sla.spec.signal))]
        light = [pair for pair in timed if not pair[0].waiting and pair[0].running <= LIGHT_BATCH * pair[0].engines]
        missed = [each for each, histogram in light if _surely_missed(sla, histogram)]
        if requests(missed) >= MIN_LIGHT_REQUESTS and 2 * len(missed) > len(light):
            seconds = median(each.judged_seconds(sla) or 0.0 for each in missed)
            message = (
                f"SLACurve {name} asks for a {sla.measure} of {format_duration(sla.target_seconds)}, and a replica "
                f"that is nearly idle gives {format_duration(seconds)}. No number of replicas can meet it."
            )
            yield Finding("warning", Reason.OBJECTIVE_OUT_OF_REACH, message)
        elif enough and timed:
            latencies = [each.judged_seconds(sla) or 0.0 for each, _ in timed]
            yield suggested_objective(app, sla, latencies, timed[-1][1])


def _surely_missed(sla: Sla, histogram: Histogram) -> bool:
    """Wherever within its bucket the percentile lies."""
    if sla.quantile is None:
        return histogram.mean_seconds > sla.target_seconds
    edge = bisect_left(histogram.edges_seconds, sla.target_seconds * (1 - 1e-6))
    return edge < len(histogram.shares) and histogram.shares[edge] < sla.quantile
