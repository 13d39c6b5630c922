"""A pod's steady-state latency at each utilisation, measured by running it request by request."""

from functools import cache

import numpy as np

from apportion_loadgen.simulator.world.queue import serve
from apportion_models.arrays import Floats

# Past the last of these a queue takes longer than an interval to settle, and the fluid backlog takes over.
UTILISATION_STEP = 0.01
UTILISATIONS = np.arange(98) * UTILISATION_STEP
# Logs of latency over mean service time.
LOG_START, LOG_STEP = -5.0, 0.04
LOG_LATENCIES = LOG_START + LOG_STEP * np.arange(300)
# Two more columns follow the shares.
MEAN_COLUMN, FAILED_COLUMN = len(LOG_LATENCIES), len(LOG_LATENCIES) + 1
_REQUESTS = 120_000


def no_table() -> Floats:
    """For an app that the fluid engine does not run."""
    return np.full((len(UTILISATIONS), FAILED_COLUMN + 1), np.nan)


@cache
def latency_table(workers: int, cv: float, timeout_services: float) -> Floats:
    """[utilisation, column]: the share of served requests within each latency, their mean, the share failed."""
    table = np.empty((len(UTILISATIONS), FAILED_COLUMN + 1))
    latencies = np.empty(_REQUESTS)
    for row, utilisation in enumerate(np.maximum(UTILISATIONS, 1e-3)):
        # The same draws at every utilisation keep the table smooth and rising.
        random = np.random.default_rng(0)
        served, failed, work = serve(
            random, np.zeros(workers), 0.0, np.inf, utilisation * workers, 1.0, cv, timeout_services, latencies
        )
        in_services = np.sort(latencies) * served / work
        table[row, :MEAN_COLUMN] = np.searchsorted(in_services, np.exp(LOG_LATENCIES), "right") / served
        table[row, MEAN_COLUMN:] = in_services.mean(), failed / (served + failed)
    return table
