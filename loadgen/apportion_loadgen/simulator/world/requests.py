"""The request-level engine: every request goes through a pod's queue. It is the reference for the fluid one."""

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, contended_service_seconds, loads_per_pod, ready_by
from apportion_loadgen.simulator.world.queue import serve
from apportion_models.arrays import Floats


def new_scratch(conditions: Conditions) -> tuple[Floats, Floats]:
    """When each worker of each pod is next free, and room for one interval's latencies."""
    apps = conditions.apps
    most_requests = int(1.1 * (conditions.rate * ~apps.is_queue).max() * conditions.interval_seconds) + 1000
    return np.zeros((len(apps), apps.max_replicas.max(), apps.workers.max())), np.empty(most_requests)


@compiled
def advance(
    conditions: Conditions,
    fleet: Fleet,
    free_at: Floats,
    latencies: Floats,
    tick: int,
    rows: Floats,
    random: np.random.Generator,
) -> None:
    seconds = conditions.interval_seconds / record.SUBSTEPS
    for index, app in enumerate(conditions.apps):
        if app.detailed or app.is_queue:
            continue
        row, rate, total = rows[tick, index], conditions.rate[tick, index], 0
        row[record.PLACED], row[record.REPLICAS] = fleet.placed[index], fleet.replicas[index]
        for substep in range(record.SUBSTEPS):
            start = tick * conditions.interval_seconds + substep * seconds
            moment = start + seconds / 2
            ready, warm = ready_by(fleet, index, moment), ready_by(fleet, index, moment - app.warmup_seconds)
            row[record.READY_PODS] += ready / record.SUBSTEPS
            if ready == 0:
                row[record.FAILED] += random.poisson(rate * seconds)
                continue
            loads = loads_per_pod(conditions, index, rate, warm, ready - warm)
            for pod in range(fleet.placed[index]):
                workers = free_at[index, pod, : app.workers]
                if fleet.ready_at[index, pod] > moment:
                    workers[:] = 0  # The place may have been another pod's.
                    continue
                cold = fleet.ready_at[index, pod] > moment - app.warmup_seconds
                load = loads[1] if cold else loads[0]
                service = contended_service_seconds(conditions, tick, index, load, cold)
                owed = _work_owed(workers, start)
                served, failed, work = serve(
                    random,
                    workers,
                    start,
                    start + seconds,
                    load,
                    service,
                    app.service_cv,
                    app.timeout_seconds,
                    latencies[total:],
                )
                total += served
                row[record.FAILED] += failed
                done = owed + work - _work_owed(workers, start + seconds)
                row[record.UTILISATION] += done / (app.workers * seconds * ready * record.SUBSTEPS)
        _summarise(latencies[:total], conditions.edges[index], app.quantile, row)


@compiled
def _work_owed(free_at: Floats, moment: float) -> float:
    owed = 0.0
    for worker in free_at:
        owed += max(worker - moment, 0.0)
    return owed


@compiled
def _summarise(latencies: Floats, edges: Floats, quantile: float, row: Floats) -> None:
    served = len(latencies)
    row[record.SERVED], row[record.LATENCY_SUM] = served, latencies.sum()
    for bucket, edge in enumerate(edges):
        row[record.BUCKETS + bucket] = (latencies <= edge).sum()
    rank = int(np.ceil(quantile * (served + row[record.FAILED])))
    if rank == 0:
        row[record.JUDGED_LATENCY] = row[record.LATENCY_SUM] / max(served, 1)
    else:
        row[record.JUDGED_LATENCY] = np.partition(latencies, rank - 1)[rank - 1] if rank <= served else np.inf
