"""Write a pool's routing decisions to the store, and read back how long its Jobs have run."""

from apportion_controller.capacity.reservations import Reservations
from apportion_controller.kube.objects import Custom
from apportion_controller.routing.job_log import PendingJobLog
from apportion_controller.routing.state import RoutingState
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_controller.status.routing import RoutingReport
from apportion_controller.store.engines import StoreError
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.routing.run_times import run_times_by_class
from apportion_models.specs.pool import CapacityPoolSpec

LOG_SECONDS = 1.0
# A new operator learns its classes' run times from this many of the newest Jobs.
RESTORED_RUNS = 100_000


class JobLogWriter(Loop):
    """Empties the pending Job log into the store, in a thread that nothing else waits for."""

    def __init__(
        self,
        pool: str,
        services: Services,
        reservations: Reservations,
        state: RoutingState,
        job_log: PendingJobLog,
        pool_report: RoutingReport,
    ) -> None:
        super().__init__("job-log", pool, services)
        self._reservations, self._job_log, self._pool_report = reservations, job_log, pool_report
        self._state, self._restored = state, False

    @property
    def stuck(self) -> bool:
        return False  # It would be waiting for the store, which is no reason to restart the operator.

    def period_seconds(self, spec: CapacityPoolSpec) -> float:
        return LOG_SECONDS

    def close(self) -> None:
        if self._services.leading:
            self._flush()

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        self._flush()

    def _flush(self) -> None:
        services = self._services
        jobs = [job for job in services.cache.jobs.snapshot().values() if job.pool == self._pool]
        try:
            self._job_log.flush(services.store.jobs, jobs, self._reservations.reserved().keys())
            if not self._restored:  # After the flush, which logs the Jobs that ended while no operator ran.
                runs = services.store.jobs.finished_runs(self._pool, RESTORED_RUNS)
                self._state.restore_run_times(run_times_by_class(runs))
                self._restored = True
            self._pool_report.store_failure = None
        except StoreError as error:
            self._pool_report.store_failure = Problem(Reason.STORE_FAILED, f"Routed Jobs are not being logged. {error}")
        services.telemetry.lost_jobs.labels(self._pool).inc(self._job_log.take_lost())
