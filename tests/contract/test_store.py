"""The store's promises, on SQLite and on a real PostgreSQL."""

import json
import os
import re
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import psycopg
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext

from apportion_controller.store import schema, writer
from apportion_controller.store.engines import StoreError, open_backend
from apportion_controller.store.jobs import Ending
from apportion_controller.store.log import Store
from apportion_controller.telemetry import Telemetry
from apportion_loadgen.cluster.kubectl import output_of
from apportion_models.domain.histogram import Histogram
from apportion_models.kinds.tokens.reading import TokenReading
from support import routing
from support.cluster import ROOT
from support.command import apportion
from support.specs import batch as batch_curve
from support.virtual_cluster import POOL, new_cluster
from support.waiting import until
from support.world import Service, World, batch

TOKENS = TokenReading(
    started_per_second=4.0,
    prompt_tokens_per_second=4600.0,
    generated_tokens_per_second=850.0,
    running=36.5,
    waiting=0.0,
    engines=2.0,
    reporting_pods=2.0,
    first_token=Histogram((0.25, 1.0, 2.5), (0.5, 0.96, 1.0), 0.4),
    between_tokens=Histogram((0.05, 0.1), (0.8, 1.0), 0.043),
)


def of_a_model_server(row):
    return replace(row, app="chat", kind="Tokens", figures=TOKENS.figures())


@pytest.fixture(scope="module")
def rows():
    world = World(Service("shop/web", rate=60, replicas=9), Service("shop/batch", sla=batch(1, 4)))
    world.run(5)
    return world.transitions


@pytest.fixture(scope="module")
def routed_jobs():
    """More than the store looks up at once."""
    return routing.run_log(episode=0, hours=3)[:600]


@contextmanager
def connected(url):
    engine = open_backend(url, create=True, copy=False).engine
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def test_rows_come_back_whole_after_reopening(store, url, rows, routed_jobs):
    awkward = replace(rows[0], time=1e10 + 0.001, app="naïve ☃ '%s' \\")
    jobs = [replace(record, outcome=None, ended=None) for record in routed_jobs]
    store.append([*rows, awkward])
    for _ in range(2):
        store.jobs.write(jobs, {jobs[0].uid: Ending("Failed", 5.5)})
    with closing(Store(url, create=False, copy=True)) as reopened:
        read = list(reopened.read())
        assert list(reopened.jobs.read()) == [replace(jobs[0], outcome="Failed", ended=5.5), *jobs[1:]]
        assert len(reopened.jobs.open_uids("pool")) == 599
    assert [replace(row, histogram=None) for row in read] == [replace(row, histogram=None) for row in [*rows, awkward]]
    assert read[-2].histogram.quantile(0.95) == pytest.approx(rows[-1].latency_seconds, rel=1e-3)
    exported = json.loads(apportion("export", "--json", "--app=shop/web", env={"APPORTION_STORE": url}).stdout)
    assert len(exported["transitions"]) == len(rows) // 2


@pytest.mark.slow
def test_retention_bounds_the_rows_and_the_room_that_they_take(store, url, rows):
    sizes = []
    for day in range(10):
        store.append([replace(row, time=day) for row in rows] * 100)
        store.prune(before=day - 1)
        if store.shared:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("VACUUM transitions")  # As autovacuum would.
                sizes.append(connection.execute("SELECT pg_relation_size('transitions')").fetchone()[0])
        else:
            with connected(url) as connection:
                sizes.append(connection.exec_driver_sql("PRAGMA page_count").scalar())
    assert {row.time for row in store.read()} == {8, 9}
    assert max(sizes) < 1.1 * max(sizes[:4])


def test_the_migrations_build_the_schema_that_the_code_uses(store, url):
    with connected(url) as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6])
def test_a_released_sqlite_store_opens_and_only_the_operator_migrates_it(tmp_path, version):
    def stored_version():
        with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
            return connection.execute("SELECT * FROM apportion_version").fetchone()[0]

    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        connection.executescript((ROOT / "tests" / "data" / f"store_v{version}.sql").read_text())
    for create in (False, True):
        with closing(Store(f"sqlite:///{tmp_path}/log.db", create=create)) as opened:
            batch_row, web_row, *newer = opened.read()
            assert [(job.site, len(job.candidates[0].inputs)) for job in opened.jobs.read()] == [("site2", 26)] * (
                version > 1
            )
        assert (batch_row.app, batch_row.boundary, batch_row.requests_per_second) == ("batch", "restart", None)
        assert (web_row.app, web_row.replicas, web_row.percentile) == ("web", 9, 95)
        assert web_row.histogram.edges_seconds[0] == 0.025
        assert (web_row.kind, web_row.backlog_messages) == ("Requests" if version > 3 else None, None)
        kinds = [("Queue", 120), ("Demand", None)] * (version > 3) + [("Tokens", None)] * (version > 4)
        assert [(row.kind, row.backlog_messages) for row in newer] == kinds
        assert [TokenReading.of_figures(row.figures) for row in newer if row.figures] == [TOKENS] * (version > 4)
        assert stored_version() == ("6" if create else str(version))


