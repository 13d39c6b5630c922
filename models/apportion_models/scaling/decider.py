"""Decide one pool's replicas for one tick. The operator, the simulator and the backtest all come through here."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from apportion_models.allocation.job_bids import NO_OFFERS, JobAwards, JobBid, JobOffers
from apportion_models.allocation.nodes import PoolNodes
from apportion_models.arrays import Ints
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.observation import App
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import Learned
from apportion_models.scaling.bids import Bidding
from apportion_models.scaling.decision import Counts, PoolDecision, Share
from apportion_models.scaling.explanation import MAX_NAMED_APPS, Moves, explain, moves_of
from apportion_models.scaling.guards.binding import binding_limits
from apportion_models.scaling.guards.bounds import bounds_of
from apportion_models.scaling.guards.budget import Budget
from apportion_models.scaling.guards.floors_ahead import FloorsAhead
from apportion_models.scaling.guards.job_caps import within_caps
from apportion_models.scaling.guards.rate_limits import record_proposals
from apportion_models.scaling.guards.schedules import with_schedules
from apportion_models.scaling.guards.suspension import suspended
from apportion_models.scaling.memory import AppMemory
from apportion_models.scaling.renting import Renting
from apportion_models.scaling.sharing import Market, propose, reach_of, share_pool, turn_can_start
from apportion_models.scaling.steady_time import SteadyTime
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


class Decider:
    """Holds what is known about a pool's apps, and decides their replicas.

    It does no I/O and reads no clock, so the same calls always give the same decisions. Each call of `decide` is one
    tick, from which it also learns.
    """

    def __init__(self, timing: Timing, learned: Learned | None = None) -> None:
        """`learned` is what `save` returned. Whatever in it does not fit the apps of the first tick is left out."""
        self.timing = timing
        self._bidding = Bidding(timing, learned or {})
        self._memories: dict[str, AppMemory] = {}
        self._renting, self._time = Renting(), SteadyTime()

    def save(self, identities: Collection[str] | None = None) -> Learned:
        """A copy of what the policies have learned about these apps, or about all.

        Whether data can be trusted is not in it, and is judged afresh after a restore.
        """
        return self._bidding.save(identities)

    def restore(self, learned: Learned) -> None:
        """In the next tick, replace what is known of these apps with what `save` returned."""
        self._bidding.restore(learned)

    def take_refusals(self) -> Mapping[str, str]:
        """By identity: a clause that says why what was saved of an app has been dropped since the last call."""
        return self._bidding.take_refusals()

    def decide(
        self,
        pool: CapacityPoolSpec,
        capacity: Resources,
        apps: Sequence[App],
        now: float,
        jobs: Mapping[str, Resources] | None = None,
        models: Mapping[str, ServedModel] | None = None,
        nodes: PoolNodes | None = None,
        offers: JobOffers = NO_OFFERS,
    ) -> PoolDecision:
        """`capacity` is the pool's own, without burst. `jobs` is what routed Jobs hold, by namespace.

        `models` are the trained models to ask, by `App.key`. Without `nodes`, a pod fits wherever the sums allow.
        `offers` are the bids of waiting Jobs.
        """
        jobs, models = jobs or {}, models or {}
        # The guards measure how long ago things happened. Data quality and the time of day need the clock itself.
        steady = self._time.advance(now, self.timing.interval_seconds)
        # Sorted, so that the order in which apps arrived cannot break a tie.
        apps = self._renting.with_node_waits(sorted(apps, key=lambda app: app.key))
        apps = with_schedules(apps, pool, now)
        memories = [self._memories.get(app.identity) or AppMemory(self.timing) for app in apps]
        self._memories = {app.identity: memory for app, memory in zip(apps, memories, strict=True)}
        offers = within_caps(offers, apps, jobs)
        if not apps:
            return PoolDecision([], capacity, jobs, awards=_awards(offers, (), _turn_fits(offers, capacity, jobs)))

        # 1. Assess: how far can each app's data be trusted?
        assessed = [memory.assess(app, models.get(app.key), now) for app, memory in zip(apps, memories, strict=True)]

        # 2. Bound: which apps may move, and between which counts?
        window_seconds = self.timing.window_seconds
        floors = [m.collapse.observe(each, steady, window_seconds) for each, m in zip(assessed, memories, strict=True)]
        bounds = bounds_of(assessed, floors)

        # 3. Value: what is each count worth to each app?
        bids = self._bidding.collect(pool, assessed, bounds, now)

        # 4. Share: which counts are worth most together, and how much of that may happen now?
        values = bids.net_values_per_hour
        waiting = [*offers.bids, *([offers.turn.bid] if offers.turn else ())]
        budget = Budget.of(capacity, apps, jobs, reach_of(values, bounds), nodes, {job.namespace for job in waiting})
        tiers, may_rent = budget.tiers(pool, capacity, apps), self._renting.may_rent(pool, apps)
        surcharges = {job.uid: budget.tiers_for(pool, capacity, [job.size]).surcharges_per_hour for job in waiting}
        market = Market(apps, values, bounds, budget, tiers, may_rent, nodes, offers, surcharges)
        proposal = propose(market)
        rates = record_proposals([m.scale_history for m in memories], apps, bounds, proposal.solution.counts, steady)
        counts, solution = share_pool(market, proposal, rates)
        self._renting.look_ahead(pool, market, counts.desired)

        # 5. Explain: what stood in each app's way, and who made room for whom?
        binding = binding_limits(apps, bounds, budget, counts, bids.replicas_do_not_help, solution.no_node_fits)
        moves = moves_of(apps, bounds, counts, [memory.paid for memory in memories])
        moves = _with_jobs(moves, solution.jobs, bounds.current, counts)
        decisions = explain(assessed, bounds, bids, counts, binding, moves)
        if pool.suspend:
            decisions = [suspended(decision) for decision in decisions]

        for memory, decision, each in zip(memories, decisions, assessed, strict=True):
            memory.remember(decision, each.model, steady)
        rented = dict(zip(capacity, map(int, solution.rented.tolist()), strict=False))
        awards = _awards(offers, solution.jobs, turn_can_start(market))
        floors_ahead = FloorsAhead(apps, pool, capacity, now)
        return PoolDecision(decisions, capacity, jobs, rented, self._renting.disappointed(apps), awards, floors_ahead)


def _awards(offers: JobOffers, winners: Sequence[JobBid], can_start: bool) -> JobAwards:
    bids, turn = {bid.uid: bid for bid in offers.bids}, offers.turn.bid.uid if offers.turn else None
    return JobAwards(bids, frozenset(job.uid for job in winners), turn, can_start)


def _turn_fits(offers: JobOffers, capacity: Resources, jobs: Mapping[str, Resources]) -> bool:
    """As `turn_can_start`, for a pool with no apps."""
    if (turn := offers.turn) is None:
        return False
    held, passing = (
        sum(map(Counter, jobs.values()), Counter[str]()),
        sum(map(Counter, turn.passed_by.values()), Counter[str]()),
    )
    size = turn.bid.size
    return all(size[name] + held[name] - passing[name] <= limit for name, limit in capacity.items() if size.get(name))


def _with_jobs(moves: Moves, winners: Sequence[JobBid], current: Ints, counts: Counts) -> Moves:
    if not winners:
        return moves
    named = tuple(map(Share.of_job, winners[:MAX_NAMED_APPS]))
    gave_way = (counts.desired < np.minimum(current, counts.wanted)).tolist()
    return moves._replace(
        gained=[(named * gave + apps)[:MAX_NAMED_APPS] for gave, apps in zip(gave_way, moves.gained, strict=True)]
    )
