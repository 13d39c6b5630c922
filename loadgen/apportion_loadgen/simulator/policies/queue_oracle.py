"""The oracle's rule for a queue. It knows every arrival to come, and the room that the other apps will leave."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from apportion_loadgen.simulator.policies.queue_rules import useful_workers
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import STARTUP_JITTER, Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, new_fleet, resize
from apportion_loadgen.simulator.world.messages import flow
from apportion_models.arrays import Floats, Ints

# Task times are not known ahead, so it plans on a share of the deadline and of the workers' speed.
DEADLINE_SHARES = (0.25, 0.5, 0.7, 0.85)
SPEED_SHARES = (0.85, 0.97)
# How many intervals past a new worker's start it looks before it adds a worker, and before it removes one.
HORIZONS = ((2, 2), (2, 12), (8, 40), (40, 120))
_URGENT_TICKS = 2


class QueuePlan(NamedTuple):
    """What the oracle has worked out for one queue. Arrays are [tick]."""

    arrived: Floats
    due: Floats
    """The messages that must have been taken before it, for every deadline to be met within the room."""
    speed: Floats
    """The messages that one worker takes in it."""
    room: Ints
    most: int
    lead_ticks: int
    grow_ticks: int
    keep_ticks: int


def best_queue_plan(own: Conditions, ticks: int, free_millicores: Floats) -> tuple[QueuePlan, Ints]:
    """The plan that costs least over the first `ticks`, and the counts to which it leads over the whole run."""
    app, interval, length = own.apps[0], own.interval_seconds, len(own.rate)
    most = int(min(app.max_replicas, app.partitions or app.max_replicas))
    lead = math.ceil((app.startup_seconds * (1 + STARTUP_JITTER) + app.rebalance_seconds) / interval)
    # Workers leave early enough for most of them to have finished when their room is needed.
    drain = min(round(2 * app.service_seconds / interval), length) + 1
    free = np.pad(free_millicores[:length], (0, drain - 1), "edge")
    room = np.clip(sliding_window_view(free, drain).min(axis=1) // app.millicores, 0, most).astype(np.int64)
    arrived, deadline_ticks = own.arrived[:, 0].copy(), np.median(own.steps[0]) / interval

    def arrived_before(ticks_ago: float) -> Floats:
        return np.asarray(np.interp(np.arange(length + 1) - ticks_ago, np.arange(length + 1), arrived))

    plans = []
    for share, speed_share in product(DEADLINE_SHARES, SPEED_SHARES):
        speed = speed_share * app.workers * interval / own.service_seconds[:, 0]
        latest, earliest = arrived_before(share * deadline_ticks), arrived_before(share * deadline_ticks / 2)
        due = _within_room(latest, earliest, speed, room, app.partitions)
        plans += [QueuePlan(arrived, due, speed, room, most, lead, *horizons) for horizons in HORIZONS]
    best = min(plans, key=lambda plan: _follow(own, plan, ticks)[0])
    return best, _follow(own, best, length)[1]


@compiled
def _within_room(latest: Floats, earliest: Floats, speed: Floats, room: Ints, partitions: int) -> Floats:
    """Bring forward the work for which there will be no room."""
    due = latest.copy()
    for tick in range(len(room) - 1, -1, -1):
        early = due[tick + 1] - speed[tick] * useful_workers(partitions, room[tick])
        due[tick] = max(due[tick], min(early, earliest[tick]))
    return due


@compiled
def _follow(own: Conditions, plan: QueuePlan, ticks: int) -> tuple[float, Ints]:
    fleet, queues = new_fleet(own, np.zeros(1, np.int64)), flow.new_queues(own)
    rows, counts, cost = record.new_rows(own, ticks, 0), np.zeros(ticks, np.int64), 0.0
    for tick in range(ticks):
        cost += flow.advance_and_cost(own, fleet, queues, tick, rows)
        counts[tick] = fleet.replicas[0]
        wanted = wanted_and_urgent(own, fleet, rows[tick, 0], plan, 0, tick + 1)[0]
        resize(own, fleet, np.array([wanted]), (tick + 1) * own.interval_seconds)
    return cost, counts


@compiled
def wanted_and_urgent(
    conditions: Conditions, fleet: Fleet, row: Floats, plan: QueuePlan, index: int, tick: int
) -> tuple[int, int]:
    """The best count from this tick on, and the fewest with which no message is late just yet."""
    app, current, interval = conditions.apps[index], fleet.replicas[index], conditions.interval_seconds
    if tick == len(plan.room):
        return current, current
    ready, partitions = np.zeros(plan.lead_ticks, np.int64), app.partitions
    for ready_at in fleet.ready_at[index, : fleet.placed[index]]:
        ready[max(round(ready_at / interval) - tick, 0) :] += 1
    # Partitions are read unevenly, and the age shows how far the slowest has got.
    reached = max(tick - row[record.OLDEST_AGE] / interval, 0.0)
    before = min(int(reached), tick - 1)
    slowest = plan.arrived[before] + (reached - before) * (plan.arrived[before + 1] - plan.arrived[before])
    taken = slowest if partitions else plan.arrived[tick] - row[record.WAITING]

    urgent = _fewest(plan, ready, partitions, taken, tick, _URGENT_TICKS)
    wanted = _fewest(plan, ready, partitions, taken, tick, plan.grow_ticks)
    if wanted < current:
        # A worker that is busy costs nothing extra, since its work has to be done some time.
        until = min(tick + plan.lead_ticks + 1, len(plan.room))
        work = row[record.WAITING] + plan.arrived[until] - plan.arrived[tick]
        busy = int(work / ((until - tick) * plan.speed[tick]))
        wanted = min(current, max(busy, _fewest(plan, ready, partitions, taken, tick, plan.keep_ticks)))
    wanted = min(wanted, max(plan.room[tick], urgent))
    while wanted > 1 and useful_workers(partitions, wanted - 1) == useful_workers(partitions, wanted):
        wanted -= 1
    return max(wanted, app.min_replicas), urgent


@compiled_in_place
def _fewest(plan: QueuePlan, ready: Ints, partitions: int, taken: float, tick: int, horizon: int) -> int:
    """The lowest count that keeps up with what is due. `ready` has the Ready workers until new ones could be."""
    arrived, due, speed = plan.arrived, plan.due, plan.speed
    low, high = 0, plan.most
    while low < high:
        count, done, keeps_up = (low + high) // 2, taken, True
        useful = useful_workers(partitions, count)
        for step in range(min(len(ready) + horizon, len(speed) - tick)):
            # Nothing can be done about what is late before a new worker could start.
            too_soon = step < len(ready) and count >= ready[step]
            workers = useful_workers(partitions, ready[step]) if too_soon else useful
            done = min(done + workers * speed[tick + step], arrived[tick + step + 1])
            if done < due[tick + step + 1] and not too_soon:
                keeps_up = False
                break
        low, high = (low, count) if keeps_up else (count + 1, high)
    return low
