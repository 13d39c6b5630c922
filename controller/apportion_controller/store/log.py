"""Append, read and prune transitions."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from apportion_controller.store.schema import VERSION_TABLE, transitions
from apportion_models.errors import InputError
from apportion_models.histogram import Histogram
from apportion_models.transitions import Transition

# Short, because a tick waits this long for a locked store before it gives up its rows.
LOCK_TIMEOUT_SECONDS = 2
PRUNE_ROWS_AT_ONCE = 5000
_FIELDS = [field.name for field in fields(Transition)]


class StoreError(InputError):
    pass


class TransitionLog:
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

    def append(self, rows: Sequence[Transition]) -> None:
        with self._transaction() as connection:
            connection.execute(transitions.insert(), [_to_row(row) for row in rows])

    def read(
        self, *, pool: str | None = None, namespace: str | None = None, app: str | None = None, since: float = 0
    ) -> Iterator[Transition]:
        """In order of time."""
        query = sa.select(*(transitions.c[name] for name in _FIELDS)).where(transitions.c.time >= since)
        for name, wanted in (("pool", pool), ("namespace", namespace), ("app", app)):
            if wanted is not None:
                query = query.where(transitions.c[name] == wanted)
        with self._transaction() as connection:
            for row in connection.execute(query.order_by(transitions.c.time, transitions.c.id)).mappings():
                yield _from_row(dict(row))

    def prune(self, *, before: float) -> None:
        """In small steps, so that a tick never waits long for the lock. SQLite reuses the freed pages."""
        oldest = sa.select(transitions.c.id).where(transitions.c.time < before).limit(PRUNE_ROWS_AT_ONCE)
        while True:
            with self._transaction() as connection:
                if not connection.execute(transitions.delete().where(transitions.c.id.in_(oldest))).rowcount:
                    return

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise StoreError(f"Cannot use the store {self._path}: {error.orig}.") from error

    def _migrate(self, create: bool) -> None:
        config = Config()
        config.set_main_option("script_location", "apportion_controller.store:migrations")
        scripts = ScriptDirectory.from_config(config)
        with self._transaction() as connection:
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


def _to_row(transition: Transition) -> dict[str, Any]:
    row = {name: getattr(transition, name) for name in _FIELDS}
    if histogram := transition.histogram:
        pairs = [[edge, round(share, 6)] for edge, share in zip(histogram.edges_seconds, histogram.shares, strict=True)]
        row["histogram"] = json.dumps(pairs, separators=(",", ":"))
    return row


def _from_row(row: dict[str, Any]) -> Transition:
    if row["histogram"] is not None:
        pairs = json.loads(row["histogram"])
        edges, shares = (tuple(pair[side] for pair in pairs) for side in (0, 1))
        row["histogram"] = Histogram(edges, shares, row["mean_latency_seconds"])
    return Transition(**row)
