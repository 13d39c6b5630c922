"""Write transitions and hourly totals in the background, so that no state of the store can hold up a tick."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from apportion_controller.clock import SYSTEM_CLOCK, Clock
from apportion_controller.store.engines import StoreError
from apportion_controller.store.log import Store
from apportion_controller.telemetry import Telemetry
from apportion_models.accounting.totals import Totals
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.scaling.transitions import Transition

log = logging.getLogger(__name__)

# A store that has not answered in this long is given no more rows until it does.
HUNG_SECONDS = 10
MAX_WAITING_ROWS = 50_000
# Totals wait out an outage, since an app has only one row an hour. These are two days of 1,000 apps.
MAX_WAITING_TOTALS = 50_000
SHUTDOWN_SECONDS = 5
# After this many apps have a gap to mark, as in a long outage while apps come and go, the oldest are forgotten.
MAX_GAPS = 100_000


class TransitionWriter(threading.Thread):
    """A thread that takes rows from every pool's tick, and marks a gap wherever it had to drop some."""

    def __init__(self, store: Store, telemetry: Telemetry, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__(name="store", daemon=True)
        self._store, self._telemetry, self._clock = store, telemetry, clock
        self._wake, self._lock, self._stopping = threading.Event(), threading.Lock(), False
        self._waiting: deque[Transition] = deque()
        self._totals: dict[Hashable, Totals] = {}
        self._gaps: dict[tuple[str, str], float] = {}
        """By app: the time of its newest row that was lost."""
        self._busy_since: float | None = None
        self._failure = ""

    @property
    def problem(self) -> Problem | None:
        busy_since = self._busy_since
        hung = busy_since is not None and self._clock.monotonic() - busy_since > HUNG_SECONDS
        cause = "The store does not answer." if hung else self._store.damage or self._failure
        return Problem(Reason.STORE_FAILED, f"Transitions are not being logged. {cause}") if cause else None

    def submit(self, rows: Sequence[Transition], totals: Sequence[Totals] = ()) -> None:
        with self._lock:
            self._keep(totals)
            if len(self._waiting) > MAX_WAITING_ROWS or (self._waiting and self._busy_since and self.problem):
                self._lose(rows)
            else:
                self._waiting.extend(rows)
        self._wake.set()

    def run(self) -> None:
        while not self._stopping or self._waiting:
            self._wake.wait()
            if not self._stopping:
                self._wake.clear()
            self.flush()
        self.flush()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self.join(SHUTDOWN_SECONDS)

    def flush(self) -> None:
        with self._lock:
            rows, self._waiting = [self._marked(row) for row in self._waiting], deque()
            totals, self._totals = list(self._totals.values()), {}
            if not (rows or totals):
                return
            self._busy_since = self._clock.monotonic()
        try:
            self._store.append(rows, totals)
            self._failure = ""
            self._count(rows, "logged")
        except Exception as error:
            if not isinstance(error, StoreError):
                log.exception("Logging transitions failed")
            self._failure = str(error) if isinstance(error, StoreError) else "See the operator's log."
            with self._lock:
                self._lose(rows)
                newer, self._totals = self._totals, {}
                self._keep([*totals, *newer.values()])
        self._busy_since = None

    def _keep(self, totals: Iterable[Totals]) -> None:
        """The oldest make way, and leave a gap in reports."""
        self._totals.update((own.identity, own) for own in totals)
        for identity in list(islice(self._totals, max(len(self._totals) - MAX_WAITING_TOTALS, 0))):
            del self._totals[identity]

    def _marked(self, row: Transition) -> Transition:
        """The first row after a lost one does not follow on from anything."""
        if row.time <= self._gaps.get((row.namespace, row.app), float("inf")):
            return row
        del self._gaps[row.namespace, row.app]
        return replace(row, boundary=row.boundary or "gap")

    def _lose(self, rows: Sequence[Transition]) -> None:
        for row in rows:
            self._gaps[row.namespace, row.app] = max(row.time, self._gaps.get((row.namespace, row.app), 0))
        while len(self._gaps) > MAX_GAPS:
            del self._gaps[next(iter(self._gaps))]
        self._count(rows, "lost")

    def _count(self, rows: Sequence[Transition], outcome: str) -> None:
        for pool, count in Counter(row.pool for row in rows).items():
            self._telemetry.transitions.labels(pool, outcome).inc(count)
