"""A SQLite store keeps within its volume."""

import shutil
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from apportion_controller.store.engines import StoreError
from apportion_controller.store.log import Store
from apportion_models.accounting.totals import Totals
from apportion_models.routing.records import JobRecord
from support.command import apportion
from support.world import Service, World

ROOM_BYTES = 2_000_000
APPS = 100


@pytest.fixture(scope="module")
def tick():
    world = World(Service("shop/web", rate=60, replicas=9))
    world.run(3)
    return lambda time: [replace(world.transitions[-1], time=time, app=f"app-{number}") for number in range(APPS)]


def opened(folder, max_bytes=ROOM_BYTES):
    return closing(Store(f"sqlite:///{folder}/log.db", create=True, max_bytes=max_bytes))


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("limit", ["given", "the disk's"])
def test_the_oldest_rows_make_way_for_new_ones(tmp_path, tick, monkeypatch, caplog, limit):
    if limit != "given":
        monkeypatch.setattr(
            shutil, "disk_usage", lambda _: SimpleNamespace(total=10**12, free=ROOM_BYTES - bytes_in(tmp_path))
        )
    with opened(tmp_path, ROOM_BYTES if limit == "given" else None) as store:
        for time in range(100):
            store.append(tick(time))
            assert bytes_in(tmp_path) <= ROOM_BYTES
        times = [row.time for row in store.read()]
    assert times == [time for time in range(100) for _ in range(APPS)][-len(times) :]
    assert len(times) > 20 * APPS
    assert caplog.text.count("before their retention ends") == 1


def test_routed_jobs_and_transitions_go_in_one_order(tmp_path, tick):
    job = JobRecord(
        **dict.fromkeys(("pool", "namespace", "job", "uid", "site", "model"), "any"),
        **dict.fromkeys(("job_class", "origin", "trial", "block")),
        time=0,
        requests={},
        created=0,
        transfer_seconds=0,
        candidates=(),
    )
    with opened(tmp_path) as store:
        for time in range(60):
            store.append(tick(time))
            store.jobs.write([replace(job, time=time, uid=str(time))], {})
        oldest_job, oldest_row = (min(record.time for record in log.read()) for log in (store.jobs, store))
    assert oldest_row > 0
    assert abs(oldest_job - oldest_row) <= 1


def test_hourly_totals_outlive_the_transitions_in_a_full_store(tmp_path, tick):
    with opened(tmp_path) as store:
        for hour in range(60):
            time = 3600.0 * hour
            store.append(tick(time), [Totals(time, time + 15, "pool", "shop", "web", active=True)])
        assert min(row.time for row in store.read()) > 0
        assert len(list(store.totals.read(0, 60 * 3600))) == 60


def test_a_reader_that_never_ends_cannot_make_the_wal_fill_the_volume(tmp_path, tick, monkeypatch):
    monkeypatch.setattr("apportion_controller.store.engines.LOCK_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr("apportion_controller.store.database.ROWS_AT_ONCE", 1)
    with opened(tmp_path) as store:
        store.append(tick(0))
        with closing(store.read()) as reading:
            next(reading)
            with pytest.raises(StoreError, match="a long read"):  # noqa: PT012
                for time in range(100):
                    store.append(tick(time))
            assert bytes_in(tmp_path) <= ROOM_BYTES
        store.append(tick(100))


def test_a_store_that_is_already_too_large_stops_growing(tmp_path, tick):
    with opened(tmp_path, None) as store:
        store.append([row for time in range(80) for row in tick(time)])
    before = (tmp_path / "log.db").stat().st_size
    with opened(tmp_path) as store:
        for time in range(80, 90):
            store.append(tick(time))
    assert ROOM_BYTES < (tmp_path / "log.db").stat().st_size <= before


def test_a_file_system_that_gives_no_figures_costs_no_rows(tmp_path, tick, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=0, free=0))
    with opened(tmp_path, None) as store:
        for time in range(5):
            store.append(tick(time))
        assert len(list(store.read())) == 5 * APPS


@pytest.mark.parametrize("size", ["large", "500m"])
def test_a_size_that_is_a_slip_is_refused(size):
    assert "--max-store-size" in apportion("run", f"--max-store-size={size}", code=2).stderr


def test_postgresql_takes_no_size():
    with pytest.raises(StoreError, match="--retention"):
        Store("postgresql://127.0.0.1:1/log", create=True, patient=True, max_bytes=ROOM_BYTES)
