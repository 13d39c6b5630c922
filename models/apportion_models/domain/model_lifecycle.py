"""Which of an app's or a pool's models is in charge, whether it still fits, and which may be deleted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Generic

from typing_extensions import TypeVar

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.revision import identity, names_metrics, same_metrics
from apportion_models.domain.timing import Timing
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.specs.routing import RoutingModelSpec

KEPT_NEWEST = 3
Model = TypeVar("Model", ScalingModelSpec, RoutingModelSpec, default=ScalingModelSpec)


@dataclass(frozen=True)
class ModelRecord(Generic[Model]):
    """A stored model without its weights, which is enough to say whether it is in charge."""

    name: str
    spec: Model
    demotion: str | None = None
    """Why the operator demoted it, if it has since the last promotion."""
    full_revision: str | None = None
    """For a ScalingModel whose revision does not name its metrics: one that does, if the operator has seen it."""

    @property
    def trained(self) -> tuple[datetime, str]:
        return datetime.fromisoformat(self.spec.trained_on.end), self.name


def promoted(entries: Sequence[ModelRecord[Model]]) -> list[ModelRecord[Model]]:
    """The latest promotion first."""
    promotions = [(datetime.fromisoformat(e.spec.promoted_at), e.name, e) for e in entries if e.spec.promoted_at]
    return [entry for *_, entry in sorted(promotions, reverse=True) if not entry.spec.rolled_back]


def in_charge(entries: Sequence[ModelRecord[Model]], pinned: str | None) -> ModelRecord[Model] | None:
    """When this one cannot be served, the untrained policy takes over. An older model would be no safer."""
    return next((entry for entry in (entries if pinned else promoted(entries)) if pinned in (None, entry.name)), None)


def awaiting_promotion(entries: Sequence[ModelRecord[Model]]) -> ModelRecord[Model] | None:
    waiting = [e for e in entries if e.spec.passed and not e.spec.promoted_at and not e.spec.rolled_back]
    return max(waiting, key=lambda entry: entry.trained, default=None)


def having_seen(entry: ModelRecord, revision: str) -> ModelRecord:
    """While an app runs just what a model was trained on, its revision shows which metrics the model knows."""
    trained = entry.spec.trained_on.revision
    if not names_metrics(trained) and names_metrics(revision) and identity(revision) == trained:
        return replace(entry, full_revision=revision)
    return entry


def has_other_images(entry: ModelRecord, revision: str) -> bool:
    """For a model that is not stale: whether what it knows of the pods is of other ones."""
    return identity(entry.spec.trained_on.revision) != identity(revision)


def staleness(entry: ModelRecord, revision: str, sla_digest: str, timing: Timing) -> Problem | None:
    """A delay-aware model knows the load and takes the pods as it finds them, so it outlives an image."""
    name, trained_on = entry.name, entry.spec.trained_on
    if entry.demotion:
        return demoted(name, entry.demotion)
    if not same_metrics(trained := entry.full_revision or trained_on.revision, revision):
        sure = names_metrics(trained) and names_metrics(revision)
        cause = Reason.IMAGE_CHANGED, "the app's metrics" if sure else "the pods' images or the app's metrics"
    elif entry.spec.learner == "Sarsa" and has_other_images(entry, revision):
        cause = Reason.IMAGE_CHANGED, "the pods' images"
    elif trained_on.curve != sla_digest:
        cause = Reason.CURVE_CHANGED, "the SLACurve"
    elif Timing(trained_on.interval_seconds, trained_on.window_seconds) != timing:
        cause = Reason.TIMING_CHANGED, "the pool's interval or window"
    else:
        return None
    return Problem(cause[0], f"ScalingModel {name} was trained before {cause[1]} changed. Train again.")


def demoted(name: str, why: str) -> Problem:
    return Problem(Reason.DEMOTED, f"ScalingModel {name} was demoted: {why}. Train again, or promote it anew.")


def expendable(entries: Sequence[ModelRecord[Model]], pinned: str | None) -> list[ModelRecord[Model]]:
    """All but the newest few, the one in charge, the one that a rollback would bring back, and a pinned one."""
    kept = {pinned, *(name for _, name in sorted(entry.trained for entry in entries)[-KEPT_NEWEST:])}
    kept.update(entry.name for entry in promoted(entries)[:2])
    kept.update(entry.name for entry in [awaiting_promotion(entries)] if entry)
    return [entry for entry in entries if entry.name not in kept]
