"""Which share of an app's traffic reaches each pod, and how fast that pod is."""

import math
from typing import NamedTuple

from apportion_loadgen.simulator.world.compiled import compiled
from apportion_models.arrays import Floats

# Its multiples spread evenly over 0 to 1, however few of them are taken.
_GOLDEN = (math.sqrt(5) - 1) / 2


class Balancing(NamedTuple):
    """How an app's traffic is spread, and what slows its pods."""

    imbalance: float
    kept_share: float
    """Of the connections, those that stay with their pod for another substep."""
    cold_weight: float
    cold_speed: float
    warmup_seconds: float
    contention: float


@compiled
def rebalance(balancing: Balancing, shares: Floats, ready_at: Floats, moment: float) -> int:
    """Connections that end, or whose pod has gone, move to the Ready pods by weight. Returns how many are Ready."""
    ready, weights, kept = 0, 0.0, 0.0
    for pod in range(len(shares)):
        if pod < len(ready_at) and ready_at[pod] <= moment:
            shares[pod] *= balancing.kept_share
            ready, weights, kept = (
                ready + 1,
                weights + _weight(balancing, pod, moment - ready_at[pod]),
                kept + shares[pod],
            )
        else:
            shares[pod] = 0
    for pod in range(len(ready_at)):
        if ready_at[pod] <= moment:
            shares[pod] += (1 - kept) * _weight(balancing, pod, moment - ready_at[pod]) / weights
    return ready


@compiled
def _weight(balancing: Balancing, pod: int, ready_seconds: float) -> float:
    place = 0.5 + pod * _GOLDEN
    weight = 1 + balancing.imbalance * (2 * (place - int(place)) - 1)
    return weight * balancing.cold_weight if ready_seconds < balancing.warmup_seconds else weight


@compiled
def slowed(balancing: Balancing, service_seconds: float, load_per_core: float, ready_seconds: float) -> float:
    """The mean service time at one pod, given that it may be cold or contended."""
    if ready_seconds < balancing.warmup_seconds:
        service_seconds /= balancing.cold_speed
    return service_seconds * (1 + balancing.contention * min(load_per_core * service_seconds, 1.0) ** 2)
