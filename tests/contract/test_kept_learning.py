"""What queueing has learned outlives the operator, in SQLite and in a real PostgreSQL."""

import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from apportion_controller.kube.client import Kube
from apportion_controller.runtime.lease import DURATION_SECONDS, Lease, pool_selector
from apportion_controller.runtime.services import Services
from apportion_controller.scaling import learning_keeper
from apportion_controller.store import engines, schema
from apportion_controller.store.engines import StoreError, open_backend
from apportion_controller.store.learning import SavedApp
from apportion_controller.store.log import Store
from apportion_controller.supervisor import DELETED_APP_SECONDS, Supervisor
from apportion_models.domain.learning_codec import Encoded
from support.cluster import ROOT, restricted_namespace
from support.loops import Loops
from support.team import OBJECTIVE
from support.virtual_cluster import POOL, new_cluster
from support.waiting import until

WINDOW_TICKS = 4
BOTH = pytest.mark.parametrize("url", ["sqlite", "postgresql"], indirect=True)
POSTGRESQL = pytest.mark.parametrize("url", ["postgresql"], indirect=True)


@pytest.fixture
def url(request, tmp_path):
    if getattr(request, "param", "sqlite") == "sqlite":
        return f"sqlite:///{tmp_path}/log.db"
    server = request.getfixturevalue("postgresql")
    return server.url(server.new_database())


@pytest.fixture
def store(url):
    with closing(Store(url, create=True)) as opened:
        yield opened


@pytest.fixture
def cluster(store, monkeypatch):
    monkeypatch.setattr(learning_keeper, "SAVE_WINDOWS", 2)
    cluster = new_cluster(store, 100)
    for name in ("other", "web"):
        cluster.add_app(name, 8, OBJECTIVE, rate=100, minReplicas=8, maxReplicas=8)
    return cluster


def gain_experience(cluster):
    """The apps are busy, and then so idle that only memory can tell their knees, which are returned."""
    cluster.run(4 * WINDOW_TICKS)
    for traffic in cluster.traffic.values():
        traffic.rate = 0
    cluster.run(WINDOW_TICKS)
    return knees(cluster)


def knees(cluster):
    return {d.app.name: d.knee_requests_per_second for d in cluster.services.telemetry.latest[POOL].decisions}


def remembering(cluster, known):
    """Tick, and name the apps that still know their knee."""
    cluster.run(1)
    return [name for name, knee in knees(cluster).items() if knee == pytest.approx(known[name], rel=0.05)]


@pytest.fixture
def known(cluster):
    """An operator has learned these knees, and has been stopped."""
    cluster.start_operator()
    found = gain_experience(cluster)
    cluster.loops.close()
    return found


def execute(url, statement):
    engine = open_backend(url, create=True, copy=False).engine
    with engine.begin() as connection:
        result = connection.execute(statement)
        rows = result.all() if result.returns_rows else None
    engine.dispose()
    return rows


def saved(url):
    """When each app's row was written."""
    return dict(execute(url, sa.select(schema.learning.c.app_key, schema.learning.c.time)))


def row(key, data=b"data"):
    return SavedApp(key, "identity", Encoded(1, "checksum", data))


@BOTH
def test_after_a_restart_the_first_decision_goes_on_from_what_was_known(cluster, url, known):
    assert saved(url) == {"shop/other": cluster.now, "shop/web": cluster.now}
    cluster.start_operator()
    assert remembering(cluster, known) == ["other", "web"]


def test_an_apps_identity_is_the_one_that_released_operators_have_stored(cluster, store, known):
    uid = cluster.objects["managedapps"]["shop", "web"]["metadata"]["uid"]
    assert f"{uid} Deployment/web 0b3c496332c9" in [app.identity for app in store.learning.page(POOL).values()]


def test_an_operator_that_is_killed_has_saved_along_the_way(cluster):
    cluster.start_operator()
    known = gain_experience(cluster)
    cluster.start_operator()
    assert remembering(cluster, known) == ["other", "web"]


def test_the_supervisor_waits_for_the_last_save(cluster, store, url):
    services = cluster.services = Services.of(cluster, store, "", pool_selector(""), None)
    for table in services.cache.tables:
        table.relist(cluster)
    cluster.edit("capacitypools", "", POOL, {"spec": {"prometheus": {"secretRef": {"name": "absent"}}}})
    supervisor = Supervisor(services, 3600)
    supervisor.start()
    until(lambda: services.telemetry.latest)
    supervisor.stop()
    assert sorted(saved(url)) == ["shop/other", "shop/web"]


