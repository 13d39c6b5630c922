"""Notice when more workers would not shorten a backlog: nothing is finished, or something else is the limit."""

import math
from dataclasses import dataclass

from apportion_models.domain.timing import Timing
from apportion_models.kinds.queue.worker_rate import Throughput

# A queue has stalled once its workers should have finished this many messages, and have finished none.
STALL_MESSAGES = 10
# Growth is judged once the workers have grown by this factor. It has helped if it gave this share of what it should.
JUDGED_GROWTH, HELPFUL_SHARE = 1.5, 0.25
# A window with fewer messages is too noisy to judge by.
JUDGED_MESSAGES = 50
# Growth that did not help is tried again after this many windows, and then after twice as many each time.
FIRST_RETRY_WINDOWS = 10


@dataclass(slots=True)
class Progress:
    """Follows one backlog from when it forms until it has gone."""

    stalled: bool = False
    """Workers run and messages wait, but none is finished, as behind a poison message or a dead database."""
    most_workers: float = math.inf
    """More have not raised the throughput."""
    _fruitless_seconds: float = 0.0
    _fruitless_worker_seconds: float = 0.0
    _before: Throughput | None = None
    _seconds_to_retry: float = math.inf
    _retries: int = 0

    def observe(
        self, seen: Throughput, seconds: float, worker_rate: float | None, deadline_seconds: float, timing: Timing
    ) -> None:
        """`seconds` have passed since the last call."""
        if seen.completions_per_second or seen.completions_per_second is None or not seen.saturated:
            self._fruitless_seconds = self._fruitless_worker_seconds = 0.0
        elif seen.workers:
            # The first such reading is already of a whole window.
            fruitless = seconds if self._fruitless_seconds else timing.window_seconds
            self._fruitless_seconds += fruitless
            self._fruitless_worker_seconds += fruitless * seen.fewest_workers
        if worker_rate:
            # However many workers there are, the first of their messages take one message's time.
            overdue = self._fruitless_worker_seconds * worker_rate >= STALL_MESSAGES
            self.stalled = overdue and self._fruitless_seconds >= max(timing.window_seconds, 2 / worker_rate)
        else:
            self.stalled = self._fruitless_seconds >= max(deadline_seconds, timing.window_seconds)
        self._judge_growth(seen, seconds, timing)

    def _judge_growth(self, seen: Throughput, seconds: float, timing: Timing) -> None:
        if not seen.saturated:
            self.most_workers, self._before, self._seconds_to_retry, self._retries = math.inf, None, math.inf, 0
            return
        self._seconds_to_retry -= seconds
        rate, before = seen.completions_per_second or 0.0, self._before
        if not seen.fewest_workers or rate * timing.window_seconds < JUDGED_MESSAGES:
            return
        if self._seconds_to_retry <= 0:
            self.most_workers = math.ceil(JUDGED_GROWTH * seen.most_workers)
            self._before, self._seconds_to_retry = seen, math.inf
        elif before is None or seen.most_workers <= before.most_workers:
            self._before = seen
        elif (growth := seen.fewest_workers / before.most_workers) >= JUDGED_GROWTH:
            if rate / (before.completions_per_second or rate) - 1 >= HELPFUL_SHARE * (growth - 1):
                self.most_workers, self._before, self._seconds_to_retry, self._retries = math.inf, seen, math.inf, 0
            elif self._seconds_to_retry == math.inf:
                self.most_workers = seen.most_workers
                self._seconds_to_retry = FIRST_RETRY_WINDOWS * 2**self._retries * timing.window_seconds
                self._retries += 1
