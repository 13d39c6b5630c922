"""What happened in each interval. Both engines write it; policies see it only through their own lag."""

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_models.arrays import Floats

# Columns of an interval's row. Counts are of requests, and latency is of those served.
SERVED, FAILED, LATENCY_SUM, JUDGED_LATENCY, UTILISATION, READY_PODS, PLACED, REPLICAS, BUCKETS = range(9)
# A queue has these in place of buckets. All but the first are as of the interval's end, and SERVED counts what ended.
# Its JUDGED_LATENCY is the highest age that the oldest waiting message reached in the interval.
ARRIVED, WAITING, IN_FLIGHT, OLDEST_AGE, WORST_PARTITION, _QUEUE_COLUMNS = range(BUCKETS, BUCKETS + 6)
# Readiness, and so the load on each pod, is sampled this many times in an interval.
SUBSTEPS = 3


@compiled
def new_rows(conditions: Conditions, ticks: int, buckets: int) -> Floats:
    """[tick, app, column]. From BUCKETS on: the served requests within each of the histogram's edges."""
    columns = BUCKETS + buckets
    for app in conditions.apps:
        columns = max(columns, _QUEUE_COLUMNS * app.is_queue)
    return np.zeros((ticks, len(conditions.apps), columns))


@compiled_in_place
def newest_sample(conditions: Conditions, index: int, ticks_done: int) -> int:
    """How many intervals the newest scrape that a policy can see has covered."""
    app = conditions.apps[index]
    return int(max(ticks_done - app.lag_ticks, 0) // app.scrape_ticks * app.scrape_ticks)
