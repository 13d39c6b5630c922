"""Put the operator together and run it until it is told to stop."""

import asyncio
import gc
import logging
import os
import signal
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from apportion_controller.kube.cache import load_cache
from apportion_controller.kube.client import ApiError, Kube, load_configuration, own_namespace
from apportion_controller.kube.transport import watch_proxy_of
from apportion_controller.kube.watches import watch
from apportion_controller.runtime.lease import Lease, default_name, pool_selector
from apportion_controller.runtime.services import Services
from apportion_controller.server import serving
from apportion_controller.store.log import Store
from apportion_controller.supervisor import Supervisor
from apportion_models.errors import InputError

log = logging.getLogger(__name__)

# A tick makes thousands of short-lived records. At Python's own threshold they outlast a few collections, count as old,
# and bring on a full pass over the cache every second or third tick.
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


@dataclass(frozen=True)
class Settings:
    """The flags of `apportion run`."""

    kubeconfig: Path | None
    store_url: str
    host: str
    port: int
    retention_seconds: float
    namespace: str | None
    lease: str | None
    selector: str
    max_store_bytes: int | None


def run(settings: Settings) -> None:
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    selector = pool_selector(settings.selector)
    watch_proxy_of(load_configuration(settings.kubeconfig))  # Refused here, since the watches would try for ever.
    lease_kube = Kube(settings.kubeconfig)
    namespace = settings.namespace or own_namespace(settings.kubeconfig)
    name = settings.lease or default_name(settings.selector)
    lease = Lease(lease_kube, namespace, name, settings.selector)

    async def operate(store: Store) -> None:
        # kopf replaces this handler once the start is complete, and then stops everything in order.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, _abandon_start, lease)
        elected = await asyncio.to_thread(_join_election, lease, f"{namespace}/{name}", settings, store)
        kube = Kube(settings.kubeconfig, lease.seconds_left) if elected else Kube(settings.kubeconfig)
        services = Services.of(kube, store, namespace, selector, lease if elected else None)
        await _serve(services, Supervisor(services, settings.retention_seconds), settings)

    with closing(Store(settings.store_url, create=True, patient=True, max_bytes=settings.max_store_bytes)) as store:
        try:
            asyncio.run(operate(store))
        finally:
            lease.release()


def _abandon_start(lease: Lease) -> None:
    """Nothing has been decided yet, so only the Lease needs care. An orderly exit would wait for the first listing."""
    lease.release()
    os._exit(0)


def _join_election(lease: Lease, title: str, settings: Settings, store: Store) -> bool:
    """False if the operator must run without a Lease."""
    try:
        lease.contend()
    except ApiError as error:
        # An install from before leader election has no rights to Leases, and only ever had one operator.
        if error.status != 403 or store.shared or settings.lease or settings.selector:
            raise InputError(f"Cannot use Lease {title}: {error}. Check --namespace and the rights to it.") from error
        log.warning("Running without leader election, so start no second operator: %s", error)
        return False
    if not lease.held:
        log.info("Standing by, since Lease %s is taken.", title)
    lease.start()
    return True


async def _serve(services: Services, supervisor: Supervisor, settings: Settings) -> None:
    async with serving(settings.host, settings.port, supervisor, services.telemetry):
        # kopf does not say when its first listing is done, and a decision on half a cluster would overdraw.
        await asyncio.to_thread(load_cache, services.kube, services.cache)
        log.info("Watching the cluster. Metrics and probes are on %s:%d.", settings.host, settings.port)
        services.transition_writer.start()
        supervisor.start()
        try:
            await watch(services.kube, services.cache)  # Until SIGTERM or SIGINT.
        finally:
            supervisor.stop()
            services.transition_writer.stop()
