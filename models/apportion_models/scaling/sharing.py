"""From value curves to counts: the binding solve, the advisory solve, and the guards around them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.arbiter import allocate, best_counts
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.scaling.decision import Limit
from apportion_models.scaling.guards.budget import Budget


class Bids(NamedTuple):
    """One row per app."""

    net_values: Floats
    current: Ints
    minimum: Ints
    maximum: Ints
    controlled: Flags
    shadowed: Flags
    """In Shadow mode, with good data."""
    settled: Flags
    collapse_floor: Ints
    """What the collapse guard holds."""
    replicas_do_not_help: Flags


class Shares(NamedTuple):
    wanted: Ints
    recommended: Ints
    desired: Ints
    granted: Ints
    limits: list[Limit | None]
    quotas: dict[int, str]
    """By row: the ResourceQuota that bound."""


def share_pool(bids: Bids, budget: Budget, rate_limits: Callable[[Ints], tuple[Ints, Ints]]) -> Shares:
    """`rate_limits` takes the proposed counts, and gives the fewest and most that each app may move to."""
    current, controlled = bids.current, bids.controlled
    least = np.minimum(np.maximum(bids.minimum, bids.collapse_floor), bids.maximum)
    movable = controlled | bids.shadowed
    unbounded = bids.net_values.argmax(axis=1)
    too_few, too_many = unbounded < bids.minimum, unbounded > bids.maximum
    best = best_counts(bids.net_values, bids.minimum, bids.maximum) if (too_few | too_many).any() else unbounded
    wanted = np.where(movable, best, current)
    # Most of the time everything that is wanted fits, and there is nothing to solve.
    unhindered = bids.settled.all() and not bids.shadowed.any() and (wanted >= least).all()
    if unhindered and (wanted @ budget.sizes <= budget.shareable(controlled)).all():
        proposed = wanted
    else:
        proposed = _solve(bids, budget, controlled, least)
    fewest, most = rate_limits(proposed)
    # A limit on shrinking takes capacity from the others, so they must be solved again around it.
    floors = np.minimum(np.maximum(fewest, least), bids.maximum)
    solved = _solve(bids, budget, controlled, floors) if (controlled & (fewest > proposed)).any() else proposed
    # A limit on growth comes after the solve. Inside it, an app that needs many replicas before it gains
    # anything would never find the first few worth having.
    desired = np.where(controlled, np.minimum(solved, np.maximum(most, bids.minimum)), current)

    advised = solved
    if bids.shadowed.any():
        advised = _solve(bids, budget, movable, np.where(controlled, floors, least))

    granted = budget.grant(current, desired, bids.minimum, bids.net_values)

    result = np.where(controlled, solved, advised)
    columns = np.zeros(len(result), np.int64)
    if len(budget.capacity) > budget.pool_columns > 0:
        columns = np.where(controlled, *(budget.binding_columns(counts, wanted) for counts in (solved, advised)))
    by_quota = (result < wanted) & (columns > 0) & (columns >= budget.tenant_columns.stop)
    # The first that holds is the one reported.
    causes: list[tuple[Limit | None, Flags]] = [
        (None, ~movable),
        (Limit.AWAITING_RELEASE, granted < desired),
        (Limit.SCALE_UP_BEHAVIOR, controlled & (desired < solved)),
        (Limit.SETTLING, ~bids.settled & (result > wanted)),
        (Limit.COLLAPSE_GUARD, (result > wanted) & (result == bids.collapse_floor)),
        (Limit.SCALE_DOWN_BEHAVIOR, (result > wanted) | (controlled & (solved > proposed))),
        (Limit.REPLICAS_DO_NOT_HELP, bids.replicas_do_not_help),
        (Limit.RESOURCE_QUOTA, by_quota),
        (Limit.TENANT_CAP, (result < wanted) & (columns > 0)),
        (Limit.POOL_CAPACITY, result < wanted),
        (Limit.MIN_REPLICAS, too_few & (result == bids.minimum)),
        (Limit.MAX_REPLICAS, too_many & (result == bids.maximum)),
        (None, movable),
    ]
    first = np.array([holds for _, holds in causes]).argmax(axis=0)
    quotas = {
        row: budget.quotas[columns[row] - budget.tenant_columns.stop] for row in np.flatnonzero(by_quota).tolist()
    }
    return Shares(wanted, advised, desired, granted, [causes[index][0] for index in first.tolist()], quotas)


def _solve(bids: Bids, budget: Budget, moving: Flags, floors: Ints) -> Ints:
    """Share the pool among the `moving` apps, with every other held at its actual count."""
    # With no pods an app has no metrics and could never ask again, so a cap leaves it one.
    low = budget.within_tenant_caps(np.where(moving, floors, bids.current), moving, np.minimum(bids.minimum, 1))
    low = np.where(moving & ~bids.settled, np.maximum(low, np.minimum(bids.current, bids.maximum)), low)
    counts = bids.current.copy()
    room = budget.shareable(moving) - bids.current[~moving] @ budget.sizes[~moving]
    allocation = allocate(bids.net_values[moving], low[moving], bids.maximum[moving], budget.sizes[moving], room)
    counts[moving] = allocation.counts
    return counts
