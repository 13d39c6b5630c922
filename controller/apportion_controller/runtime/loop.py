"""A thread that does one pool's work over and over, outlives any bug in it, and can be seen to be stuck."""

import logging
import threading

from apportion_controller.kube.objects import Custom
from apportion_controller.runtime.services import Services
from apportion_models.specs.pool import CapacityPoolSpec

log = logging.getLogger(__name__)

# A loop that has not finished a round in this many intervals, or this long if that is more, is stuck.
STUCK_INTERVALS = 10
STUCK_SECONDS = 180
POLL_SECONDS = 0.25


class Loop(threading.Thread):
    """Calls `step` in rounds. Each pool has loops of its own, so that one slow Prometheus delays no other pool."""

    def __init__(self, role: str, pool: str, services: Services) -> None:
        super().__init__(name=f"{role}-{pool}", daemon=True)
        self.stopping, self.wake = threading.Event(), threading.Event()
        self._pool, self._services, self._clock = pool, services, services.clock
        self._patience_seconds, self._last_finished = float(STUCK_SECONDS), self._clock.monotonic()

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        raise NotImplementedError

    def period_seconds(self, spec: CapacityPoolSpec) -> float:
        return spec.interval_seconds

    def close(self) -> None:
        """Called in the thread, as it ends."""

    @property
    def stuck(self) -> bool:
        return self._clock.monotonic() - self._last_finished > self._patience_seconds

    def stop(self) -> None:
        self.stopping.set()
        self.wake.set()

    def run(self) -> None:
        """A round starts when it is due, when the loop is woken, and when the pool's spec changes."""
        due, seen = self._clock.monotonic(), None
        while not self.stopping.is_set():
            pool, started = self._services.cache.pools.get("", self._pool), self._clock.monotonic()
            if not (pool and pool.spec and self._services.leading and self._services.cache.current):
                self._last_finished = started
                self._clock.wait(self.stopping, POLL_SECONDS)
            elif started >= due or self.wake.is_set() or (pool.uid, pool.generation) != seen:
                self.wake.clear()
                seen = pool.uid, pool.generation
                self._patience_seconds = max(STUCK_INTERVALS * pool.spec.interval_seconds, STUCK_SECONDS)
                try:
                    self.step(pool, pool.spec, self._clock.now())
                except Exception:
                    self._services.telemetry.tick_errors.labels(self._pool).inc()
                    log.exception("A round of %s failed", self.name)
                self._last_finished = self._clock.monotonic()
                on_time = 0 <= started - due < POLL_SECONDS
                due = max((due if on_time else started) + self.period_seconds(pool.spec), self._last_finished)
            self._clock.wait(self.wake, min(due - self._clock.monotonic(), POLL_SECONDS))
        self.close()
