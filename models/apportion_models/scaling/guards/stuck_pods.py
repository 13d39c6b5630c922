"""Replicas that get no node or never turn Ready earn nothing, so the share that they cannot use goes to others."""

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.observation import Workload
from apportion_models.scaling.guards.bounds import Bounds
from apportion_models.scaling.guards.budget import Budget, replicas_within

# An app keeps this many pods that do not turn Ready, to see when they do. One alone may just be unlucky.
TRIAL_PODS = 2
# Hysteresis defends only running replicas, so those that are stuck stay while the need is within this share of them.
STEADY_SHARE = 0.1


def serving_replicas(workload: Workload, counts: Ints) -> Ints:
    """How many replicas would serve at each of these counts."""
    if (stuck := workload.stuck) is None:
        return counts
    still_there = np.clip(counts - (workload.replicas - stuck.idle_first), 0, stuck.idle_first)
    return np.asarray(np.maximum(counts - stuck.idle - still_there, 0))


def holding(bounds: Bounds, counts: Ints) -> Ints:
    """The part of each count that would hold room."""
    counts = counts.copy()
    for row, stuck in bounds.stuck.items():
        if stuck.placeable is not None:
            counts[row] = min(counts[row], stuck.placeable)
    return counts


def ceilings(bounds: Bounds) -> Ints:
    """The most replicas that a neighbour may be made to give way to."""
    most = holding(bounds, bounds.maximum)
    for row, stuck in bounds.stuck.items():
        if stuck.useful is not None:
            most[row] = min(most[row], stuck.useful)
    return most


def with_stuck_replicas(
    bounds: Bounds, budget: Budget, moving: Flags, counts: Ints, wanted: Ints, floors: Ints, left: Floats
) -> Ints:
    """Add the replicas beyond an app's ceiling, from what nobody else wants, which is `left` of each column.

    They show that the fault lasts, they start by themselves when it ends, and a node autoscaler may answer them.
    """
    counts, left, most = counts.copy(), left.copy(), ceilings(bounds)
    for row, stuck in bounds.stuck.items():
        if not moving[row] or (stuck.placeable is None and stuck.useful is None):
            continue
        share, current, size = int(counts[row]), int(bounds.current[row]), budget.sizes[row]
        count = max(share, min(floors[row], current))
        if share >= most[row] and wanted[row] > most[row]:
            goal = min(wanted[row] + TRIAL_PODS * (stuck.useful is not None), bounds.maximum[row])
            if abs(goal - current) <= max(STEADY_SHARE * current, 1) and floors[row] <= current <= bounds.maximum[row]:
                goal = current
            # A pod with no node takes nothing from the pool, but it does count against its namespace.
            free_of_charge = 0 if stuck.placeable is None else current - share if stuck.on_trial else 1
            own = slice(budget.pool_columns, None)
            more = max(
                replicas_within(left, size, goal - share),
                replicas_within(left[own], size[own], min(free_of_charge, min(goal, current) - share)),
            )
            count = max(count, share + more)
        counts[row] = count
        left -= (count - share) * size
    return counts
