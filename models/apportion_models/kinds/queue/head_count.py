"""How many workers a queue had at each time, since a reading describes the past."""

from collections import deque
from typing import NamedTuple

from apportion_models.domain.timing import Timing

# This is as far as any reading that is accepted reaches back.
REMEMBERED_WINDOWS = 16


class Staffing(NamedTuple):
    """The workers during a span of time."""

    mean_ready: float
    fewest_ready: int
    most_running: int
    """Those that are finishing their last messages count too."""
    steady: bool
    """It is known that none came or went."""


class _Change(NamedTuple):
    time: float
    ready: int
    terminating: int


class HeadCount:
    """Remembers the changes of one queue's workers."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._changes: deque[_Change] = deque()

    def observe(self, ready: int, terminating: int, now: float) -> None:
        changes = self._changes
        if changes and now < changes[-1].time:  # The clock was set back.
            changes.clear()
        if not changes or changes[-1][1:] != (ready, terminating):
            # The change came at some time since the last tick.
            changes.append(_Change(now - self._timing.interval_seconds / 2, ready, terminating))
        while len(changes) > 1 and changes[1].time < now - REMEMBERED_WINDOWS * self._timing.window_seconds:
            changes.popleft()

    def between(self, start: float, end: float) -> Staffing:
        """Before the first tick, the workers are taken to have been as that tick found them."""
        oldest, until, total, counts = self._changes[0], end, 0.0, []
        for change in reversed(self._changes):
            if change.time < until or change is oldest:
                since = start if change is oldest else max(change.time, start)
                total, until = total + change.ready * (until - since), since
                counts.append(change)
                if since <= start:
                    break
        return Staffing(
            mean_ready=total / (end - start) if end > start else counts[0].ready,
            fewest_ready=min(change.ready for change in counts),
            most_running=max(change.ready + change.terminating for change in counts),
            steady=len(counts) == 1 and counts[0].time <= start and not counts[0].terminating,
        )
