"""A simulated workload whose pods wait for rented nodes, as the operator's account of the pool would describe it."""

from dataclasses import replace

from apportion_models.arrays import Floats
from apportion_models.domain.observation import StuckPods, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.specs.pool import CapacityPoolSpec

_WAITING = Problem(Reason.WAITING_FOR_NODE, "Some of its pods wait for a rented node.")
_UNSCHEDULABLE = Problem(Reason.UNSCHEDULABLE, "Some of its pods get no node.")


def with_pending_pods(workload: Workload, waited_seconds: Floats, pool: CapacityPoolSpec) -> Workload:
    """`waited_seconds` has the age of each Pending pod. The operator cannot see whether a node is on its way."""
    patience, window = pool.node_patience_seconds, pool.prometheus.window_seconds
    hopeful = waited_seconds <= patience + 2 * window
    # A pod is on trial for one window, from the first tick that has no hope for it.
    given_up = int((waited_seconds > patience + 3 * window + pool.interval_seconds).sum())
    unplaced = int((~hopeful).sum())
    no_node_came = bool((hopeful & (waited_seconds > patience)).any())
    stuck = StuckPods(
        problem=_UNSCHEDULABLE if unplaced or no_node_came else _WAITING,
        pods=len(waited_seconds),
        placeable=workload.replicas - unplaced if unplaced else None,
        on_trial=unplaced > 0 and not given_up,
        no_node_came=no_node_came,
    )
    occupied = {
        name: (workload.replicas + workload.terminating - given_up) * amount for name, amount in workload.size.items()
    }
    return replace(workload, live=workload.replicas - len(waited_seconds), occupied=occupied, stuck=stuck)
