"""A queue's past under KEDA's rule, simulated message by message, and its true future under the decider."""

import math
from collections import deque

import numpy as np

from apportion_models.backtest.history import PodHistory
from apportion_models.backtest.queue_history import QueueHistory
from apportion_models.domain.timing import timing_of
from support.world import World

STRIDE, KEDA_STABILIZATION_TICKS = 4, 20


def waves_and_bursts(hours, rate, burst):
    """For each tick, the rate and the messages that come at once. The last third of every two hours is silent."""
    minutes = np.arange(round(hours * 240)) / 4
    rates = rate * (1 + 0.6 * np.sin(minutes / 9)) * (minutes % 120 < 80)
    return list(zip(rates, burst * (minutes % 45 == 20), strict=True))


def under_keda(workers, load, threshold, seed=0, events=lambda tick: None):
    """`events` is called before each tick, to change the workers."""
    world, rows, readings = World(workers, seed=seed), [], []
    interval, proposals = world.pool.interval_seconds, deque(maxlen=KEDA_STABILIZATION_TICKS)
    for tick, (workers.rate, burst) in enumerate(load):
        events(tick)
        workers.burst(int(burst))
        workers.serve(world.now, interval, world.random)
        world.now += interval
        app = world._see(workers)
        rows.append((app.workload.replicas, app.workload.ready))
        readings.append(app.reading)
        proposals.append(math.ceil((workers.backlog + len(workers.ends)) / threshold))
        most = min(max(2 * workers.replicas, 4), workers.partitions or app.spec.max_replicas)
        workers.scale(min(max(proposals), most), world.now)
    pods = PodHistory(app, timing_of(world.pool), 0, *np.array(rows, dtype=float).T, STRIDE)
    return QueueHistory.of(pods, readings)


def under_apportion(workers, load, seed=0):
    """The replica-hours, and the minutes over the SLO."""
    world = World(workers, seed=seed)
    for workers.rate, burst in load:
        workers.burst(int(burst))
        world.tick()
    late = np.array(workers.waits[STRIDE - 1 :: STRIDE]) > workers.sla.middle_seconds
    return sum(decision.current for decision in workers.history) / 240, int(late.sum())
