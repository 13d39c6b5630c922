"""Put a recorded load on this machine again. Run one on each node of a site.

Network load is not regenerated, since it needs a peer. The simulator replays all four.
"""

import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from apportion_loadgen.jobs.background import RESOURCES, Background

SLICE_SECONDS = 0.1
MIB = 2**20
# The machine's own programs need the rest.
MAX_MEMORY_SHARE = 0.9
_BLOCK = bytes(MIB // 4)


def replay(background: Background, site: int, cores: int, memory_bytes: int, stop: threading.Event) -> None:
    """`cores` and `memory_bytes` are what counts as fully busy."""
    started, loads = time.monotonic(), background.loads[:, site]
    seconds = len(loads) * background.step_seconds

    def load_of(resource: str) -> float:
        step = min(int((time.monotonic() - started) / background.step_seconds), len(loads) - 1)
        return float(loads[step, RESOURCES.index(resource)])

    def keep_busy(resource: str, work: Callable[[], object]) -> None:
        while not stop.is_set():
            begun = time.monotonic()
            while time.monotonic() < begun + SLICE_SECONDS * min(load_of(resource), 1):
                work()
            stop.wait(begun + SLICE_SECONDS - time.monotonic())

    with tempfile.TemporaryFile() as file, ThreadPoolExecutor(cores + 1) as threads:

        def write() -> None:
            os.pwrite(file.fileno(), _BLOCK, 0)
            os.fsync(file.fileno())

        # Hashing lets go of the interpreter's lock, so threads can fill every core.
        workers = [threads.submit(keep_busy, "cpu", lambda: hashlib.sha256(_BLOCK)) for _ in range(cores)]
        workers.append(threads.submit(keep_busy, "disk", write))
        held: list[bytes] = []
        try:
            while time.monotonic() < started + seconds and not stop.wait(SLICE_SECONDS):
                wanted = int(min(load_of("memory"), MAX_MEMORY_SHARE) * memory_bytes / MIB)
                held = held[:wanted] + [b"\1" * MIB for _ in range(wanted - len(held))]
        finally:
            stop.set()
    for worker in workers:
        worker.result()