@POSTGRESQL
@pytest.mark.parametrize("ending", ["hand-over", "silence"])
def test_a_standby_goes_on_from_what_the_leader_knew_and_the_old_leader_writes_no_more(api, cluster, url, ending):
    api.apply([restricted_namespace(namespace := f"learning-{ending}")])
    leader, standby = (Lease(Kube(api.kubeconfig), namespace, "apportion", "", cluster.clock) for _ in range(2))

    def start(lease, store):
        cluster.services = Services.of(cluster, store, "", pool_selector(""), lease, cluster.clock)
        for table in cluster.services.cache.tables:
            table.relist(cluster)
        cluster.loops = Loops(cluster.services, cluster)
        return cluster.loops

    leader.contend()
    standby.contend()
    old = start(leader, cluster.store)
    known = gain_experience(cluster)
    if ending == "hand-over":
        old.close()
        leader.release()
    else:
        cluster.clock.seconds += DURATION_SECONDS + 1
    standby.contend()
    with closing(Store(url, create=True)) as second_store:
        new = start(standby, second_store)
        assert remembering(cluster, known) == ["other", "web"]
        new.close()
    newest = {"shop/other": cluster.now, "shop/web": cluster.now}
    old.close()
    assert saved(url) == newest
    standby.release()
    leader.contend()
    assert leader.held == (ending == "silence")
    old.close()
    assert saved(url) == newest


@POSTGRESQL
@pytest.mark.parametrize("stall", ["short", pytest.param("for ever", marks=pytest.mark.slow)])
def test_a_leader_that_stalls_within_a_write_cannot_undo_its_successors(store, url, monkeypatch, stall):
    monkeypatch.setattr(engines, "SILENT_HOLDER_SECONDS", 1 if stall == "for ever" else 60)
    stalled, woken = threading.Event(), threading.Event()

    def answer_late():
        stalled.set()
        return woken.wait(30)

    def succeed():
        with suppress(StoreError):
            return store.learning.write(POOL, [row("shop/web")], 2, lambda: True)

    with ThreadPoolExecutor() as threads:
        old = threads.submit(store.learning.write, POOL, [row("shop/web")], 1, answer_late)
        stalled.wait(30)
        new = threads.submit(until, succeed)
        waiting = sa.text("SELECT * FROM pg_locks WHERE NOT granted")
        until(lambda: new.done() or (stall == "short" and execute(url, waiting)), pause_seconds=0.02)
        woken.set()
    assert isinstance(old.exception(), StoreError) == (stall == "for ever")
    assert saved(url) == {"shop/web": 2}


def test_one_tick_without_the_slacurve_loses_nothing_even_across_a_restart(cluster, known):
    curve = cluster.objects["slacurves"]["shop", "web"]
    cluster.start_operator()
    for restart in (False, True):
        cluster.run(1)
        cluster.remove("slacurves", "shop", "web")
        cluster.run(1)
        assert cluster.condition("web", "Ready")["reason"] == "CurveNotFound"
        if restart:
            cluster.loops.close()
            cluster.start_operator()
            cluster.run(1)
        cluster.put(curve)
        assert remembering(cluster, known) == ["other", "web"]


def test_an_app_that_misses_the_first_ticks_gets_its_learning_when_it_joins(cluster, known):
    deployment = cluster.objects["deployments"]["shop", "web"]
    cluster.remove("deployments", "shop", "web")
    cluster.start_operator()
    cluster.run(2)
    cluster.put(deployment)
    cluster.run(3)
    assert remembering(cluster, known) == ["other", "web"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plural", "namespace", "name", "spec", "unchanged"),
    [
        ("managedapps", "shop", "web", {"metrics": {"queries": {"meanLatency": "tail(web)"}}}, ["other"]),
        ("slacurves", "shop", "web", {"percentile": 94}, ["other"]),
        ("capacitypools", "", POOL, {"interval": "14s"}, []),
        ("capacitypools", "", POOL, {"prometheus": {"window": "75s"}}, []),
        ("managedapps", "shop", "web", {"maxReplicas": 200}, ["other", "web"]),
    ],
)
def test_it_is_used_only_on_the_terms_that_it_was_learned_on(cluster, known, plural, namespace, name, spec, unchanged):
    cluster.edit(plural, namespace, name, {"spec": spec})
    cluster.start_operator()
    assert remembering(cluster, known) == unchanged


@pytest.mark.parametrize(("change", "cause"), [({"data": b"noise"}, "checksum"), ({"format_version": 99}, "format 99")])
def test_a_row_that_cannot_be_used_costs_one_line_and_only_its_own_app(cluster, url, known, caplog, change, cause):
    execute(url, schema.learning.update().where(schema.learning.c.app_key == "shop/other").values(change))
    cluster.start_operator()
    assert remembering(cluster, known) == ["web"]
    cluster.run(3)
    (line,) = (line for line in caplog.messages if "learns afresh" in line)
    assert line.startswith("shop/other")
    assert cause in line


