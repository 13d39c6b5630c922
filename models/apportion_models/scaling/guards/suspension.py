"""A pool's `suspend` stops every write."""

from apportion_models.scaling.decision import Decision, Limit


def suspended(decision: Decision) -> Decision:
    """A suspended pool is shared as usual, so that status shows what would happen, but no count is ours to set."""
    if not decision.controlled:
        return decision
    return decision._replace(controlled=False, granted=decision.current, limit=Limit.SUSPENDED)
