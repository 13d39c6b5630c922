"""Events about Jobs, posted in the background so that they never delay a release, and not repeated."""

import threading
from collections import OrderedDict, deque
from collections.abc import Mapping

from apportion_controller.clock import Clock
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.status.writer import StatusWriter
from apportion_models.domain.problems import Explanation

# The API server drops an event after an hour, and a Job may wait longer.
REPEAT_SECONDS = 1800
MAX_EVENTS = 20_000

# The Job, the news, whether it is a warning, its time, and the event's annotations.
_Event = tuple[BatchJob, Explanation, bool, float, Mapping[str, str] | None]


class JobEvents:
    """Queues events from any thread, for the supervisor to post."""

    def __init__(self, status_writer: StatusWriter, clock: Clock) -> None:
        self._clock = clock
        self._status_writer, self._lock = status_writer, threading.Lock()
        self._said: OrderedDict[tuple[str, Explanation], float] = OrderedDict()
        # One for each namespace. They take turns, so that one team's flood delays no other's events.
        self._queues: OrderedDict[str, deque[_Event]] = OrderedDict()
        self._queued = 0

    def tell(
        self,
        job: BatchJob,
        news: Explanation,
        now: float,
        *,
        warning: bool = True,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        with self._lock:
            while self._said and now - next(iter(self._said.values())) > REPEAT_SECONDS:
                self._said.popitem(last=False)
            if (job.uid, news) in self._said:
                return
            self._said[job.uid, news] = now
            if len(self._said) > 10 * MAX_EVENTS:
                self._said.popitem(last=False)
            self._queues.setdefault(job.namespace, deque()).append((job, news, warning, now, annotations))
            self._queued += 1
            if self._queued > MAX_EVENTS:
                self._take(max(self._queues, key=lambda namespace: len(self._queues[namespace])))

    def post(self, seconds: float) -> None:
        """As many as there is time for."""
        deadline = self._clock.monotonic() + seconds
        while self._clock.monotonic() < deadline:
            with self._lock:
                if not self._queues:
                    return
                job, news, warning, now, annotations = self._take(next(iter(self._queues)))
            self._status_writer.event(job, news.reason, news.message, now, warning=warning, annotations=annotations)

    def _take(self, namespace: str) -> _Event:
        """The oldest of that queue, which then goes to the back."""
        queue = self._queues.pop(namespace)
        event = queue.popleft()
        self._queued -= 1
        if queue:
            self._queues[namespace] = queue
        return event
