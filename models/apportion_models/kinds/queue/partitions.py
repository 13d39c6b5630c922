"""What partitions change. Each is read by one worker, so the worst one decides how late a topic is."""

import math

from apportion_models.kinds.queue.reading import QueueReading

# A backlog keeps all workers busy if the mean partition has this share of the worst one's.
EVEN_SHARE = 0.4
# Below this share, a few partitions hold the backlog. The others then get this factor on the workers that they need.
HOT_SHARE, BESIDE_HOT_FACTOR = 0.25, 1.5


def evenness(reading: QueueReading) -> float:
    """The mean partition's backlog as a share of the worst one's. It is 1 where that is not known."""
    if not (reading.partitions and reading.worst_partition_backlog and reading.backlog):
        return 1.0
    return min(reading.backlog / (reading.partitions * reading.worst_partition_backlog), 1.0)


def most_beside_hot_partitions(reading: QueueReading, load_workers: float, baseline: int) -> float:
    """A partition that lags alone can use one worker, however late it is. Infinite if the backlog is spread."""
    if not reading.partitions or (share := evenness(reading)) >= HOT_SHARE:
        return math.inf
    enough = math.ceil(BESIDE_HOT_FACTOR * load_workers + share * reading.partitions)
    # Every change is a rebalance, so a count that is about right stays.
    return baseline if baseline and abs(baseline - enough) <= 1 else enough


def fewest_as_quick(workers: int, partitions: int | None) -> int:
    """The fewest workers of which the busiest has no more partitions than with this many."""
    return math.ceil(partitions / math.ceil(partitions / workers)) if partitions and workers else workers
