"""From a store's URL to an engine. How SQLite and PostgreSQL differ in connecting, locking and failing is here."""

import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from apportion_models.errors import InputError

LOCK_TIMEOUT_SECONDS = 2
CONNECT_TIMEOUT_SECONDS = 3
# PostgreSQL ends the session of a process that holds a lock and is silent for this long, as a frozen one is.
SILENT_HOLDER_SECONDS = 10
# Any number that other users of the database are unlikely to pick.
_MIGRATION_LOCK = 0x6170706F7274
_CHECK_ACCESS = " Check that it is a file, and that this user may read it and write to its folder."
_ADVICE = {
    sqlite3.SQLITE_CANTOPEN: _CHECK_ACCESS,
    sqlite3.SQLITE_READONLY: _CHECK_ACCESS,
    sqlite3.SQLITE_FULL: " Free some room on its volume, or enlarge that.",
}


class StoreError(InputError):
    pass


class StoreUnavailable(StoreError):
    """Full, locked or unreachable, which may pass."""


class StoreDamaged(StoreUnavailable):
    """It passes only when someone moves the file away."""


@dataclass(frozen=True)
class Backend:
    engine: sa.Engine
    title: str
    """For messages. It holds no credential."""
    secrets: tuple[str, ...] = ()
    path: Path | None = None
    """Of a SQLite file."""

    @property
    def shared(self) -> bool:
        return self.engine.dialect.name == "postgresql"

    def lock_for_migration(self, connection: sa.Connection) -> None:
        """Several operators may start at once."""
        if self.shared:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Until the transaction ends. A writer of SQLite already has the whole file."""
        if self.shared:
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{SILENT_HOLDER_SECONDS}s'")
            connection.execute(
                sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK + 1 + zlib.crc32(name.encode())))
            )

    def prepare_for_writing(self) -> None:
        """So that an export never blocks the operator. The setting is kept in the file."""
        if not self.shared:
            with closing(self.engine.raw_connection()) as raw:
                raw.cursor().execute("PRAGMA journal_mode=WAL")

    def failure(self, error: BaseException) -> StoreError:
        cause = " ".join(str(error).partition("\n")[0].split()).rstrip(".")
        for secret in self.secrets:
            cause = cause.replace(secret, "***")
        message = f"Cannot use the store {self.title}: {cause}."
        if self.path and _shows_damage(error):
            return StoreDamaged(
                f"{message} The file is damaged, or is not a store, and has been left as it is. "
                "Move it away with its -wal and -shm files, and the operator will start a new one."
            )
        return StoreUnavailable(message + _ADVICE.get(result_code(error), ""))


def _shows_damage(error: BaseException) -> bool:
    """The driver has a subclass for every error of SQLite's but corruption. Garbled text and headers have no code."""
    garbled = str(error).startswith(("unsupported file format", "Could not decode"))
    return garbled or type(error) in (sqlite3.DatabaseError, UnicodeDecodeError)


def result_code(error: BaseException) -> int:
    """SQLite's code for the error, without the detail in its upper bits, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def read_only(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)


def open_backend(url: str, *, create: bool, copy: bool) -> Backend:
    if url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        return _postgresql(url.strip())
    name = url.removeprefix("sqlite:///")
    if name in (url, "", ":memory:"):
        # The URL is not repeated, since it may hold a password.
        raise StoreError(
            "--store must be sqlite:///relative.db, sqlite:////absolute/path.db or postgresql://USER@HOST/DATABASE."
        )
    return _sqlite(Path(name), create, copy)


def _postgresql(text: str) -> Backend:
    try:
        url = sa.make_url(text).set(drivername="postgresql+psycopg")
        if "@" in f"{url.host}{url.database}":
            raise ValueError
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError("--store is not a valid URL. Percent-encode any @, / or : in its password.") from None
    # A peer that has vanished is noticed within about 20 s, where the system's default is many minutes.
    patience = {"connect_timeout": CONNECT_TIMEOUT_SECONDS, "tcp_user_timeout": 20_000, "keepalives_idle": 10}
    options = {name: value for name, value in patience.items() if name not in url.query}
    # Nothing is prepared or set for the session, so a pooler in transaction mode will do.
    engine = sa.create_engine(
        url, connect_args=options | {"prepare_threshold": None}, pool_pre_ping=True, pool_timeout=5
    )

    @sa.event.listens_for(engine, "begin")
    def limit_waiting(connection: sa.Connection) -> None:
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'")

    passwords = (url.password, *url.normalized_query.get("password", ()))
    port = f":{url.port}" if url.port else ""
    return Backend(engine, f"postgresql://{url.host or ''}{port}/{url.database or ''}", tuple(filter(None, passwords)))


def _sqlite(path: Path, create: bool, copy: bool) -> Backend:
    with suppress(PermissionError):  # SQLite is refused too, and that is reported.
        if not create and not path.is_file():
            raise StoreError(
                f"There is no store at {path.absolute()}. Run this command in the operator's pod with `kubectl exec`, "
                "or give --store the URL of the operator's store."
            )
        if not path.parent.is_dir():
            raise StoreError(f"The store's folder {path.parent.absolute()} does not exist. Create it first.")
    if copy:
        engine = sa.create_engine("sqlite://", creator=lambda: _backup(path), poolclass=sa.StaticPool)
    elif not create:
        engine = sa.create_engine("sqlite://", creator=lambda: read_only(path), poolclass=sa.QueuePool)
    else:
        options = {"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None}
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args=options)

    # Left to itself, Python's driver runs DDL outside transactions, and a migration could half happen. A writer takes
    # the lock at once: one that reads first is refused without waiting if another has written in between.
    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return Backend(engine, str(path), path=path)


def _backup(path: Path) -> sqlite3.Connection:
    """The copy is a file with no name, which is gone however the process ends."""
    copy = sqlite3.connect("", isolation_level=None)
    with closing(read_only(path)) as source:
        source.backup(copy)
    return copy
