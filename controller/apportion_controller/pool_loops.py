"""Put one pool's loops together, with what they share."""

from collections.abc import Callable

from apportion_controller.capacity.reservations import Reservations
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.routing.dispatcher import Dispatcher
from apportion_controller.routing.job_log import PendingJobLog
from apportion_controller.routing.job_log_writer import JobLogWriter
from apportion_controller.routing.site_monitor import SiteMonitor
from apportion_controller.routing.state import RoutingState
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.tick import TickLoop
from apportion_controller.status.routing import RoutingReport
from apportion_controller.telemetry import Telemetry
from apportion_models.specs.pool import CapacityPoolSpec


class PoolLoops:
    """A pool's tick, and its three routing loops once it routes Jobs. They are built here and started by the caller."""

    def __init__(
        self, pool: str, spec: CapacityPoolSpec, services: Services, connect: Callable[[], PrometheusConnection]
    ) -> None:
        """Each loop that asks Prometheus gets its own connection, so that slow queries delay only that loop."""
        self._pool, self._services, self._connect = pool, services, connect
        self._reservations, self._report = Reservations(pool, services.cache), RoutingReport()
        self.tick = TickLoop(pool, spec, services, self._reservations, self._report, connect())
        self.all: list[Loop] = [self.tick]
        _start_series(services.telemetry, pool)

    def add_routing(self, spec: CapacityPoolSpec) -> None:
        """It does nothing the second time, or once the pool is being stopped."""
        if len(self.all) > 1 or self.tick.stopping.is_set():
            return
        pool, services = self._pool, self._services
        state, job_log = RoutingState(pool, spec, services.cache), PendingJobLog(pool)
        self.all = [
            self.tick,
            SiteMonitor(pool, services, state, self._report, self._connect()),
            Dispatcher(pool, spec, services, self._reservations, state, job_log),
            JobLogWriter(pool, services, self._reservations, state, job_log, self._report),
        ]

    def start(self) -> None:
        """Start those that have not been started."""
        for loop in self.all:
            if loop.ident is None:
                loop.start()

    def stop(self) -> None:
        for loop in self.all:
            loop.stop()

    @property
    def ended(self) -> bool:
        """Stopped, not dead. The Job log's writer does not count, since it may wait for the store for ever."""
        running = any(loop.is_alive() for loop in self.all if not isinstance(loop, JobLogWriter))
        return self.tick.stopping.is_set() and not running


def _start_series(telemetry: Telemetry, pool: str) -> None:
    """At 0, since a series that first appears at 1 has no rate for an alert to see."""
    for metric in (telemetry.tick_errors, telemetry.tick_seconds, telemetry.lost_jobs):
        metric.labels(pool)
    for outcome in ("logged", "lost"):
        telemetry.transitions.labels(pool, outcome)
