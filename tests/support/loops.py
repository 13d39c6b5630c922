"""The operator's loops, stepped by the caller at a time of its choosing instead of by their threads."""

import math
from typing import NamedTuple

from apportion_controller.orphans import report_strays
from apportion_controller.routing.dispatcher import Dispatcher
from apportion_controller.routing.job_log_writer import Recorder
from apportion_controller.routing.site_monitor import Surveyor
from apportion_controller.routing.state import Desk
from apportion_controller.scaling.tick import PoolLoop


class PoolLoops(NamedTuple):
    tick: PoolLoop
    surveyor: Surveyor
    dispatcher: Dispatcher
    recorder: Recorder


class Loops:
    def __init__(self, services, link=None):
        """`link` stands in for Prometheus."""
        self._services, self._link = services, link
        self.by_pool = {}
        self.desks = {}

    def step(self, pools, now):
        """One round of each loop of each of these pools, and of the operator's housekeeping."""
        services = self._services
        for name in pools:
            pool = services.cache.pools.get("", name)
            for loop in self.by_pool.get(name) or self._start(name, pool.spec):
                loop.step(pool, pool.spec, now)
        report_strays(services, now)
        services.notices.post(math.inf)
        services.writer.flush()

    def close(self):
        for loops in self.by_pool.values():
            for loop in loops:
                loop.close()

    def _start(self, name, spec):
        services = self._services
        tick = PoolLoop(name, spec, services, self._link)
        desk = self.desks[name] = Desk(name, spec, services.cache)
        self.by_pool[name] = PoolLoops(
            tick,
            Surveyor(name, services, tick.books, desk, self._link),
            Dispatcher(name, services, tick.books, desk),
            Recorder(name, services, tick.books, desk.journal),
        )
        return self.by_pool[name]
