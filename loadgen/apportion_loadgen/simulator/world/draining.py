"""Workers that have been removed and still finish their messages, and the new pods that wait for their room."""

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_models.arrays import Floats, Ints

# An app has room for this many draining workers for each replica of the largest count.
DRAINING_PER_REPLICA = 8


@compiled
def note_leaver(ends: Floats, count: int, until: float) -> int:
    """Add one to an app's draining workers, and give their number. With no room left, the next to end ends now."""
    ends[count if count < len(ends) else ends.argmin()] = until
    return min(count + 1, len(ends))


@compiled_in_place
def forget_ended(ends: Floats, count: int, now: float) -> int:
    """Give the number of an app's workers that still drain, which come first in `ends`."""
    kept = 0
    for worker in range(count):
        if ends[worker] > now:
            ends[kept], kept = ends[worker], kept + 1
    return kept


@compiled_in_place
def next_release(ends: Floats, counts: Ints, sizes: Ints, moment: float) -> tuple[float, int]:
    """When draining workers next end, and the millicores that they give back. The same moment if none is left."""
    first, millicores = np.inf, 0
    for index in range(len(counts)):
        for end in ends[index, : counts[index]]:
            if moment < end <= first:
                first, millicores = end, sizes[index] + (millicores if end == first else 0)
    return (first if millicores else moment), millicores
