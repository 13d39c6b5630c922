"""Events about Jobs, posted in the background so that they never delay a release, and not repeated."""

import threading
import time
from collections import OrderedDict, deque

from apportion_controller.kube.jobs import BatchJob
from apportion_controller.status.writer import Reporter
from apportion_models.domain.problems import Problem

# The API server drops an event after an hour, and a Job may wait longer.
REPEAT_SECONDS = 1800
MAX_NOTICES = 20_000


class Notices:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._lock = reporter, threading.Lock()
        self._said: OrderedDict[tuple[str, Problem], float] = OrderedDict()
        self._queue: deque[tuple[BatchJob, Problem, bool, float]] = deque(maxlen=MAX_NOTICES)

    def tell(self, job: BatchJob, news: Problem, now: float, *, warning: bool = True) -> None:
        with self._lock:
            while self._said and now - next(iter(self._said.values())) > REPEAT_SECONDS:
                self._said.popitem(last=False)
            if (job.uid, news) not in self._said and len(self._said) < 10 * MAX_NOTICES:
                self._said[job.uid, news] = now
                self._queue.append((job, news, warning, now))

    def post(self, seconds: float) -> None:
        """As many as there is time for."""
        deadline = time.monotonic() + seconds
        while self._queue and time.monotonic() < deadline:
            job, news, warning, now = self._queue.popleft()
            self._reporter.event(job, news.reason, news.message, now, warning=warning)
