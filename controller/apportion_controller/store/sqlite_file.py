"""Look after the operator's SQLite file: write nothing to one that is damaged, and notice when it is moved away."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from apportion_controller.store.engines import StoreDamaged, StoreUnavailable, read_only, result_code

# A larger file would take too long to read whole. Damage in its middle is found when that part is next used.
READ_WHOLE_BYTES = 64 * 2**20


class SqliteFile:
    """Only SQLite may open the file, since closing any other handle on it would drop the locks of the whole process."""

    def __init__(self, path: Path, engine: sa.Engine) -> None:
        self.path, self._engine = path, engine
        # SQLite puts these beside the file that a link leads to.
        self.wal, self._wal_index = (Path(f"{os.path.realpath(path)}-{suffix}") for suffix in ("wal", "shm"))
        self._last_seen: os.stat_result | None = None
        """None while the file is not in use."""
        self._wal_last_seen: os.stat_result | None = None
        self._left_as: tuple[int, ...] = ()
        self.damage = ""
        """What is wrong with the file and what to do about it, or nothing."""

    def still_in_use(self) -> bool:
        """False once it or its WAL has been moved or cut short, which open connections would not notice."""
        file, wal = _stat(self.path), _stat(self.wal)
        if not _follows(self._last_seen, file) or (self._wal_last_seen and not _follows(self._wal_last_seen, wal)):
            return False
        self._last_seen, self._wal_last_seen = file, wal
        return True

    def wal_was_emptied(self) -> None:
        self._wal_last_seen = None

    def take_up(self) -> None:
        """Make sure, without writing to it, that the file is fit for new connections."""
        if self.damage and self._fingerprint() == self._left_as:
            raise StoreDamaged(self.damage)
        self.let_go()
        self.damage = ""
        for path in (self.path.parent, self.path, self.wal, self._wal_index):
            if _stat(path) and not os.access(path, os.R_OK | os.W_OK):
                raise StoreUnavailable(f"Cannot use the store {self.path}. Let the operator read and write {path}.")
        if _stat(self.path):
            self._examine()
        else:
            with suppress(OSError):  # Else a reader of the file that was moved away would share it with the new one.
                self._wal_index.unlink()
            sqlite3.connect(self.path).close()
        self._last_seen, self._wal_last_seen = _stat(self.path), None

    def failed(self, error: BaseException, failure: Exception) -> None:
        """A lock or a full disk passes by itself. After anything else, the connections may never work again."""
        if result_code(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
            self.let_go()
        if isinstance(failure, StoreDamaged):
            self.damage, self._left_as = str(failure), self._fingerprint()

    def let_go(self) -> None:
        """The last connection to close copies the WAL into the file, unless it is read-only. So the last one is."""
        last, now, self._last_seen = self._last_seen, _stat(self.path), None
        if last and now and os.path.samestat(last, now):  # SQLite leaves a file alone that has been moved.
            with suppress(sqlite3.Error), closing(read_only(self.path)) as reader:
                with suppress(sqlite3.Error, UnicodeDecodeError):
                    reader.execute("PRAGMA schema_version")
                self._engine.dispose()
        self._engine.dispose()

    def _examine(self) -> None:
        with closing(read_only(self.path)) as reader:
            ((pages, page_bytes),) = reader.execute("SELECT * FROM pragma_page_count, pragma_page_size")
            # SQLite tests the file's length itself only when there is no WAL. One page, for locks, is never written.
            if (pages - 1) * page_bytes > bytes_in(self.wal) + bytes_in(self.path):
                raise sqlite3.DatabaseError("a part of the file is missing")
            if pages * page_bytes <= READ_WHOLE_BYTES and reader.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("database disk image is malformed")

    def _fingerprint(self) -> tuple[int, ...]:
        found = _stat(self.path)
        return (found.st_ino, found.st_size, found.st_mtime_ns, bytes_in(self.wal)) if found else ()


def bytes_in(path: Path) -> int:
    return found.st_size if (found := _stat(path)) else 0


def _follows(last: os.stat_result | None, now: os.stat_result | None) -> bool:
    """The same file, and no shorter."""
    return bool(last and now and os.path.samestat(last, now) and now.st_size >= last.st_size)


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None
