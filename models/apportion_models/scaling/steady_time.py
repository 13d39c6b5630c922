"""Time for whatever measures how long ago something happened, since the machine's clock may be set at any moment."""

from apportion_models.scaling.data_quality import GAP_INTERVALS


class SteadyTime:
    """Follows the clock from tick to tick, but counts a step back or a gap as one interval.

    After a step back, what was remembered would otherwise lie in the future, and bind until the clock had caught up.
    After a step forward it would all expire at once, although nothing was seen in the meantime.
    """

    def __init__(self) -> None:
        self._last_now: float | None = None
        self._ahead_seconds = 0.0

    def advance(self, now: float, interval_seconds: float) -> float:
        """Take in a tick's time, and give its steady time."""
        if self._last_now is not None and not 0 <= now - self._last_now <= GAP_INTERVALS * interval_seconds:
            self._ahead_seconds += self._last_now + interval_seconds - now
        self._last_now = now
        return self.at(now)

    def at(self, now: float) -> float:
        """The steady time of a moment in the present tick. Only differences between such times mean anything."""
        return now + self._ahead_seconds
