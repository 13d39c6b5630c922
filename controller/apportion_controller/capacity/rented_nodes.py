"""Tell a pool's rented nodes from its own, by what its nodes offered when renting began.

Rented nodes may match the pool's selector too. Were they taken for its own, cheap work would fill them and keep them,
and the pool would rent more on top.
"""

from collections import Counter

from apportion_controller.kube.objects import Custom
from apportion_models.allocation.tiers import most_capacity
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources, parse_resources


def _noted(pool: Custom[CapacityPoolSpec]) -> Resources:
    return parse_resources(pool.status.get("ownNodes", {}))


def rented_nodes(pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, allocatable: Counter[str]) -> dict[str, int]:
    """The part of what the selected nodes offer that the tiers have brought."""
    own = _noted(pool)
    most = most_capacity(spec, own)
    return {name: min(max(allocatable[name], amount), most[name]) - amount for name, amount in own.items()}


class OwnNodesNote:
    """Says what a pool's `status.ownNodes` should be."""

    def __init__(self) -> None:
        self._unused_since: float | None = None

    def after_tick(
        self,
        pool: Custom[CapacityPoolSpec],
        spec: CapacityPoolSpec,
        allocatable: Counter[str],
        outcome: PoolDecision,
        now: float,
    ) -> Resources:
        """It is empty once the rented nodes have gone, or the pool is edited while it rents nothing."""
        if any(outcome.rented.values()):
            self._unused_since = None
            return _noted(pool) or {name: allocatable[name] for name in outcome.capacity}
        self._unused_since = now if self._unused_since is None else self._unused_since
        may_still_come = now - self._unused_since < spec.node_patience_seconds
        edited = pool.status.get("observedGeneration") != pool.generation
        still_there = any(rented_nodes(pool, spec, allocatable).values()) and not edited
        return _noted(pool) if may_still_come or still_there else {}
