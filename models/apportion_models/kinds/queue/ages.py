"""How long the messages of a backlog have waited. Most brokers do not say, but first in is first out."""

from collections import deque
from collections.abc import Sequence

import numpy as np

# Arrivals are remembered in steps of at least this share of the deadline.
STEP_DEADLINES = 1 / 32
MAX_STEPS = 96


class MessageAges:
    """Numbers the messages as they arrive, and remembers when the count passed each mark."""

    def __init__(self, backlog: float, oldest_seconds: float, now: float) -> None:
        """Those that wait at first are taken to have come evenly."""
        self._arrived = deque([0.0, backlog])
        self._times = deque([now - oldest_seconds, now])
        self._taken = 0.0

    @property
    def backlog(self) -> float:
        return self._arrived[-1] - self._taken

    def observe(self, backlog: float, taken: float, now: float, deadline_seconds: float) -> None:
        """`taken` is how many messages workers have taken since the last call, as far as that is known."""
        arrived, times = self._arrived, self._times
        total = max(self._taken + taken + backlog, arrived[-1])
        self._taken = total - backlog
        if len(times) > 2 and times[-1] - times[-3] < STEP_DEADLINES * deadline_seconds:
            del arrived[-2], times[-2]
        arrived.append(total)
        times.append(now)
        while len(times) > 2 and arrived[1] <= self._taken:
            del arrived[0], times[0]
        if len(times) > MAX_STEPS:  # These are long overdue, and by how much hardly matters.
            del arrived[1], times[1]

    def seconds(self, places: Sequence[float]) -> list[float]:
        """The ages, at the last call of `observe`, of the messages that have so many others ahead of them."""
        arrived_at = np.interp([self._taken + place for place in places], self._arrived, self._times)
        return [self._times[-1] - time for time in arrived_at.tolist()]
