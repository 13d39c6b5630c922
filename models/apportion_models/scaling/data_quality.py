"""Judge how far an app's data can be trusted. `guards/bounds.py` acts on the verdict."""

import math

from apportion_models.domain.observation import App, DataQuality
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import UNSETTLED_WINDOWS, Timing
from apportion_models.kinds.interface import TrustRule, WorkKind

# Ticks further apart than this many intervals leave a gap: what happened in between is unknown.
GAP_INTERVALS = 3
_SETTLED = DataQuality(settled=True)


class DataQualityWatch:
    """Follows one app's data from tick to tick. It applies the rules of every kind, and then its kind's own."""

    __slots__ = ("_complete_since", "_kind", "_last_tick", "_rule", "_timing", "recent_ready")

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._kind, self._rule = "", TrustRule()
        self._complete_since, self._last_tick = math.inf, -math.inf
        self.recent_ready: tuple[int, ...] = ()
        """The number of Ready pods in each tick that the readings may still show, oldest first."""

    def assess(self, app: App, kind: WorkKind, now: float) -> DataQuality:
        """Take in one tick."""
        timing = self._timing
        if not 0 <= now - self._last_tick <= GAP_INTERVALS * timing.interval_seconds:
            self._complete_since, self.recent_ready = math.inf, ()
        self._last_tick = now
        self.recent_ready = (*self.recent_ready, app.workload.ready)
        if len(self.recent_ready) > UNSETTLED_WINDOWS * timing.ticks_per_window + 1:
            self.recent_ready = self.recent_ready[1:]
        if kind.name != self._kind:
            self._kind, self._rule = kind.name, kind.new_trust_rule(timing)

        problem, partial = app.problem, None
        if problem is None and app.reading is not None:
            if flaw := app.reading.flaw():
                problem = Problem(Reason.INVALID_DATA, f"The metrics cannot be right: {flaw}.")
            else:
                partial = self._rule.assess(app)
        self._complete_since = math.inf if problem or partial else min(self._complete_since, now)
        return _SETTLED if now - self._complete_since >= timing.window_seconds else DataQuality(problem, partial)
