"""From bids to counts. The arbiter is asked here, within what the guards allow."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.arbiter import allocate, best_counts
from apportion_models.allocation.job_bids import NO_OFFERS, JobBid, JobOffers
from apportion_models.allocation.nodes import PoolNodes
from apportion_models.allocation.tiers import Tiers, allocate_with_tiers
from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.observation import App
from apportion_models.scaling.decision import Counts
from apportion_models.scaling.guards.bounds import Bounds
from apportion_models.scaling.guards.budget import Budget
from apportion_models.scaling.guards.node_fit import NodeFit, Shares
from apportion_models.scaling.guards.rate_limits import RateLimits
from apportion_models.scaling.guards.stuck_pods import ceilings, holding, with_stuck_replicas

# In one solve, the Jobs that win are tried on the nodes this often, each time without those that failed.
MAX_SEATINGS = 4


class Market(NamedTuple):
    """All that one tick's solves have in common."""

    apps: Sequence[App]
    net_values: Floats
    bounds: Bounds
    budget: Budget
    tiers: Tiers
    may_rent: Flags
    nodes: PoolNodes | None
    offers: JobOffers = NO_OFFERS
    job_surcharges_per_hour: Mapping[str, Floats] = {}
    """By uid, [tier]: what it would cost to rent a waiting Job's room."""


class Solution(NamedTuple):
    """One way of sharing the pool."""

    counts: Ints
    rented: Floats
    """[column]: what it takes from the tiers."""
    no_node_fits: Flags
    most_now: Ints
    """More than this must wait for room on a node."""
    jobs: Sequence[JobBid] = ()
    """The waiting Jobs for which it leaves room."""


class _SolveLimits(NamedTuple):
    """What binds one solve."""

    moving: Flags
    floors: Ints
    low: Ints
    """The part of each floor that holds room."""
    high: Ints
    room: Floats


class Proposal(NamedTuple):
    """How the pool would be shared if counts could change at any speed. `Counts` explains the fields."""

    unbounded: Ints
    wanted: Ints
    solution: Solution


def reach_of(net_values: Floats, bounds: Bounds) -> Ints:
    """The most that each app could be given."""
    reach = np.maximum(bounds.floor, np.minimum(net_values.argmax(axis=1), bounds.maximum))
    for row in bounds.stuck:
        reach[row] = bounds.maximum[row]
    return np.asarray(reach)


def propose(market: Market) -> Proposal:
    net_values, bounds, budget = market.net_values, market.bounds, market.budget
    unbounded = net_values.argmax(axis=1)
    outside = (unbounded < bounds.minimum) | (unbounded > bounds.maximum)
    best = best_counts(net_values, bounds.minimum, bounds.maximum) if outside.any() else unbounded
    wanted = np.where(bounds.controlled | bounds.advised, best, bounds.current)
    # Most of the time everything that is wanted fits, and there is nothing to solve.
    unhindered = bounds.settled.all() and not bounds.advised.any() and (wanted >= bounds.floor).all()
    needs_nodes = market.nodes is not None and (market.nodes.awaiting or (wanted > bounds.current).any())
    if (
        unhindered
        and not (bounds.stuck or needs_nodes or market.offers.bids)
        and (wanted @ budget.sizes <= budget.shareable(bounds.controlled)).all()
    ):
        nothing_rented, all_fit = np.zeros(len(budget.capacity)), np.zeros(len(wanted), dtype=bool)
        return Proposal(unbounded, wanted, Solution(wanted, nothing_rented, all_fit, wanted))
    return Proposal(unbounded, wanted, _solve(market, wanted, bounds.controlled, bounds.floor))


