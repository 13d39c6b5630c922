"""What all of the operator's loops share."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from apportion_controller.clock import SYSTEM_CLOCK, Clock
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.client import Kube
from apportion_controller.kube.objects import Custom
from apportion_controller.runtime.lease import Lease
from apportion_controller.status.job_events import JobEvents
from apportion_controller.status.writer import StatusWriter
from apportion_controller.store.log import Store
from apportion_controller.store.writer import TransitionWriter
from apportion_controller.telemetry import Telemetry
from apportion_models.specs.base import LabelSelector
from apportion_models.specs.pool import CapacityPoolSpec


@dataclass(frozen=True)
class Services:
    """The connections, caches and writers of which a process has one each."""

    clock: Clock
    kube: Kube
    cache: Cache
    status_writer: StatusWriter
    job_events: JobEvents
    store: Store
    transition_writer: TransitionWriter
    telemetry: Telemetry
    namespace: str
    """The operator's own, which holds its Lease and the only Secrets that it reads."""
    selector: LabelSelector
    lease: Lease | None

    @classmethod
    def of(
        cls,
        kube: Kube,
        store: Store,
        namespace: str,
        selector: LabelSelector,
        lease: Lease | None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> Self:
        cache, telemetry = Cache(), Telemetry(partial(_leads, lease))
        status_writer = StatusWriter(kube, cache)
        return cls(
            clock=clock,
            kube=kube,
            cache=cache,
            status_writer=status_writer,
            job_events=JobEvents(status_writer, clock),
            store=store,
            transition_writer=TransitionWriter(store, telemetry, clock),
            telemetry=telemetry,
            namespace=namespace,
            selector=selector,
            lease=lease,
        )

    @property
    def leading(self) -> bool:
        return _leads(self.lease)

    def owns(self, pool: Custom[CapacityPoolSpec]) -> bool:
        older = self.lease.older_shards if self.lease else ()
        return self.selector.matches(pool.labels) and not any(other.matches(pool.labels) for other in older)

    def may_write(self, pool: Custom[CapacityPoolSpec]) -> bool:
        """Asked of the API server, before workloads or Jobs are changed."""
        return (self.lease is None or self.lease.confirm()) and self.cache.is_current(self.kube, pool)


def _leads(lease: Lease | None) -> bool:
    return lease is None or lease.seconds_left() > 0
