"""The fluid engine: tabulated steady-state latency, plus a backlog in overload, plus sampling error.

An interval is a mixture of parts: warm and cold pods, in each of a few substeps.
"""

import math

import numpy as np

from apportion_loadgen.simulator.world import record, tables
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import (
    Fleet,
    contended_service_seconds,
    extra_cost_of_renting,
    loads_per_pod,
    ready_by,
)
from apportion_models.arrays import Floats

# Columns of a part.
_SERVED, _UTILISATION, _SERVICE, _BACKLOG, _STRETCH = range(5)
_TOP_UTILISATION = tables.UTILISATIONS[-1] - 1e-9
_BISECTIONS = 16


@compiled
def new_scratch(conditions: Conditions) -> tuple[Floats, Floats]:
    """Each app's backlog in seconds of waiting, at a warm and at a cold pod; and room for the parts."""
    return np.zeros((len(conditions.apps), 2)), np.zeros((2 * record.SUBSTEPS, 5))


@compiled_in_place
def _read(table: Floats, utilisation: float, column: int) -> float:
    position = min(utilisation, _TOP_UTILISATION) / tables.UTILISATION_STEP
    row = int(position)
    return float(table[row, column] + (position - row) * (table[row + 1, column] - table[row, column]))


@compiled_in_place
def served_within(table: Floats, parts: Floats, used: int, seconds: float) -> float:
    total = 0.0
    for part in range(used):
        own = (seconds - parts[part, _BACKLOG]) / (parts[part, _SERVICE] * parts[part, _STRETCH])
        position = (math.log(own) - tables.LOG_START) / tables.LOG_STEP if own > 0 else -1.0
        if position >= tables.MEAN_COLUMN - 1:
            total += parts[part, _SERVED]
        elif position >= 0:
            column, utilisation = int(position), parts[part, _UTILISATION]
            below, above = _read(table, utilisation, column), _read(table, utilisation, column + 1)
            total += parts[part, _SERVED] * (below + (position - column) * (above - below))
    return total


@compiled_in_place
def flow(
    conditions: Conditions, fleet: Fleet, backlog: Floats, parts: Floats, tick: int, index: int, row: Floats
) -> int:
    """Run one app through one interval. Fills its counts into `row`, and returns how many `parts` it used."""
    app, table, interval = conditions.apps[index], conditions.tables[index], conditions.interval_seconds
    seconds = interval / record.SUBSTEPS
    expected = conditions.rate[tick, index] * interval
    noise = conditions.noise[tick, index]
    rate = max(np.rint(expected + math.sqrt(expected) * noise[0]), 0.0) / interval
    sampling = 1 / math.sqrt(max(expected, 25.0))
    work_error = math.exp(app.service_cv * sampling * noise[1])

    row[: record.BUCKETS] = 0
    row[record.PLACED], row[record.REPLICAS] = fleet.placed[index], fleet.replicas[index]
    used = 0
    for substep in range(record.SUBSTEPS):
        moment = tick * interval + (substep + 0.5) * seconds
        ready, warm = ready_by(fleet, index, moment), ready_by(fleet, index, moment - app.warmup_seconds)
        row[record.READY_PODS] += ready / record.SUBSTEPS
        if ready == 0:
            row[record.FAILED] += rate * seconds
            continue
        loads = loads_per_pod(conditions, index, rate, warm, ready - warm)
        for group, pods in enumerate((warm, ready - warm)):
            if pods == 0:
                backlog[index, group] = 0
                continue
            service = contended_service_seconds(conditions, tick, index, loads[group], group == 1) * work_error
            utilisation = loads[group] * service / app.workers
            steady_wait = (_read(table, utilisation, tables.MEAN_COLUMN) - 1) * service
            most = max(app.timeout_seconds - steady_wait, 0.0)
            before = min(backlog[index, group], most)
            unbounded = before + (utilisation - 1) * seconds
            after = backlog[index, group] = min(max(unbounded, 0.0), most)
            # The share of the substep for which the backlog moves, before it is empty or full.
            moving = (after - before) / (unbounded - before) if unbounded != before else 1.0
            mean_backlog = moving * (before + after) / 2 + (1 - moving) * after
            spilled = max(unbounded - most, 0.0) / max(utilisation * seconds, 1e-12)
            failed_share = max(spilled, _read(table, utilisation, tables.FAILED_COLUMN))

            arrived = pods * loads[group] * seconds
            served = arrived * (1 - failed_share)
            # A percentile is noisier the longer the queues, whose requests are slow together.
            stretch = math.exp(sampling * noise[2] * (1 + 3 * steady_wait / service))
            row[record.SERVED] += served
            row[record.FAILED] += arrived - served
            row[record.LATENCY_SUM] += served * ((service + steady_wait) * stretch + mean_backlog)
            busy = 1.0 if after > 0 else utilisation + before / seconds
            row[record.UTILISATION] += min(busy, 1.0) * pods / ready / record.SUBSTEPS
            last = parts[max(used - 1, 0)]
            if (
                used
                and last[_UTILISATION] == utilisation
                and last[_BACKLOG] == mean_backlog
                and last[_SERVICE] == service
            ):
                last[_SERVED] += served
            else:
                parts[used, _SERVED], parts[used, _UTILISATION], parts[used, _SERVICE] = served, utilisation, service
                parts[used, _BACKLOG], parts[used, _STRETCH] = mean_backlog, stretch
                used += 1
    return used


