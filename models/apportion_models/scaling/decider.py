"""Decide and guard one pool's tick. Everything that makes replica decisions goes through here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from apportion_models.allocation.arbiter import best_counts
from apportion_models.arrays import Ints
from apportion_models.curves.learned.demotion import DemotionWatch
from apportion_models.domain.observation import App
from apportion_models.domain.timing import Timing
from apportion_models.kinds.requests.data_quality import DataQuality, TrafficHistory, gather_signals
from apportion_models.kinds.requests.valuation import Valuation, queueing_model_of
from apportion_models.scaling.decision import Alternative, Decision, Limit, PoolDecision, Share
from apportion_models.scaling.guards.budget import Budget, value_scales
from apportion_models.scaling.guards.collapse import CollapseWatch
from apportion_models.scaling.guards.rate_limits import ScaleHistory
from apportion_models.scaling.sharing import Bids, share_pool
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources, price_of

# Even a free replica must add this share of its app's range, or an app would take all that it may.
MIN_PRICE_SHARE = 1e-6
MAX_NAMED_APPS = 3
_NOT_THE_MODELS_DOING = (Limit.MAX_REPLICAS, Limit.REPLICAS_DO_NOT_HELP, Limit.PINNED, Limit.PODS_REFUSED)


@dataclass(slots=True)
class _AppMemory:
    traffic: TrafficHistory
    history: ScaleHistory = field(default_factory=ScaleHistory)
    collapse: CollapseWatch = field(default_factory=CollapseWatch)
    recommended: int | None = None
    paid: tuple[Share, ...] = ()
    """Who made room for growth that is still to be granted."""
    watch: DemotionWatch | None = None

    def lets_drive(self, app: App) -> bool:
        if app.model is None or not app.model.drives:
            return False
        if self.watch is None or self.watch.model is not app.model:
            self.watch = DemotionWatch(app.model)
        return self.watch.demotion is None

    def judge_model(self, decision: Decision, now: float) -> None:
        app, timing = decision.app, self.traffic.timing
        if self.watch is None or app.model is None or not app.model.bounded:
            return
        hindered = decision.granted < decision.wanted or decision.limit in _NOT_THE_MODELS_DOING
        if decision.policy != "Hybrid" or not decision.controlled or hindered:
            self.watch.excuse(now, decision.startup_seconds, timing)
        elif decision.quality.settled and app.reading and app.sla:
            self.watch.observe(app.reading.loss_share(app.sla), now, timing)

    def demotion(self, app: App) -> str | None:
        return self.watch.demotion if self.watch and self.watch.model is app.model else None

    def baseline(self, app: App) -> int:
        """In Shadow mode our own last advice stands, not the count that someone else has set."""
        return app.workload.replicas if self.recommended is None or app.spec.mode == "Active" else self.recommended

    def collapse_floor(self, app: App, quality: DataQuality, now: float) -> int:
        if app.spec.collapse_guard is None or app.reading is None or quality.problem:
            return 0
        rate, window_seconds = app.reading.requests_per_second, self.traffic.timing.window_seconds
        return self.collapse.floor(app.spec.collapse_guard, now, rate, self.baseline(app), window_seconds)


class Decider:
    """Holds what has been learned about a pool's apps. The same calls always give the same decisions."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self._valuation = Valuation(timing)
        self._memories: dict[str, _AppMemory] = {}

    def decide(
        self,
        pool: CapacityPoolSpec,
        capacity: Resources,
        apps: Sequence[App],
        now: float,
        jobs: Mapping[str, Resources] | None = None,
    ) -> PoolDecision:
        """`jobs` is what routed Jobs hold, by namespace."""
        jobs = jobs or {}
        held = {name: sum(size.get(name, 0) for size in jobs.values()) for name in capacity}
        # Sorted, so that the order in which apps arrived cannot break a tie.
        apps = sorted(apps, key=lambda app: app.key)
        known = [(app, self._memories.get(app.identity) or _AppMemory(TrafficHistory(self.timing))) for app in apps]
        self._memories = {app.identity: memory for app, memory in known}
        if not apps:
            return PoolDecision([], capacity, held)

        qualities = [memory.traffic.assess(app, now) for app, memory in known]
        rows, facts = [], []
        forced: dict[int, int] = {}
        for row, ((app, memory), quality) in enumerate(zip(known, qualities, strict=True)):
            rows.append(memory.traffic.signals_row(app, quality))
            spec, replicas = app.spec, app.workload.replicas
            least, most, decidable, sure = (
                spec.min_replicas,
                spec.max_replicas,
                quality.problem is None,
                quality.settled,
            )
            if (count := app.forced_replicas(quality.problem)) is not None:
                forced[row] = least = most = count
                decidable = sure = True
            elif app.workload.refusal:  # More would not start either, and would take a neighbour's share.
                most = min(most, max(replicas, least))
            flags = (spec.mode == "Active" and not app.paused, app.rival is None, decidable, sure)
            facts.append(
                (replicas, memory.baseline(app), memory.collapse_floor(app, quality, now), least, most, *flags)
            )
        current, baseline, collapse_floor, minimum, maximum, *flags_by_kind = np.array(facts).T
        active, unrivalled, usable, settled = np.array(flags_by_kind, dtype=bool)

        prices = [price_of(app.workload.size, pool.price_per_hour) for app in apps]
        scales = value_scales(apps)
        charged = np.maximum(prices, scales * [MIN_PRICE_SHARE * a.sla.range_per_hour if a.sla else 0 for a in apps])
        # Models work in the app's own values, in which a capped tenant's replicas are dearer.
        signals = gather_signals(rows, baseline, charged / np.maximum(scales, 1e-12))
        # One past the maximum shows whether the maximum binds.
        width = max(int(maximum.max()), *(app.spec.max_replicas for app in apps)) + 2
        appraisal, learned_rows, learned = self._valuation.appraise(apps, signals, width, now)
        net_values = scales[:, None] * appraisal.values_per_hour - charged[:, None] * np.arange(width)
        choosers = {}
        if len(learned_rows):
            learned = scales[learned_rows, None] * learned - charged[learned_rows, None] * np.arange(width)
            bounds = minimum[learned_rows], maximum[learned_rows]
            counts = zip(*(best_counts(v, *bounds).tolist() for v in (net_values[learned_rows], learned)), strict=True)
            choosers = {row: _choose(*known[row], *own) for row, own in zip(learned_rows.tolist(), counts, strict=True)}
            drives = np.array([policy == "Hybrid" for policy, _, _ in choosers.values()])
            net_values[learned_rows[drives]] = learned[drives]
        bids = Bids(
            net_values=net_values,
            current=current,
            minimum=minimum,
            maximum=maximum,
            controlled=usable & active & unrivalled,
            shadowed=usable & ~active,
            settled=settled,
            collapse_floor=collapse_floor,
            replicas_do_not_help=appraisal.replicas_do_not_help,
        )
        reach = np.maximum(np.maximum(minimum, collapse_floor), np.minimum(net_values.argmax(axis=1), maximum))
        shares = share_pool(bids, Budget.of(capacity, apps, jobs, reach), partial(_rate_limits, known, forced, now))
        squeezed, growth = (
            (np.minimum(current, shares.wanted) - shares.desired).tolist(),
            (shares.desired - current).tolist(),
        )
        gainers, payers = _largest(apps, growth), _largest(apps, squeezed)

        counts_by_app = np.array([shares.wanted, shares.recommended, shares.desired, shares.granted, bids.controlled])
        figures_by_app = np.array([appraisal.knee_requests_per_second, signals.startup_seconds, scales]).T.tolist()
        decisions = []
        for row, (wanted, recommended, desired, granted, controlled) in enumerate(counts_by_app.T.tolist()):
            (app, memory), (knee, startup_seconds, scale) = known[row], figures_by_app[row]
            memory.recommended = recommended
            memory.paid = (payers or memory.paid) if growth[row] > 0 else ()
            suspended = pool.suspend and controlled
            policy, model, alternative = choosers.get(row) or ("Queueing", queueing_model_of(app), None)
            decisions.append(
                Decision(
                    app=app,
                    quality=qualities[row],
                    controlled=bool(controlled) and not suspended,
                    wanted=wanted,
                    recommended=recommended,
                    desired=desired,
                    granted=app.workload.replicas if suspended else granted,
                    limit=Limit.SUSPENDED if suspended else _named_limit(app, shares.limits[row], row in forced),
                    policy=policy,
                    model=model,
                    price_per_hour=prices[row],
                    startup_seconds=startup_seconds,
                    knee_requests_per_second=None if math.isnan(knee) else knee,
                    value_scale=scale,
                    net_values_per_hour=bids.net_values[row, : app.spec.max_replicas + 1],
                    gained=gainers if squeezed[row] > 0 else (),
                    paid=memory.paid,
                    alternative=alternative,
                    demotion=memory.demotion(app),
                    quota=shares.quotas.get(row),
                )
            )
            memory.judge_model(decisions[-1], now)
        return PoolDecision(decisions, capacity, held)


