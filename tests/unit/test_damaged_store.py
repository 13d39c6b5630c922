"""A SQLite store that is damaged, moved or not ours to write."""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from apportion_controller.store import sqlite_file
from apportion_controller.store.engines import StoreError
from apportion_controller.store.log import Store
from support.command import apportion
from support.specs import batch as batch_curve
from support.virtual_cluster import POOL, new_cluster
from support.world import Service, World

PAGE_BYTES = 4096
ADVICE = "Move it away with its -wal and -shm files"


@pytest.fixture(scope="module")
def rows():
    world = World(Service("shop/web", rate=60, replicas=9))
    world.run(3)
    return [replace(world.transitions[-1], time=number) for number in range(2000)]


@pytest.fixture
def path(tmp_path, rows):
    (tmp_path / "store").mkdir()
    with closing(opened(path := tmp_path / "store" / "log.db")) as store:
        store.append(rows)
    return path


def opened(path):
    return Store(f"sqlite:///{path}", create=True, patient=True)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


def zero_the_first_page(path):
    overwrite(path, 0, bytes(PAGE_BYTES))


def zero_the_middle(path):
    overwrite(path, 20 * PAGE_BYTES, bytes(20 * PAGE_BYTES))


def replace_with_notes(path):
    path.write_text("some notes\n" * 100)


def garble_the_schema(path):
    overwrite(path, path.read_bytes().index(b"TABLE jobs"), b"\xff" * 5)


def garble_the_header(path):
    overwrite(path, 44, b"\xff" * 4)


def leave_a_wal(path, rows):
    """As an operator does that is killed."""
    with closing(opened(path)) as store:
        store.append(rows)
        killed = shutil.copytree(path.parent, path.parents[1] / "killed")
    shutil.copytree(killed, path.parent, dirs_exist_ok=True)


def holds_the_first_page(wal):
    """It does if the file had to grow, and then hides damage there. A frame's header begins with its page number."""
    content = wal.read_bytes()
    return any(int.from_bytes(content[at : at + 4]) == 1 for at in range(32, len(content), 24 + PAGE_BYTES))


def contents(path):
    wal = path.with_name("log.db-wal")
    return path.read_bytes(), wal.read_bytes() if wal.exists() else b""


def operator_on(store):
    cluster = new_cluster(store, 12)
    cluster.add_app("app", 1, batch_curve((0, 0), (20, 20)), maxReplicas=5)
    cluster.start_operator()
    return cluster


def complaint(cluster):
    conditions = cluster.objects["capacitypools"]["", POOL]["status"]["conditions"]
    return next((condition["message"] for condition in conditions if condition["type"] == "Logging"), None)


@pytest.mark.parametrize("killed", [False, True], ids=["after a clean exit", "with a WAL"])
@pytest.mark.parametrize(
    "damage",
    [cut_in_half, zero_the_first_page, zero_the_middle, replace_with_notes, garble_the_schema, garble_the_header],
)
def test_the_operator_scales_without_a_damaged_store_and_leaves_it_as_it_is(path, rows, damage, killed, caplog):
    if killed:
        with closing(opened(path)) as store:
            store.append(rows[:1])  # This starts a new page, so that the file need not grow for the next row.
        leave_a_wal(path, rows[:1])
        assert not holds_the_first_page(path.with_name("log.db-wal"))
    damage(path)
    before = contents(path)
    with closing(opened(path)) as store:
        cluster = operator_on(store)
        cluster.run(1)
        assert ADVICE in complaint(cluster)
        cluster.run(7)
    assert cluster.replicas("app") == 5
    assert ADVICE in caplog.text
    assert contents(path) == before


def test_a_file_too_large_to_read_whole_is_still_seen_to_be_cut_short(path, rows, monkeypatch):
    monkeypatch.setattr(sqlite_file, "READ_WHOLE_BYTES", 0)
    leave_a_wal(path, rows[:100])
    cut_in_half(path)
    with closing(opened(path)) as store:
        assert ADVICE in store.damage


def test_nothing_more_is_written_once_pruning_meets_damage(path, rows):
    zero_the_middle(path)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(sqlite_file, "READ_WHOLE_BYTES", 0)
        with closing(opened(path)) as store:
            store.append(rows[-1:])
            before = contents(path)
            for write in (lambda: store.prune(before=1000), lambda: store.append(rows[-1:])):
                with pytest.raises(StoreError, match=ADVICE):
                    write()
    assert contents(path) == before


@pytest.mark.parametrize("moved", ["log.db*", "log.db"])
def test_logging_stops_when_the_file_is_cut_short_and_goes_on_once_it_is_moved_away(path, tmp_path, moved):
    with closing(opened(path)) as store:
        cluster = operator_on(store)
        cluster.run(7)
        cut_in_half(path)
        before = contents(path)
        cluster.run(3)
        assert ADVICE in complaint(cluster)
        assert contents(path) == before
        for file in list(path.parent.glob(moved)):
            file.rename(tmp_path / file.name)
        cluster.run(3)
        assert complaint(cluster) is None
        assert [row.boundary for row in store.read()] == ["gap", None, None]
    assert (tmp_path / path.name).read_bytes() == before[0]


def test_a_sound_store_that_is_moved_away_is_followed_by_a_new_one(path, rows, tmp_path):
    with closing(opened(path)) as store:
        store.append(rows[:1])
        path.rename(tmp_path / "old.db")
        store.append(rows[:3])
        with closing(Store(f"sqlite:///{path}", create=False)) as reader:
            assert len(list(reader.read())) == 3


def test_a_backup_that_is_copied_over_a_damaged_store_is_taken_up(path, rows):
    backup = path.read_bytes()
    cut_in_half(path)
    with closing(opened(path)) as store:
        path.write_bytes(backup)
        store.append(rows[:1])
        assert len(list(store.read())) == len(rows) + 1


@pytest.mark.parametrize("damage", [cut_in_half, zero_the_first_page, replace_with_notes])
def test_a_damaged_wal_costs_only_the_rows_in_it(path, rows, damage):
    leave_a_wal(path, rows[:100])
    damage(path.with_name("log.db-wal"))
    with closing(opened(path)) as store:
        store.append(rows[:1])
        assert len(list(store.read())) == len(rows) + 1


@pytest.mark.parametrize("damage", [cut_in_half, os.unlink])
def test_so_does_one_that_is_cut_short_or_deleted_while_in_use(path, rows, damage):
    with closing(opened(path)) as store:
        for some in (rows[:500], rows[:1]):
            store.append(some)
        damage(path.with_name("log.db-wal"))
        store.append(rows[:1])
    with closing(opened(path)) as store:
        assert len(list(store.read())) == len(rows) + 1


def test_a_store_that_may_not_be_written_is_taken_up_once_it_may(path, rows, monkeypatch):
    # Permissions would not stop root.
    monkeypatch.setattr(os, "access", lambda name, mode: name != path)
    with closing(opened(path)) as store:
        with pytest.raises(StoreError, match=f"read and write {path}"):
            store.append(rows[:1])
        monkeypatch.undo()
        store.append(rows[:1])


def spoil_a_row(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE transitions SET histogram = '[[0.0' WHERE id = 7")


@pytest.mark.parametrize("damage", [cut_in_half, zero_the_middle, spoil_a_row])
def test_a_command_says_that_the_store_is_damaged_and_leaves_it_as_it_is(path, rows, damage):
    leave_a_wal(path, rows[:1])
    damage(path)
    before = contents(path)
    assert ADVICE in apportion("export", f"--store=sqlite:///{path}", code=2).stderr
    assert contents(path) == before
