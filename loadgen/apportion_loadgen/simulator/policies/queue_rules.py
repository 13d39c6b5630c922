"""How queue workers are scaled today: by KEDA's backlog over a threshold, or by Flink's rate plus catch-up."""

import math

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_models.arrays import Floats

# Columns of one queue's settings.
(
    # 1 for Flink's rule, and 0 for KEDA's.
    BY_RATE,
    # Flink's catch-up time. For KEDA it is the threshold, as the time that a replica takes for so many messages.
    BACKLOG_SECONDS,
    # Flink's target. Its restart time only multiplies the rate too, so this stands for both.
    UTILISATION,
    # Flink averages the rate over this long.
    RATE_TICKS,
    # The count stays while it is within this share of what is needed.
    TOLERANCE,
    # The last replica goes once the queue has been idle for this long.
    COOLDOWN_TICKS,
    # 1 if the count is rounded up until the worker with the most partitions can keep up.
    EVEN_SHARES,
    SETTINGS,
) = range(8)


@compiled
def useful_workers(partitions: int, workers: int) -> float:
    """How fast the slowest partition is read, as if all were read so. It is the one whose worker has the most."""
    return partitions / math.ceil(partitions / workers) if partitions and workers else float(workers)


@compiled_in_place
def queue_proposal(conditions: Conditions, settings: Floats, row: Floats, index: int, end: int, replicas: int) -> int:
    """`row` is the newest sample, which covers `end` intervals. Like KEDA, this counts the messages in flight."""
    app, interval = conditions.apps[index], conditions.interval_seconds
    unfinished = row[record.WAITING] + row[record.IN_FLIGHT]
    if settings[BY_RATE]:
        start = max(end - max(int(settings[RATE_TICKS]), app.scrape_ticks), 0)
        rate = (conditions.arrived[end, index] - conditions.arrived[start, index]) / ((end - start) * interval)
        # Flink measures a worker's rate over the time for which it is busy, so it knows the true one.
        task_seconds = conditions.service_seconds[end - 1, index]
        per_second = rate / settings[UTILISATION] + row[record.WAITING] / settings[BACKLOG_SECONDS]
    else:
        task_seconds, per_second = app.service_seconds, unfinished / settings[BACKLOG_SECONDS]
    needed = max(per_second * task_seconds / app.workers, 1.0)
    if app.partitions:
        needed = min(needed, app.partitions)
        if settings[EVEN_SHARES]:
            needed = math.ceil(app.partitions / (app.partitions // needed))
    return replicas if replicas and abs(needed / replicas - 1) <= settings[TOLERANCE] else math.ceil(needed)


@compiled_in_place
def is_active(row: Floats) -> bool:
    return bool(row[record.WAITING] + row[record.IN_FLIGHT] + row[record.ARRIVED] > 0)


def described(conditions: Conditions, settings: Floats) -> dict[str, Floats]:
    """[app] for each name, with 0 where a setting does not apply."""
    apps, interval = conditions.apps, conditions.interval_seconds
    by_rate, by_backlog = apps.is_queue & (settings[:, BY_RATE] > 0), apps.is_queue & (settings[:, BY_RATE] == 0)
    return {
        "backlogThreshold": by_backlog * settings[:, BACKLOG_SECONDS] * apps.workers / apps.service_seconds,
        "catchUpSeconds": by_rate * settings[:, BACKLOG_SECONDS],
        "utilisationTarget": by_rate * settings[:, UTILISATION],
        "rateWindowSeconds": by_rate * settings[:, RATE_TICKS] * interval,
        "tolerance": apps.is_queue * settings[:, TOLERANCE],
        "cooldownSeconds": apps.is_queue * settings[:, COOLDOWN_TICKS] * interval,
        "evenShares": np.where(apps.partitions, settings[:, EVEN_SHARES], 0),
    }
