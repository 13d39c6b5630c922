"""Everything that belongs to no single pool: starting and stopping loops, strays, and housekeeping."""

import logging
import threading
import time

from apportion_controller.kube.client import ApiError
from apportion_controller.orphans import report_orphans
from apportion_controller.routing.dispatcher import Dispatcher
from apportion_controller.routing.job_log_writer import JobLogWriter
from apportion_controller.routing.site_monitor import SiteMonitor
from apportion_controller.routing.state import RoutingState
from apportion_controller.runtime.loop import STUCK_SECONDS, Loop
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.tick import TickLoop
from apportion_controller.store.engines import StoreError

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.5
RELIST_SECONDS = 300
PRUNE_SECONDS = 300
SHUTDOWN_SECONDS = 10


class Supervisor(threading.Thread):
    def __init__(self, services: Services, retention_seconds: float) -> None:
        super().__init__(name="supervisor", daemon=True)
        self._services, self._retention_seconds = services, retention_seconds
        self._stopping = threading.Event()
        self._loops: dict[str, list[Loop]] = {}
        self._last_finished = self._last_relist = time.monotonic()
        self._term = services.lease.term if services.lease else 0
        self._last_failure = ""

    def _every_loop(self) -> list[Loop]:
        return [loop for loops in list(self._loops.values()) for loop in loops]

    def stuck(self) -> list[str]:
        names = [loop.name for loop in self._every_loop() if loop.stuck]
        return names + [self.name] * (time.monotonic() - self._last_finished > STUCK_SECONDS)

    def stop(self) -> None:
        """Let each tick in progress finish, so that what it wrote is also recorded."""
        self._stopping.set()
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        for loop in self._every_loop():
            loop.stop()
        for thread in [self, *self._every_loop()]:
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def run(self) -> None:
        # On its own, since a store that hangs must not hold up anything else.
        threading.Thread(target=self._prune, name="prune", daemon=True).start()
        while not self._stopping.is_set():
            for chore in (self._match_loops_to_pools, self._report, self._relist):
                try:
                    chore()
                except ApiError as error:
                    if str(error) != self._last_failure:
                        log.warning("Housekeeping failed: %s", error)
                    self._last_failure = str(error)
                except Exception:
                    log.exception("Housekeeping failed")
            self._last_finished = time.monotonic()
            self._stopping.wait(SWEEP_SECONDS)

    def _match_loops_to_pools(self) -> None:
        services, cache = self._services, self._services.cache
        lease = services.lease
        if lease and lease.held and lease.term != self._term and not self._loops:
            # The last leader's final writes must be counted, whether or not a watch has shown them.
            term = lease.term
            for table in cache.tables:
                if table in (cache.pools, cache.apps, cache.jobs, *cache.workloads.values()):
                    table.relist(services.kube)
            self._term = term
        # What the loops know is of no use once another has led, so each term has its own.
        in_office = lease is None or (lease.held and lease.term == self._term)
        found = cache.pools.snapshot().values() if in_office else ()
        pools = {pool.name: pool.spec for pool in found if pool.spec and services.owns(pool)}
        for name, loops in list(self._loops.items()):
            for loop in loops if name not in pools else ():
                loop.stop()
            if not any(loop.is_alive() for loop in loops if not isinstance(loop, JobLogWriter)):
                del self._loops[name]
        routing = {record.pool for table in cache.routing_tables for record in table.snapshot().values()}
        for name, spec in pools.items():
            loops = self._loops.get(name) or self._loops.setdefault(name, [TickLoop(name, spec, services)])
            # Most pools route nothing, and are spared these threads.
            if (
                name in routing
                and len(loops) == 1
                and isinstance(tick := loops[0], TickLoop)
                and not tick.stopping.is_set()
            ):
                state = RoutingState(name, spec, cache)
                loops += [
                    Dispatcher(name, services, tick.reservations, state),
                    SiteMonitor(name, services, tick.reservations, state),
                    JobLogWriter(name, services, tick.reservations, state.job_log),
                ]
            for loop in loops:
                if loop.ident is None:
                    loop.start()

    def _report(self) -> None:
        if self._services.leading:
            report_orphans(self._services, time.time())
            self._services.job_events.post(SWEEP_SECONDS)

    def _relist(self) -> None:
        if time.monotonic() - self._last_relist >= RELIST_SECONDS:
            self._last_relist = time.monotonic()
            for table in self._services.cache.tables:
                table.relist(self._services.kube)

    def _prune(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._services.leading:
                    self._services.store.prune(before=time.time() - self._retention_seconds)
            except StoreError as error:
                log.warning("Old rows were not deleted. %s", error)
            self._stopping.wait(min(PRUNE_SECONDS, self._retention_seconds / 10))
