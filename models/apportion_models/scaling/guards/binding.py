"""Name the guard that kept each app from the count that its curve asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags
from apportion_models.domain.observation import App
from apportion_models.scaling.decision import Counts, Limit
from apportion_models.scaling.guards.bounds import Bounds
from apportion_models.scaling.guards.budget import THE_POOL, Budget
from apportion_models.scaling.guards.stuck_pods import ceilings, holding


class BindingLimits(NamedTuple):
    """Why each app did not get the best count of its curve."""

    limits: list[Limit | None]
    quotas: dict[int, str]
    """By row: the ResourceQuota that bound."""


def binding_limits(
    apps: Sequence[App],
    bounds: Bounds,
    budget: Budget,
    counts: Counts,
    replicas_do_not_help: Flags,
    no_node_fits: Flags,
) -> BindingLimits:
    controlled, solved = bounds.controlled, counts.solved
    movable = controlled | bounds.advised
    result = np.where(controlled, solved, counts.recommended)
    short, surplus = result < counts.wanted, result > counts.wanted
    columns = np.full(len(result), THE_POOL)
    if len(budget.capacity) > budget.pool_columns != THE_POOL:
        columns = np.where(
            controlled,
            *(budget.binding_columns(holding(bounds, n), counts.wanted) for n in (solved, counts.recommended)),
        )
    by_namespace = short & (columns != THE_POOL)
    by_quota = by_namespace & (columns >= budget.tenant_columns.stop)
    stuck = np.zeros(len(result), dtype=bool)
    if bounds.stuck:
        most, rows = ceilings(bounds), [row for row, pods in bounds.stuck.items() if pods.problem]
        stuck[rows] = ((counts.wanted > most) & (result >= most))[rows]
    # The first that holds is the one reported.
    causes: list[tuple[Limit | None, Flags]] = [
        (None, ~movable),
        (Limit.PODS_STUCK, stuck & ~by_namespace),
        (Limit.AWAITING_RELEASE, counts.granted < counts.desired),
        (Limit.SCALE_UP_BEHAVIOR, controlled & (counts.desired < solved)),
        (Limit.SETTLING, surplus & ~bounds.settled),
        (Limit.COLLAPSE_GUARD, surplus & (result == bounds.collapse_floor)),
        (Limit.SCALE_DOWN_BEHAVIOR, surplus | (controlled & (solved > counts.proposed))),
        (Limit.REPLICAS_DO_NOT_HELP, replicas_do_not_help),
        (Limit.RESOURCE_QUOTA, by_quota),
        (Limit.TENANT_CAP, by_namespace),
        (Limit.NO_NODE_FITS, short & controlled & no_node_fits),
        (Limit.POOL_CAPACITY, short),
        (Limit.MIN_REPLICAS, (counts.unbounded < bounds.minimum) & (result == bounds.minimum)),
        (Limit.MAX_REPLICAS, (counts.unbounded > bounds.maximum) & (result == bounds.maximum)),
        (None, movable),
    ]
    first = np.array([holds for _, holds in causes]).argmax(axis=0).tolist()
    limits = [
        _as_declared(app, causes[cause][0], forced)
        for app, cause, forced in zip(apps, first, bounds.forced.tolist(), strict=True)
    ]
    quotas = {row: budget.names[columns[row]] for row in by_quota.nonzero()[0].tolist()}
    return BindingLimits(limits, quotas)


def _as_declared(app: App, limit: Limit | None, forced: bool) -> Limit | None:
    """The solve knows pauses, pins and refused pods only as bounds, but users know them by their own names."""
    if app.paused and app.spec.mode == "Active":
        return Limit.PAUSED
    if app.scheduled and app.pinned_replicas is None and _schedule_binds(app, limit, forced):
        return Limit.SCHEDULE
    if forced and limit in (None, Limit.MIN_REPLICAS, Limit.MAX_REPLICAS, Limit.REPLICAS_DO_NOT_HELP):
        return Limit.MIN_REPLICAS if app.pinned_replicas is None else Limit.PINNED
    return (
        Limit.PODS_REFUSED if app.workload.refusal and limit in (None, Limit.MAX_REPLICAS, Limit.PODS_STUCK) else limit
    )


def _schedule_binds(app: App, limit: Limit | None, forced: bool) -> bool:
    raised, lowered = app.min_replicas > app.spec.min_replicas, app.max_replicas < app.spec.max_replicas
    if limit is None:
        return app.max_replicas == 0 or (forced and (raised or lowered))
    if limit is Limit.MIN_REPLICAS:
        return app.min_replicas != app.spec.min_replicas or app.max_replicas == 0
    return limit is Limit.MAX_REPLICAS and (lowered or (forced and raised))
