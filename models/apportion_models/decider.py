"""Decide and guard one pool's tick. Everything that makes replica decisions goes through here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from apportion_models.arrays import Ints
from apportion_models.behavior import ScaleHistory
from apportion_models.decision import Decision, Limit, PoolDecision, Share
from apportion_models.guards import Budget, value_scales
from apportion_models.intake import AppIntake, gather_signals
from apportion_models.observation import App
from apportion_models.queueing.signals import Timing
from apportion_models.sharing import Bids, Shares, share_pool
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources, price_of
from apportion_models.valuation import Valuation, model_name

# Even a free replica must add this share of its app's range, or an app would take all that it may.
MIN_PRICE_SHARE = 1e-6
MAX_NAMED_APPS = 3


@dataclass(slots=True)
class _AppMemory:
    intake: AppIntake
    history: ScaleHistory = field(default_factory=ScaleHistory)
    recommended: int | None = None
    paid: tuple[Share, ...] = ()
    """Who made room for growth that is still to be granted."""


def timing_of(pool: CapacityPoolSpec) -> Timing:
    return Timing(pool.interval_seconds, pool.prometheus.window_seconds)


class Decider:
    """Holds what has been learned about a pool's apps. The same calls always give the same decisions."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self._valuation = Valuation(timing)
        self._memories: dict[str, _AppMemory] = {}

    def decide(self, pool: CapacityPoolSpec, capacity: Resources, apps: Sequence[App], now: float) -> PoolDecision:
        # Sorted, so that the order in which apps arrived cannot break a tie.
        apps = sorted(apps, key=lambda app: app.key)
        memories = [self._memories.get(app.identity) or _AppMemory(AppIntake(self.timing)) for app in apps]
        self._memories = {app.identity: memory for app, memory in zip(apps, memories, strict=True)}
        if not apps:
            return PoolDecision([], capacity, dict.fromkeys(capacity, 0), dict.fromkeys(capacity, 0))

        trusts, rows, standing = [], [], []
        for app, memory in zip(apps, memories, strict=True):
            trusts.append(memory.intake.assess(app, now))
            rows.append(memory.intake.signals_row(app, trusts[-1]))
            advised = memory.recommended if app.spec.mode == "Shadow" else None
            standing.append(app.workload.replicas if advised is None else advised)
        prices = [price_of(app.workload.size, pool.price_per_hour) for app in apps]
        ranges = np.array([app.curve.range_per_hour if app.curve else 0.0 for app in apps])
        scales = value_scales(apps)
        charged = np.maximum(prices, MIN_PRICE_SHARE * ranges * scales)
        # Models work in the app's own values, in which a capped tenant's replicas are dearer.
        signals = gather_signals(rows, standing, charged / np.maximum(scales, 1e-12))

        maximum = np.array([app.spec.max_replicas for app in apps])
        width = int(maximum.max()) + 2  # One past the maximum shows whether the maximum binds.
        appraisal = self._valuation.appraise(apps, signals, width)
        active = np.array([app.spec.mode == "Active" for app in apps])
        bids = Bids(
            net_values=scales[:, None] * appraisal.values_per_hour - charged[:, None] * np.arange(width),
            current=np.array([app.workload.replicas for app in apps]),
            minimum=np.array([app.spec.min_replicas for app in apps]),
            maximum=maximum,
            controlled=signals.usable & active & np.array([app.rival is None for app in apps]),
            shadowed=signals.usable & ~active,
            settled=np.array([trust.settled for trust in trusts]),
        )

        def rate_limits(proposed: Ints) -> tuple[Ints, Ints]:
            limits = [
                memory.history.limits(app.spec.behavior, now, app.workload.replicas, count)
                for app, memory, count in zip(apps, memories, proposed.tolist(), strict=True)
            ]
            fewest, most = np.array(limits).T
            return fewest, most

        budget = Budget.of(capacity, apps)
        shares = share_pool(bids, budget, rate_limits)
        squeezed = np.minimum(bids.current, shares.wanted) - shares.desired
        growth = shares.desired - bids.current
        gainers, payers = _largest(apps, growth), _largest(apps, squeezed)

        decisions = []
        for row, (app, memory) in enumerate(zip(apps, memories, strict=True)):
            memory.recommended = int(shares.recommended[row])
            memory.paid = (payers or memory.paid) if growth[row] > 0 else ()
            suspended = pool.suspend and bids.controlled[row]
            knee = float(appraisal.knee_requests_per_second[row])
            decisions.append(
                Decision(
                    app=app,
                    trust=trusts[row],
                    controlled=bool(bids.controlled[row]) and not pool.suspend,
                    wanted=int(shares.wanted[row]),
                    recommended=memory.recommended,
                    desired=int(shares.desired[row]),
                    granted=app.workload.replicas if suspended else int(shares.granted[row]),
                    limit=Limit.SUSPENDED if suspended else shares.limits[row],
                    policy="Queueing",
                    model=model_name(app),
                    price_per_hour=prices[row],
                    startup_seconds=float(signals.startup_seconds[row]),
                    knee_requests_per_second=None if math.isnan(knee) else knee,
                    value_scale=float(scales[row]),
                    net_values_per_hour=bids.net_values[row, : app.spec.max_replicas + 1],
                    gained=gainers if squeezed[row] > 0 else (),
                    paid=memory.paid,
                )
            )
        return _totalled(decisions, capacity, shares, budget)


def _largest(apps: Sequence[App], replicas: Ints) -> tuple[Share, ...]:
    order = np.argsort(-replicas, kind="stable")[:MAX_NAMED_APPS]
    return tuple(Share(apps[row].key, int(replicas[row])) for row in order if replicas[row] > 0)


def _totalled(decisions: list[Decision], capacity: Resources, shares: Shares, budget: Budget) -> PoolDecision:
    def total(counts: Ints) -> Resources:
        amounts = counts @ budget.sizes[:, : budget.pool_columns]
        return {name: int(amount) for name, amount in zip(capacity, amounts, strict=True)}

    return PoolDecision(decisions, capacity, total(shares.desired), total(shares.wanted))
