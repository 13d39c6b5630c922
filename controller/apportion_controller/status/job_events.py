"""Events about Jobs, posted in the background so that they never delay a release, and not repeated."""

import threading
from collections import OrderedDict, deque

from apportion_controller.clock import Clock
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.status.writer import StatusWriter
from apportion_models.domain.problems import Explanation

# The API server drops an event after an hour, and a Job may wait longer.
REPEAT_SECONDS = 1800
MAX_EVENTS = 20_000


class JobEvents:
    """Queues events from any thread, for the supervisor to post."""

    def __init__(self, status_writer: StatusWriter, clock: Clock) -> None:
        self._clock = clock
        self._status_writer, self._lock = status_writer, threading.Lock()
        self._said: OrderedDict[tuple[str, Explanation], float] = OrderedDict()
        self._queue: deque[tuple[BatchJob, Explanation, bool, float]] = deque(maxlen=MAX_EVENTS)

    def tell(self, job: BatchJob, news: Explanation, now: float, *, warning: bool = True) -> None:
        with self._lock:
            while self._said and now - next(iter(self._said.values())) > REPEAT_SECONDS:
                self._said.popitem(last=False)
            if (job.uid, news) not in self._said and len(self._said) < 10 * MAX_EVENTS:
                self._said[job.uid, news] = now
                self._queue.append((job, news, warning, now))

    def post(self, seconds: float) -> None:
        """As many as there is time for."""
        deadline = self._clock.monotonic() + seconds
        while self._queue and self._clock.monotonic() < deadline:
            job, news, warning, now = self._queue.popleft()
            self._status_writer.event(job, news.reason, news.message, now, warning=warning)
