"""Stabilisation windows and rate limits, with the meaning they have in a HorizontalPodAutoscaler."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Ints
from apportion_models.domain.observation import App
from apportion_models.scaling.guards.bounds import Bounds
from apportion_models.specs.app import Behavior, ScalingRules
from apportion_models.specs.base import MAX_REPLICAS


@dataclass(frozen=True, slots=True)
class _Tick:
    time: float
    replicas: int
    proposed: int


@dataclass(slots=True)
class ScaleHistory:
    """The recent counts and proposals of one app that has a `behavior`."""

    _ticks: deque[_Tick] = field(default_factory=deque)

    def record(self, behavior: Behavior, now: float, replicas: int, proposed: int) -> None:
        if not self._ticks:
            # History from before a restart is lost, so take it to have asked for what is running.
            self._ticks.append(_Tick(now, replicas, replicas))
        self._ticks.append(_Tick(now, replicas, proposed))
        while now - self._ticks[0].time > _memory_seconds(behavior):
            self._ticks.popleft()

    def allowed_range(self, behavior: Behavior, now: float, replicas: int, default_most: int) -> tuple[int, int]:
        """The fewest and the most replicas that the app may move to, once this tick has been recorded."""
        fewest, most = 0, default_most
        if down := behavior.scale_down:
            stable = max(self._proposals(down, now), default=0)
            fewest = min(replicas, max(stable, self._furthest(down, now, replicas, -1, 0)))
        if up := behavior.scale_up:
            stable = min(self._proposals(up, now), default=MAX_REPLICAS)
            most = max(replicas, min(stable, self._furthest(up, now, replicas, +1, default_most)))
        return fewest, most

    def _proposals(self, rules: ScalingRules, now: float) -> list[int]:
        return [tick.proposed for tick in self._ticks if now - tick.time < rules.stabilization_window_seconds]

    def _furthest(self, rules: ScalingRules, now: float, replicas: int, direction: int, default: int) -> int:
        if rules.select_policy == "Disabled":
            return replicas
        reaches = []
        for policy in rules.policies or ():
            start = next(tick.replicas for tick in self._ticks if now - tick.time < policy.period_seconds)
            step = policy.value if policy.type == "Pods" else max(math.ceil(start * policy.value / 100), 1)
            reaches.append(direction * start + step)
        select = max if rules.select_policy == "Max" else min
        return direction * select(reaches) if reaches else default


class RateLimits(NamedTuple):
    """The counts between which each app may end this tick."""

    fewest: Ints
    most: Ints


def record_proposals(
    histories: Sequence[ScaleHistory], apps: Sequence[App], bounds: Bounds, proposed: Ints, now: float
) -> RateLimits:
    """Add this tick to each app's history, and return how far that lets it move. A forced count is reached at once."""
    fewest, most = np.zeros(len(apps), np.int64), bounds.most_by_default.copy()
    for row, app in enumerate(apps):
        if behavior := app.spec.behavior:
            history, replicas = histories[row], app.workload.replicas
            history.record(behavior, now, replicas, int(proposed[row]))
            fewest[row], most[row] = history.allowed_range(behavior, now, replicas, int(most[row]))
    fewest[bounds.forced], most[bounds.forced] = 0, bounds.maximum[bounds.forced]
    return RateLimits(fewest, most)


def _memory_seconds(behavior: Behavior) -> int:
    directions = [rules for rules in (behavior.scale_up, behavior.scale_down) if rules]
    periods = [policy.period_seconds for rules in directions for policy in rules.policies or ()]
    return max([0, *periods, *(rules.stabilization_window_seconds for rules in directions)])
