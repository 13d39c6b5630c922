"""Keep a SQLite store within its volume, by deleting the oldest rows before each write."""

import logging
import math
import shutil
from contextlib import closing, suppress

import sqlalchemy as sa

from apportion_controller.store.engines import StoreUnavailable
from apportion_controller.store.schema import LARGE_ROWS_AT_ONCE, hourly_totals, learning, metadata
from apportion_controller.store.sqlite_file import SqliteFile, bytes_in

log = logging.getLogger(__name__)

# Rows leave this much of the room free. Half of it is for the WAL, and half for the write that is under way.
SPARE_SHARE = 0.2
MIN_SPARE_BYTES = 32 * 2**20
ROWS_IN_A_STEP = 500
# A store that is far too large comes down over many writes, so that none of them waits long.
STEPS_FOR_A_WRITE = 40
# Hourly totals are kept this many times as long as other rows. At the default interval they then take about a fifth.
TOTALS_OUTLIVE = 100


class Room:
    """The file never shrinks, but SQLite fills the pages of deleted rows before it lets the file grow."""

    def __init__(self, file: SqliteFile, engine: sa.Engine, max_bytes: int | None) -> None:
        """`max_bytes` is for a volume that shows the size of a larger disk, as an emptyDir does."""
        self._file, self._max_bytes = file, max_bytes or math.inf
        self._engine, self._said = engine.execution_options(writes=True), False

    def make(self) -> None:
        room_bytes = min(self._max_bytes, self._bytes_on_offer())
        if room_bytes == math.inf:
            return
        spare_bytes = min(max(SPARE_SHARE * room_bytes, MIN_SPARE_BYTES), room_bytes / 2)
        for _ in range(STEPS_FOR_A_WRITE):
            if bytes_in(self._file.wal) > spare_bytes / 2:
                self._empty_wal()
            with self._engine.begin() as connection:
                if _bytes_in_use(connection) <= room_bytes - spare_bytes or not _delete_oldest(connection):
                    return
            if not self._said:
                self._said = True
                log.warning(
                    "The store has room for %d MiB of rows, so the oldest are deleted before their retention ends. "
                    "To keep them, give it a larger volume or raise --max-store-size.",
                    (room_bytes - spare_bytes) / 2**20,
                )

    def _bytes_on_offer(self) -> float:
        """What the store holds and what is free, so that other files on the volume count against it."""
        with suppress(OSError):
            disk = shutil.disk_usage(self._file.wal.parent)
            if disk.total:  # Some file systems give no figures.
                return disk.free + bytes_in(self._file.path) + bytes_in(self._file.wal)
        return math.inf

    def _empty_wal(self) -> None:
        """It grows for as long as anyone reads, since the reader must go on seeing the file as it was."""
        with closing(self._engine.raw_connection()) as raw, closing(raw.cursor()) as cursor:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            ((blocked, _, _),) = cursor.fetchall()
        if blocked:
            raise StoreUnavailable(
                f"The store {self._file.path} has no room until a long read of it ends, such as an export."
            )
        self._file.wal_was_emptied()


def _bytes_in_use(connection: sa.Connection) -> int:
    query = (
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(connection.exec_driver_sql(query).scalar_one())


def _delete_oldest(connection: sa.Connection) -> bool:
    """Of all tables together. False if they are empty."""
    newest = connection.scalar(sa.select(sa.func.max(hourly_totals.c.time))) or 0
    oldest = [
        (newest - (newest - time) / TOTALS_OUTLIVE if table is hourly_totals else time, table.name, key)
        for table in metadata.tables.values()
        for time, key in connection.execute(
            sa.select(table.c.time, table.c.id)
            .order_by(table.c.time)
            .limit(LARGE_ROWS_AT_ONCE if table is learning else ROWS_IN_A_STEP)
        )
    ]
    doomed = sorted(oldest)[:ROWS_IN_A_STEP]
    for table in metadata.tables.values():
        connection.execute(table.delete().where(table.c.id.in_([key for _, name, key in doomed if name == table.name])))
    return bool(doomed)
