"""What happened in each interval. Both engines write it; policies see it only through their own lag."""

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_models.arrays import Floats

# Columns of an interval's row. Counts are of requests, and latency is of those served.
SERVED, FAILED, LATENCY_SUM, JUDGED_LATENCY, UTILISATION, READY_PODS, PLACED, REPLICAS, BUCKETS = range(9)
# Readiness, and so the load on each pod, is sampled this many times in an interval.
SUBSTEPS = 3


@compiled
def new_rows(conditions: Conditions, ticks: int, buckets: int) -> Floats:
    """[tick, app, column]. From BUCKETS on: the served requests within each of the histogram's edges."""
    return np.zeros((ticks, len(conditions.apps), BUCKETS + buckets))


@compiled
def newest_sample(conditions: Conditions, index: int, ticks_done: int) -> int:
    """How many intervals the newest scrape that a policy can see has covered."""
    app = conditions.apps[index]
    return int(max(ticks_done - app.lag_ticks, 0) // app.scrape_ticks * app.scrape_ticks)
