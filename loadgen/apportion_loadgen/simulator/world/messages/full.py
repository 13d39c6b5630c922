"""A queue, message by message. It is the reference for the fluid one.

A backlog can hold millions of messages, so only the oldest of each partition exists. The next one's arrival and size
follow from its place in its partition, and so they are the same under every policy.
"""

import math
from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions, own_random
from apportion_loadgen.simulator.world.detailed.draws import request_sizes, uniform
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_loadgen.simulator.world.messages.group import members_at
from apportion_models.arrays import Floats, Ints

_PARTITION = np.dtype(
    [
        ("stream", np.int64),
        ("taken", np.int64),
        ("arrived", np.int64),
        # When the next message to be taken arrives, in which interval, and how many follow it in that interval.
        ("head_at", np.float64),
        ("head_tick", np.int64),
        ("followers", np.int64),
        ("busy_until", np.float64),
    ]
)


class MessageQueue(NamedTuple):
    """One queue in the course of a run. A queue without partitions has one, which all workers read."""

    arrivals: Ints
    """[tick, partition]"""
    partitions: np.ndarray
    """One `_PARTITION` each."""
    sizes: Floats
    """Equally likely task times, with a mean of 1."""
    free_at: Floats
    """For each pod in turn, when each of its places for a message is next free."""
    ending: Ints
    """[tick]: how many messages end in it, of those that have been taken so far."""


def new_queue(app: SimulatedApp, conditions: Conditions, index: int, seed: int) -> MessageQueue:
    own, random = conditions.apps[index], own_random(app, seed, 3)
    count = max(own.partitions, 1)
    arrivals = random.multinomial(np.diff(conditions.arrived[:, index]).astype(np.int64), np.full(count, 1 / count))
    partitions = np.zeros(count, _PARTITION)
    partitions["stream"], partitions["head_tick"] = random.integers(2**62, size=count), -1
    for partition in range(count):
        _next_message(arrivals, partitions, partition, conditions.interval_seconds)
    free_at, ending = np.zeros(own.max_replicas * own.workers), np.zeros(len(arrivals) + 1, np.int64)
    return MessageQueue(arrivals, partitions, request_sizes(own.service_cv, ()), free_at, ending)


