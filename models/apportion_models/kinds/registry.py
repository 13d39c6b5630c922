"""The one list of the kinds of work."""

from collections.abc import Sequence

from apportion_models.domain.observation import App
from apportion_models.domain.sla import Sla
from apportion_models.kinds.batch.kind import BatchKind
from apportion_models.kinds.demand.kind import DemandKind
from apportion_models.kinds.interface import MetricSource, WorkKind
from apportion_models.kinds.queue.kind import QueueKind
from apportion_models.kinds.requests.kind import RequestKind
from apportion_models.kinds.tokens.kind import TokenKind
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import PrometheusSpec

# The first that claims an app has it. Between them, the last two claim every app.
KINDS: list[WorkKind] = [TokenKind(), QueueKind(), DemandKind(), BatchKind(), RequestKind()]


def kind_of(spec: ManagedAppSpec, objectives: Sequence[Sla]) -> WorkKind:
    for kind in KINDS:
        if kind.claims(spec, objectives):
            return kind
    raise LookupError(f"No kind of work claims the app of {spec.scale_target_ref}.")


def kind_of_app(app: App) -> WorkKind:
    """What was learned is kept by kind, so an app stays of its kind while one of its SLACurves is missing."""
    if app.earlier_kind and (earlier := next((kind for kind in KINDS if kind.name == app.earlier_kind), None)):
        return earlier
    return kind_of(app.spec, app.objectives)


def metric_source(app: App, prometheus: PrometheusSpec) -> MetricSource | None:
    """What to ask Prometheus about an app. None if its kind needs no metrics, or its objectives cannot be read."""
    return kind_of(app.spec, app.objectives).source(app, prometheus) if app.objectives else None