@compiled
def advance(conditions: Conditions, fleet: Fleet, backlog: Floats, parts: Floats, tick: int, rows: Floats) -> None:
    for index, app in enumerate(conditions.apps):
        if app.is_queue:
            continue
        row, table = rows[tick, index], conditions.tables[index]
        used = flow(conditions, fleet, backlog, parts, tick, index, row)
        for bucket, edge in enumerate(conditions.edges[index]):
            row[record.BUCKETS + bucket] = served_within(table, parts, used, edge)
        needed = app.quantile * (row[record.SERVED] + row[record.FAILED])
        if app.quantile == 0 or needed == 0:
            row[record.JUDGED_LATENCY] = row[record.LATENCY_SUM] / max(row[record.SERVED], 1e-12)
        elif needed > row[record.SERVED]:
            row[record.JUDGED_LATENCY] = np.inf
        else:
            low, high = app.service_seconds / 100, 10 * app.timeout_seconds + 1000 * app.service_seconds
            for _ in range(_BISECTIONS):
                middle = math.sqrt(low * high)
                low, high = (low, middle) if served_within(table, parts, used, middle) >= needed else (middle, high)
            row[record.JUDGED_LATENCY] = math.sqrt(low * high)


@compiled_in_place
def advance_and_cost(
    conditions: Conditions, fleet: Fleet, backlog: Floats, parts: Floats, tick: int, rows: Floats
) -> float:
    """The cost per hour of all but queues, without histograms or percentiles. Quick enough to tune baselines with."""
    cost = extra_cost_of_renting(conditions, fleet, tick * conditions.interval_seconds)
    for index, app in enumerate(conditions.apps):
        if app.is_queue:
            continue
        row = rows[tick, index]
        used = flow(conditions, fleet, backlog, parts, tick, index, row)
        cost += app.price_per_hour * (fleet.placed[index] + fleet.part_pods[index])
        requests = row[record.SERVED] + row[record.FAILED]
        if requests > 0:
            missed = 0.0
            for step in conditions.steps[index]:
                if app.quantile == 0:
                    missed += row[record.LATENCY_SUM] > step * row[record.SERVED]
                else:
                    missed += served_within(conditions.tables[index], parts, used, step) < app.quantile * requests
            cost += app.range_per_hour * (missed / conditions.steps.shape[1] + row[record.FAILED] / requests)
    return cost