@pytest.mark.parametrize("version", ["1", "2", "3", "4", "5"])
def test_an_older_store_is_read_and_then_migrated_while_its_old_leader_goes_on_writing(url, rows, version):
    config, old = Config(), replace(rows[0], kind=None)
    config.set_main_option("script_location", "apportion_controller.store:migrations")
    with connected(url) as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, version)
        table = sa.Table("transitions", sa.MetaData(), autoload_with=connection)

    def append_as_before():
        with connected(url) as connection:
            connection.execute(table.insert(), {c.name: getattr(old, c.name) for c in table.c if c.name != "id"})

    append_as_before()
    with closing(Store(url, create=False)) as reader:
        assert list(reader.read()) == [old]
    queued = replace(old, kind="Queue", backlog_messages=7.0, in_flight_messages=2.0, completions_per_second=0.5)
    with closing(Store(url, create=True)) as migrated:
        append_as_before()
        migrated.append([queued, served := of_a_model_server(old)])
        assert list(migrated.read()) == [old, old, queued, served]


def test_a_model_servers_reading_comes_back_whole_and_is_exported(store, url, rows):
    store.append([of_a_model_server(rows[0])])
    (row,) = store.read()
    assert TokenReading.of_figures({**row.figures, "of_a_later_version": 1.0}) == TOKENS
    (exported,) = json.loads(apportion("export", "--json", f"--store={url}").stdout)["transitions"]
    assert exported["figures"]["promptTokensPerSecond"] == 4600
    assert exported["figures"]["firstToken"] == {"mean": 0.4, "buckets": [[0.25, 0.5], [1, 0.96], [2.5, 1]]}
    assert "kvCacheShare" not in exported["figures"]


@pytest.mark.parametrize("steps_back", [1, 2, 3, 4])
def test_the_documented_way_back_keeps_the_rows_of_requests_and_allows_another_upgrade(url, rows, steps_back):
    with closing(Store(url, create=True)) as store:
        store.append([rows[0], queued := replace(rows[0], kind="Queue", requests_per_second=3.0)])
        store.append([served := of_a_model_server(rows[0])])
    kept = {1: [rows[0], queued, served], 2: [rows[0], queued]}.get(steps_back, [replace(rows[0], kind=None)])
    blocks = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "upgrading.md").read_text(), re.DOTALL)
    with connected(url) as connection:
        for statement in "".join(blocks[:steps_back]).splitlines():
            connection.exec_driver_sql(statement)
    for create in (False, True):
        with closing(Store(url, create=create)) as store:
            assert list(store.read()) == kept


def test_new_columns_come_last_in_an_export(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        connection.executescript((ROOT / "tests" / "data" / "store_v4.sql").read_text())
    store = f"--store=sqlite:///{tmp_path}/log.db"
    header, *_, queued, demanded = apportion("export", store).stdout.splitlines()
    added = "kind,backlogMessages,inFlightMessages,completionsPerSecond,demandedReplicas,figures"
    assert header.endswith(f"rewardPerHour,{added}")
    assert (queued.split(",")[-6:], demanded.split(",")[-6:]) == (
        ["Queue", "120.0", "4.0", "8.0", "", ""],
        ["Demand", "", "", "", "3.5", ""],
    )
    header, job = apportion("export", "--jobs", store).stdout.splitlines()
    assert header.endswith("ended,completionSeconds,sla,bidPerHour,expectedSeconds,due,lateSeconds")
    assert job.split(",")[-5:] == ["nightly", "2.5", "1200.0", "1970-01-01T00:50:00.000Z", "191.548"]


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["CREATE TABLE apportion_version (version_num TEXT)", "INSERT INTO apportion_version VALUES ('99')"], "newer"),
        (["CREATE TABLE jobs (salary INTEGER)"], "not an Apportion store"),
    ],
)
def test_a_database_that_is_not_ours_is_refused_and_left_alone(url, statements, cause):
    with connected(url) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
    with pytest.raises(StoreError, match=cause):
        Store(url, create=True, patient=True)
    with connected(url) as connection:
        assert len(sa.inspect(connection).get_table_names()) == 1


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("some notes\n" * 100)
    with pytest.raises(StoreError, match="not a database"):
        Store(f"sqlite:///{tmp_path}/notes", create=True)
    assert (tmp_path / "notes").read_text() == "some notes\n" * 100


def test_a_long_export_does_not_block_the_operator(store, rows):
    store.append(rows)
    reading = store.read()
    next(reading)
    store.append(rows)
    assert len(list(reading)) == len(rows) - 1


