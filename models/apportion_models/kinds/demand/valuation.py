"""Value curves whose best count is the one that a HorizontalPodAutoscaler would choose."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.kinds.demand.reading import demand_reading
from apportion_models.kinds.interface import AssessedApp, ValueCurves, Valuer

# An HPA's default: it shrinks only to the most that it has needed in 5 minutes, which is this many of its passes.
STABILIZATION_TICKS = 20
# A replica that an HPA would run is worth at least this many times its price. So it is kept while the pool has room,
# and goes to any neighbour that has a real use for it.
LEAST_WORTH_IN_PRICES = 1.02


class DemandValuer(Valuer):
    """Each needed replica is worth an equal share of the app's range. One that was needed lately just pays its way."""

    def __init__(self) -> None:
        self._recent_needs: dict[str, deque[int]] = {}

    def appraise(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        # What was needed before a restart is not known, so it is taken to be what is running.
        self._recent_needs = {
            each.app.identity: self._recent_needs.get(each.app.identity)
            or deque([each.baseline_replicas], STABILIZATION_TICKS)
            for each in apps
        }
        needed, kept = np.array([self._needed_and_kept(each) for each in apps], dtype=float).T[:, :, None]
        worst = np.array([[sum(sla.worst_and_best[0] for sla in each.app.objectives)] for each in apps])
        ranges = np.array([[each.app.range_per_hour] for each in apps])
        counts, least = np.arange(width), LEAST_WORTH_IN_PRICES * prices_per_hour[:, None]
        share = np.maximum(ranges / np.maximum(needed, 1), least)
        serving = np.where(needed > 0, share * np.minimum(counts, needed), ranges)
        return ValueCurves.of(worst + serving + least * (np.clip(counts, needed, kept) - needed))

    def _needed_and_kept(self, assessed: AssessedApp) -> tuple[int, int]:
        app, current = assessed.app, assessed.baseline_replicas
        if (reading := demand_reading(app)) is None or assessed.quality.problem:
            return current, current
        needed, recent = reading.needed(current), self._recent_needs[app.identity]
        recent.append(needed)
        if app.spec.behavior and app.spec.behavior.scale_down:  # Its own rules bind instead, as a guard.
            return needed, needed
        return needed, max(needed, min(max(recent), current))
