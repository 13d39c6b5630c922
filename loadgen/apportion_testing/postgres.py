"""A real PostgreSQL on loopback, from conda-forge."""

import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from apportion_loadgen.cluster.kubectl import output_of
from apportion_loadgen.cluster.processes import NOBODY, Server, reserve_port, tethered
from apportion_loadgen.cluster.tools import install

PACKAGES = ("postgresql==18.6",)


class Postgres:
    """A running server, on which each test makes a database of its own."""

    def __init__(self, folder: Path) -> None:
        # It refuses to run as root, and no other user could reach root's cache.
        self.user = NOBODY if os.geteuid() == 0 else 0
        tools = install(PACKAGES, lambda _: None, folder / "programs" if self.user else None)
        self.port, self.password, self.folder = reserve_port(), secrets.token_hex(8), folder
        (folder / "password").write_text(self.password)
        for path in (folder, folder / "password") if self.user else ():
            os.chown(path, self.user, self.user)
        options = ["--username=apportion", f"--pwfile={folder / 'password'}", "--auth=scram-sha-256", "--no-sync"]
        output_of(
            tethered([tools / "initdb", *options, "--encoding=UTF8", "--no-locale", folder / "data"], user=self.user)
        )
        settings = ["--listen_addresses=127.0.0.1", f"--port={self.port}", "--unix_socket_directories=", "--fsync=off"]
        command: list[str | Path] = [tools / "postgres", "-D", folder / "data", *settings]
        self.server = Server(command, folder / "postgres.log", ending=signal.SIGQUIT, user=self.user)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://apportion:{self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement: str, database: str = "postgres") -> list[tuple[object, ...]]:
        with psycopg.connect(self.url(database), autocommit=True, connect_timeout=5) as connection:
            cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def new_database(self, options: str = "") -> str:
        """Returns its name."""
        name = f"store_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return name

    def start(self) -> None:
        def answers() -> bool:
            with suppress(psycopg.OperationalError):
                return bool(self.execute("SELECT 1"))
            return False

        self.server.start()
        self.server.wait_until(answers)

    def stop(self) -> None:
        """As in a crash, but with its child processes."""
        if self.server.running:
            os.kill(self.server.pid, signal.SIGQUIT)
        self.server.stop(grace_seconds=10)


@contextmanager
def postgres() -> Iterator[Postgres]:
    with ExitStack() as stack:
        server = Postgres(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apportion-"))))
        stack.callback(server.stop)
        server.start()
        yield server
