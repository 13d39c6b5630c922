"""One pod, request by request: a first-come queue in front of its workers. Both engines rest on this."""

import math

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled
from apportion_models.arrays import Floats


@compiled
def serve(
    random: np.random.Generator,
    free_at: Floats,
    start: float,
    end: float,
    rate: float,
    service_seconds: float,
    cv: float,
    timeout_seconds: float,
    latencies: Floats,
) -> tuple[int, int, float]:
    """Poisson arrivals from `start` to `end`. Fills `latencies`; returns the served, the failed and the work."""
    sigma = math.sqrt(math.log1p(cv * cv))
    served, failed, work = 0, 0, 0.0
    arrival = start + random.exponential(1 / rate) if rate > 0 else end
    while arrival < end and served < len(latencies):
        worker = free_at.argmin()
        wait = max(free_at[worker] - arrival, 0.0)
        if wait > timeout_seconds:
            failed += 1
        else:
            needed = service_seconds * math.exp(sigma * random.standard_normal() - sigma * sigma / 2)
            free_at[worker] = arrival + wait + needed
            latencies[served] = wait + needed
            served, work = served + 1, work + needed
        arrival += random.exponential(1 / rate)
    return served, failed, work
