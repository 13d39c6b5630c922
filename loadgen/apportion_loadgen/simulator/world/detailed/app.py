"""One app with `details`: its pods and callers, and what its metrics show beside its callers' requests."""

import math
from functools import partial

import numpy as np

from apportion_loadgen.simulator.details import DetailsSpec
from apportion_loadgen.simulator.scenario import PodSpec, Scenario
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import Conditions, own_random
from apportion_loadgen.simulator.world.detailed import full, sampled
from apportion_loadgen.simulator.world.detailed.balancer import Balancing
from apportion_loadgen.simulator.world.detailed.draws import request_sizes
from apportion_loadgen.simulator.world.detailed.pod import STATE_COLUMNS, DetailedPod, unit_requests
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_models.arrays import Floats

# An app with more requests than this in its average interval is sampled, if its pods settle within an interval.
MOST_REQUESTS_IN_FULL = 3000
_SETTLING_REQUESTS, _SETTLING_SERVICES = 100, 5
# As Linux's listen backlog.
MOST_WAITING = 4096
PROBE_SECONDS = 0.001


def pod_of(spec: PodSpec, details: DetailsSpec) -> DetailedPod:
    in_flight = details.max_in_flight or spec.workers + MOST_WAITING
    workers = min(spec.workers, in_flight)
    cores = min(workers, (details.limit_millicores or math.inf) / 1000)
    return DetailedPod(workers, float(cores), min(in_flight - workers, MOST_WAITING), spec.timeout_seconds)


def busy_millicores(spec: PodSpec, details: DetailsSpec) -> float:
    """What requests add to a pod's CPU use when they keep it fully busy."""
    cores = pod_of(spec, details).cores
    if details.limit_millicores:
        return 1000 * cores
    return (details.busy_millicores or spec.millicores) * cores / spec.workers


class DetailedApp:
    """Writes one app's rows, interval by interval."""

    def __init__(self, scenario: Scenario, conditions: Conditions, index: int, details: DetailsSpec, seed: int) -> None:
        app, interval, rate = scenario.apps[index], conditions.interval_seconds, conditions.rate[:, index]
        spec, most, random = app.workload.pod, app.spec.max_replicas, own_random(app, seed, 1)
        self._index, self._conditions, self._edges = index, conditions, conditions.edges[index]
        self._fresh = random.poisson(rate[:, None] * interval / record.SUBSTEPS, (len(rate), record.SUBSTEPS))
        self._probes = details.probes_per_second * interval
        self._cpu = details.idle_millicores / spec.millicores, busy_millicores(spec, details) / spec.millicores
        self._closed, self._open_seconds = np.zeros(len(rate), int), 0.0
        if lived := details.long_lived:
            opened = np.maximum(np.arange(len(rate)) - round(lived.seconds / interval), 0)
            self._closed, self._open_seconds = random.poisson(lived.share * rate[opened] * interval), lived.seconds

        pod, sizes = pod_of(spec, details), request_sizes(spec.service_cv, details.routes)
        balancing = Balancing(
            details.imbalance,
            math.exp(-interval / record.SUBSTEPS / details.sticky_seconds) if details.sticky_seconds else 0.0,
            spec.cold_speed if conditions.slow_start else 1.0,
            spec.cold_speed,
            spec.warmup_seconds,
            spec.contention,
        )
        stream, retrying = int(random.integers(2**63)), np.zeros(details.retries + 1)
        common = stream, np.zeros(most), retrying, self._edges, app.sla.quantile or 0.0, interval
        services = interval / spec.service_seconds
        settles = services >= _SETTLING_SERVICES and services * pod.cores >= _SETTLING_REQUESTS
        if settles and rate.mean() * interval > MOST_REQUESTS_IN_FULL:
            requests = unit_requests(random, sizes, (sampled.STRETCHES + 1) * sampled.STRETCH_REQUESTS)
            samples = sampled.new_samples(requests, spec.service_seconds, most)
            self._serve = partial(sampled.advance, pod, balancing, samples, *common)
        else:
            # No queue can hold more than come within a timeout, and most apps need far less memory for that.
            pod = pod._replace(room=min(pod.room, int(2 * rate.max() * len(retrying) * pod.timeout_seconds) + 50))
            pods = full.Pods(
                *(np.zeros((most, *shape)) for shape in ((STATE_COLUMNS,), (pod.workers, 2), (pod.room, 3)))
            )
            self._serve = partial(full.advance, pod, balancing, pods, sizes, *common)

    def advance(self, fleet: Fleet, tick: int, rows: Floats) -> None:
        index, conditions = self._index, self._conditions
        row, placed = rows[tick, index], fleet.placed[index]
        row[record.PLACED], row[record.REPLICAS] = placed, fleet.replicas[index]
        rate, service = conditions.rate[tick, index], conditions.service_seconds[tick, index]
        self._serve(tick, self._fresh[tick], rate, service, fleet.ready_at[index, :placed], row)
        probes = math.floor((tick + 1) * self._probes) - math.floor(tick * self._probes)
        _as_metrics_show(row, self._edges, probes, self._closed[tick], self._open_seconds, *self._cpu)


@compiled
def _as_metrics_show(
    row: Floats, edges: Floats, probes_per_pod: int, closed: int, open_seconds: float, idle_cpu: float, busy_cpu: float
) -> None:
    """Probes and long-lived connections are in the histogram, but no caller waits for them, so they are not judged."""
    row[record.UTILISATION] = idle_cpu + busy_cpu * row[record.UTILISATION]
    probes = np.rint(probes_per_pod * row[record.READY_PODS])
    row[record.SERVED] += probes + closed
    row[record.LATENCY_SUM] += probes * PROBE_SECONDS + closed * open_seconds
    for bucket, edge in enumerate(edges):
        row[record.BUCKETS + bucket] += probes * (edge >= PROBE_SECONDS) + closed * (edge >= open_seconds)
