"""Everything that belongs to no single pool: starting and stopping loops, orphans, and housekeeping."""

import logging
import threading
from functools import partial

from apportion_controller.kube.client import ApiError
from apportion_controller.orphans import report_orphans
from apportion_controller.pool_loops import PoolLoops
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.runtime.loop import STUCK_SECONDS, Loop
from apportion_controller.runtime.services import Services
from apportion_controller.store.engines import StoreError
from apportion_controller.store.totals import KEPT_SECONDS

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.5
RELIST_SECONDS = 300
PRUNE_SECONDS = 300
# A row that is younger may be of an app that this operator has yet to see.
DELETED_APP_SECONDS = 3600
SHUTDOWN_SECONDS = 10


class Supervisor(threading.Thread):
    """A thread that keeps loops running for each pool that this operator leads, and for no other."""

    def __init__(self, services: Services, retention_seconds: float) -> None:
        super().__init__(name="supervisor", daemon=True)
        self._services, self._retention_seconds = services, retention_seconds
        self._clock, self._stopping = services.clock, threading.Event()
        self._loops: dict[str, PoolLoops] = {}
        self._last_finished = self._last_relist = self._clock.monotonic()
        self._term = services.lease.term if services.lease else 0
        self._last_failure = ""
        # On its own, since a store that hangs must not hold up anything else.
        self._pruner = threading.Thread(target=self._prune, name="prune", daemon=True)

    def _every_loop(self) -> list[Loop]:
        return [loop for loops in list(self._loops.values()) for loop in loops.all]

    def dead(self) -> list[str]:
        """The threads that have ended although nobody stopped them."""
        services, loops = self._services, self._every_loop()
        threads = [self, self._pruner, services.transition_writer, services.lease, *loops]
        started = [thread for thread in threads if thread and thread.ident is not None]
        running = threading.enumerate()  # Unlike is_alive, it counts a thread that is just starting.
        stopped = [loop for loop in loops if loop.stopping.is_set()]
        ended = [thread.name for thread in started if thread not in running and thread not in stopped]
        return [] if self._stopping.is_set() else ended

    def stuck(self) -> list[str]:
        names = [loop.name for loop in self._every_loop() if loop.stuck]
        return names + [self.name] * (self._clock.monotonic() - self._last_finished > STUCK_SECONDS)

    def stop(self) -> None:
        """Let each tick in progress finish, so that what it wrote is also recorded."""
        self._stopping.set()
        deadline = self._clock.monotonic() + SHUTDOWN_SECONDS
        for loop in self._every_loop():
            loop.stop()
        for thread in [self, *self._every_loop()]:
            if thread.is_alive():
                thread.join(max(deadline - self._clock.monotonic(), 0))

    def run(self) -> None:
        self._pruner.start()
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
            self._last_finished = self._clock.monotonic()
            self._clock.wait(self._stopping, SWEEP_SECONDS)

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
            if name not in pools:
                loops.stop()
            if loops.ended:
                del self._loops[name]
        routing = {record.pool for table in cache.routing_tables for record in table.snapshot().values()}
        connect = partial(PrometheusConnection, services.kube, services.namespace)
        for name, spec in pools.items():
            if name not in self._loops:
                self._loops[name] = PoolLoops(name, spec, services, connect)
            if name in routing:  # Most pools route nothing, and are spared those threads.
                self._loops[name].add_routing(spec)
            self._loops[name].start()

    def _report(self) -> None:
        if self._services.leading:
            report_orphans(self._services, self._clock.now())
            self._services.job_events.post(SWEEP_SECONDS)

    def _relist(self) -> None:
        if self._clock.monotonic() - self._last_relist >= RELIST_SECONDS:
            self._last_relist = self._clock.monotonic()
            for table in self._services.cache.tables:
                table.relist(self._services.kube)

    def _delete_old_rows(self) -> None:
        store, cache, now = self._services.store, self._services.cache, self._clock.now()
        store.totals.add_older_transitions()
        store.prune(before=now - self._retention_seconds)
        # Totals must outlive their transitions, or those would be added up again.
        store.totals.prune(before=now - max(KEPT_SECONDS, 2 * self._retention_seconds))
        if cache.current:  # It has the apps of every shard.
            apps = {app.key for app in cache.apps.snapshot().values()}
            store.learning.prune(before=now - DELETED_APP_SECONDS, keep=apps)

    def _prune(self) -> None:
        last_failure = ""
        while not self._stopping.is_set():
            try:
                if self._services.leading:
                    self._delete_old_rows()
                last_failure = ""
            except StoreError as error:
                if str(error) != last_failure:
                    log.warning("Old rows were not deleted. %s", error)
                last_failure = str(error)
            except Exception:
                log.exception("Old rows were not deleted")
            self._clock.wait(self._stopping, min(PRUNE_SECONDS, self._retention_seconds / 10))
