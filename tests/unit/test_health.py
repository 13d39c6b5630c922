"""/healthz while the operator's real threads run and die, and the series that alerts need from the start."""

import asyncio
import threading
from contextlib import closing
from dataclasses import replace

import aiohttp
import pytest

from apportion_controller import supervisor as supervisor_module
from apportion_controller.pool_loops import PoolLoops
from apportion_controller.routing.job_log_writer import JobLogWriter
from apportion_controller.runtime.lease import Lease, pool_selector
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.tick import TickLoop
from apportion_controller.server import serving
from apportion_controller.store.log import Store
from apportion_controller.store.writer import TransitionWriter
from apportion_controller.supervisor import Supervisor
from apportion_loadgen.cluster.processes import reserve_port
from support.virtual_cluster import POOL, new_cluster
from support.waiting import until

HEALTHY = (200, "ok\n")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Its services keep real time, so that threads can run on them."""
    monkeypatch.setattr(supervisor_module, "SWEEP_SECONDS", 0.01)
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster = new_cluster(store, cores=1)
        cluster.services = Services.of(cluster, store, "", pool_selector(""), None)
        for table in cluster.services.cache.tables:
            table.relist(cluster)
        yield cluster


@pytest.fixture
def start(cluster):
    started = []

    def start(retention_seconds=3600):
        started.append(supervisor := Supervisor(cluster.services, retention_seconds))
        cluster.services.transition_writer.start()
        supervisor.start()
        return supervisor

    yield start
    started[0].stop()
    cluster.services.transition_writer.stop()


def health(supervisor, services):
    async def probe():
        port = reserve_port()
        async with serving("127.0.0.1", port, supervisor, services.telemetry), aiohttp.ClientSession() as session:
            reply = await session.get(f"http://127.0.0.1:{port}/healthz")
            return reply.status, await reply.text()

    return asyncio.run(probe())


def running(name):
    return any(thread.name == name for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("owner", "method", "name"),
    [
        (Supervisor, "run", "supervisor"),
        (Supervisor, "_prune", "prune"),
        (TransitionWriter, "run", "store"),
        (TickLoop, "run", f"pool-{POOL}"),
        (JobLogWriter, "run", f"job-log-{POOL}"),
    ],
)
def test_a_thread_that_has_died_fails_the_probe(cluster, start, monkeypatch, owner, method, name):
    monkeypatch.setattr(owner, method, lambda _: None)
    supervisor = start()
    until(lambda: health(supervisor, cluster.services) == (503, f"dead: {name}\n"), 10)


def test_a_dead_tick_is_not_quietly_replaced_in_a_pool_that_routes_nothing(cluster, start, monkeypatch):
    cluster.remove("placementsites", "", "site")
    ticks, sweeps = [], []
    monkeypatch.setattr(TickLoop, "run", lambda loop: ticks.append(loop))
    monkeypatch.setattr(Supervisor, "_report", lambda _: sweeps.append(True))
    supervisor = start()
    until(lambda: len(sweeps) > 5)
    assert (len(ticks), supervisor.dead()) == (1, [f"pool-{POOL}"])


def test_threads_count_only_once_they_have_been_started(cluster, monkeypatch):
    monkeypatch.setattr(Lease, "run", lambda _: None)
    services = replace(cluster.services, lease=Lease(cluster, "", "apportion", ""))
    supervisor = Supervisor(services, 3600)
    assert health(supervisor, services) == HEALTHY
    services.lease.start()
    services.lease.join()
    assert health(supervisor, services) == (503, "dead: lease\n")


def test_threads_that_were_told_to_stop_are_not_dead(cluster, start):
    supervisor = start()
    until(lambda: running(f"pool-{POOL}"))
    cluster.remove("capacitypools", "", POOL)
    seen = []
    until(lambda: seen.extend(supervisor.dead()) or not running(f"pool-{POOL}"), pause_seconds=0.001)
    supervisor.stop()
    assert (seen, health(supervisor, cluster.services)) == ([], HEALTHY)


def test_pruning_outlives_any_error_and_may_hang(cluster, start, monkeypatch):
    calls, released = [], threading.Event()

    def prune(before):
        calls.append(before)
        if len(calls) == 1:
            raise MemoryError
        released.wait()

    monkeypatch.setattr(cluster.store, "prune", prune)
    supervisor = start(retention_seconds=0.1)
    try:
        until(lambda: len(calls) == 2, 10)
        assert health(supervisor, cluster.services) == HEALTHY
    finally:
        released.set()


def test_a_pools_series_start_at_zero_so_that_the_first_rise_has_a_rate(cluster):
    services = cluster.services
    PoolLoops(POOL, services.cache.pools.get("", POOL).spec, services, lambda: cluster)
    for name, labels in {
        "tick_errors_total": {},
        "tick_duration_seconds_bucket": {"le": "+Inf"},
        "transitions_total": {"outcome": "lost"},
        "job_decisions_lost_total": {},
    }.items():
        assert services.telemetry.registry.get_sample_value(f"apportion_{name}", {"pool": POOL} | labels) == 0