@pytest.fixture(params=["fails", "hangs"])
def mend(request, store, known, monkeypatch):
    """The store cannot be read until this is called, although it can be written."""
    monkeypatch.setattr(learning_keeper, "MAX_LOAD_SECONDS", 0.05)
    mended, page = threading.Event(), store.learning.page

    def faulty(*arguments):
        if not mended.wait(60 if request.param == "hangs" else 0):
            raise StoreError("The store is away.")
        return page(*arguments)

    monkeypatch.setattr(store.learning, "page", faulty)
    yield mended.set
    mended.set()


def test_a_store_that_cannot_be_read_holds_up_no_decision_and_keeps_its_rows_until_it_can(cluster, url, known, mend):
    before = saved(url)
    for _ in range(2):
        cluster.loops.close()
        cluster.start_operator()
        cluster.run(3 * WINDOW_TICKS)
    assert (remembering(cluster, known), saved(url)) == ([], before)
    mend()
    until(lambda: remembering(cluster, known) == ["other", "web"])


@pytest.mark.slow
def test_after_long_without_the_store_what_was_learned_since_is_saved_instead(cluster, url, known, mend, monkeypatch):
    monkeypatch.setattr(learning_keeper, "LATE_WINDOWS", 3)
    cluster.start_operator()
    cluster.run(3 * WINDOW_TICKS + 1)
    assert saved(url) == {"shop/other": cluster.now, "shop/web": cluster.now}


@pytest.mark.slow
def test_a_large_pool_is_saved_a_batch_at_a_time_and_loaded_whole(cluster, url, monkeypatch):
    for number in range(schema.LARGE_ROWS_AT_ONCE + 3):
        cluster.add_app(f"app{number}", 1, OBJECTIVE, rate=10, maxReplicas=1)
    cluster.start_operator()
    cluster.run(3 * WINDOW_TICKS)
    times = list(saved(url).values())
    assert [times.count(time) for time in sorted(set(times))] == [schema.LARGE_ROWS_AT_ONCE, 5]
    for traffic in cluster.traffic.values():
        traffic.fault = []
    known = knees(cluster)
    cluster.loops.close()
    cluster.start_operator()
    assert len(remembering(cluster, known)) == len(known)


@BOTH
def test_rows_of_deleted_apps_are_pruned_and_those_of_others_outlast_the_retention(cluster, store, url):
    cluster.start_operator()
    store.learning.write(POOL, [row("shop/web"), row("shop/gone")], cluster.now - 2 * DELETED_APP_SECONDS, lambda: True)
    store.learning.write(POOL, [row("shop/unseen")], cluster.now - 60, lambda: True)
    Supervisor(cluster.services, retention_seconds=1)._delete_old_rows()
    assert sorted(saved(url)) == ["shop/unseen", "shop/web"]


def test_learning_keeps_within_the_stores_room(tmp_path, url):
    room_bytes = 8_000_000
    with closing(Store(url, create=True, max_bytes=room_bytes)) as store:
        for time in range(16):
            rows = [row(f"shop/{time}-{number}", os.urandom(40_000)) for number in range(schema.LARGE_ROWS_AT_ONCE)]
            store.learning.write(POOL, rows, time, lambda: True)
            assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= room_bytes
    assert {13, 14, 15} <= set(saved(url).values())


@BOTH
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_store_of_a_released_schema_keeps_its_log_and_takes_learning(url, version):
    """PostgreSQL gets the rows of SQLite's dump, in the tables that the released migrations build."""
    with closing(sqlite3.connect(url.removeprefix("sqlite:///") if url.startswith("sqlite") else ":memory:")) as dump:
        dump.executescript((ROOT / "tests" / "data" / f"store_v{version}.sql").read_text())
        dump.row_factory = sqlite3.Row
        rows = [dict(found) for found in dump.execute("SELECT * FROM transitions")]
    if not url.startswith("sqlite"):
        engine, config = open_backend(url, create=True, copy=False).engine, Config()
        config.set_main_option("script_location", "apportion_controller.store:migrations")
        with engine.begin() as config.attributes["connection"]:
            command.upgrade(config, version)
            config.attributes["connection"].execute(schema.transitions.insert(), rows)
        engine.dispose()
    with closing(Store(url, create=True)) as store:
        assert [transition.app for transition in store.read()] == ["batch", "web"]
        store.learning.write(POOL, [row("shop/web")], 1, lambda: True)
        assert list(store.learning.page(POOL).values()) == [row("shop/web")]
