"""What the decider remembers about burst: whose nodes did not come, and who should allow for a node's start-up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from apportion_models.arrays import Flags, Ints
from apportion_models.domain.observation import App
from apportion_models.domain.reasons import Reason
from apportion_models.scaling.guards.stuck_pods import holding
from apportion_models.scaling.sharing import Market
from apportion_models.specs.pool import CapacityPoolSpec

# An app whose nodes did not come asks again after this many times its wait for them.
RETRY_PATIENCES = 2


class Renting:
    """It is kept for each app, so that one team's pods that no node would take close no tier to the others."""

    def __init__(self) -> None:
        self._ticks_to_retry: dict[str, int] = {}
        self._node_wait_seconds = 0.0

    def with_node_waits(self, apps: list[App]) -> list[App]:
        """An app whose pods are waiting for a node looks that much further ahead, since its next ones would too.

        To do so whenever the pool is nearly full would keep spare replicas all day, which costs more than it saves.
        """
        if not (seconds := self._node_wait_seconds):
            return apps
        return [replace(app, node_wait_seconds=seconds) if _waits_for_node(app) else app for app in apps]

    def may_rent(self, pool: CapacityPoolSpec, apps: Sequence[App]) -> Flags:
        """Take in one tick."""
        if not pool.burst:
            self._ticks_to_retry, self._node_wait_seconds = {}, 0.0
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
        """Note for the next tick how long a node takes, from the last tier that these counts reach."""
        if not pool.burst:
            return
        bounds, budget = market.bounds, market.budget
        beyond = holding(bounds, counts) @ budget.sizes - budget.shareable(bounds.controlled)
        in_use = np.flatnonzero(market.tiers.split(beyond).any(axis=1))
        self._node_wait_seconds = pool.burst[in_use.max(initial=0)].startup_seconds


def _waits_for_node(app: App) -> bool:
    stuck = app.workload.stuck
    return bool(stuck and stuck.problem and stuck.problem.reason is Reason.WAITING_FOR_NODE)