def share_pool(market: Market, proposal: Proposal, rates: RateLimits) -> tuple[Counts, Solution]:
    """Fit the proposal to the rate limits and to the capacity that is free now, and advise the Shadow apps."""
    bounds, solution = market.bounds, proposal.solution
    controlled = bounds.controlled
    # A limit on shrinking takes capacity from the others, so they must be solved again around it. It does not keep
    # replicas that have no node, since they protect nothing.
    fewest = holding(bounds, rates.fewest)
    floors = np.minimum(np.maximum(fewest, bounds.floor), bounds.maximum)
    if (controlled & (fewest > solution.counts)).any():
        solution = _solve(market, proposal.wanted, controlled, floors)
    # A limit on growth comes after the solve. Inside it, an app that needs many replicas before it gains
    # anything would never find the first few worth having.
    desired = np.where(controlled, np.minimum(solution.counts, np.maximum(rates.most, bounds.minimum)), bounds.current)
    ready_for = np.minimum(desired, np.maximum(solution.most_now, bounds.current))

    recommended = solution.counts
    if bounds.advised.any():
        advice_floors = np.where(controlled, floors, bounds.floor)
        recommended = _solve(market, proposal.wanted, controlled | bounds.advised, advice_floors).counts
    counts = Counts(
        unbounded=proposal.unbounded,
        wanted=proposal.wanted,
        proposed=proposal.solution.counts,
        solved=solution.counts,
        recommended=recommended,
        desired=desired,
        granted=market.budget.grant(bounds.current, ready_for, bounds.minimum, market.net_values, solution.rented),
    )
    return counts, solution


def turn_can_start(market: Market) -> bool:
    """Whether the Job whose turn it is would get its room, once the Jobs that have passed it had ended."""
    if (turn := market.offers.turn) is None:
        return False
    limits = _limits(market, market.bounds.controlled, market.bounds.floor)
    room = limits.room + sum(market.budget.job_size(namespace, size) for (namespace, _), size in turn.passed_by.items())
    winners, _ = _award(market, limits._replace(room=room), [turn.bid])
    return bool(winners)


def _limits(market: Market, moving: Flags, floors: Ints) -> _SolveLimits:
    bounds, budget = market.bounds, market.budget
    now = holding(bounds, bounds.current)
    # With no pods an app has no metrics and could never ask again, so a cap leaves it one.
    floors = budget.lowered_to_caps(np.where(moving, floors, now), moving, np.minimum(bounds.minimum, 1))
    floors = budget.lowered_to_quotas(floors, moving, bounds.current)
    floors = np.where(moving, bounds.while_settling(floors), now)
    low = holding(bounds, floors)
    high = np.where(moving, np.maximum(ceilings(bounds), low), low)
    room = low @ budget.sizes + budget.within_caps(budget.shareable(moving) - low @ budget.sizes)
    return _SolveLimits(moving, floors, low, high, room)


def _solve(market: Market, wanted: Ints, moving: Flags, floors: Ints) -> Solution:
    """Share the pool among the `moving` apps and the waiting Jobs, with every other app held at its current count."""
    limits, bids = _limits(market, moving, floors), market.offers.bids
    without_jobs = cache(lambda: _share_among_apps(market, wanted, limits, (), limits.low)[0])
    for _ in range(MAX_SEATINGS):
        winners, kept = _award(market, limits, bids) if bids else ([], limits.low)
        if not winners:
            break
        solution, refused = _share_among_apps(market, wanted, limits, winners, kept)
        # On the nodes, room may cost the apps more than it did in the sums.
        if market.nodes and not refused:
            loss = _total_value(market, without_jobs().counts) - _total_value(market, solution.counts)
            if loss > sum(job.value_per_hour for job in winners):
                refused = [winners[-1].uid]
        if not refused:
            return solution
        bids = [bid for bid in bids if bid.uid not in refused]
    return without_jobs()


def _award(market: Market, limits: _SolveLimits, bids: Sequence[JobBid]) -> tuple[list[JobBid], Ints]:
    """The Jobs that get room, and the counts that apps keep whatever else happens in this solve."""
    (moving, _, low, high, room), budget, turn = limits, market.budget, market.offers.turn
    sizes = np.array([budget.job_size(bid.namespace, bid.size) for bid in bids])
    # A Job is one more row for the arbiter, with a count of 0 or 1.
    values = np.outer([bid.value_per_hour for bid in bids], np.arange(market.net_values.shape[1]) > 0)
    surcharges = [market.tiers.surcharges_per_hour, *(market.job_surcharges_per_hour[bid.uid] for bid in bids)]
    counts = allocate_with_tiers(
        np.vstack([market.net_values, values]),
        np.concatenate([low, np.zeros(len(bids), np.int64)]),
        np.concatenate([high, np.ones(len(bids), np.int64)]),
        np.vstack([budget.sizes, sizes]),
        room,
        Tiers(market.tiers.amounts, np.column_stack(surcharges)),
    )
    counts, won = counts[: len(low)], counts[len(low) :] > 0
    winners, kept = list(compress(bids, won)), low
    if turn and any(bid.uid == turn.bid.uid for bid in compress(bids, ~won)):
        batch = moving & [turn.outranks_batch and bool(app.sla and app.sla.is_batch) for app in market.apps]
        staying, size = np.where(batch, low, counts), budget.job_size(turn.bid.namespace, turn.bid.size)
        if (size <= np.maximum(room - staying @ budget.sizes - won @ sizes, 0)).all():
            winners, kept = [*winners, turn.bid._replace(value_per_hour=np.inf)], staying
    return winners, kept


