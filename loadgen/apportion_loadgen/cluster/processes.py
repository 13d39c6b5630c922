"""Child processes that cannot outlive their parent, however it ends."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from apportion_models.errors import InputError

# prctl(PR_SET_PDEATHSIG, signal), then become the program. A preexec_fn could do this without a second
# interpreter, but is not safe in a parent with threads. The parent may have died before the call.
_TETHER = """
import ctypes, os, sys
if user := int(sys.argv[3]):
    os.setgroups([]), os.setgid(user), os.setuid(user)
ctypes.CDLL(None).prctl(1, int(sys.argv[2]))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[4], sys.argv[4:]) if user else os.execvp(sys.argv[4], sys.argv[4:])
"""
NOBODY = 65534
_reservations: list[socket.socket] = []


def tethered(command: Sequence[str | Path], *, ending: signal.Signals = signal.SIGKILL, user: int = 0) -> list[str]:
    """A command that gets `ending` when the *thread* that starts it ends, so start it from a lasting one.

    A program that must end its own descendants needs a gentler signal. With `user`, root runs it as that one.
    """
    return [sys.executable, "-IS", "-c", _TETHER, str(os.getpid()), str(ending.value), str(user), *map(str, command)]


def signal_group(pid: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal_number)


def reserve_port() -> int:
    """A loopback port for a server that is yet to start, or to start again. It is reserved until this process ends.

    A port that is merely free can be given to another process first. Linux never gives out one that a socket is bound
    to, yet lets a server bind it too if both set SO_REUSEADDR and the first does not listen.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    _reservations.append(reservation)
    return int(reservation.getsockname()[1])


class Server:
    """A program that runs in the background, with its output in a log file. It can be restarted."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        ending: signal.Signals = signal.SIGKILL,
        user: int = 0,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.log = log
        self._command = tethered(command, ending=ending, user=user)
        # Not the whole environment: a proxy setting would send loopback traffic off the machine.
        self._env = {"PATH": os.environ.get("PATH", os.defpath), **(environment or {})}
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self._env,
                start_new_session=True,  # Ctrl-C reaches only the parent, which stops things in order.
            )

    def stop(self, grace_seconds: float = 0) -> int | None:
        """End the program and return its exit code."""
        if self._process is None:
            return None
        try:
            if grace_seconds and self.running:
                self._process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(grace_seconds)
        finally:
            if self.running:
                signal_group(self._process.pid, signal.SIGKILL)
        return self._process.wait()

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def wait_until(self, is_ready: Callable[[], object], timeout_seconds: float = 120) -> None:
        deadline = time.monotonic() + timeout_seconds
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if is_ready():
                    return
            time.sleep(0.1)
        raise self.failure(f"was not ready after {timeout_seconds:g} s" if self.running else "stopped")

    def failure(self, what: str) -> InputError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        return InputError(
            f"{self.log.stem} {what}. The local cluster needs about 2 GB of free memory, and to listen on "
            f"127.0.0.0/8. The log ends:\n{tail}"
        )
