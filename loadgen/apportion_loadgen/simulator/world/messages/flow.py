"""Queues as fluids, which is quick enough to tune baselines with.

The arrivals of each interval are those of the reference, spread evenly over the interval and over the partitions.
"""

import math
from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_loadgen.simulator.world.messages.group import members_at
from apportion_models.arrays import Floats, Ints

# Columns of `FluidQueues.held`.
_BY_MEMBERS, _BY_LEAVERS, _MEMBERS = range(3)
_TRACE = 1e-6


class FluidQueues(NamedTuple):
    """Every queue in the course of a run."""

    taken: Floats
    """[app, partition]: how far it has been read, as a place among all of the queue's messages."""
    held: Floats
    """[app, column]: the messages in flight with workers that stay and that leave, and how many workers stay."""
    oldest_tick: Ints
    """[app]: the interval in which the oldest message that waits arrived."""
    members: Ints


@compiled
def new_queues(conditions: Conditions) -> FluidQueues:
    apps, partitions, pods = len(conditions.apps), 1, 1
    for app in conditions.apps:
        partitions, pods = max(partitions, app.partitions), max(pods, app.max_replicas)
    return FluidQueues(
        np.zeros((apps, partitions)), np.zeros((apps, 3)), np.zeros(apps, np.int64), np.zeros(pods, np.int64)
    )


@compiled_in_place
def advance_and_cost(conditions: Conditions, fleet: Fleet, queues: FluidQueues, tick: int, rows: Floats) -> float:
    """Run every queue through one interval, and give their cost per hour."""
    cost, interval = 0.0, conditions.interval_seconds
    for index, app in enumerate(conditions.apps):
        if not app.is_queue:
            continue
        row, held, arrived = rows[tick, index], queues.held[index], conditions.arrived[:, index]
        taken, ready_at = queues.taken[index, : max(app.partitions, 1)], fleet.ready_at[index, : fleet.placed[index]]
        task_seconds, unfinished = conditions.service_seconds[tick, index], held[_BY_MEMBERS] + held[_BY_LEAVERS]
        row[record.PLACED], row[record.REPLICAS] = fleet.placed[index], fleet.replicas[index]
        row[record.ARRIVED] = arrived[tick + 1] - arrived[tick]

        moment, end, ready, started, lowest = tick * interval, (tick + 1) * interval, 0, 0.0, min(taken)
        while moment < end:
            ready, joined, until = members_at(ready_at, moment, end, queues.members)
            row[record.READY_PODS] += ready * (until - moment) / interval
            start = min(max(moment, max(joined, fleet.left_at[index]) + app.rebalance_seconds), until)
            ready = min(ready, app.partitions) if app.partitions else ready
            _let_leave(held, ready, (until - moment) / task_seconds)
            held[_BY_MEMBERS] *= math.exp((moment - start) / task_seconds)
            age = _oldest_age(arrived, queues.oldest_tick, index, lowest, start, interval)
            if ready and start < until:
                limit = arrived[tick + 1] - row[record.ARRIVED] * (end - until) / interval
                places, tasks = ready * app.workers, (until - start) / task_seconds
                luck = app.service_cv * conditions.noise[tick, index, 1] * math.sqrt(places * tasks)
                room = max(places - held[_BY_MEMBERS] + places * tasks + luck, 0.0)
                amount = _take(taken, ready if app.partitions else 1, room, limit)
                kept = held[_BY_MEMBERS] * math.exp(-tasks) - amount * math.expm1(-tasks) / tasks
                held[_BY_MEMBERS] = min(places if amount > room - _TRACE else kept, places, held[_BY_MEMBERS] + amount)
                started, lowest = started + amount, min(taken)
            row[record.OLDEST_AGE] = _oldest_age(arrived, queues.oldest_tick, index, lowest, until, interval)
            row[record.JUDGED_LATENCY] = max(row[record.JUDGED_LATENCY], age, row[record.OLDEST_AGE])
            moment = until

        in_flight = held[_BY_MEMBERS] + held[_BY_LEAVERS]
        row[record.SERVED], row[record.IN_FLIGHT] = max(unfinished + started - in_flight, 0.0), np.rint(in_flight)
        row[record.WAITING] = max(np.ceil(arrived[tick + 1] - sum(taken) / len(taken) - _TRACE), 0.0)
        row[record.WORST_PARTITION] = np.ceil((arrived[tick + 1] - lowest + row[record.IN_FLIGHT]) / len(taken))
        # A worker that was removed now would stay for what is left of the longest of its tasks.
        each = held[_BY_MEMBERS] / max(ready, 1)
        stay = task_seconds * (1 + app.service_cv**2) / 2 * (each if each < 1 else 1 + math.log(each))
        for pod in range(len(ready_at)):
            fleet.busy_until[index, pod] = end + stay * (ready_at[pod] < end)

        missed = 0
        for step in conditions.steps[index]:
            missed += row[record.JUDGED_LATENCY] > step
        cost += app.price_per_hour * (fleet.placed[index] + fleet.part_pods[index])
        cost += app.range_per_hour * missed / conditions.steps.shape[1]
    return cost


@compiled_in_place
def _let_leave(held: Floats, members: int, tasks: float) -> None:
    """Workers that have left take their share of the messages with them, and work on for this many task times."""
    if members < held[_MEMBERS]:
        moved = held[_BY_MEMBERS] * (1 - members / held[_MEMBERS])
        held[_BY_MEMBERS], held[_BY_LEAVERS] = held[_BY_MEMBERS] - moved, held[_BY_LEAVERS] + moved
    held[_MEMBERS] = members
    held[_BY_LEAVERS] = held[_BY_LEAVERS] * math.exp(-tasks) if held[_BY_LEAVERS] > _TRACE else 0.0


@compiled_in_place
def _take(taken: Floats, teams: int, room: float, limit: float) -> float:
    """Each team reads its partitions, the oldest messages first and no further than `limit`. Returns how many."""
    count, total = len(taken), 0.0
    reach = room / teams * count
    for team in range(teams):
        level = limit
        while True:
            needed, behind = 0.0, 0
            for partition in range(team, count, teams):
                if taken[partition] < level:
                    needed, behind = needed + level - taken[partition], behind + 1
            lower = level - (needed - reach) / max(behind, 1)
            if lower >= level - _TRACE:
                break
            level = lower
        for partition in range(team, count, teams):
            taken[partition] = max(taken[partition], level)
        total += needed / count
    return total


@compiled_in_place
def _oldest_age(arrived: Floats, oldest_tick: Ints, index: int, taken: float, moment: float, interval: float) -> float:
    tick = oldest_tick[index]
    while tick + 1 < len(arrived) and arrived[tick + 1] <= taken + _TRACE:
        tick += 1
    oldest_tick[index] = tick
    if tick + 1 == len(arrived):
        return 0.0
    return float(max(moment - (tick + (taken - arrived[tick]) / (arrived[tick + 1] - arrived[tick])) * interval, 0.0))
