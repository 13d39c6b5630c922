"""An interval of an app in which every request is run."""

import math
from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.detailed.balancer import Balancing, rebalance, slowed
from apportion_loadgen.simulator.world.detailed.draws import uniform
from apportion_loadgen.simulator.world.detailed.pod import (
    ARRIVAL,
    ATTEMPT,
    NOW,
    SERVING,
    SIZE,
    WAITING,
    DetailedPod,
    run_pod,
)
from apportion_models.arrays import Floats, Ints

# Draws are numbered, so that every policy meets the same requests, whatever is retried between them.
_DRAWS_PER_SUBSTEP = 1 << 32


class Pods(NamedTuple):
    """The requests in each of an app's pods."""

    state: Floats
    serving: Floats
    waiting: Floats


@compiled
def advance(
    pod: DetailedPod,
    balancing: Balancing,
    pods: Pods,
    sizes: Floats,
    stream: int,
    shares: Floats,
    retrying: Floats,
    edges: Floats,
    quantile: float,
    interval_seconds: float,
    tick: int,
    fresh: Ints,
    rate: float,
    service_seconds: float,
    ready_at: Floats,
    row: Floats,
) -> None:
    """`fresh` is the number of new requests in each substep. UTILISATION is left as the share of busy cores."""
    seconds, state = interval_seconds / record.SUBSTEPS, pods.state
    in_flight = state[:, SERVING].sum() + state[:, WAITING].sum()
    latencies, total = np.empty(int(in_flight + retrying.sum() + fresh.sum())), 0
    for substep in range(record.SUBSTEPS):
        start = tick * interval_seconds + substep * seconds
        moment, failures = start + seconds / 2, np.zeros(len(retrying))
        ready = rebalance(balancing, shares, ready_at, moment)
        row[record.READY_PODS] += ready / record.SUBSTEPS
        load = rate + retrying.sum() / seconds
        retrying[0] = fresh[substep]
        if not ready:
            failures += retrying
            retrying[:] = 0
        first_draw = (tick * record.SUBSTEPS + substep) * _DRAWS_PER_SUBSTEP
        requests, ends = _dealt(stream, first_draw, retrying, start, seconds, sizes, shares, len(ready_at))
        for index in range(len(shares)):
            first = ends[index - 1] if index else 0
            if first == ends[index] and not state[index, SERVING]:
                continue
            # A pod that has been removed finishes what it has, and is no longer measured.
            is_ready = index < len(ready_at) and ready_at[index] <= moment
            age = moment - ready_at[index] if is_ready else np.inf
            service = slowed(balancing, service_seconds, load * shares[index] / pod.cores, age)
            state[index, NOW] = start
            served, used = run_pod(
                pod,
                state[index],
                pods.serving[index],
                pods.waiting[index],
                requests[first : ends[index]],
                start + seconds,
                service,
                latencies[total:],
                failures,
            )
            total += served
            if is_ready:
                row[record.UTILISATION] += used / (pod.cores * interval_seconds * ready)
        row[record.FAILED] += failures.sum()
        retrying[0], retrying[1:] = 0, failures[:-1]
    _summarise(latencies[:total], edges, quantile, row)


@compiled
def _dealt(
    stream: int, draw: int, counts: Floats, start: float, seconds: float, sizes: Floats, shares: Floats, placed: int
) -> tuple[Floats, Ints]:
    """A substep's requests, pod by pod and then by arrival, and where each pod's end. `counts` is by attempt."""
    total, below = int(counts.sum()), np.cumsum(shares[:placed])
    drawn, targets, ends = np.empty((total, 3)), np.empty(total, np.int64), np.zeros(len(shares), np.int64)
    first = 0
    for attempt, count in enumerate(counts):
        # Exponential gaps, scaled to fill the substep, are uniform arrivals in order.
        elapsed, last = 0.0, first + int(count)
        for request in range(first, last):
            elapsed -= math.log(uniform(stream, draw))
            drawn[request, ARRIVAL], drawn[request, ATTEMPT] = elapsed, attempt
            drawn[request, SIZE] = sizes[int(uniform(stream, draw + 1) * len(sizes))]
            where = uniform(stream, draw + 2)
            target, share = int(where * placed), where * below[-1]
            while below[target] < share:
                target += 1
            while target and below[target - 1] >= share:
                target -= 1
            targets[request], draw = target, draw + 3
            ends[target] += 1
        scale, draw = seconds / (elapsed - math.log(uniform(stream, draw))), draw + 1
        for request in range(first, last):
            drawn[request, ARRIVAL] = start + drawn[request, ARRIVAL] * scale
        first = last
    places, requests = np.cumsum(ends) - ends, np.empty((total, 3))
    for request in np.argsort(drawn[:, ARRIVAL], kind="mergesort") if total > counts[0] else np.arange(total):
        place = places[targets[request]]
        for column in range(3):
            requests[place, column] = drawn[request, column]
        places[targets[request]] = place + 1
    return requests, places


@compiled
def _summarise(latencies: Floats, edges: Floats, quantile: float, row: Floats) -> None:
    served = len(latencies)
    row[record.SERVED], row[record.LATENCY_SUM] = served, latencies.sum()
    rank, lowest, faster = int(np.ceil(quantile * (served + row[record.FAILED]))), -np.inf, 0
    for bucket, edge in enumerate(edges):
        within = 0
        for request in range(served):
            within += latencies[request] <= edge
        row[record.BUCKETS + bucket] = within
        if within < rank:
            lowest, faster = edge, within
    if rank == 0:
        row[record.JUDGED_LATENCY] = row[record.LATENCY_SUM] / max(served, 1)
    elif rank > served:
        row[record.JUDGED_LATENCY] = np.inf
    else:
        # The buckets have already set most requests aside.
        row[record.JUDGED_LATENCY] = np.partition(latencies[latencies > lowest], rank - faster - 1)[rank - faster - 1]