def test_transitions_and_jobs_are_written_side_by_side(store, rows, routed_jobs):
    with ThreadPoolExecutor() as threads:
        writes = [threads.submit(store.append, rows) for _ in range(8)]
        writes += [threads.submit(store.jobs.write, [record], {}) for record in routed_jobs[:8]]
    assert [write.result() for write in writes] == [None] * 16
    assert (len(list(store.read())), len(list(store.jobs.read()))) == (8 * len(rows), 8)


@contextmanager
def locked(store, url):
    with connected(url) as connection:
        connection.exec_driver_sql("LOCK TABLE transitions" if store.shared else "DELETE FROM jobs")
        yield "lock"


@contextmanager
def full(store, url):
    """SQLite's own limit on pages, and in PostgreSQL a trigger with a full disk's error."""
    if store.shared:
        with connected(url) as connection:
            body = "BEGIN RAISE disk_full USING MESSAGE = ''disk is full''; END"
            connection.exec_driver_sql(f"CREATE FUNCTION no() RETURNS trigger AS '{body}' LANGUAGE plpgsql")
            connection.exec_driver_sql("CREATE TRIGGER no BEFORE INSERT ON transitions EXECUTE FUNCTION no()")
        yield "disk is full"
        with connected(url) as connection:
            connection.exec_driver_sql("DROP TRIGGER no ON transitions")
    else:
        for pages in (1, 2**30):
            with store._database.transaction() as connection:
                connection.exec_driver_sql(f"PRAGMA max_page_count = {pages}")
            if pages == 1:
                yield "disk is full"


def check_that_scaling_outlasts(store, fault):
    cluster = new_cluster(store, 12)
    cluster.add_app("app", 1, batch_curve((0, 0), (20, 20)), maxReplicas=2)
    cluster.start_operator()

    def counted(outcome):
        labels = {"pool": POOL, "outcome": outcome}
        return cluster.services.telemetry.registry.get_sample_value("apportion_transitions_total", labels) or 0

    def logging():
        conditions = cluster.objects["capacitypools"]["", POOL]["status"]["conditions"]
        return next((c["message"] for c in conditions if c["type"] == "Logging"), None)

    cluster.run(7)
    with fault as words:
        until(lambda: cluster.run(1) or counted("lost"))
        cluster.edit("managedapps", "shop", "app", {"spec": {"maxReplicas": 5}})
        cluster.run(1)
        assert cluster.replicas("app") == 5
        assert words in logging()
    cluster.run(3)
    logged = list(store.read())
    assert (logging(), len(logged)) == (None, counted("logged"))
    assert [row.boundary for row in logged if row.boundary] == ["restart", "gap"]


@pytest.mark.parametrize("fault", [locked, full])
def test_a_locked_or_full_store_stops_no_scaling_and_what_is_lost_is_counted(store, url, fault):
    check_that_scaling_outlasts(store, fault(store, url))


def test_neither_does_a_server_that_is_down(postgresql):
    @contextmanager
    def down():
        postgresql.stop()
        try:
            yield "Cannot use the store postgresql://127.0.0.1"
        finally:
            postgresql.start()

    url = postgresql.url(postgresql.new_database())
    with down():
        store = Store(url, create=True, patient=True)
    with closing(store):
        check_that_scaling_outlasts(store, down())


def test_a_server_that_hangs_holds_up_no_tick(postgresql, rows, monkeypatch):
    monkeypatch.setattr(writer, "HUNG_SECONDS", 0.2)
    database = postgresql.new_database()
    with closing(Store(postgresql.url(database), create=True)) as store:
        background = writer.TransitionWriter(store, Telemetry())
        background.start()
        ((backend,),) = postgresql.execute(f"SELECT pid FROM pg_stat_activity WHERE datname = '{database}'")
        os.kill(backend, signal.SIGSTOP)
        try:
            background.submit(rows[:2])
            assert "does not answer" in until(lambda: background.problem).message
            for start in (2, 4):
                background.submit(rows[start : start + 2])
        finally:
            os.kill(backend, signal.SIGCONT)
        until(lambda: len(list(store.read())) == 4)
        background.submit(rows[6:8])
        background.stop()
        assert [row.boundary for row in store.read(app="web")] == ["restart", None, "gap"]


def test_operators_that_start_together_migrate_once_beside_other_tables(postgresql):
    database = postgresql.new_database()
    postgresql.execute("CREATE TABLE invoices (total INTEGER)", database)
    opening = f"from apportion_controller.store.log import Store; Store({postgresql.url(database)!r}, create=True)"
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: output_of([sys.executable, "-c", opening]), range(3)))
    assert postgresql.execute("SELECT * FROM apportion_version", database) == [("6",)]


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2"])
def test_a_wrong_password_is_never_shown(postgresql, password):
    message = apportion("export", f"--store={postgresql.url().replace(postgresql.password, password)}", code=2).stderr
    assert "password" in message
    assert "ter2" not in message
