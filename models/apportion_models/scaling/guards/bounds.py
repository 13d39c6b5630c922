"""Which apps may move in this tick, and between which counts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Ints
from apportion_models.domain.growth import most_by_default
from apportion_models.domain.observation import App, StuckPods
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import UNTOUCHABLE_REASONS
from apportion_models.kinds.interface import AssessedApp
from apportion_models.specs.base import MAX_REPLICAS


class Bounds(NamedTuple):
    """What is settled before any curve is drawn. Each field has one entry for each app."""

    current: Ints
    minimum: Ints
    maximum: Ints
    most_by_default: Ints
    """How far it may grow in this tick, unless its `behavior` says otherwise."""
    collapse_floor: Ints
    """What the collapse guard keeps, or 0."""
    floor: Ints
    """The larger of the minimum and the collapse floor, but not above the maximum."""
    forced: Flags
    """Its count needs no data, and is both its minimum and its maximum."""
    controlled: Flags
    """Its count is ours to set. Every other app is held at its current count, and keeps that share of the pool."""
    advised: Flags
    """It is in Shadow mode or paused, and has good data, so it gets advice."""
    settled: Flags
    """It has had a whole window of complete data."""
    stuck: Mapping[int, StuckPods]
    """By row, for the few apps that have such pods."""

    def while_settling(self, floors: Ints) -> Ints:
        """An app that is not settled may grow but not shrink, so its floor is raised to its current count."""
        return np.where(self.settled, floors, np.maximum(floors, np.minimum(self.current, self.maximum)))


def forced_replicas(app: App, problem: Problem | None) -> int | None:
    """A count that needs no data: a pin, the minimum of an app that is below it, or a schedule's ceiling."""
    if problem is None:
        return app.pinned_replicas
    if problem.reason in UNTOUCHABLE_REASONS:
        return None
    if app.pinned_replicas is not None:
        return app.pinned_replicas
    if app.workload.replicas < app.min_replicas or app.workload.replicas == app.min_replicas > app.spec.min_replicas:
        return app.min_replicas
    if app.max_replicas < app.spec.max_replicas and app.workload.replicas >= app.max_replicas:
        return app.max_replicas
    return None


def bounds_of(assessed: Sequence[AssessedApp], collapse_floors: Sequence[int]) -> Bounds:
    apps = [each.app for each in assessed]
    counts = [forced_replicas(each.app, each.quality.problem) for each in assessed]
    forced = np.array([count is not None for count in counts])
    decidable = forced | [each.quality.problem is None for each in assessed]
    active = np.array([app.spec.mode == "Active" and not app.paused for app in apps])
    minimum = np.array([app.min_replicas if n is None else n for app, n in zip(apps, counts, strict=True)])
    maximum = np.array([_most(app) if n is None else n for app, n in zip(apps, counts, strict=True)])
    collapse_floor = np.array(collapse_floors)
    current = np.array([app.workload.replicas for app in apps])
    in_steps = [each.kind.grows_in_steps for each in assessed]
    return Bounds(
        current=current,
        minimum=minimum,
        maximum=maximum,
        most_by_default=np.where(in_steps, most_by_default(current), MAX_REPLICAS),
        collapse_floor=collapse_floor,
        floor=np.minimum(np.maximum(minimum, collapse_floor), maximum),
        forced=forced,
        # This is the hold.
        controlled=decidable & active & [app.write_blocker is None for app in apps],
        advised=decidable & ~active,
        settled=forced | [each.quality.settled for each in assessed],
        stuck={row: app.workload.stuck for row, app in enumerate(apps) if app.workload.stuck},
    )


def _most(app: App) -> int:
    if app.workload.refusal:  # More pods would not start either, and would take a neighbour's share.
        return min(app.max_replicas, max(app.workload.replicas, app.min_replicas))
    if not app.workload.size:  # It has no pods to show their size, and one is enough to learn it.
        return min(app.max_replicas, max(app.workload.replicas, app.min_replicas, 1))
    return app.max_replicas
