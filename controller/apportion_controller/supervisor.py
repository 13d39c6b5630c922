"""Everything that belongs to no single pool: starting and stopping loops, strays, and housekeeping."""

import logging
import threading
import time

from apportion_controller.kube import ApiError
from apportion_controller.objects import model_entry
from apportion_controller.observe import invalid_spec
from apportion_controller.pool_loop import STUCK_SECONDS, PoolLoop, Services
from apportion_controller.shelf import resting_status
from apportion_controller.status import readiness, refused_status
from apportion_controller.store.log import StoreError
from apportion_models.observation import Problem
from apportion_models.sla import Curve
from apportion_models.specs.status import CapacityPoolStatus, ScalingModelStatus, SLACurveStatus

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
        self._loops: dict[str, PoolLoop] = {}
        self._last_finished = self._last_relist = time.monotonic()
        self._last_prune = -float("inf")

    def stuck(self) -> list[str]:
        names = [loop.name for loop in list(self._loops.values()) if loop.stuck]
        return names + [self.name] * (time.monotonic() - self._last_finished > STUCK_SECONDS)

    def stop(self) -> None:
        """Let each tick in progress finish, so that what it wrote is also recorded."""
        self._stopping.set()
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        for loop in list(self._loops.values()):
            loop.stopping.set()
        for thread in [self, *self._loops.values()]:
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def run(self) -> None:
        while not self._stopping.is_set():
            for chore in (self._match_loops_to_pools, self._report_strays, self._relist, self._prune):
                try:
                    chore()
                except (ApiError, StoreError) as error:
                    log.warning("Housekeeping failed: %s", error)
                except Exception:
                    log.exception("Housekeeping failed")
            self._last_finished = time.monotonic()
            self._stopping.wait(SWEEP_SECONDS)

    def _match_loops_to_pools(self) -> None:
        pools = {pool.name: pool.spec for pool in self._services.cache.pools.snapshot().values() if pool.spec}
        for name, loop in list(self._loops.items()):
            if name not in pools:
                loop.stopping.set()
            if not loop.is_alive():
                del self._loops[name]
        for name in pools.keys() - self._loops.keys():
            self._loops[name] = PoolLoop(name, pools[name], self._services)
            self._loops[name].start()

    def _report_strays(self) -> None:
        """Give a status to every resource that no pool's loop looks after."""
        cache, reporter, now = self._services.cache, self._services.reporter, time.time()
        pools = {pool.name: pool for pool in cache.pools.snapshot().values()}
        for pool in pools.values():
            if pool.spec is None:
                problem = invalid_spec(pool.kind, pool.name, pool.spec_error)
                reporter.report(pool, CapacityPoolStatus(conditions=readiness(problem)), now)
        for app in cache.apps.snapshot().values():
            if (named := pools.get(app.pool or "")) is None:
                problem = Problem("PoolNotFound", f"CapacityPool {app.pool} does not exist.")
                reporter.report(app, refused_status(problem), now)
            elif named.spec is None:
                reporter.report(app, refused_status(invalid_spec(named.kind, named.name, named.spec_error)), now)
        for model in cache.models.snapshot().values():
            if (entry := model_entry(model)) is None:
                problem = invalid_spec(model.kind, model.name, model.spec_error)
                reporter.report(model, ScalingModelStatus(phase="Invalid", conditions=readiness(problem)), now)
            elif cache.apps.get(model.namespace, entry.spec.app_ref.name) is None:
                reporter.report(model, resting_status(entry), now)
        for curve in cache.curves.snapshot().values():
            if curve.status.get("observedGeneration") != curve.generation:
                invalid = None if curve.spec else invalid_spec(curve.kind, curve.name, curve.spec_error)
                summary = Curve(curve.spec).summary() if curve.spec else None
                conditions = readiness(invalid, "Valid", "ManagedApps in this namespace can use the curve.")
                reporter.report(curve, SLACurveStatus(conditions=conditions, summary=summary), now)

    def _relist(self) -> None:
        if time.monotonic() - self._last_relist >= RELIST_SECONDS:
            self._last_relist = time.monotonic()
            for table in self._services.cache.tables:
                table.relist(self._services.kube)

    def _prune(self) -> None:
        if time.monotonic() - self._last_prune >= min(PRUNE_SECONDS, self._retention_seconds / 10):
            self._last_prune = time.monotonic()
            self._services.store.prune(before=time.time() - self._retention_seconds)
