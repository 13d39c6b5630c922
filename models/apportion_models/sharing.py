"""From value curves to counts: the binding solve, the advisory solve, and the guards around them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from apportion_models.arbiter import allocate, best_counts
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.decision import Limit
from apportion_models.guards import Budget


@dataclass(frozen=True)
class Bids:
    """One row per app."""

    net_values: Floats
    current: Ints
    minimum: Ints
    maximum: Ints
    controlled: Flags
    shadowed: Flags
    """In Shadow mode, with good data."""
    settled: Flags


@dataclass(frozen=True)
class Shares:
    wanted: Ints
    recommended: Ints
    desired: Ints
    granted: Ints
    limits: list[Limit | None]


def share_pool(bids: Bids, budget: Budget, rate_limits: Callable[[Ints], tuple[Ints, Ints]]) -> Shares:
    """`rate_limits` takes the proposed counts, and gives the fewest and most that each app may move to."""
    current, controlled = bids.current, bids.controlled
    proposed = _solve(bids, budget, controlled, bids.minimum)
    fewest, most = rate_limits(proposed)
    # A limit on shrinking takes capacity from the others, so they must be solved again around it.
    floors = np.clip(fewest, bids.minimum, bids.maximum)
    solved = _solve(bids, budget, controlled, floors) if (controlled & (fewest > proposed)).any() else proposed
    # A limit on growth comes after the solve. Inside it, an app that needs many replicas before it gains
    # anything would never find the first few worth having.
    desired = np.where(controlled, np.minimum(solved, np.maximum(most, bids.minimum)), current)

    movable = controlled | bids.shadowed
    advised = solved
    if bids.shadowed.any():
        advised = _solve(bids, budget, movable, np.where(controlled, floors, bids.minimum))
    wanted = np.where(movable, best_counts(bids.net_values, bids.minimum, bids.maximum), current)

    apps, last = np.arange(len(current)), bids.net_values.shape[1] - 1
    gain = bids.net_values[apps, np.minimum(desired, last)] - bids.net_values[apps, np.minimum(current, last)]
    granted = budget.grant(current, desired, bids.minimum, gain / np.maximum(desired - current, 1))

    result = np.where(controlled, solved, advised)
    by_tenant = budget.capped_by_tenant(solved, wanted)
    if bids.shadowed.any():
        by_tenant = np.where(controlled, by_tenant, budget.capped_by_tenant(advised, wanted))
    unbounded = best_counts(bids.net_values, np.zeros_like(current), bids.maximum + 1)
    # The first that holds is the one reported.
    causes: list[tuple[Limit | None, Flags]] = [
        (None, ~movable),
        (Limit.AWAITING_RELEASE, granted < desired),
        (Limit.SCALE_UP_BEHAVIOR, controlled & (desired < solved)),
        (Limit.SETTLING, ~bids.settled & (result > wanted)),
        (Limit.SCALE_DOWN_BEHAVIOR, (result > wanted) | (controlled & (solved > proposed))),
        (Limit.TENANT_CAP, (result < wanted) & by_tenant),
        (Limit.POOL_CAPACITY, result < wanted),
        (Limit.MIN_REPLICAS, (unbounded < bids.minimum) & (result == bids.minimum)),
        (Limit.MAX_REPLICAS, unbounded > bids.maximum),
        (None, movable),
    ]
    first = np.array([holds for _, holds in causes]).argmax(axis=0)
    return Shares(wanted, advised, desired, granted, [causes[index][0] for index in first])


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
