"""How long pods have been waiting, by the operator's own clock."""

from collections.abc import Hashable

from apportion_models.scaling.steady_time import SteadyTime


class Waits:
    """Times states from the tick that first saw them, since the timestamps on pods come from other machines' clocks.

    Only the first tick trusts those timestamps, so that a restart or `check` knows of a fault that is hours old.
    """

    def __init__(self) -> None:
        self._before: dict[Hashable, float] = {}
        self._began: dict[Hashable, float] = {}
        self._ticks, self._time, self._now = 0, SteadyTime(), 0.0

    def start_tick(self, now: float, interval_seconds: float) -> None:
        """A state that was not asked about in the last tick has ended."""
        self._before, self._began, self._ticks = self._began, {}, self._ticks + 1
        self._now = self._time.advance(now, interval_seconds)

    def seconds(self, state: Hashable, stamped: float | None = None) -> float:
        began = self._before.get(state, stamped if stamped is not None and self._ticks == 1 else self._now)
        self._began[state] = began = min(began, self._now)
        return self._now - began

    def seconds_so_far(self, state: Hashable) -> float:
        """The same, without beginning the state or keeping it."""
        return self._now - self._before.get(state, self._now)
