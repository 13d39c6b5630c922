"""Which nodes and sites are a pool's own."""

from collections.abc import Mapping

from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.nodes import Node
from apportion_controller.kube.objects import Custom
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.specs.pool import CapacityPoolSpec


def selected_nodes(spec: CapacityPoolSpec | None, nodes: Mapping[Key, Node]) -> dict[str, Node]:
    if spec is None or spec.node_selector is None:
        return {}
    return {name: node for (_, name), node in nodes.items() if spec.node_selector.matches(node.labels)}


def node_problem(cache: Cache, pool: Custom[CapacityPoolSpec]) -> Problem | None:
    if pool.spec is None or pool.spec.node_selector is None:
        return None
    nodes = cache.nodes.snapshot()
    if not (own := selected_nodes(pool.spec, nodes)) and not pool.spec.burst:
        return Problem(Reason.NO_NODES, f"No node matches the nodeSelector of CapacityPool {pool.name}.")
    for other in cache.pools.snapshot().values():
        # The older pool goes on, so that a mistake in a new one cannot stop it.
        older = (other.created, other.name) < (pool.created, pool.name)
        if older and (shared := own.keys() & selected_nodes(other.spec, nodes).keys()):
            return Problem(
                Reason.POOLS_OVERLAP,
                f"CapacityPool {pool.name} selects node {min(shared)}, which belongs to the older CapacityPool "
                f"{other.name}. Change a nodeSelector, so that no capacity is counted twice.",
            )
    return None


def sites_outside(cache: Cache, pool: str, spec: CapacityPoolSpec) -> set[str]:
    """The pool's sites that have nodes, and none that its nodeSelector picks."""
    if spec.node_selector is None:
        return set()
    nodes, outside = cache.nodes.snapshot(), set()
    own = selected_nodes(spec, nodes)
    for site in cache.sites.snapshot().values():
        if site.spec and site.pool == pool:
            labels = (site.spec.node_labels or {}).items()
            names = {name for (_, name), node in nodes.items() if labels <= node.labels.items()}
            if names and not names & own.keys():
                outside.add(site.name)
    return outside
