"""What the decider remembers about burst: whose nodes did not come, and who should allow for a node's start-up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from apportion_models.allocation.arbiter import best_counts
from apportion_models.arrays import Flags, Ints
from apportion_models.domain.observation import App
from apportion_models.scaling.guards.stuck_pods import holding
from apportion_models.scaling.sharing import Market
from apportion_models.specs.pool import CapacityPoolSpec

# An app whose nodes did not come asks again after this many times its wait for them.
RETRY_PATIENCES = 2


class Renting:
    """It is kept for each app, so that one team's pods that no node would take close no tier to the others."""

    def __init__(self) -> None:
        self._ticks_to_retry: dict[str, int] = {}
        self._node_wait_seconds: dict[str, float] = {}

    def with_node_waits(self, apps: list[App]) -> list[App]:
        """An app that would have to wait for a node looks that much further ahead."""
        if not (waits := self._node_wait_seconds):
            return apps
        return [replace(app, node_wait_seconds=waits[app.identity]) if app.identity in waits else app for app in apps]

    def may_rent(self, pool: CapacityPoolSpec, apps: Sequence[App]) -> Flags:
        """Take in one tick."""
        if not pool.burst:
            self._ticks_to_retry, self._node_wait_seconds = {}, {}
            return np.zeros(len(apps), dtype=bool)
        pause = round(RETRY_PATIENCES * pool.node_patience_seconds / pool.interval_seconds)
        before, self._ticks_to_retry = self._ticks_to_retry, {}
        for app in apps:
            failed = app.workload.stuck is not None and app.workload.stuck.no_node_came
            if ticks := pause if failed else before.get(app.identity, 1) - 1:
                self._ticks_to_retry[app.identity] = ticks
        return np.array([app.identity not in self._ticks_to_retry for app in apps])

    def disappointed(self, apps: Sequence[App]) -> tuple[str, ...]:
        """The keys of the apps whose nodes did not come."""
        return tuple(app.key for app in apps if app.identity in self._ticks_to_retry) if self._ticks_to_retry else ()

    def look_ahead(self, pool: CapacityPoolSpec, market: Market, counts: Ints) -> None:
        """Note for the next tick which apps could not double without a new node.

        Replicas that are not worth renting for count as room, since they give way at once.
        """
        if not pool.burst:
            return
        apps, values, bounds, budget, tiers, *_ = market
        counts = holding(bounds, counts)
        priced = values - tiers.surcharges_per_hour[0, :, None] * np.arange(values.shape[1])
        firm = np.where(
            bounds.controlled, np.minimum(counts, best_counts(priced, bounds.floor, bounds.maximum)), counts
        )
        # [app, column]: how far beyond the pool's own capacity it would be at twice its count.
        beyond = firm @ budget.sizes + np.maximum(firm, 1)[:, None] * budget.sizes - budget.shareable(bounds.controlled)
        needs_node = np.asarray(((beyond > 0) & (budget.sizes > 0) & tiers.amounts.any(axis=0)).any(axis=1))
        in_use = tiers.split(counts @ budget.sizes - budget.shareable(bounds.controlled)).any(axis=1)
        seconds = pool.burst[max(int(in_use.sum()) - 1, 0)].startup_seconds
        self._node_wait_seconds = {
            app.identity: seconds
            for app, waits in zip(apps, needs_node, strict=True)
            if waits and app.identity not in self._ticks_to_retry
        }
