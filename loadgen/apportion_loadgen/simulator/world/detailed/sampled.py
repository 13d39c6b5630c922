"""An interval of an app with too many requests to run: a sample of one pod at each load stands for them.

A sample is run request by request when a pod first meets that load, and is kept. A fresh one in each interval would
be either too slow or far noisier than the traffic that it stands for. Overload builds a backlog in each pod, and the
sample of a full pod takes over once that is as deep as it can get.
"""

import math
from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.detailed.balancer import Balancing, rebalance, slowed
from apportion_loadgen.simulator.world.detailed.draws import uniform
from apportion_loadgen.simulator.world.detailed.pod import DetailedPod, steady_run
from apportion_models.arrays import Floats, Ints

STRETCHES, STRETCH_REQUESTS = 48, 1000
_LOADS = np.concatenate((np.arange(55) * 0.02, np.array([1.1, 1.15, 1.2, 1.3, 1.5, 1.75, 2, 2.5, 3, 4])))
# A pod with a backlog serves as it does at this load, only later.
_BUSY_LOAD = 0.9
# Columns of a sample, as shares of its requests: those within each log of latency over service time, then three more.
_LOG_START, _LOG_STEP, _STEPS = -5.0, 0.06, 220
_SERVED, _FAILED, _LATENCY_SUM = range(_STEPS, _STEPS + 3)
# Pods that fare alike are one part of the interval. All but the first of its columns are means over its requests.
_REQUESTS, _LOAD, _SCALE_SECONDS, _WAIT_SECONDS, _KEY = range(5)
_BISECTIONS = 14


class SampledPods(NamedTuple):
    """The samples of an app, and the backlog of each of its pods."""

    requests: Floats
    service_seconds: float
    shares: Floats
    """[load, stretch, column]. The last stretch is the mean of the others."""
    measured: Ints
    backlog_seconds: Floats
    peak_seconds: Floats
    """The deepest that each backlog has been since it was last empty."""


def new_samples(requests: Floats, service_seconds: float, pods: int) -> SampledPods:
    shares: Floats = np.asarray(np.zeros((len(_LOADS), STRETCHES + 1, _LATENCY_SUM + 1), np.float32))
    counts = np.zeros(len(_LOADS), np.int64)
    return SampledPods(requests, service_seconds, shares, counts, np.zeros(pods), np.zeros(pods))


@compiled
def _measure(pod: DetailedPod, samples: SampledPods, level: int) -> None:
    service = samples.service_seconds
    latencies, counts = steady_run(pod, service, samples.requests, max(_LOADS[level], 1e-3), STRETCHES)
    first, whole = 0, np.zeros(_LATENCY_SUM + 1)
    for stretch in range(STRETCHES):
        found, last = np.zeros(_LATENCY_SUM + 1), first + int(counts[stretch, 0])
        for latency in latencies[first:last]:
            position = (math.log(max(latency / service, 1e-9)) - _LOG_START) / _LOG_STEP
            found[min(max(math.ceil(position), 0), _STEPS - 1)] += 1
        found[:_STEPS] = np.cumsum(found[:_STEPS])
        found[_SERVED], found[_FAILED] = counts[stretch, 0], counts[stretch, 1]
        found[_LATENCY_SUM] = latencies[first:last].sum() / service
        samples.shares[level, stretch] = found / max(counts[stretch].sum(), 1)
        first, whole = last, whole + found
    samples.shares[level, STRETCHES], samples.measured[level] = whole / counts.sum(), 1


@compiled
def _position(pod: DetailedPod, samples: SampledPods, load: float) -> float:
    """Where a load lies among the samples. Those on either side of it are run, if they have not been."""
    level = min(int(np.searchsorted(_LOADS, load, "right")) - 1, len(_LOADS) - 2)
    for side in (level, level + 1):
        if not samples.measured[side]:
            _measure(pod, samples, side)
    return float(level + min((load - _LOADS[level]) / (_LOADS[level + 1] - _LOADS[level]), 1 - 1e-9))


@compiled
def _read(shares: Floats, position: float, stretch: int, column: int) -> float:
    level = int(position)
    below = shares[level, stretch, column]
    return float(below + (position - level) * (shares[level + 1, stretch, column] - below))


@compiled
def _add(parts: Floats, used: int, requests: float, load: float, scale_seconds: float, wait_seconds: float) -> int:
    """Returns how many parts there are with this one."""
    key = round(50 * load) + 1e3 * round(20 * math.log(scale_seconds))
    if wait_seconds:
        key += 1e6 * round(1 + 10 * math.log1p(wait_seconds / scale_seconds))
    part = used - 1
    while part >= 0 and parts[part, _KEY] != key:
        part -= 1
    if part < 0:
        part, used = used, used + 1
        parts[part] = 0
    parts[part, _REQUESTS] += requests
    weight, parts[part, _KEY] = requests / parts[part, _REQUESTS], key
    for column, value in ((_LOAD, load), (_SCALE_SECONDS, scale_seconds), (_WAIT_SECONDS, wait_seconds)):
        parts[part, column] += weight * (value - parts[part, column])
    return used


