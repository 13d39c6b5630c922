"""The operator's loops, stepped by the caller at a time of its choosing instead of by their threads."""

import math

from apportion_controller.orphans import report_orphans
from apportion_controller.pool_loops import PoolLoops
from apportion_controller.prometheus.connection import PrometheusConnection


class Loops:
    def __init__(self, services, connection=None):
        """`connection` stands in for Prometheus."""
        self._services, self._connection = services, connection
        self.by_pool = {}

    def step(self, pools, now):
        """One round of each loop of each of these pools, and of the operator's housekeeping."""
        services = self._services
        for name in pools:
            pool = services.cache.pools.get("", name)
            if name not in self.by_pool:
                self.by_pool[name] = PoolLoops(name, pool.spec, services, self._connect)
                self.by_pool[name].add_routing(pool.spec)
            for loop in self.by_pool[name].all:
                loop.step(pool, pool.spec, now)
            self.by_pool[name].tick.learning.wait(60)
        report_orphans(services, now)
        services.job_events.post(math.inf)
        services.transition_writer.flush()

    def close(self):
        for loops in self.by_pool.values():
            for loop in loops.all:
                loop.close()

    def _connect(self):
        return self._connection or PrometheusConnection(self._services.kube, self._services.namespace)
