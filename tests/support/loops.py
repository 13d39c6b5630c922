"""The operator's loops, stepped by the caller at a time of its choosing instead of by their threads."""

import math
from typing import NamedTuple

from apportion_controller.orphans import report_orphans
from apportion_controller.routing.dispatcher import Dispatcher
from apportion_controller.routing.job_log_writer import JobLogWriter
from apportion_controller.routing.site_monitor import SiteMonitor
from apportion_controller.routing.state import RoutingState
from apportion_controller.scaling.tick import TickLoop


class PoolLoops(NamedTuple):
    tick: TickLoop
    site_monitor: SiteMonitor
    dispatcher: Dispatcher
    job_log_writer: JobLogWriter


class Loops:
    def __init__(self, services, connection=None):
        """`connection` stands in for Prometheus."""
        self._services, self._connection = services, connection
        self.by_pool = {}
        self.states = {}

    def step(self, pools, now):
        """One round of each loop of each of these pools, and of the operator's housekeeping."""
        services = self._services
        for name in pools:
            pool = services.cache.pools.get("", name)
            for loop in self.by_pool.get(name) or self._start(name, pool.spec):
                loop.step(pool, pool.spec, now)
        report_orphans(services, now)
        services.job_events.post(math.inf)
        services.writer.flush()

    def close(self):
        for loops in self.by_pool.values():
            for loop in loops:
                loop.close()

    def _start(self, name, spec):
        services = self._services
        tick = TickLoop(name, spec, services, self._connection)
        state = self.states[name] = RoutingState(name, spec, services.cache)
        self.by_pool[name] = PoolLoops(
            tick,
            SiteMonitor(name, services, tick.reservations, state, self._connection),
            Dispatcher(name, services, tick.reservations, state),
            JobLogWriter(name, services, tick.reservations, state.job_log),
        )
        return self.by_pool[name]
