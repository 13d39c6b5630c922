"""Turn one interval's latencies into vLLM's histograms, and into the true figure under each objective."""

import math

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.simulator.world.tokens.state import Servers
from apportion_models.arrays import Floats

# Searching the edges for each sample would take longer than the engine does. So a sample's exponent and first bits
# lead to a cell, which is too narrow to hold two edges.
_DROPPED_BITS = 48
_LOWEST_CELL, _HIGHEST_CELL = (np.array([2.0**-11, 2.0**14]).view(np.int64) >> _DROPPED_BITS).tolist()
_CELL_STARTS = (np.arange(_LOWEST_CELL, _HIGHEST_CELL + 1) << _DROPPED_BITS).view(np.float64)
_BUCKET_OF_CELL = np.array([np.searchsorted(edges, _CELL_STARTS) for edges in columns.EDGES], np.uint8)
UPPER_EDGES = np.array([[*edges, *[np.inf] * (columns.MOST_EDGES + 1 - len(edges))] for edges in columns.EDGES])


@compiled
def summarise(servers: Servers, index: int, row: Floats) -> None:
    for signal in range(len(servers.samples)):
        _fill_histogram(servers, signal, histogram_in(row, signal))
    first_token = histogram_in(row, columns.FIRST_TOKEN)
    row[record.SERVED], row[record.LATENCY_SUM] = first_token[columns.COUNT], first_token[columns.SUM]
    row[columns.GENERATED_TOKENS] = row[record.SERVED] + histogram_in(row, columns.BETWEEN_TOKENS)[columns.COUNT]
    for place in range(servers.engines[index]["objectives"]):
        row[columns.JUDGED + place] = _judged(
            servers, servers.signals[index, place], servers.quantiles[index, place], row
        )
    row[record.JUDGED_LATENCY] = row[columns.JUDGED]


@compiled
def histogram_in(row: Floats, signal: int) -> Floats:
    start = columns.HISTOGRAMS + signal * columns.HISTOGRAM_WIDTH
    return row[start : start + columns.HISTOGRAM_WIDTH]


@compiled
def _fill_histogram(servers: Servers, signal: int, histogram: Floats) -> None:
    seconds, counts, total = servers.latencies[signal, : servers.samples[signal]], np.zeros(columns.MOST_EDGES + 1), 0.0
    for sample, bits in enumerate(seconds.view(np.int64)):
        bucket = _BUCKET_OF_CELL[signal, min(max(bits >> _DROPPED_BITS, _LOWEST_CELL), _HIGHEST_CELL) - _LOWEST_CELL]
        weight = servers.gaps[sample] if signal == columns.BETWEEN_TOKENS else 1.0
        counts[bucket + (seconds[sample] > UPPER_EDGES[signal, bucket])] += weight
        total += weight * seconds[sample]
    within = 0.0
    for bucket in range(columns.MOST_EDGES):
        within += counts[bucket]
        histogram[columns.WITHIN + bucket] = within
    histogram[columns.COUNT], histogram[columns.SUM] = within + counts[-1], total


@compiled
def _judged(servers: Servers, signal: int, quantile: float, row: Floats) -> float:
    """A request that failed is the slowest, except between tokens, of which it had none."""
    histogram, seconds = histogram_in(row, signal), servers.latencies[signal, : servers.samples[signal]]
    count = histogram[columns.COUNT]
    rank = math.ceil(quantile * (count + (0 if signal == columns.BETWEEN_TOKENS else row[record.FAILED])))
    if rank == 0:
        return float(histogram[columns.SUM] / max(count, 1))
    if rank > count:
        return math.inf
    # Only the samples in that rank's bucket need sorting.
    bucket = np.searchsorted(histogram[columns.WITHIN :], rank)
    low, below = (UPPER_EDGES[signal, bucket - 1], histogram[columns.WITHIN + bucket - 1]) if bucket else (-1.0, 0.0)
    inside, found = np.empty(len(seconds) + 1, np.int64), 0
    for sample, own in enumerate(seconds):
        inside[found] = sample
        found += (low < own) & (own <= UPPER_EDGES[signal, bucket])
    inside = inside[:found]
    if signal != columns.BETWEEN_TOKENS:
        return float(np.partition(seconds[inside], int(rank - below) - 1)[int(rank - below) - 1])
    rising = inside[np.argsort(seconds[inside])]
    return float(seconds[rising[np.searchsorted(np.cumsum(servers.gaps[rising]), rank - below)]])
