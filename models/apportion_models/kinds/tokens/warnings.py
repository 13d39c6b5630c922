"""Ways in which a model server's metrics are usable but could mislead."""

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.requests.warnings import edge_problem
from apportion_models.kinds.tokens.reading import TokenReading, token_reading

_IDLE_PODS = Problem(
    Reason.PODS_WITHOUT_TRAFFIC,
    "Some Ready replicas get no requests while others are busy, so new ones may get none either. Have the router "
    "balance each request by load, and not only by connection or by cached prefix.",
)


def token_warnings(app: App) -> dict[str, Problem]:
    """By the type of the condition."""
    if (reading := token_reading(app)) is None:
        return {}
    found = {
        "BucketsFit": next(iter(bucket_problems(app, reading)), None),
        "TrafficSpread": _IDLE_PODS if reading.idle_pods else None,
    }
    return {condition: problem for condition, problem in found.items() if problem}


def bucket_problems(app: App, reading: TokenReading) -> list[Problem]:
    """One for each objective whose percentile is only an estimate where it matters."""
    if app.spec.metrics and app.spec.metrics.native:  # Its buckets are fine, and it shows only those in use.
        return []
    found = []
    for name, sla in zip(app.spec.sla_names, app.objectives, strict=False):
        histogram = reading.histogram_of(sla.spec.signal)
        if histogram and sla.quantile and (problem := edge_problem(histogram.edges_seconds, sla)):
            found.append(Problem(problem.reason, f"SLACurve {name}: {problem.message}"))
    return found
