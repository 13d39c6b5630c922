"""Open the database, bring it to the current schema, and turn its errors into one kind."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from apportion_controller.store.engines import StoreError, StoreUnavailable, open_backend
from apportion_controller.store.schema import VERSION_TABLE, metadata

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 5000


class Database:
    """Gives out transactions on the store, which it opens and migrates on first use."""

    def __init__(self, url: str, *, create: bool, copy: bool = False, patient: bool = False) -> None:
        """Without `create`, the store must exist and is only read, so an older operator can go on using it.

        With `copy`, a SQLite file is read through a private backup, so that a long reader can neither hold up the
        operator nor harm it. With `patient`, a store that is unavailable now is opened when it is first used.
        """
        self._backend, self._create = open_backend(url, create=create, copy=copy), create
        self.shared = self._backend.shared
        self._opening, self._opened = threading.Lock(), False
        try:
            self._open()
        except StoreError as error:
            if not (patient and isinstance(error, StoreUnavailable)):
                self.close()
                raise
            log.warning("Starting without the store. %s", error)

    def close(self) -> None:
        self._backend.engine.dispose()

    def rows(
        self, table: sa.Table, names: Sequence[str], since: float, **wanted: str | None
    ) -> Iterator[dict[str, Any]]:
        """In order of time."""
        query = sa.select(*(table.c[name] for name in names)).where(table.c.time >= since)
        query = query.where(*(table.c[name] == value for name, value in wanted.items() if value is not None))
        query = query.order_by(table.c.time, table.c.id).execution_options(yield_per=ROWS_AT_ONCE)
        with self.transaction(writes=False) as connection:
            if sa.inspect(connection).has_table(table.name):  # An older schema lacks the newer tables.
                with connection.execute(query) as result:
                    yield from map(dict, result.mappings())

    def prune(self, table: sa.Table, before: float) -> None:
        """In small steps, so that no writer waits long for the lock. Both databases reuse the freed pages."""
        oldest = sa.select(table.c.id).where(table.c.time < before).limit(ROWS_AT_ONCE)
        while True:
            with self.transaction() as connection:
                if not connection.execute(table.delete().where(table.c.id.in_(oldest))).rowcount:
                    return

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[sa.Connection]:
        self._open()
        with self._errors(), self._backend.engine.execution_options(writes=writes).begin() as connection:
            yield connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise self._backend.failure(error.orig or error) from None
        except self._backend.engine.dialect.loaded_dbapi.Error as error:
            raise self._backend.failure(error) from None
        except sa.exc.TimeoutError:
            raise StoreUnavailable(f"The store {self._backend.title} does not answer.") from None

    def _open(self) -> None:
        if self._opened:
            return
        with self._opening, self._errors():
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
