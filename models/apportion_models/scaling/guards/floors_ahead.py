"""A Job cannot be stopped, so it must not start on room that a schedule's floor will need before it ends."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from apportion_models.allocation.tiers import most_capacity
from apportion_models.domain.observation import App
from apportion_models.scaling.guards.schedules import limits_at
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources

# Run times are rounded up in steps of this ratio, so that few are ever worked out.
STEP_RATIO = 1.1
MAX_SECONDS_AHEAD = 86_400


class FloorsAhead:
    """Says how much Jobs may hold for a given time from one tick."""

    def __init__(self, apps: Sequence[App], pool: CapacityPoolSpec, capacity: Resources, now: float) -> None:
        self._apps, self._pool, self._capacity, self._now = apps, pool, capacity, now
        self._scheduled = [app for app in apps if app.scheduled and _is_active(app)]
        self._known: dict[int, Resources] = {}

    def __call__(self, seconds: float) -> Resources:
        """It names no resource if no higher floor begins in that time."""
        if not self._scheduled:
            return {}
        step = math.ceil(math.log(min(max(seconds, 1), MAX_SECONDS_AHEAD), STEP_RATIO))
        if step not in self._known:
            self._known[step] = self._left_by_floors(STEP_RATIO**step)
        return self._known[step]

    def _left_by_floors(self, seconds: float) -> Resources:
        floors = {app.key: limits_at(app, self._now, seconds).fewest for app in self._scheduled}
        rising = {name for app in self._scheduled if floors[app.key] > app.min_replicas for name in app.workload.size}
        if not rising:
            return {}
        taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for app in self._apps:
            count = max(floors.get(app.key, 0), app.min_replicas) if _is_active(app) else app.workload.replicas
            own, caps = taken[app.namespace], app.tenant.max_resources or {}
            for name, size in app.workload.size.items():
                own[name] = min(own[name] + count * size, caps.get(name, own[name] + count * size))
        most = most_capacity(self._pool, self._capacity)
        return {name: most[name] - sum(own[name] for own in taken.values()) for name in most if name in rising}


def _is_active(app: App) -> bool:
    return app.spec.mode == "Active" and not app.paused and app.pinned_replicas is None
