"""The one place where the operator's loops get the time and wait, so that a test can run them in virtual time."""

import threading
import time


class Clock:
    """The machine's own time."""

    def now(self) -> float:
        """Seconds since 1970, for decisions and for anything that is written down."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that never go back, for deadlines."""
        return time.monotonic()

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Sleep for this long, or until the event is set. Returns whether it is."""
        return event.wait(seconds)


SYSTEM_CLOCK = Clock()
