"""The oracle for model servers. It knows the coming rates and prompt lengths, but not the single requests."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.schedules import best_split
from apportion_loadgen.simulator.row_scores import score_rows
from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import STARTUP_JITTER, Conditions, alone
from apportion_loadgen.simulator.world.fleet import Fleet, new_fleet, resize
from apportion_loadgen.simulator.world.tokens import columns, serving
from apportion_loadgen.simulator.world.tokens.state import new_servers
from apportion_loadgen.simulator.world.tokens.steady import knee_requests_per_second, steady_rows
from apportion_models.arrays import Floats, Ints

# A short peak does less harm than a steady load does, so the best margin may be below 1.
MARGINS = (0.85, 0.92, 1.0, 1.08, 1.17)
# Losses are measured at these loads, as multiples of the knee, and with these numbers of replicas.
_LOADS = np.array([0.15, 0.3, 0.45, 0.55, 0.65, 0.75, 0.85, 0.92, 1.0, 1.1, 1.25, 1.5, 2.0, 3.0])
_COUNTS = np.array([1, 2, 4, 8, 24])
_PROMPT_FACTORS = 7


class ServerOracle(SimulatedPolicy):
    """Follows each app's cheapest course, and shares a short pool by the losses that lie ahead."""

    def __init__(self, apps: Sequence[SimulatedApp], conditions: Conditions, ticks: int) -> None:
        super().__init__(conditions)
        plans = [_best_plan(app, alone(conditions, index), ticks) for index, app in enumerate(apps)]
        self._losses, self._schedule = [plan[0] for plan in plans], np.column_stack([plan[1] for plan in plans])
        self._leads = np.ceil(conditions.apps.startup_seconds / conditions.interval_seconds).astype(int)

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        tick, apps = min(ticks_done, len(self._schedule) - 1), self.conditions.apps
        wanted = self._schedule[tick].copy()
        if wanted @ apps.millicores <= self.conditions.millicores:
            return np.asarray(wanted)
        counts, horizon, values = np.arange(wanted.max() + 1), 2 * self._leads.max() + 1, []
        for index, (losses, lead) in enumerate(zip(self._losses, self._leads, strict=True)):
            ahead, own = losses[tick : tick + horizon], np.minimum(counts, wanted[index])
            # A replica that is added now is of no use until it has started.
            lost = ahead[:lead, np.minimum(own, fleet.placed[index])].sum(axis=0) + ahead[lead:, own].sum(axis=0)
            values.append(-lost / len(ahead))
        return best_split(self.conditions, np.array(values), wanted)


def _best_plan(app: SimulatedApp, own: Conditions, ticks: int) -> tuple[Floats, Ints]:
    """[tick, count]: the expected loss per hour. And the counts to ask for, by the margin that is best in training."""
    replica, needs, table, plans = own.apps[0], _needs(app, own), _loss_table(app, own), []
    counts = np.arange(replica.max_replicas + 1)
    for margin, slowness in product(MARGINS, (1, 1 + STARTUP_JITTER)):
        losses = np.column_stack([np.interp(margin * needs / max(n, 1e-9), _LOADS, table[n]) for n in counts])
        costs = np.where(counts < replica.min_replicas, np.inf, losses + replica.price_per_hour * counts)
        lead = math.ceil(slowness * replica.startup_seconds / own.interval_seconds)
        ready = _cheapest_course(costs, lead * replica.price_per_hour)
        asked = sliding_window_view(np.pad(ready, (0, lead), "edge"), lead + 1).max(axis=1)
        plans.append((_cost_of(app, own, asked[:ticks]), losses, asked))
    return min(plans, key=lambda plan: plan[0])[1:]


def _needs(app: SimulatedApp, own: Conditions) -> Floats:
    """[tick]: the replicas that would be at their knee."""
    factors = own.service_seconds[:, 0] / own.apps.service_seconds[0]
    measured = np.unique(np.geomspace(factors.min(), factors.max(), _PROMPT_FACTORS).round(6))
    knees = np.array([_knee(app, own, factor) for factor in measured])
    return np.asarray(own.rate[:, 0] / np.exp(np.interp(factors, measured, np.log(knees))))


def _knee(app: SimulatedApp, own: Conditions, prompt_factor: float) -> float:
    """Where even an idle replica is too slow, a light load stands for the knee."""
    return max(knee_requests_per_second(app, own, prompt_factor), 0.05 / float(own.apps.service_seconds[0]))


def _loss_table(app: SimulatedApp, own: Conditions) -> Floats:
    """[count, load]: per hour. Few replicas see few requests, so their intervals differ more and miss sooner."""
    knee, price, measured = _knee(app, own, 1.0), own.apps.price_per_hour[0], np.zeros((len(_COUNTS), len(_LOADS)))
    for (row, count), (column, load) in product(enumerate(_COUNTS.tolist()), enumerate(_LOADS)):
        score = score_rows([app], own, steady_rows(app, own, load * knee, replicas=count)[:, None])
        measured[row, column] = score.costs.mean() / score.interval_hours - count * price
    counts = np.log(np.arange(1, own.apps.max_replicas[0] + 1))
    by_load = [np.interp(counts, np.log(_COUNTS), losses) for losses in np.maximum.accumulate(measured, axis=1).T]
    # With no replica every request fails, which costs the range twice.
    return np.vstack([np.full(len(_LOADS), 2 * own.apps.range_per_hour[0]), np.column_stack(by_load)])


@compiled
def _cheapest_course(costs: Floats, cost_of_start: float) -> Ints:
    """[tick]: the Ready counts for which `costs[tick, count]` and the starts come to least."""
    ticks, width = costs.shape
    totals, came_from = np.zeros(width), np.empty((ticks, width), np.int64)
    for tick in range(ticks):
        came_from[tick] = np.arange(width)
        for count in range(width - 2, -1, -1):
            if totals[count + 1] < totals[count]:
                totals[count], came_from[tick, count] = totals[count + 1], came_from[tick, count + 1]
        for count in range(1, width):
            if totals[count - 1] + cost_of_start < totals[count]:
                totals[count], came_from[tick, count] = totals[count - 1] + cost_of_start, came_from[tick, count - 1]
        totals += costs[tick]
    course, count = np.empty(ticks, np.int64), int(totals.argmin())
    for tick in range(ticks - 1, -1, -1):
        course[tick], count = count, came_from[tick, count]
    return course


def _cost_of(app: SimulatedApp, own: Conditions, asked: Ints) -> float:
    fleet, servers = new_fleet(own, np.zeros(1, np.int64)), new_servers([app], own)
    rows = record.new_rows(own, len(asked), columns.WIDTH - record.BUCKETS)
    for tick in range(len(asked)):
        resize(own, fleet, asked[tick : tick + 1], tick * own.interval_seconds)
        serving.advance(own, fleet, servers, False, tick, rows)
    return float(score_rows([app], own, rows).costs.sum())
