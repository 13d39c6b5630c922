"""Check what an app's series give, and what would give a better reading."""

from apportion.commands.check.advice import MIN_OBJECTIVE_REQUESTS, last_day, suggested_objective, too_few_sampled
from apportion.commands.check.browser import Browser, TriedBlock, block_of
from apportion.commands.check.copies import neighbours_counted, one_copy, possible_copies
from apportion.commands.check.discovery import Miss, nearest_miss
from apportion.commands.check.findings import CheckedResource, RouteRow
from apportion.commands.check.penalties import check_penalty
from apportion.commands.check.proposal import propose
from apportion.commands.check.routes import Routes
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Unusable, scrape_seconds, window_too_short
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.freshness import SCRAPES_PER_WINDOW
from apportion_models.kinds.requests.kind import RequestKind
from apportion_models.kinds.requests.reading import RequestReading, request_reading
from apportion_models.kinds.requests.source import HistogramSource, RequestSource
from apportion_models.units import format_duration

# Traffic is more than probes and scrapes if it is this many times what those alone would make.
BEYOND_PROBES = 2
_NOTHING_FOUND = Miss("No preset finds it, and its pods report no histogram. Is it scraped, and has it had traffic?")


def check_metrics(subject: CheckedResource, browser: Browser, app: App, source: RequestSource) -> None:
    """`app` has the reading of its present block, or its problem."""
    trial = _with_series(subject, browser, TriedBlock(app, source)) if isinstance(source, HistogramSource) else None
    if not subject.has_errors:
        subject.add("error", app.problem)
        _add_reading(subject, browser, app)
    judged, probes_per_second = app, 0.0
    if trial and trial.app.reading:
        proposal = propose(browser, trial)
        chosen = proposal.chosen
        if chosen.sees_failures:  # The proposal says what to do about it.
            subject.findings = [
                f for f in subject.findings if f.reason not in (Reason.LABEL_MISSING, Reason.NOT_CONFIGURED)
            ]
        subject.findings += proposal.findings
        subject.routes = _rows(chosen.routes, app)
        for copies in possible_copies(browser, chosen.trial, chosen.routes.label):
            subject.add("warning", copies)
        subject.add("warning", neighbours_counted(browser, chosen.trial))
        block = chosen.block()
        better = browser.tried(block) if block and block != source.metrics else None
        if better and (reading := request_reading(judged := better.app)):
            subject.suggested_metrics = block_of(better.metrics)
            subject.add(
                "note", Explanation(Reason.SUGGESTED_METRICS, f"With the block below: {_summary(judged, reading)}")
            )
        if not chosen.routes.label or "/" in browser.surroundings.probe_paths:
            per_pod = browser.surroundings.probes_per_second + 1 / chosen.trial.source.facts.scrape_seconds
            probes_per_second = per_pod * len(browser.member.pods)
    if judged.reading:
        _check_sla(subject, browser, judged, BEYOND_PROBES * probes_per_second)


def check_window(subject: CheckedResource, browser: Browser, app: App, cadence_query: str) -> None:
    scrape, window = scrape_seconds(browser.ask(cadence_query)), browser.pool.prometheus.window_seconds
    if scrape and window < SCRAPES_PER_WINDOW * scrape:
        subject.add("warning" if app.reading else "error", window_too_short(window, scrape))


def _with_series(subject: CheckedResource, browser: Browser, trial: TriedBlock) -> TriedBlock | None:
    """The app's own block, or the nearest that finds one copy of its series."""
    app, source = trial.app, trial.source
    check_window(subject, browser, app, source.family.cadence(source.labels))

    # With whenEmpty: Idle, a wrong label looks like no traffic, and would scale the app down.
    idle = app.published_reading.requests_per_second == 0
    if (idle or (app.problem and app.problem.reason == Reason.NO_DATA)) and not browser.series_of(trial):
        if miss := nearest_miss(browser, source) or (None if idle else _NOTHING_FOUND):
            subject.add("error", Problem(Reason.NO_DATA, f"No series match. {miss.message}"))
        if not (miss and miss.metrics and (found := browser.tried_in_place_of(trial.metrics, miss.metrics))):
            return None
        trial = found
        if (problem := trial.app.problem) and problem.reason != Reason.AMBIGUOUS_DATA:
            subject.add("error", Problem(problem.reason, f"With that mended: {problem.message}"))
    ambiguous = trial.app.problem and trial.app.problem.reason == Reason.AMBIGUOUS_DATA
    if ambiguous and (block := one_copy(browser, trial.source)):
        return browser.tried(block)
    return trial


def _add_reading(subject: CheckedResource, browser: Browser, app: App) -> None:
    if (reading := request_reading(app)) is None:
        return
    late = f" Its samples are late, so it is read {format_duration(reading.delay_seconds)} back."
    subject.add("note", Explanation(Reason.READING, _summary(app, reading) + late * bool(reading.delay_seconds)))
    kind = RequestKind()
    subject.add("warning", kind.new_trust_rule(timing_of(browser.pool)).assess(app) if app.workload.ready else None)
    for problem in kind.warnings(app).values():
        subject.add("warning", problem)


def _summary(app: App, reading: RequestReading) -> str:
    assert app.sla is not None
    latency = f", {app.sla.statistic} {format_duration(reading.latency_seconds)}" if reading.latency_seconds else ""
    failing = "" if reading.failures_per_second is None else f", {reading.failed_share:.0%} failing"
    return f"{reading.requests_per_second:,.1f} requests/s{latency}{failing}."


def _rows(routes: Routes, app: App) -> list[RouteRow]:
    quantile, total = app.sla.quantile if app.sla else None, routes.requests()
    return [
        RouteRow(
            route.name,
            route.requests / total,
            route.histogram.mean_seconds,
            route.histogram.quantile(quantile) if quantile else None,
            route.kind,
            route.excluded,
        )
        for route in routes.routes
        if routes.label
    ]


def _check_sla(subject: CheckedResource, browser: Browser, app: App, least_per_second: float) -> None:
    try:
        history = last_day(browser, app)
    except Unusable as error:
        subject.add("warning", error.problem)
        return
    check_penalty(subject, browser, app, list(history.ready))
    readings = [*history.readings, request_reading(app)]
    loaded = [
        each for each in readings if each and each.latency_seconds and each.requests_per_second > least_per_second
    ]
    window_seconds = browser.pool.prometheus.window_seconds
    if (sampled := window_seconds * sum(each.successes_per_second for each in loaded)) < MIN_OBJECTIVE_REQUESTS:
        subject.findings.append(too_few_sampled(sampled, window_seconds, "requests besides probes and scrapes"))
    else:
        judged = zip(*(each.for_objectives(app.objectives) for each in loaded), strict=True)
        for sla, own in zip(app.objectives, judged, strict=True):
            latencies = [each.latency_seconds or 0.0 for each in own]
            subject.findings.append(suggested_objective(app, sla, latencies, own[-1].histogram))
