"""The HorizontalPodAutoscaler on CPU, by the controller manager's algorithm, with autoscaling/v2 behavior.

Its periods follow the pool's interval, so at 15 s they are Kubernetes' defaults.
"""

import math

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.world import fluid, record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, new_fleet, ready_by, resize
from apportion_models.arrays import Floats, Ints

TOLERANCE = 0.1
STABILISATION_TICKS = 20


@compiled
def proposal(utilisation: float, target: float, measured: int, replicas: int) -> int:
    """`measured` pods are Ready and have a whole sample since. The rest of `replicas` count as unready."""
    ratio = utilisation / target
    if measured == 0:
        return replicas
    if ratio > 1 and measured < replicas:
        # Going up, unready pods are taken to be idle, so that pods on their way are not asked for twice.
        ratio, measured = ratio * measured / replicas, replicas
        if ratio < 1:
            return replicas
    return replicas if abs(ratio - 1) <= TOLERANCE else math.ceil(ratio * measured)


@compiled
def decide(conditions: Conditions, fleet: Fleet, rows: Floats, ticks_done: int, targets: Floats, recent: Ints) -> Ints:
    """`recent` is [app, tick]: the proposals of the stabilisation window."""
    counts = fleet.replicas.copy()
    for index, app in enumerate(conditions.apps):
        current, end = counts[index], record.newest_sample(conditions, index, ticks_done)
        wanted = current
        if end > 0:
            start = end - app.scrape_ticks
            utilisation = rows[start:end, index, record.UTILISATION].mean()
            wanted = proposal(
                utilisation, targets[index], ready_by(fleet, index, start * conditions.interval_seconds), current
            )
        recent[index, ticks_done % STABILISATION_TICKS] = wanted
        stable = min(wanted, max(2 * current, current + 4)) if wanted > current else min(current, recent[index].max())
        counts[index] = min(max(stable, app.min_replicas), app.max_replicas)
    return counts


@compiled
def _new_history(fleet: Fleet) -> Ints:
    return np.repeat(fleet.replicas, STABILISATION_TICKS).reshape(-1, STABILISATION_TICKS)


@compiled
def trial(conditions: Conditions, ticks: int, targets: Floats, quota: Ints) -> tuple[float, Floats]:
    """The mean cost per hour of the first `ticks` in the fluid engine, and their record."""
    fleet, rows = new_fleet(conditions, quota), record.new_rows(conditions, ticks, 0)
    recent, (backlog, parts), cost = _new_history(fleet), fluid.new_scratch(conditions), 0.0
    for tick in range(ticks):
        cost += fluid.advance_and_cost(conditions, fleet, backlog, parts, tick, rows)
        counts = decide(conditions, fleet, rows, tick + 1, targets, recent)
        resize(conditions, fleet, counts, (tick + 1) * conditions.interval_seconds)
    return cost / ticks, rows


class Hpa(SimulatedPolicy):
    def __init__(self, conditions: Conditions, targets: Floats, quota: Ints | None = None) -> None:
        super().__init__(conditions)
        self._targets = targets
        self.settings["cpuTarget"] = targets.round(3).tolist()
        if quota is not None:
            self.quota, self.settings["quota"] = quota, quota.tolist()
        self._recent = _new_history(new_fleet(conditions, self.quota))

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        return decide(self.conditions, fleet, rows, ticks_done, self._targets, self._recent)
