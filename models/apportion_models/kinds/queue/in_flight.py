"""What the messages in flight say about the workers: how many are busy, and whether messages wait inside them."""

import math
from dataclasses import dataclass

from apportion_models.domain.timing import Timing
from apportion_models.kinds.queue.reading import QueueReading

# A worker that prefetches holds messages that it has not begun. They are taken to wait, where it holds more than this
# many, and holds them this many times as long as it does at best.
PREFETCHED_FROM, SLOWER_FACTOR = 10, 3
# The best time doubles over this many windows, so that messages which really take longer are accepted in the end.
BEST_TIME_WINDOWS = 600


@dataclass(slots=True)
class InFlight:
    """Follows the messages that one queue's workers hold."""

    places: float = 1.0
    """How many messages a worker holds at once. Without a backlog, only the least that it must be is known."""
    _best_seconds: float = math.inf

    def prefetched(self, reading: QueueReading, workers: int, seconds: float, timing: Timing) -> float:
        """Take in a reading, `seconds` after the last, and give the messages that wait inside workers."""
        held, rate = reading.in_flight, reading.completions_per_second
        if not held or not rate:
            return 0.0
        self._best_seconds *= 2 ** (seconds / (BEST_TIME_WINDOWS * timing.window_seconds))
        self._best_seconds = min(self._best_seconds, held / rate)
        return max(held - max(SLOWER_FACTOR * rate * self._best_seconds, PREFETCHED_FROM * max(workers, 1)), 0.0)

    def observe(self, held: float, workers: int, all_full: bool) -> None:
        """`workers` is the most that there may have been."""
        if held and workers:
            each = math.ceil(held / workers)
            self.places = each if all_full else max(self.places, each)

    def busy_workers(self, held: float) -> int:
        """How many workers these messages fill."""
        return math.ceil(held / self.places)
