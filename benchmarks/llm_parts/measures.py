"""What the benchmark of model servers reports beside the simulator's own figures."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

# GPUs that one app gives up count as another's for this many intervals, and as given back within this long.
HANDOVER_TICKS, RETURN_SECONDS = 3, 1800


def handovers(gpus: np.ndarray, pool_gpus: int, interval_seconds: float) -> dict[str, int]:
    """`gpus` is [interval, app]. In a handover an app grows into room that was not free until another shrank."""
    changes, last, found, returned = np.diff(gpus, axis=0), {}, 0, 0
    for tick, taker in np.argwhere(changes > 0).tolist():
        before, after = gpus[max(tick + 1 - HANDOVER_TICKS, 0)], gpus[tick + 1]
        if np.maximum(before, after).sum() <= pool_gpus:
            continue
        for giver in np.flatnonzero(after < before).tolist():
            found += 1
            returned += (tick - last.pop((taker, giver), -np.inf)) * interval_seconds <= RETURN_SECONDS
            last[giver, taker] = tick
    return {"handovers": found, "handoversReversed": int(returned)}


def gpu_hours_at(violation_share: float, runs: Sequence[dict]) -> float | None:
    """The fewest with which a policy misses no more often: in one of its runs, or between two. None if it cannot.

    Violations fall about exponentially as GPUs are added, so the line between two runs is drawn in their logarithm.
    """
    points = sorted((np.log(max(run["violationShare"], 1e-6)), run["gpuHours"]) for run in runs)
    goal = np.log(max(violation_share, 1e-6))
    within = [hours for share, hours in points if share <= goal]
    between = [
        np.interp(goal, *zip(low, high, strict=True))
        for low, high in combinations(points, 2)
        if low[0] < goal < high[0]
    ]
    return round(float(min(within + between)), 1) if within else None