def _total_value(market: Market, counts: Ints) -> float:
    values = market.net_values
    return float(values[np.arange(len(counts)), np.minimum(counts, values.shape[1] - 1)].sum())


def _share_among_apps(
    market: Market, wanted: Ints, limits: _SolveLimits, jobs: Sequence[JobBid], kept: Ints
) -> tuple[Solution, list[str]]:
    """Share what these Jobs leave. It also returns the uids of those whose pods would get no node."""
    bounds, budget, nodes = market.bounds, market.budget, market.nodes
    (moving, floors, low, high, room), now = limits, holding(bounds, bounds.current)
    room = room - sum(budget.job_size(job.namespace, job.size) for job in jobs)
    counts, unseated = _allocate(market, moving, kept, high, room), list[str]()
    no_node_fits, most_now, by_nodes = np.zeros(len(counts), dtype=bool), counts, np.zeros(len(room))
    if nodes and (jobs or nodes.awaiting or (counts > now).any()):
        low = np.maximum(low, np.minimum(kept, now))
        keys, best = [app.key for app in market.apps], np.clip(wanted, low, high)
        shares = Shares(keys, market.net_values, moving, now, low, best, counts, budget.sizes, room, market.may_rent)
        fit = NodeFit(shares, nodes, budget, market.tiers, _on_rented_nodes(market))
        counts, no_node_fits, most_now, by_nodes, unseated = fit.fit(jobs)

    rented = market.tiers.split(np.maximum(counts @ budget.sizes - room, by_nodes)).sum(axis=0)
    if bounds.stuck:
        shared = counts
        counts = with_stuck_replicas(bounds, budget, moving, shared, wanted, floors, room - shared @ budget.sizes)
        most_now = np.where(counts > shared, counts, most_now)
    return Solution(np.where(moving, counts, bounds.current), rented, no_node_fits, most_now, jobs), unseated


def _on_rented_nodes(market: Market) -> Floats:
    """[column]: what the nodes that have come already offer."""
    rented, budget = market.nodes.rented if market.nodes else {}, market.budget
    return np.array(
        [rented.get(name, 0) * (place < budget.pool_columns) for place, name in enumerate(budget.names)], float
    )


def _allocate(market: Market, moving: Flags, low: Ints, high: Ints, room: Floats) -> Ints:
    # A namespace that is over its cap can be given nothing more, and its excess would make every tier look dear.
    caps = market.budget.tenant_columns
    sizes = market.budget.sizes[:, caps]
    moving = moving & ~sizes[:, low @ sizes > room[caps]].any(axis=1)
    rows, counts, tiers = np.flatnonzero(moving), low.copy(), market.tiers
    values, sizes = market.net_values if moving.all() else market.net_values[rows], market.budget.sizes[rows]
    room = room - low[~moving] @ market.budget.sizes[~moving]
    counts[rows] = allocate_with_tiers(values, low[rows], high[rows], sizes, room, tiers.for_apps(rows))
    if not len(tiers.amounts) or market.may_rent[rows].all():
        return counts

    # Apps whose nodes did not come bid for the nodes that there are, against the replicas that run on them.
    running = np.array([min(market.apps[row].workload.live, counts[row]) for row in rows.tolist()])
    there = np.maximum(room + _on_rented_nodes(market), np.where(tiers.amounts.any(axis=0), running @ sizes, -np.inf))
    may_rent = market.may_rent[rows]
    most = np.maximum(np.where(may_rent, running, counts[rows]), low[rows])
    within = allocate(values, low[rows], most, sizes, there).counts
    counts[rows] = np.where(may_rent & (within >= running), counts[rows], within)
    return counts
