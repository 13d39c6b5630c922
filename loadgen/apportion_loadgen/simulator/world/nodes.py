"""The node autoscaler. It knows nothing of policies or values: Pending pods call nodes, and idle nodes go."""

from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_models.arrays import Floats


class RentedNodes(NamedTuple):
    """The state of each of `Conditions.nodes`."""

    there_from: Floats
    """Infinite for a node that is neither there nor on its way."""
    last_needed: Floats


@compiled
def none_rented(conditions: Conditions) -> RentedNodes:
    return RentedNodes(np.full(len(conditions.nodes), np.inf), np.zeros(len(conditions.nodes)))


@compiled_in_place
def rented_at(conditions: Conditions, rented: RentedNodes, moment: float) -> tuple[int, float]:
    """The millicores of the rented nodes that are there, and their price per hour."""
    millicores, price_per_hour = 0, 0.0
    for index, node in enumerate(conditions.nodes):
        if rented.there_from[index] <= moment:
            millicores += node.millicores
            price_per_hour += node.price_per_hour
    return millicores, price_per_hour


@compiled_in_place
def autoscale(conditions: Conditions, rented: RentedNodes, requested_millicores: int, now: float) -> None:
    """Keep and call nodes for all pods, placed or Pending. The first tier's nodes are called first and go last."""
    lacking = requested_millicores - conditions.millicores
    for index, node in enumerate(conditions.nodes):
        if rented.there_from[index] > now:
            continue
        if lacking > 0:
            rented.last_needed[index] = now
            lacking -= node.millicores
        elif now - rented.last_needed[index] > conditions.node_idle_seconds:
            rented.there_from[index] = np.inf
    for index, node in enumerate(conditions.nodes):
        if now < rented.there_from[index] < np.inf:
            lacking -= node.millicores
    for start, end in conditions.node_outages:
        if start <= now < end:
            return
    for index, node in enumerate(conditions.nodes):
        if lacking > 0 and rented.there_from[index] == np.inf:
            rented.there_from[index] = rented.last_needed[index] = now + node.startup_seconds
            lacking -= node.millicores
