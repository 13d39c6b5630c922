"""One limit on the replies that the whole process holds at once, however many pools and threads ask."""

import threading
import weakref

# As samples, a reply takes about five times its bytes.
TOTAL_BYTES = 48_000_000
# Room comes free as soon as other replies have been read, unless they too are waiting for room.
PATIENCE_SECONDS = 1.0


class ReplyBudget:
    """Lets a reply grow only while it leaves as much free as it holds, so large ones never crowd out small ones."""

    def __init__(self, total_bytes: int = TOTAL_BYTES) -> None:
        self._free_bytes = total_bytes
        # Its lock is reentrant, as it must be: an answer may be collected while this thread holds it.
        self._changed = threading.Condition()

    def take(self, more_bytes: int, held_bytes: int) -> bool:
        with self._changed:
            if not self._changed.wait_for(lambda: self._free_bytes >= held_bytes + 2 * more_bytes, PATIENCE_SECONDS):
                return False
            self._free_bytes -= more_bytes
            return True

    def give_back(self, size_bytes: int) -> None:
        with self._changed:
            self._free_bytes += size_bytes
            self._changed.notify_all()


class Reservation:
    """One reply's part of a budget."""

    def __init__(self, budget: ReplyBudget) -> None:
        self._budget, self._held_bytes = budget, 0

    def grow_to(self, size_bytes: int) -> bool:
        if size_bytes > self._held_bytes:
            if not self._budget.take(size_bytes - self._held_bytes, self._held_bytes):
                return False
            self._held_bytes = size_bytes
        return True

    def pass_to(self, owner: object) -> None:
        """The room then stays taken for as long as `owner` exists."""
        weakref.finalize(owner, self._budget.give_back, self._held_bytes)
        self._held_bytes = 0

    def close(self) -> None:
        if self._held_bytes:
            self._budget.give_back(self._held_bytes)
            self._held_bytes = 0
