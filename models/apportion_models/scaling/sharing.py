"""From bids to counts. The arbiter is asked here, within what the guards allow."""

from typing import NamedTuple

import numpy as np

from apportion_models.allocation.arbiter import allocate, best_counts
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.scaling.decision import Counts
from apportion_models.scaling.guards.bounds import Bounds
from apportion_models.scaling.guards.budget import Budget
from apportion_models.scaling.guards.rate_limits import RateLimits


class Proposal(NamedTuple):
    """How the pool would be shared if counts could change at any speed. `Counts` explains the fields."""

    unbounded: Ints
    wanted: Ints
    proposed: Ints


def reach_of(net_values: Floats, bounds: Bounds) -> Ints:
    """The most that each app could be given."""
    return np.asarray(np.maximum(bounds.floor, np.minimum(net_values.argmax(axis=1), bounds.maximum)))


def propose(net_values: Floats, bounds: Bounds, budget: Budget) -> Proposal:
    unbounded = net_values.argmax(axis=1)
    outside = (unbounded < bounds.minimum) | (unbounded > bounds.maximum)
    best = best_counts(net_values, bounds.minimum, bounds.maximum) if outside.any() else unbounded
    wanted = np.where(bounds.controlled | bounds.advised, best, bounds.current)
    # Most of the time everything that is wanted fits, and there is nothing to solve.
    unhindered = bounds.settled.all() and not bounds.advised.any() and (wanted >= bounds.floor).all()
    if unhindered and (wanted @ budget.sizes <= budget.shareable(bounds.controlled)).all():
        return Proposal(unbounded, wanted, wanted)
    return Proposal(unbounded, wanted, _solve(net_values, bounds, budget, bounds.controlled, bounds.floor))


def share_pool(net_values: Floats, bounds: Bounds, budget: Budget, proposal: Proposal, rates: RateLimits) -> Counts:
    """Fit the proposal to the rate limits and to the capacity that is free now, and advise the Shadow apps."""
    controlled, solved = bounds.controlled, proposal.proposed
    # A limit on shrinking takes capacity from the others, so they must be solved again around it.
    floors = np.minimum(np.maximum(rates.fewest, bounds.floor), bounds.maximum)
    if (controlled & (rates.fewest > solved)).any():
        solved = _solve(net_values, bounds, budget, controlled, floors)
    # A limit on growth comes after the solve. Inside it, an app that needs many replicas before it gains
    # anything would never find the first few worth having.
    desired = np.where(controlled, np.minimum(solved, np.maximum(rates.most, bounds.minimum)), bounds.current)

    recommended = solved
    if bounds.advised.any():
        advice_floors = np.where(controlled, floors, bounds.floor)
        recommended = _solve(net_values, bounds, budget, controlled | bounds.advised, advice_floors)
    return Counts(
        unbounded=proposal.unbounded,
        wanted=proposal.wanted,
        proposed=proposal.proposed,
        solved=solved,
        recommended=recommended,
        desired=desired,
        granted=budget.grant(bounds.current, desired, bounds.minimum, net_values),
    )


def _solve(net_values: Floats, bounds: Bounds, budget: Budget, moving: Flags, floors: Ints) -> Ints:
    """Share the pool among the `moving` apps, with every other held at its current count."""
    # With no pods an app has no metrics and could never ask again, so a cap leaves it one.
    low = budget.within_tenant_caps(np.where(moving, floors, bounds.current), moving, np.minimum(bounds.minimum, 1))
    low = bounds.while_settling(low)
    counts = bounds.current.copy()
    room = budget.shareable(moving) - bounds.current[~moving] @ budget.sizes[~moving]
    counts[moving] = allocate(
        net_values[moving], low[moving], bounds.maximum[moving], budget.sizes[moving], room
    ).counts
    return counts