def _choose(app: App, memory: _AppMemory, queueing: int, learned: int) -> tuple[str, str, Alternative]:
    """Who decides, and what the other would do, given the count that each wants."""
    assert app.model is not None
    if memory.lets_drive(app):
        return "Hybrid", app.model.name, Alternative("Queueing", "Adaptive", queueing)
    return "Queueing", "Adaptive", Alternative("Hybrid", app.model.name, learned)


def _rate_limits(
    known: Sequence[tuple[App, _AppMemory]], forced: Mapping[int, int], now: float, proposed: Ints
) -> tuple[Ints, Ints]:
    limits = [
        memory.history.limits(app.spec.behavior, now, app.workload.replicas, count)
        for (app, memory), count in zip(known, proposed.tolist(), strict=True)
    ]
    for row, count in forced.items():
        limits[row] = 0, count
    fewest, most = np.array(limits).T
    return fewest, most


def _named_limit(app: App, limit: Limit | None, forced: bool) -> Limit | None:
    """The solve knows pins and refused pods only as bounds."""
    if app.paused and app.spec.mode == "Active":
        return Limit.PAUSED
    if forced and limit in (None, Limit.MIN_REPLICAS, Limit.MAX_REPLICAS, Limit.REPLICAS_DO_NOT_HELP):
        return Limit.MIN_REPLICAS if app.pinned_replicas is None else Limit.PINNED
    return Limit.PODS_REFUSED if app.workload.refusal and limit in (None, Limit.MAX_REPLICAS) else limit


def _largest(apps: Sequence[App], replicas: Sequence[int]) -> tuple[Share, ...]:
    shares = [Share(app.key, count) for app, count in zip(apps, replicas, strict=True) if count > 0]
    return tuple(sorted(shares, key=lambda share: -share.replicas)[:MAX_NAMED_APPS])
