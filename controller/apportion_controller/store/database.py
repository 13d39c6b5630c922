"""Open the database, bring it to the current schema, and turn its errors into one kind."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from apportion_controller.store.engines import StoreError, StoreUnavailable, open_backend
from apportion_controller.store.room import Room
from apportion_controller.store.schema import VERSION_TABLE, metadata
from apportion_controller.store.sqlite_file import SqliteFile

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 5000
PRUNE_PAUSE_SECONDS = 0.005

Record = TypeVar("Record")


class Database:
    """Gives out transactions on the store, which it opens and migrates on first use."""

    def __init__(
        self, url: str, *, create: bool, copy: bool = False, patient: bool = False, max_bytes: int | None = None
    ) -> None:
        """Without `create`, the store must exist and is only read, so an older operator can go on using it.

        With `copy`, a SQLite file is read through a private backup, so that a long reader can neither hold up the
        operator nor harm it. With `patient`, a store that is unavailable now is opened when it is first used.
        """
        self._backend, self._create = open_backend(url, create=create, copy=copy), create
        self.shared = self._backend.shared
        if self.shared and max_bytes:
            raise StoreError("--max-store-size is for SQLite. Bound a PostgreSQL store with --retention.")
        engine, path = self._backend.engine, self._backend.path
        self._file = SqliteFile(path, engine) if path and create else None
        self._room = Room(self._file, engine, max_bytes) if self._file else None
        self._lock, self._opened = threading.RLock(), False
        try:
            self._open()
        except StoreError as error:
            if not (patient and isinstance(error, StoreUnavailable)):
                self.close()
                raise
            log.warning("Starting without the store. %s", error)

    @property
    def damage(self) -> str:
        return self._file.damage if self._file else ""

    def close(self) -> None:
        if self._file and not self._file.still_in_use():
            self._file.let_go()
        self._backend.engine.dispose()

    def rows(
        self,
        table: sa.Table,
        names: Sequence[str],
        parse: Callable[[dict[str, Any]], Record],
        since: float,
        **wanted: str | None,
    ) -> Iterator[Record]:
        """In order of time. An older schema lacks the newer tables, and its rows come without the newer columns."""
        with self.transaction(writes=False) as connection:
            if not (inspector := sa.inspect(connection)).has_table(table.name):
                return
            stored = {column["name"] for column in inspector.get_columns(table.name)}
            columns = [table.c[name] for name in names if name in stored or not table.c[name].nullable]
            query = sa.select(*columns).where(table.c.time >= since)
            query = query.where(*(table.c[name] == value for name, value in wanted.items() if value is not None))
            query = query.order_by(table.c.time, table.c.id).execution_options(yield_per=ROWS_AT_ONCE)
            with connection.execute(query) as result:
                try:
                    yield from map(parse, map(dict, result.mappings()))
                except (ValueError, TypeError, LookupError):  # SQLite keeps no checksums of what is in a row.
                    raise self._backend.failure(sqlite3.DatabaseError("a row cannot be read")) from None

    def prune(self, table: sa.Table, before: float) -> None:
        """In small steps, so that no writer waits long for the lock. Both databases reuse the freed pages."""
        oldest = sa.select(table.c.id).where(table.c.time < before).limit(ROWS_AT_ONCE)
        while True:
            with self.transaction() as connection:
                if not connection.execute(table.delete().where(table.c.id.in_(oldest))).rowcount:
                    return
            time.sleep(PRUNE_PAUSE_SECONDS)  # Else this thread would take the lock again before a writer woke.

    @contextmanager
    def transaction(self, *, writes: bool = True, lock: str = "") -> Iterator[sa.Connection]:
        """Writers that name the same `lock` take turns, whichever process they are in."""
        # SQLite has one writer at a time anyway, and so none is under way when a damaged file is let go.
        with self._lock if writes and self._file else nullcontext():
            self._open()
            with self._errors():
                if writes and self._room:
                    self._room.make()
                with self._backend.engine.execution_options(writes=writes).begin() as connection:
                    if lock:
                        self._backend.lock(connection, lock)
                    yield connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise self._failure(error.orig or error) from None
        except (self._backend.engine.dialect.loaded_dbapi.Error, UnicodeDecodeError) as error:
            raise self._failure(error) from None
        except sa.exc.TimeoutError:
            raise StoreUnavailable(f"The store {self._backend.title} does not answer.") from None

    def _failure(self, error: BaseException) -> StoreError:
        failure = self._backend.failure(error)
        if self._file:
            with self._lock:
                self._file.failed(error, failure)
        return failure

    def _open(self) -> None:
        with self._lock, self._errors():
            if self._file and not self._file.still_in_use():
                self._opened = False
                self._file.take_up()
            if self._opened:
                return
            with self._backend.engine.begin() as connection:
                self._migrate(connection)
            if self._create:
                self._backend.prepare_for_writing()
            self._opened = True

    def _migrate(self, connection: sa.Connection) -> None:
        backend, config = self._backend, Config()
        config.set_main_option("script_location", "apportion_controller.store:migrations")
        scripts = ScriptDirectory.from_config(config)
        if self._create:
            backend.lock_for_migration(connection)
        version = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_revision()
        # A PostgreSQL database may hold other people's tables too.
        foreign = [
            name for name in sa.inspect(connection).get_table_names() if not self.shared or name in metadata.tables
        ]
        if version is None and (not self._create or foreign):
            raise StoreError(f"{backend.title} is not an Apportion store. Give --store another.")
        if version not in (None, *(script.revision for script in scripts.walk_revisions())):
            raise StoreError(f"{backend.title} has schema version {version}, from a newer Apportion. Upgrade this one.")
        if self._create and version != scripts.get_current_head():
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
