"""Jobs go on being released while a tick decides, so its grants are checked once more before they are written."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from apportion_models.allocation.nodes import PoolNodes
from apportion_models.arrays import widened
from apportion_models.scaling.decision import Limit, PoolDecision
from apportion_models.scaling.guards.budget import Budget
from apportion_models.units import Resources


def regrant(outcome: PoolDecision, jobs: Mapping[str, Resources], nodes: PoolNodes | None) -> PoolDecision:
    """Take back the growth that no longer fits beside `jobs`, which is what routed Jobs now hold, by namespace."""
    outcome = replace(outcome, jobs=jobs)
    decisions = outcome.decisions
    if not decisions:
        return outcome
    current, granted = np.array([d.current for d in decisions]), np.array([d.granted for d in decisions])
    floors = np.array([d.app.min_replicas for d in decisions])
    width = int(granted.max()) + 1
    values = np.concatenate([widened(d.net_values_per_hour[None, :width], width) for d in decisions])
    budget = Budget.of(outcome.capacity, [d.app for d in decisions], jobs, granted, nodes)
    fitting = budget.grant(current, granted, floors, values, np.zeros(len(budget.capacity))).tolist()
    kept = [
        decision._replace(granted=count, limit=Limit.AWAITING_RELEASE) if count < decision.granted else decision
        for decision, count in zip(decisions, fitting, strict=True)
    ]
    return replace(outcome, decisions=kept)