@compiled
def advance(conditions: Conditions, fleet: Fleet, queue: MessageQueue, index: int, tick: int, rows: Floats) -> None:
    app, interval, row = conditions.apps[index], conditions.interval_seconds, rows[tick, index]
    moment, end, pods = tick * interval, (tick + 1) * interval, fleet.placed[index]
    free_at = queue.free_at.reshape(-1, app.workers)
    for pod in range(pods):
        if fleet.busy_until[index, pod] <= moment:
            free_at[pod] = np.minimum(free_at[pod], moment)  # The place may have been another pod's.
    members, places = np.empty(pods, np.int64), np.empty(pods * app.workers, np.int64)
    task_seconds, longest_wait = conditions.service_seconds[tick, index], 0.0
    while moment < end:
        ready, joined, until = members_at(fleet.ready_at[index, :pods], moment, end, members)
        row[record.READY_PODS] += ready * (until - moment) / interval
        start = max(moment, max(joined, fleet.left_at[index]) + app.rebalance_seconds)
        # Partitions are dealt out in turn, and workers beyond their number get none.
        teams, team_size = (min(ready, app.partitions), 1) if app.partitions else (min(ready, 1), ready)
        for team in range(teams if start < until else 0):
            team_places = places[: team_size * app.workers]
            for place in range(len(team_places)):
                team_places[place] = members[team + place // app.workers] * app.workers + place % app.workers
            wait = _work(queue, team_places, team, teams, start, until, task_seconds, interval)
            longest_wait = max(longest_wait, wait)
        moment = until
    for pod in range(pods):
        fleet.busy_until[index, pod] = free_at[pod].max()
    row[record.PLACED], row[record.REPLICAS] = pods, fleet.replicas[index]
    _summarise(queue, tick, end, longest_wait, rows[:, index])


@compiled_in_place
def _work(
    queue: MessageQueue,
    places: Ints,
    first: int,
    stride: int,
    start: float,
    until: float,
    task_seconds: float,
    interval: float,
) -> float:
    """Whichever of `places` is free first takes the oldest message of its partitions. Returns the longest wait."""
    arrivals, partitions, sizes, free_at, ending = queue
    for place in range(len(places) // 2, -1, -1):
        _sink(places, free_at, place)
    longest_wait = 0.0
    while True:
        oldest = first
        for other in range(first + stride, len(partitions), stride):
            if partitions[other]["head_at"] < partitions[oldest]["head_at"]:
                oldest = other
        partition = partitions[oldest]
        taken_at = max(free_at[places[0]], partition["head_at"], start)
        if taken_at >= until:
            return longest_wait
        longest_wait = max(longest_wait, taken_at - partition["head_at"])
        size = sizes[int(uniform(partition["stream"], 2 * partition["taken"] + 1) * len(sizes))]
        done_at = free_at[places[0]] = taken_at + size * task_seconds
        ending[int(min(done_at / interval, len(ending) - 1))] += 1
        partition["busy_until"] = max(partition["busy_until"], done_at)
        partition["taken"] += 1
        _sink(places, free_at, 0)
        _next_message(arrivals, partitions, oldest, interval)


@compiled_in_place
def _sink(places: Ints, free_at: Floats, at: int) -> None:
    """`places` is a heap, with the one that is free first on top."""
    place = places[at]
    while 2 * at + 1 < len(places):
        child = 2 * at + 1
        if child + 1 < len(places) and free_at[places[child + 1]] < free_at[places[child]]:
            child += 1
        if free_at[places[child]] >= free_at[place]:
            break
        places[at], at = places[child], child
    places[at] = place


@compiled_in_place
def _next_message(arrivals: Ints, partitions: np.ndarray, index: int, interval: float) -> None:
    partition = partitions[index]
    while partition["followers"] == 0 and partition["head_tick"] + 1 < len(arrivals):
        partition["head_tick"] += 1
        partition["followers"] = arrivals[partition["head_tick"], index]
        partition["head_at"] = partition["head_tick"] * interval
    if partition["followers"] == 0:
        partition["head_at"] = np.inf
    else:
        # Given their number, Poisson arrivals are uniform over what is left of the interval. This draws the earliest.
        end, draw = (partition["head_tick"] + 1) * interval, uniform(partition["stream"], 2 * partition["taken"])
        partition["head_at"] = end - (end - partition["head_at"]) * math.exp(math.log(draw) / partition["followers"])
        partition["followers"] -= 1


@compiled
def _summarise(queue: MessageQueue, tick: int, end: float, longest_wait: float, rows: Floats) -> None:
    """`rows` is [tick, column] of this queue."""
    row = rows[tick]
    for index in range(len(queue.partitions)):
        partition = queue.partitions[index]
        partition["arrived"] += queue.arrivals[tick, index]
        waiting = partition["arrived"] - partition["taken"]
        row[record.ARRIVED] += queue.arrivals[tick, index]
        row[record.WAITING] += waiting
        row[record.WORST_PARTITION] = max(row[record.WORST_PARTITION], waiting + (partition["busy_until"] >= end))
        row[record.OLDEST_AGE] = max(row[record.OLDEST_AGE], end - partition["head_at"])
    unfinished = rows[tick - 1, record.WAITING] + rows[tick - 1, record.IN_FLIGHT] if tick else 0.0
    row[record.SERVED] = queue.ending[tick]
    row[record.IN_FLIGHT] = unfinished + row[record.ARRIVED] - row[record.SERVED] - row[record.WAITING]
    row[record.JUDGED_LATENCY] = max(longest_wait, row[record.OLDEST_AGE])
