"""The two baselines that ignore metrics: the best fixed split, and an oracle that knows the future."""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.queue_oracle import QueuePlan, best_queue_plan, wanted_and_urgent
from apportion_loadgen.simulator.world import fluid, record, tables
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import STARTUP_JITTER, Conditions, alone
from apportion_loadgen.simulator.world.fleet import Fleet, new_fleet, resize
from apportion_models.allocation.arbiter import allocate
from apportion_models.arrays import Floats, Ints

ORACLE_MARGINS = (1.0, 1.03, 1.06, 1.12, 1.2, 1.35, 1.5, 1.8)
# Pods may be kept through a lull this many intervals long, since new ones would be cold.
ORACLE_LULLS = (1, 20, 80, 320)


@compiled
def _cost_of(conditions: Conditions, schedule: Ints) -> float:
    """The mean cost per hour of following `schedule[tick, app]`."""
    fleet = new_fleet(conditions, np.zeros(len(conditions.apps), np.int64))
    rows, (backlog, parts), cost = record.new_rows(conditions, len(schedule), 0), fluid.new_scratch(conditions), 0.0
    for tick in range(len(schedule)):
        resize(conditions, fleet, schedule[tick], tick * conditions.interval_seconds)
        cost += fluid.advance_and_cost(conditions, fleet, backlog, parts, tick, rows)
    return cost / len(schedule)


def best_split(conditions: Conditions, values: Floats, most: Ints) -> Ints:
    apps = conditions.apps
    sizes = apps.millicores[:, None].astype(float)
    return allocate(values, apps.min_replicas, most, sizes, np.array([float(conditions.millicores)])).counts


class Static(SimulatedPolicy):
    """The fixed split of the pool that was best over the training period."""

    def __init__(self, conditions: Conditions, ticks: int) -> None:
        super().__init__(conditions)
        counts = np.arange(conditions.apps.max_replicas.max() + 1)
        values = []
        for index, app in enumerate(conditions.apps):
            tried = np.unique(np.geomspace(app.min_replicas, app.max_replicas, 60).round().astype(np.int64))
            own = alone(conditions, index)
            values.append(-np.interp(counts, tried, [_cost_of(own, np.full((ticks, 1), count)) for count in tried]))
        self._counts = best_split(conditions, np.array(values), conditions.apps.max_replicas)
        self.settings["replicas"] = self._counts.tolist()

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        return self._counts


class Oracle(SimulatedPolicy):
    """Knows the coming load and the pods' true limits. A strong reference, not a proven optimum."""

    def __init__(self, conditions: Conditions, ticks: int) -> None:
        super().__init__(conditions)
        apps, length = conditions.apps, len(conditions.rate) + 1
        self._needs: dict[int, Floats] = {}
        self._horizons: dict[int, int] = {}
        self._schedule = np.zeros((length, len(apps)), np.int64)
        for index in np.flatnonzero(~apps.is_queue).tolist():
            self._needs[index], self._horizons[index], counts = self._best_plan(alone(conditions, index), ticks)
            self._schedule[:, index] = counts[:length]
        # Each queue plans within the room that the web apps and the more urgent queues leave.
        self._queues: dict[int, QueuePlan] = {}
        for index in np.median(conditions.steps, axis=1).argsort(kind="stable").tolist():
            if apps[index].is_queue:
                free = conditions.millicores - self._schedule @ apps.millicores
                self._queues[index], self._schedule[:-1, index] = best_queue_plan(alone(conditions, index), ticks, free)

    @staticmethod
    def _best_plan(own: Conditions, ticks: int) -> tuple[Floats, int, Ints]:
        """Pods needed in each interval, how many intervals ahead to order them, and the counts that follow."""
        app, interval = own.apps[0], own.interval_seconds
        bare = _bare_need(own)
        slowest = app.startup_seconds * (1 + STARTUP_JITTER)
        plans = []
        for margin, lead in product(ORACLE_MARGINS, {app.startup_seconds, slowest, slowest + app.warmup_seconds}):
            horizon = int(np.ceil(lead / interval)) + 1
            need = np.pad(bare * margin, (0, horizon), "edge")
            counts = np.ceil(sliding_window_view(need, horizon).max(axis=1))
            counts = np.clip(counts, app.min_replicas, app.max_replicas).astype(np.int64)
            plans += [(need, horizon, _through_lulls(counts, lull)) for lull in ORACLE_LULLS]
        return min(plans, key=lambda plan: _cost_of(own, plan[2][:ticks, None].copy()))

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        wanted, apps, urgent = self._schedule[ticks_done].copy(), self.conditions.apps, {}
        for index, plan in self._queues.items():
            row = rows[ticks_done - 1, index]
            wanted[index], urgent[index] = wanted_and_urgent(self.conditions, fleet, row, plan, index, ticks_done)
        if wanted @ apps.millicores <= self.conditions.millicores:
            return np.asarray(wanted)
        counts, values = np.arange(wanted.max() + 1), []
        for index, app in enumerate(apps):
            running = 0.5 * app.price_per_hour * np.minimum(counts, fleet.placed[index])
            if index in urgent:
                # Its work costs the same whenever it is done, so a worker is worth a little more than its price.
                late = np.maximum(1 - counts / urgent[index], 0) if urgent[index] else 0
                values.append((running + app.price_per_hour * counts) / 100 - app.range_per_hour * late)
                continue
            need = self._needs[index][ticks_done : ticks_done + self._horizons[index], None]
            # Pods serve about a third more than they can serve well. Running ones win ties, being Ready.
            lost = (counts < np.minimum(need, wanted[index])) + np.maximum(1 - 1.3 * counts / np.maximum(need, 1e-9), 0)
            values.append(running - app.range_per_hour * lost.mean(axis=0) - app.price_per_hour * counts)
        return best_split(self.conditions, np.array(values), wanted)


def _through_lulls(counts: Ints, ticks: int) -> Ints:
    spread = sliding_window_view(np.pad(counts, ticks - 1), ticks).max(axis=1)
    return np.asarray(sliding_window_view(spread, ticks).min(axis=1))


def _bare_need(own: Conditions) -> Floats:
    """The pods with which each interval would just meet the middle of the app's curve."""
    app, table = own.apps[0], own.tables[0]
    nominal = np.linspace(0.01, 1, 400)
    slowdown = 1 + app.contention * nominal**2
    if app.quantile:
        shares = table[:, : tables.MEAN_COLUMN] * (1 - table[:, tables.FAILED_COLUMN, None])
        by_row = np.exp([np.interp(app.quantile, row, tables.LOG_LATENCIES) for row in shares])
    else:
        by_row = table[:, tables.MEAN_COLUMN]
    in_services = np.maximum.accumulate(
        np.interp(nominal * slowdown, tables.UTILISATIONS, by_row, right=1e9) * slowdown
    )
    service = own.service_seconds[:, 0]
    goal = np.median(own.steps[0]) / service
    # Where even an idle pod is too slow, all that is left to do is to serve everything.
    knee = np.where(goal > in_services[0], np.interp(goal, in_services, nominal), 0.9 / (1 + app.contention))
    return np.asarray(own.rate[:, 0] * service / app.workers / knee)
