"""`apportion train --every`: run each training as a process of its own.

Between runs nothing holds torch's memory, and a run that crashes does not take the pod's readiness with it.
"""

import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from apportion_models.units import timestamp


def repeat(arguments: Sequence[str], every_seconds: float) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # As a container's first process, it would be ignored.
    while True:
        # By the clock, so that restarts neither put training off for ever nor start it each time.
        due = (time.time() // every_seconds + 1) * every_seconds
        _say(f"The next training is at {timestamp(due)}.")
        time.sleep(max(due - time.time(), 0))
        if code := subprocess.run([sys.executable, "-m", "apportion", *arguments], check=False).returncode:
            _say(f"Training ended with status {code}.")


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
