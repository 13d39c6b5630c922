"""Keep part of an app's replicas when its traffic collapses, since it may come back all at once."""

import math
from collections import deque
from dataclasses import dataclass, field

from apportion_models.kinds.interface import AssessedApp

# A fall counts as a collapse when it happens within this many windows. A nightly decline takes far longer.
SUDDEN_WINDOWS = 3


@dataclass(slots=True)
class CollapseWatch:
    """Follows the traffic of one app that has a `collapseGuard`."""

    _recent: deque[tuple[float, float, int]] = field(default_factory=deque)
    """Time, arrivals per second and replicas."""
    _since: float | None = None

    def observe(self, assessed: AssessedApp, now: float, window_seconds: float) -> int:
        """Take in one tick. Returns the replicas to keep, or 0 when traffic has not collapsed."""
        guard, reading = assessed.app.spec.collapse_guard, assessed.app.reading
        if guard is None or reading is None or assessed.quality.problem:
            return 0
        rate, replicas = reading.arrivals_per_second, assessed.baseline_replicas
        if self._since is not None and now - self._since >= guard.seconds:
            self._recent.clear()  # This is the new normal.
        _, usual_rate, usual_replicas = max(self._recent, key=lambda seen: seen[1], default=(now, 0.0, 0))
        if usual_rate > 0 and rate <= usual_rate * (1 - guard.drop_percent / 100):
            self._since = now if self._since is None else self._since
            return min(math.ceil(usual_replicas * guard.keep_percent / 100), replicas)
        self._since = None
        self._recent.append((now, rate, replicas))
        while now - self._recent[0][0] > SUDDEN_WINDOWS * window_seconds:
            self._recent.popleft()
        return 0
