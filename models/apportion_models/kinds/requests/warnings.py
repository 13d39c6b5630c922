"""Ways in which an app's request metrics are usable but could mislead."""

from bisect import bisect_left
from collections.abc import Sequence

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.kinds.requests.presets import failure_rules
from apportion_models.kinds.requests.reading import request_reading
from apportion_models.units import format_duration

NEAR_AN_EDGE = 1.1


def bucket_problem(app: App) -> Problem | None:
    """A warning when the histogram is too coarse, where it matters, for the percentile to be more than an estimate."""
    reading = request_reading(app)
    if not (reading and reading.histogram):
        return None
    if app.spec.metrics and app.spec.metrics.native:  # Its buckets are fine, and it shows only those in use.
        return None
    problems = (edge_problem(reading.histogram.edges_seconds, sla) for sla in app.objectives if sla.quantile)
    return next(filter(None, problems), None)


def edge_problem(edges: Sequence[float], sla: Sla) -> Problem | None:
    latency = sla.middle_seconds
    position = bisect_left(edges, latency * (1 - 1e-6))
    lower = edges[position - 1] if position else 0.0
    if position < len(edges) and (latency <= lower * NEAR_AN_EDGE or edges[position] <= latency * NEAR_AN_EDGE):
        return None
    mend = f"so {sla.statistic} near it is an estimate. Add a bucket at {format_duration(latency)}."
    if position == len(edges):
        return Problem(
            Reason.ABOVE_LAST_EDGE, f"The objective is above the last bucket edge, {format_duration(lower)}, {mend}"
        )
    between = f"{format_duration(lower)} and {format_duration(edges[position])}"
    return Problem(Reason.BETWEEN_EDGES, f"The objective lies between the bucket edges {between}, {mend}")


def hidden_failures(app: App) -> Problem | None:
    """A warning when errors cannot be told from replies."""
    reading = request_reading(app)
    if reading is None or reading.failures_per_second is not None or app.spec.metrics is None:
        return None
    labels, counter = failure_rules(app.spec.metrics)
    if labels:
        return Problem(
            Reason.LABEL_MISSING, f"The histogram has no label {labels[0].label}, so errors count as replies."
        )
    if counter:
        missing = f"The app has no series of {counter.name} with the label {counter.failed.label}"
        return Problem(Reason.LABEL_MISSING, f"{missing}, so errors count as replies.")
    field = "queries.failuresPerSecond" if app.spec.metrics.queries else "failures"
    return Problem(Reason.NOT_CONFIGURED, f"Without spec.metrics.{field}, a fast error counts as a fast reply.")


def idle_pods(app: App) -> Problem | None:
    """A warning when more replicas cannot help, because the newer ones get no requests."""
    if not ((reading := request_reading(app)) and reading.idle_pods):
        return None
    return Problem(
        Reason.PODS_WITHOUT_TRAFFIC,
        "Some Ready pods get no traffic while others are busy, so new pods will get none either. Callers probably "
        "keep their connections. Balance each request, or limit a connection's age.",
    )
