"""Learn how many messages one worker finishes in a second. Throughput shows that only while no worker is idle."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion_models.domain.timing import Timing

# The estimate rests on about this many windows of a backlog, and on at least this many messages.
MEMORY_WINDOWS, MEMORY_MESSAGES = 10, 200
# The first messages show a rate only roughly. While they are few, this many are added, so that doubt buys no crowd.
FEW_MESSAGES, BENEFIT_MESSAGES = 20, 2
# While workers come and go it is unclear how many there were, so such a window counts for this much.
UNSTEADY_WEIGHT = 0.05
# Workers that keep up although they should be nearly full may have become faster, so the estimate rises by this share
# in each window.
NEARLY_FULL, RISE_PER_WINDOW = 0.7, 0.005
# Without a count of completions, the estimate rests on changes of the count whose squares add up to between these.
FEWEST_SQUARED_CHANGES, MOST_SQUARED_CHANGES = 2, 200
# Fewer messages can vanish from a backlog by chance. A purge looks like fast work, so it may only double the estimate.
TELLING_FALL_MESSAGES, MOST_RISE_FACTOR = 10, 2
# Workers that finish less than this share of what they should, for this many windows, are measured afresh. The start
# and the end of an outage look like that too, for a window each.
SLOW_SHARE, SLOW_WINDOWS = 0.5, 2.5


class Throughput(NamedTuple):
    """What a queue's workers did in the last window."""

    completions_per_second: float | None
    growth_per_second: float
    """Of the messages that are not finished."""
    workers: float
    """The mean number that could take messages."""
    fewest_workers: int
    most_workers: int
    """These two reach further back, to whatever may still show in the completions."""
    saturated: bool
    """Messages waited for all workers throughout."""
    steady: bool
    """No worker came or went."""


@dataclass(slots=True)
class WorkerRate:
    """One worker's rate. The first two fields are all that is saved."""

    messages: float = 0.0
    worker_seconds: float = 0.0
    """Fading sums over the times of a backlog."""
    _seconds: float = 0.0
    _messages_seen: float = 0.0
    _slow_seconds: float = 0.0
    _saturated: deque[tuple[float, Throughput]] = field(default_factory=deque)
    """The last window of a backlog, with the seconds that each entry covers."""
    _growth_taken_off: float = 0.0
    _squared_changes: float = 0.0

    @property
    def per_second(self) -> float | None:
        """None until a message has been seen to finish during a backlog."""
        if self.messages < 1 or not self.worker_seconds:
            return None
        seen = max(self._messages_seen, self.messages)
        return self.messages / self.worker_seconds * max(min(seen + BENEFIT_MESSAGES, FEW_MESSAGES) / seen, 1)

    def doubt(self) -> None:
        """Keep the estimate, but let new evidence outweigh it soon, as after a new image."""
        self._fade(min(max(UNSTEADY_WEIGHT, FEW_MESSAGES / max(self.messages, 1)), 1))

    def observe(self, seen: Throughput, seconds: float, timing: Timing) -> None:
        """`seconds` have passed since the last call."""
        if seen.completions_per_second is None:
            self._compare_growth(seen, seconds, timing)
        elif seen.saturated and seen.workers:
            counted = seconds * (1 if seen.steady else UNSTEADY_WEIGHT)
            if self._is_refuted(seen, seconds, timing):
                self._fade(0.0)
                counted = timing.window_seconds
            self.messages += seen.completions_per_second * counted
            self.worker_seconds += seen.workers * counted
            self._seconds += counted
            self._messages_seen += seen.completions_per_second * seconds
            too_long = self._seconds / (MEMORY_WINDOWS * timing.window_seconds)
            if (surplus := min(too_long, self.messages / MEMORY_MESSAGES)) > 1:
                self._fade(1 / surplus)
        elif (known := self.per_second) and seen.completions_per_second > NEARLY_FULL * known * max(seen.workers, 2):
            rate = known * (1 + RISE_PER_WINDOW * seconds / timing.window_seconds)
            if seen.steady and seen.completions_per_second * timing.window_seconds >= MEMORY_MESSAGES:
                most = known * MOST_RISE_FACTOR ** min(seconds / timing.window_seconds, 1)
                rate = max(rate, min(seen.completions_per_second / max(seen.workers, 1), most))
            self.worker_seconds *= known / rate

    def _is_refuted(self, seen: Throughput, seconds: float, timing: Timing) -> bool:
        """Take in one sample, and say whether the workers have for long been far slower than the estimate.

        A mean would take hours to get over a spell in which messages were skipped, or rejected at once.
        """
        finished = (seen.completions_per_second or 0.0) * timing.window_seconds
        expected = (self.per_second or 0.0) * seen.fewest_workers * timing.window_seconds
        if finished + TELLING_FALL_MESSAGES >= SLOW_SHARE * expected:
            self._slow_seconds = 0.0
        elif finished:
            self._slow_seconds += seconds
        return finished >= 1 and self._slow_seconds > SLOW_WINDOWS * timing.window_seconds

    def _fade(self, kept_share: float) -> None:
        self.messages *= kept_share
        self.worker_seconds *= kept_share
        self._seconds *= kept_share

    def note_fall(self, messages: float, worker_seconds: float) -> None:
        """Without a count of completions: workers are at least as fast as their backlog falls."""
        if messages < TELLING_FALL_MESSAGES or not worker_seconds:
            return
        known, at_least = self.per_second, messages / worker_seconds
        if known is None or at_least > known:
            self._set(at_least if known is None else min(at_least, MOST_RISE_FACTOR * known))

    def _compare_growth(self, seen: Throughput, seconds: float, timing: Timing) -> None:
        """With nothing but a backlog to see, a worker's rate is what adding one takes off the backlog's growth."""
        recent = self._saturated
        if not seen.saturated:
            recent.clear()
            return
        recent.append((seconds, seen))
        while sum(covered for covered, _ in recent) - recent[0][0] > timing.window_seconds:
            recent.popleft()
        before, weight = recent[0][1], seconds / timing.window_seconds
        if not (added := seen.workers - before.workers):
            return
        self._growth_taken_off += weight * added * (before.growth_per_second - seen.growth_per_second)
        self._squared_changes += weight * added**2
        if self._squared_changes >= FEWEST_SQUARED_CHANGES:
            # Arrivals that rise meanwhile make workers look slow, so a window may only halve the estimate.
            lowest = (self.per_second or 0.0) / MOST_RISE_FACTOR**weight
            rate = max(self._growth_taken_off / self._squared_changes, lowest)
            if rate > 0:
                self._set(rate)

    def _set(self, per_second: float) -> None:
        self.messages, self.worker_seconds = FEW_MESSAGES, FEW_MESSAGES / per_second
        self._squared_changes = min(self._squared_changes, MOST_SQUARED_CHANGES)
        self._growth_taken_off = per_second * self._squared_changes
