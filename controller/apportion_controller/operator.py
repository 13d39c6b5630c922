"""Put the operator together and run it until it is told to stop."""

import asyncio
import logging
from contextlib import closing
from pathlib import Path

from apportion_controller.cache import Cache
from apportion_controller.kube import ApiError, Kube, unreadable
from apportion_controller.notices import Notices
from apportion_controller.reporter import Reporter
from apportion_controller.server import serving
from apportion_controller.services import Services
from apportion_controller.store.log import Store
from apportion_controller.supervisor import Supervisor
from apportion_controller.telemetry import Telemetry
from apportion_controller.watches import watch

log = logging.getLogger(__name__)


def run(kubeconfig: Path | None, store_url: str, host: str, port: int, retention_seconds: float) -> None:
    kube, cache = Kube(kubeconfig), Cache()
    with closing(Store(store_url, create=True)) as store:
        reporter = Reporter(kube, cache)
        services = Services(kube, cache, reporter, Notices(reporter), store, Telemetry())
        asyncio.run(_serve(services, Supervisor(services, retention_seconds), host, port))


async def _serve(services: Services, supervisor: Supervisor, host: str, port: int) -> None:
    async with serving(host, port, supervisor, services.telemetry):
        # kopf does not say when its first listing is done, and a decision on half a cluster would overdraw.
        await asyncio.to_thread(_load, services.kube, services.cache)
        log.info("Watching the cluster. Metrics and probes are on %s:%d.", host, port)
        supervisor.start()
        try:
            await watch(services.kube, services.cache)  # Until SIGTERM or SIGINT.
        finally:
            supervisor.stop()


def _load(kube: Kube, cache: Cache) -> None:
    for table in cache.tables:
        try:
            table.relist(kube)
        except ApiError as error:
            # An install from before routing has neither the CRDs nor the rights, and must go on scaling.
            if table not in cache.routing_tables or error.status not in (403, 404):
                raise unreadable(table.plural, error) from error
            log.warning(
                "No Job is routed until this is mended and the operator restarted: %s", unreadable(table.plural, error)
            )
            cache.forget_routing()
            return
