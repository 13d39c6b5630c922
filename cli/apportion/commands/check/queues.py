"""Check what a queue's series give, and whether its workers and its curve suit it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from apportion.commands.check.browser import EVIDENCE_SECONDS, Browser
from apportion.commands.check.findings import CheckedResource
from apportion.commands.check.penalties import check_penalty_for_need
from apportion.commands.check.queue_discovery import told_apart, why_not_found
from apportion.inputs.prometheus_history import Grid, HistoryReader
from apportion_models.backtest.queue_history import QueueHistory
from apportion_models.domain.observation import App, startup_seconds
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Unusable
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.promql import quoted
from apportion_models.kinds.queue.interpret import reports_in
from apportion_models.kinds.queue.queries import COUNTS
from apportion_models.kinds.queue.reading import QueueReading, queue_reading
from apportion_models.kinds.queue.source import BrokerSource, QueueSource
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.units import format_duration

EVIDENCE_STEP_SECONDS = 30
# Fewer finished messages do not show how long one is held.
MIN_FINISHED_MESSAGES = 5
# How to get a figure that the exporter can give but does not, by preset. None stands for the user's own PromQL.
_FOR_IN_FLIGHT = {
    None: "Set spec.metrics.queue.inFlight, unless the backlog includes them.",
    "rabbitmq": "The preset needs the metrics of RabbitMQ's own plugin.",
    "celery": "Run the workers with --task-events, and let them keep their pod's name as their host name.",
    "sqs": "Export ApproximateNumberOfMessagesNotVisible.",
}
_FOR_COMPLETIONS = {
    None: "Set spec.metrics.queue.completionsPerSecond, if there is such a metric.",
    "rabbitmq": "Scrape the family queue_delivery_metrics, or on an older broker channel_queue_metrics.",
    "celery": "Turn on worker_send_task_events and task_send_sent_event.",
    "sqs": "Export the Sum of NumberOfMessagesDeleted.",
}


def check_queue(subject: CheckedResource, browser: Browser, app: App, source: QueueSource) -> None:
    """`app` has its reading, or its problem."""
    if isinstance(source, BrokerSource):
        _check_series(subject, browser, app, source)
    reading, timing = queue_reading(app), timing_of(browser.pool)
    if reading is None or app.sla is None:
        return
    if flaw := reading.flaw():
        subject.add("error", Problem(Reason.INVALID_DATA, f"Its metrics cannot be right: {flaw}."))
        return
    subject.add("note", Explanation(Reason.READING, _summary(reading)))
    subject.add("warning", reading.doubt)
    if past := _last_hour(browser, app):
        _check_figures(subject, source.queue.preset, past)
        subject.add("warning", _short_grace(past, browser.surroundings.grace_seconds))
    noticed_seconds = reading.delay_seconds + timing.interval_seconds
    for problem in (
        above_partitions(app.spec, reading.partitions),
        late_from_zero(app.spec, app.sla, noticed_seconds + startup_seconds(app, timing)),
        _late_readings(app.sla, reading),
    ):
        subject.add("warning", problem)
    check_penalty_for_need(subject, browser, app, 1)


def above_partitions(spec: ManagedAppSpec, partitions: int | None) -> Problem | None:
    if partitions is None or spec.max_replicas <= partitions:
        return None
    return Problem(
        Reason.ABOVE_PARTITIONS,
        f"maxReplicas is {spec.max_replicas}, but the queue has work for at most {partitions}, one for each partition. "
        "Lower it, or add partitions.",
    )


def late_from_zero(spec: ManagedAppSpec, sla: Sla, waking_seconds: float) -> Problem | None:
    if spec.min_replicas or waking_seconds <= sla.middle_seconds:
        return None
    return Problem(
        Reason.OBJECTIVE_OUT_OF_REACH,
        f"A message may wait {format_duration(sla.middle_seconds)}, but one that finds no worker waits about "
        f"{format_duration(waking_seconds)} for one to start. Set minReplicas to 1, or allow a longer wait.",
    )


def _late_readings(sla: Sla, reading: QueueReading) -> Problem | None:
    if reading.delay_seconds <= sla.middle_seconds:
        return None
    return Problem(
        Reason.OBJECTIVE_OUT_OF_REACH,
        f"A message may wait {format_duration(sla.middle_seconds)}, but the queue's figures are "
        f"{format_duration(reading.delay_seconds)} old, so a burst is late before it is seen. Allow a longer wait, or "
        "have the figures reported more often.",
    )


def _check_series(subject: CheckedResource, browser: Browser, app: App, source: BrokerSource) -> None:
    reports = reports_in(browser.ask(source.queries[COUNTS]))
    if app.problem and app.problem.reason == Reason.AMBIGUOUS_DATA:
        subject.add(
            "error", replace(app.problem, message=f"{app.problem.message} {told_apart(browser, source)}".strip())
        )
    elif reports:
        if app.reading and (where := _place(reports[0].labels.items(), source)):
            subject.add("note", Explanation(Reason.READING, f"It reads the queue that has {where}."))
    elif app.reading or (app.problem and app.problem.reason == Reason.NO_DATA):
        # With whenEmpty: Idle, a wrong name looks like an empty queue, and would take every worker away.
        hint = why_not_found(browser, source)
        message = f"No series for {source.series}{', which is read as an empty queue' * bool(app.reading)}."
        advice = " ".join(filter(None, [hint, source.preset.needs]))
        subject.add("warning" if app.reading else "error", Problem(Reason.NO_DATA, f"{message} {advice}"))


def _check_figures(subject: CheckedResource, preset: str | None, past: QueueHistory) -> None:
    if preset and not (past.unfinished > 0).any():
        return  # Its figures may be missing only because the queue has been empty.
    if preset in _FOR_IN_FLIGHT and np.isnan(past.in_flight).all():
        message = "Messages in flight cannot be seen, so a worker may be stopped while it holds one."
        subject.add("warning", Problem(Reason.NOT_CONFIGURED, f"{message} {_FOR_IN_FLIGHT[preset]}"))
    if preset in _FOR_COMPLETIONS and np.isnan(past.completions_per_second).all():
        message = "No count of finished messages was found, so a worker's rate is learned more slowly."
        subject.add("note", Explanation(Reason.NOT_CONFIGURED, f"{message} {_FOR_COMPLETIONS[preset]}"))


def _place(labels: Iterable[tuple[str, str]], source: BrokerSource) -> str:
    return ", ".join(f"{label} {quoted(value)}" for label, value in sorted(labels) if label in source.scope_labels)


def _summary(reading: QueueReading) -> str:
    def parts() -> Iterator[str]:
        yield f"{reading.backlog:,.0f} waiting"
        if reading.in_flight is not None:
            yield f"{reading.in_flight:,.0f} in flight"
        if reading.published_per_second is not None:
            yield f"{reading.published_per_second:,.1f}/s arriving"
        if reading.completions_per_second is not None:
            yield f"{reading.completions_per_second:,.1f}/s finished"
        if reading.wait_seconds:
            yield f"the oldest {format_duration(reading.wait_seconds)} old"
        if reading.partitions:
            yield f"{reading.partitions} partition{'s' * (reading.partitions != 1)}"

    return f"Messages: {', '.join(parts())}."


def _last_hour(browser: Browser, app: App) -> QueueHistory | None:
    grid = Grid.until(browser.now, EVIDENCE_SECONDS, EVIDENCE_STEP_SECONDS)
    try:
        past = HistoryReader(browser.client, browser.pool).of_any_kind(app, (), grid, 1)
    except Unusable:
        return None
    return past if isinstance(past, QueueHistory) else None


def _short_grace(past: QueueHistory, grace_seconds: float | None) -> Problem | None:
    """By Little's law, a message is held for the messages in flight over the rate at which they are finished."""
    known = np.isfinite(past.in_flight + past.completions_per_second)
    finished_per_second = float(past.completions_per_second[known].sum())
    if grace_seconds is None or finished_per_second * EVIDENCE_STEP_SECONDS < MIN_FINISHED_MESSAGES:
        return None
    if (held_seconds := float(past.in_flight[known].sum()) / finished_per_second) <= grace_seconds:
        return None
    return Problem(
        Reason.GRACE_TOO_SHORT,
        f"A worker holds a message for about {format_duration(held_seconds)}, but is killed "
        f"{format_duration(grace_seconds)} after it is told to stop. Raise terminationGracePeriodSeconds, or have it "
        "prefetch fewer messages.",
    )