@compiled
def advance(
    pod: DetailedPod,
    balancing: Balancing,
    samples: SampledPods,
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
    """As `full.advance`."""
    seconds, backlogs, table = interval_seconds / record.SUBSTEPS, samples.backlog_seconds, samples.shares
    parts, used, refused = np.empty((2 * record.SUBSTEPS * len(ready_at), _KEY + 1)), 0, 0.0
    busy_latency = _read(table, _position(pod, samples, _BUSY_LOAD), STRETCHES, _LATENCY_SUM)
    # The samples have their own chance in them, so the count of arrivals scales the counts and not the load.
    luck = fresh.sum() / (rate * interval_seconds) if rate else 1.0
    known_load, failed_share = -1.0, 0.0
    for substep in range(record.SUBSTEPS):
        moment = tick * interval_seconds + (substep + 0.5) * seconds
        ready = rebalance(balancing, shares, ready_at, moment)
        row[record.READY_PODS] += ready / record.SUBSTEPS
        retrying[0] = rate * seconds
        offered = retrying.sum()
        failed = 0.0 if ready else offered
        refused += failed
        for index in range(len(shares)):
            if not shares[index]:
                backlogs[index] = 0
                continue
            per_core = offered / seconds * shares[index] / pod.cores
            service = slowed(balancing, service_seconds, per_core, moment - ready_at[index])
            load, capacity, before = per_core * service, pod.cores / service, backlogs[index]
            changing_seconds = 0.0
            if load > 1 or before:
                deepest = pod.workers / capacity + min(pod.room / capacity, pod.timeout_seconds)
                deepest = max(deepest - busy_latency * service, 0.0)
                backlogs[index] = min(max(before + (load - 1) * seconds, 0.0), deepest)
                changing_seconds = min(abs(backlogs[index] - before) / max(abs(load - 1), 1e-9), seconds)
            if changing_seconds:
                # What ends now came when the backlog was another. Workers that share cores hold part of it.
                peak = max(samples.peak_seconds[index] if before else 0.0, backlogs[index])
                samples.peak_seconds[index] = peak
                behind = min((before + backlogs[index]) / 2 / max(load, 1e-9), peak)
                shared = min(behind, (pod.workers - pod.cores) / capacity)
                scale = service + shared / busy_latency
                used = _add(parts, used, capacity * changing_seconds, min(load, _BUSY_LOAD), scale, behind - shared)
            steady_seconds, within = seconds - changing_seconds, min(load, _LOADS[-1])
            requests, excess = within * capacity * steady_seconds, (load - within) * capacity * steady_seconds
            if requests > 0:
                used = _add(parts, used, requests, within, service, 0.0)
                if within != known_load:
                    known_load = within
                    failed_share = _read(table, _position(pod, samples, within), STRETCHES, _FAILED)
            failed, refused = failed + requests * failed_share + excess, refused + excess
            busy_seconds = changing_seconds + min(within * (1 - failed_share) * luck, 1.0) * steady_seconds
            row[record.UTILISATION] += busy_seconds / (interval_seconds * ready)
        retrying[1:] = retrying[:-1] * (failed / max(offered, 1e-12))

    for part in range(used):
        parts[part, _LOAD] = _position(pod, samples, parts[part, _LOAD])
    _summarise(table, parts[:used], refused, luck, stream, tick, edges, quantile, row)


@compiled
def _noisy(table: Floats, position: float, stretch: int, noise: float, column: int) -> float:
    mean = _read(table, position, STRETCHES, column)
    return mean + noise * (_read(table, position, stretch, column) - mean)


@compiled
def _within(table: Floats, parts: Floats, stretch: int, noise: float, seconds: float) -> float:
    total = 0.0
    for part in range(len(parts)):
        own = (seconds - parts[part, _WAIT_SECONDS]) / parts[part, _SCALE_SECONDS]
        step = min((math.log(own) - _LOG_START) / _LOG_STEP, _STEPS - 1.0) if own > 0 else -1.0
        if step >= 0:
            below = _noisy(table, parts[part, _LOAD], stretch, noise, int(step))
            above = _noisy(table, parts[part, _LOAD], stretch, noise, int(step) + 1)
            total += parts[part, _REQUESTS] * (below + (step - int(step)) * (above - below))
    return total


@compiled
def _summarise(
    table: Floats,
    parts: Floats,
    refused: float,
    luck: float,
    stream: int,
    tick: int,
    edges: Floats,
    quantile: float,
    row: Floats,
) -> None:
    """The interval strays from the samples' mean as one of their stretches does, but only as far as its size allows."""
    stretch = int(uniform(stream, 2 * tick) * STRETCHES)
    noise = math.sqrt(STRETCH_REQUESTS / max(parts[:, _REQUESTS].sum(), STRETCH_REQUESTS))
    served, failed, latency_sum, slowest = 0.0, refused, 0.0, 0.0
    for part in range(len(parts)):
        requests, position, scale, wait = parts[part, :_KEY]
        share = _noisy(table, position, stretch, noise, _SERVED)
        served += requests * share
        failed += requests * _noisy(table, position, stretch, noise, _FAILED)
        latency_sum += requests * (scale * _noisy(table, position, stretch, noise, _LATENCY_SUM) + wait * share)
        slowest = max(slowest, wait + scale * math.exp(_LOG_START + _LOG_STEP * _STEPS))
    row[record.FAILED] = math.floor(failed * luck + uniform(stream, 2 * tick + 1))
    row[record.SERVED] = max(np.rint((served + failed) * luck) - row[record.FAILED], 0.0) if served else 0.0
    counted = row[record.SERVED] / max(served, 1e-12)
    row[record.LATENCY_SUM] = latency_sum * counted
    for bucket, edge in enumerate(edges):
        row[record.BUCKETS + bucket] = np.rint(_within(table, parts, stretch, noise, edge) * counted)
    rank = quantile * (served + failed)
    if not rank:
        row[record.JUDGED_LATENCY] = latency_sum / max(served, 1e-12)
    elif rank > served:
        row[record.JUDGED_LATENCY] = np.inf
    else:
        low, high = slowest * math.exp(-_LOG_STEP * _STEPS - 3), slowest
        for _ in range(_BISECTIONS):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if _within(table, parts, stretch, noise, middle) < rank else (low, middle)
        row[record.JUDGED_LATENCY] = math.sqrt(low * high)
