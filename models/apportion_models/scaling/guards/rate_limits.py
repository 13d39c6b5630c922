"""Stabilisation windows and rate limits, with the meaning they have in a HorizontalPodAutoscaler."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.specs.app import Behavior, ScalingRules
from apportion_models.specs.base import MAX_REPLICAS

# Without policies of its own, an app may double or gain this many pods in an interval. That is quick enough
# for any spike, and keeps one wild reading from emptying the neighbours' share into it at once.
DEFAULT_PODS_PER_INTERVAL = 4


def most_by_default(replicas: Floats) -> Floats:
    return np.maximum(2 * replicas, replicas + DEFAULT_PODS_PER_INTERVAL)


@dataclass(frozen=True, slots=True)
class _Tick:
    time: float
    replicas: int
    proposed: int


@dataclass(slots=True)
class ScaleHistory:
    _ticks: deque[_Tick] = field(default_factory=deque)

    def limits(self, behavior: Behavior | None, now: float, replicas: int, proposed: int) -> tuple[int, int]:
        """Note this tick's proposal, and return the fewest and most replicas that the app may move to."""
        default_most = max(2 * replicas, replicas + DEFAULT_PODS_PER_INTERVAL)
        if behavior is None:
            return 0, default_most
        if not self._ticks:
            # History from before a restart is lost, so take it to have asked for what is running.
            self._ticks.append(_Tick(now, replicas, replicas))
        self._ticks.append(_Tick(now, replicas, proposed))
        while now - self._ticks[0].time > _memory_seconds(behavior):
            self._ticks.popleft()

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


def _memory_seconds(behavior: Behavior) -> int:
    directions = [rules for rules in (behavior.scale_up, behavior.scale_down) if rules]
    periods = [policy.period_seconds for rules in directions for policy in rules.policies or ()]
    return max([0, *periods, *(rules.stabilization_window_seconds for rules in directions)])
