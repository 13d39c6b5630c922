"""Open the database, bring it to the current schema, and turn its errors into one kind."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from apportion_controller.store.schema import VERSION_TABLE
from apportion_models.errors import InputError

# Short, because a tick waits this long for a locked store before it gives up its rows.
LOCK_TIMEOUT_SECONDS = 2
PRUNE_ROWS_AT_ONCE = 5000


class StoreError(InputError):
    pass


class Database:
    def __init__(self, url: str, *, create: bool, copy: bool = False) -> None:
        """Open the store and bring it to the current schema. Without `create`, it must exist.

        With `copy`, a private backup is opened, so that a long reader can neither hold up the operator nor harm it.
        """
        self._path = _sqlite_path(url)
        if not create and not self._path.is_file():
            raise StoreError(f"There is no store at {self._path.absolute()}. Give --store the operator's URL.")
        if not self._path.parent.is_dir():
            raise StoreError(f"The store's folder {self._path.parent.absolute()} does not exist. Create it first.")
        if copy:
            self._engine = sa.create_engine("sqlite://", creator=lambda: _backup(self._path), poolclass=sa.StaticPool)
        else:
            self._engine = sa.create_engine(
                sa.URL.create("sqlite", database=str(self._path)),
                connect_args={"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None},
            )
        # Left to itself, Python's driver runs DDL outside transactions, and a migration could half happen.
        sa.event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        try:
            self._migrate(create)
        except StoreError:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    def rows(
        self, table: sa.Table, names: Sequence[str], since: float, **wanted: str | None
    ) -> Iterator[dict[str, Any]]:
        """In order of time."""
        query = sa.select(*(table.c[name] for name in names)).where(table.c.time >= since)
        query = query.where(*(table.c[name] == value for name, value in wanted.items() if value is not None))
        with self.transaction() as connection:
            yield from map(dict, connection.execute(query.order_by(table.c.time, table.c.id)).mappings())

    def prune(self, table: sa.Table, before: float) -> None:
        """In small steps, so that a tick never waits long for the lock. SQLite reuses the freed pages."""
        oldest = sa.select(table.c.id).where(table.c.time < before).limit(PRUNE_ROWS_AT_ONCE)
        while True:
            with self.transaction() as connection:
                if not connection.execute(table.delete().where(table.c.id.in_(oldest))).rowcount:
                    return

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise StoreError(f"Cannot use the store {self._path}: {error.orig}.") from error

    def _migrate(self, create: bool) -> None:
        config = Config()
        config.set_main_option("script_location", "apportion_controller.store:migrations")
        scripts = ScriptDirectory.from_config(config)
        with self.transaction() as connection:
            version = MigrationContext.configure(
                connection, opts={"version_table": VERSION_TABLE}
            ).get_current_revision()
            if version is None and (not create or sa.inspect(connection).get_table_names()):
                raise StoreError(f"{self._path} is not an Apportion store. Give --store another file.")
            if version not in (None, *(script.revision for script in scripts.walk_revisions())):
                raise StoreError(
                    f"{self._path} has schema version {version}, from a newer Apportion. Upgrade this one."
                )
            if version != scripts.get_current_head():
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        if create:
            # So that an export never blocks the operator. The setting is kept in the file.
            raw = self._engine.raw_connection()
            try:
                raw.cursor().execute("PRAGMA journal_mode=WAL")
            finally:
                raw.close()


def _backup(path: Path) -> sqlite3.Connection:
    """The copy is a file with no name, which is gone however the process ends."""
    copy = sqlite3.connect("", isolation_level=None)
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as source:
        source.backup(copy)
    return copy


def _sqlite_path(url: str) -> Path:
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        # The URL is not repeated, since it may hold a password.
        raise StoreError("--store must name a SQLite file, as sqlite:///relative.db or sqlite:////absolute/path.db.")
    return Path(path)
