"""Say what a log lacks, before a model is trained on it."""

from collections.abc import Sequence

import numpy as np

from apportion_models.domain.sla import Sla
from apportion_models.kinds.demand.kind import DemandKind
from apportion_models.kinds.queue.kind import QueueKind
from apportion_models.kinds.registry import kind_of
from apportion_models.kinds.requests.kind import RequestKind
from apportion_models.kinds.tokens.kind import TokenKind
from apportion_models.scaling.guards.schedules import schedule_problem
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.training.logs import AppLog
from apportion_models.training.twin_fit import TwinFit

# Most of a day. A model that has seen only a few hours of the daily cycle passes the gate, and fails in the rest.
MIN_WINDOWS = 1200
# Whatever the user allows, the arithmetic needs this many ticks, and the Sarsa learner twice as many.
MIN_TICKS = 90
# Of the history that is needed, this share must show the pods as they are measured today.
CURRENT_SHARE = 1 / 6
# A clock that is set back once spoils fewer rows than this. With more, the rest cannot be trusted either.
MAX_MISPLACED_SHARE = 0.25
MIN_LOAD_RATIO = 1.15
MIN_WINDOWS_NEAR_KNEE = 3
MIN_SHARE_NEAR_KNEE = 0.005


def misplaced(log: AppLog) -> str:
    return f"The timestamps of {log.misplaced_rows} rows repeat, run backwards or lie closer than their intervals"


def needs_no_model(spec: ManagedAppSpec, objectives: Sequence[Sla]) -> str | None:
    """For a kind of work that gets no models: what is learned about it instead, and where."""
    kind = kind_of(spec, objectives)
    if isinstance(kind, RequestKind | TokenKind):
        return None
    if isinstance(kind, QueueKind):
        return (
            "A queue needs no model. The operator learns a worker's rate from each backlog, in Shadow mode too, and "
            "keeps it in the store. `apportion explain` shows it."
        )
    if isinstance(kind, DemandKind):
        return "Demand needs no model, and nothing is learned: its target says how many replicas it needs."
    return f"Models are trained only for apps that serve requests or tokens, and this is {kind.name.lower()} work."


def unfit(spec: ManagedAppSpec, objectives: Sequence[Sla]) -> str | None:
    """For an app of a kind that gets models: what in its spec stands in the way."""
    kind = kind_of(spec, objectives)
    if problem := schedule_problem(spec) or kind.misfit(spec, objectives):
        return problem.message
    if not kind.serves_trained_models(spec):
        return "Models build on the Adaptive queueing model. Remove spec.queueing to use it."
    if isinstance(kind, RequestKind) and len(objectives) > 1:
        return (
            "An app that serves requests gets a model only if it has one SLACurve. "
            "The queueing model values all of this app's curves, and goes on deciding."
        )
    return None


def too_little(log: AppLog, needed_seconds: float, learner: str) -> str | None:
    interval, valid = log.subject.timing.interval_seconds, log.valid
    if log.misplaced_rows > MAX_MISPLACED_SHARE * (log.misplaced_rows + valid.sum()):
        return (
            f"{misplaced(log)}, so the log does not cover the time that it claims. Check the operator's clock, "
            "and that no two operators write this app's rows to one store."
        )
    seconds = min(valid.sum() * interval, round(log.covered_seconds))
    if seconds < needed_seconds:
        return (
            f"The log holds {_span(seconds)} at the pool's present interval and window, and training needs "
            f"{_span(needed_seconds)}. Let the operator run longer; Shadow mode will do."
        )
    if (current := log.measured.sum() * interval) < CURRENT_SHARE * needed_seconds:
        what = "images, metrics" if learner == "Sarsa" else "metrics"
        return (
            f"Only {_span(current)} of the log shows the present {what} and percentile, and training needs "
            f"{_span(CURRENT_SHARE * needed_seconds)}. Let the operator run longer."
        )
    if min(valid[: log.split].mean(), valid[log.split :].mean()) < 0.5:
        return "The log is mostly gaps. Mend what the app's Ready condition names, and let the operator run longer."
    return None if log.table is None else too_steady(log)


def too_steady(log: AppLog) -> str | None:
    """A model server's load is known only once its beliefs are replayed."""
    low, high = np.percentile(log.signals.requests_per_second[log.valid], [1, 99.9])
    if not (log.signals.successes_per_pod[log.measured] > 0).any():
        return "The log shows no request that succeeded. Train once the app has served traffic."
    if high < MIN_LOAD_RATIO * low:
        return (
            f"Load stayed between {low:.3g} and {high:.3g} {log.subject.kind.load_unit}, so there is nothing to "
            "forecast. The queueing model does as well on steady load."
        )
    return None


def too_narrow(log: AppLog, fit: TwinFit) -> str | None:
    """The gate shares the twin, so it cannot catch a knee that the log never showed."""
    windows = log.measured.sum() / log.subject.timing.ticks_per_window
    if fit.windows_near_knee >= (needed := max(MIN_WINDOWS_NEAR_KNEE, round(MIN_SHARE_NEAR_KNEE * windows))):
        return None
    return (
        f"The pods came near their limit in {fit.windows_near_knee} windows, and training needs {needed} to find it. "
        "Raise the HPA's target, or set mode: Active, where the queueing model raises their load in steps."
    )


def _span(seconds: float) -> str:
    if seconds < 1:
        return "nothing"
    return (
        f"{seconds / 3600:.1f}h" if seconds >= 3600 else f"{seconds / 60:.0f}m" if seconds >= 300 else f"{seconds:.0f}s"
    )
