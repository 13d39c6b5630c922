"""How fast messages come, and how long a queue has been idle. What arrives is what is finished plus what piles up."""

import math
from dataclasses import dataclass

from apportion_models.domain.timing import Timing
from apportion_models.kinds.queue.worker_rate import Throughput

# The last worker stays for this many windows after the last message, and at least for its own start-up time.
LINGER_WINDOWS = 2
# How often an idle queue wakes is judged over about this many windows, which is a day by default.
WAKING_WINDOWS = 1440
# A queue that shows nothing but an empty backlog tries fewer workers, over this many times their start and a window.
UNSEEN_LOAD_STARTS = 4


@dataclass(slots=True)
class Arrivals:
    """Messages per second."""

    present: float = 0.0
    usual: float = 0.0
    peak: float = 0.0

    def observe(self, per_second: float, usual_share: float, peak_share: float) -> None:
        """The shares say how much of the memory of each has passed since the last call."""
        self.present = per_second
        self.usual += min(usual_share, 1.0) * (per_second - self.usual)
        self.peak = max(self.peak * math.exp(-peak_share), per_second)


@dataclass(slots=True)
class UnseenLoad:
    """For a queue that shows no rates: how many workers its messages keep busy.

    A backlog shows that. Without one, it is only known that the workers keep up, so the guess falls until one returns.
    """

    workers: float = math.inf

    def measure(self, seen: Throughput, worker_rate: float | None) -> None:
        self.workers = max(seen.workers + seen.growth_per_second / worker_rate, 0.0) if worker_rate else seen.workers

    def fade(self, ready: int, seconds: float, startup_seconds: float, timing: Timing) -> None:
        memory_seconds = UNSEEN_LOAD_STARTS * (startup_seconds + timing.window_seconds)
        self.workers = min(self.workers * math.exp(-seconds / memory_seconds), ready)


@dataclass(slots=True)
class Idleness:
    """Follows the spells in which a queue has no messages."""

    lingering: bool = True
    """The last message was so recent that the last worker should stay."""
    wakings_per_second: float = 0.0
    """How often messages come after that worker could have gone."""
    _seconds: float = 0.0

    def observe(self, has_work: bool, seconds: float, startup_seconds: float, timing: Timing) -> None:
        memory_seconds = WAKING_WINDOWS * timing.window_seconds
        self.wakings_per_second *= math.exp(-seconds / memory_seconds)
        self.wakings_per_second += (has_work and not self.lingering) / memory_seconds
        self._seconds = 0.0 if has_work else self._seconds + seconds
        self.lingering = self._seconds < max(LINGER_WINDOWS * timing.window_seconds, startup_seconds)
