"""Carry what one pool's decider has learned to the store and back, so that it outlives the operator."""

import heapq
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from apportion_controller.runtime.services import Services
from apportion_controller.store.engines import StoreError
from apportion_controller.store.learning import SavedApp
from apportion_controller.store.schema import LARGE_ROWS_AT_ONCE
from apportion_models.arrays import NamedArrays
from apportion_models.domain.learning_codec import decode, encode
from apportion_models.domain.observation import App
from apportion_models.kinds.interface import Learned
from apportion_models.scaling.decider import Decider

log = logging.getLogger(__name__)

# An app is saved this often, or less often where the pool has too many for one batch in each tick.
SAVE_WINDOWS = 10
# The first tick waits for the store for this share of an interval, and for at most this long.
LOAD_INTERVALS = 0.5
MAX_LOAD_SECONDS = 10
# What is loaded within this long replaces what has been learned since the start. After that, the latter is worth more.
LATE_WINDOWS = 60
# A standby waits for the last save. Apps that it does not reach keep their last rows.
LAST_SAVE_SECONDS = 5


class LearningKeeper:
    """The tick calls it, and it leaves all work on the store to threads that end when they have done it.

    It lasts for one term of the Lease. It counts time in ticks, so a step of the clock changes nothing.
    """

    def __init__(self, pool: str, services: Services) -> None:
        self._pool, self._services = pool, services
        self._term = services.lease.term if services.lease else 0
        self._loader: threading.Thread | None = None
        self._saver: threading.Thread | None = None
        self._last_failure, self._ticks, self._now = "", 0, 0.0
        self._arriving: deque[tuple[str, NamedArrays]] = deque()
        """From the loader to the tick, as are the next two."""
        self._last_id, self._all_read = 0, False
        self._unclaimed: dict[str, NamedArrays] = {}
        """By identity: what was loaded for apps that have not been in a tick yet."""
        self._loading = True
        """Until this ends nothing is saved, since a blank state would replace one that is yet to be read."""
        self._keys: dict[str, str] = {}
        """By identity: the apps of the last tick."""
        self._saved_in_tick: dict[str, int] = {}

    def restore(self, decider: Decider, apps: Sequence[App]) -> None:
        """Before each decision: give the decider whatever the store has yielded for these apps."""
        self._ticks += 1
        if self._ticks > LATE_WINDOWS * decider.timing.ticks_per_window:
            self._loading, self._unclaimed = False, {}
            self._arriving.clear()
        if self._loading:
            self._load(min(LOAD_INTERVALS * decider.timing.interval_seconds, MAX_LOAD_SECONDS))
        if self._unclaimed:
            claimed = [app.identity for app in apps if app.identity in self._unclaimed]
            decider.restore({identity: self._unclaimed.pop(identity) for identity in claimed})

    def save(self, decider: Decider, apps: Sequence[App], now: float) -> None:
        """After each decision: copy one batch of the apps that are due, and have it written."""
        self._keys = {app.identity: app.key for app in apps}
        self._saved_in_tick = {identity: self._saved_in_tick.get(identity, self._ticks) for identity in self._keys}
        self._now = now
        for identity, cause in decider.take_refusals().items():
            _report_unused(self._keys.get(identity, identity), cause)
        if self._loading or _running(self._saver):
            return
        latest = self._ticks - SAVE_WINDOWS * decider.timing.ticks_per_window
        due = [(tick, identity) for identity, tick in self._saved_in_tick.items() if tick <= latest]
        batch = [identity for _, identity in heapq.nsmallest(LARGE_ROWS_AT_ONCE, due)]
        self._saved_in_tick |= dict.fromkeys(batch, self._ticks)
        if learned := decider.save(batch):
            self._saver = self._start("saved", partial(self._write, learned, self._keys))

    def close(self, decider: Decider) -> None:
        """After the last tick: save every app, beginning with those that have waited longest."""
        if self._loading:
            self._loading = False  # This stops the loader.
            return
        deadline, earlier = time.monotonic() + LAST_SAVE_SECONDS, self._saver

        def save_all() -> None:
            if earlier:
                earlier.join()
            waiting = sorted(self._saved_in_tick, key=self._saved_in_tick.__getitem__)
            for start in range(0, len(waiting), LARGE_ROWS_AT_ONCE):
                learned = decider.save(waiting[start : start + LARGE_ROWS_AT_ONCE])
                if learned and not self._write(learned, self._keys, deadline):
                    return

        if self._in_office():
            self._saver = self._start("saved", save_all)
            self.wait(LAST_SAVE_SECONDS)

    def wait(self, seconds: float) -> None:
        """Until the save that is under way has ended."""
        if self._saver:
            self._saver.join(seconds)

    def _load(self, patience_seconds: float) -> None:
        if not (self._all_read or _running(self._loader)):
            self._loader = self._start("loaded", self._read)
            if self._ticks == 1:
                self._loader.join(patience_seconds)
                if self._loader.is_alive():
                    log.warning("The store is slow, so pool %s starts without all that it had learned.", self._pool)
        self._loading = not self._all_read  # First, so that no row can arrive unseen before this says that all have.
        while self._arriving:
            identity, arrays = self._arriving.popleft()
            self._unclaimed[identity] = arrays

    def _read(self) -> None:
        """After a failure, the next call goes on from where this one was."""
        while self._loading and (page := self._services.store.learning.page(self._pool, self._last_id)):
            self._last_id = max(page)
            for app in page.values():
                try:
                    self._arriving.append((app.identity, decode(app.encoded)))
                except ValueError as error:
                    _report_unused(app.key, str(error))
        self._all_read = True

    def _write(self, learned: Learned, keys: Mapping[str, str], deadline: float = math.inf) -> bool:
        def allowed() -> bool:
            return self._in_office() and time.monotonic() < deadline

        apps = [SavedApp(keys[identity], identity, encode(arrays)) for identity, arrays in learned.items()]
        return allowed() and self._services.store.learning.write(self._pool, apps, self._now, allowed)

    def _in_office(self) -> bool:
        """Once another has led, what this term knows is old, even if the Lease is won back."""
        lease = self._services.lease
        return self._services.leading and (lease is None or lease.term == self._term)

    def _start(self, done: str, work: Callable[[], object]) -> threading.Thread:
        def run() -> None:
            try:
                work()
                self._last_failure = ""
            except Exception as error:
                if str(error) != self._last_failure:
                    message, bug = "What pool %s has learned was not %s. %s", not isinstance(error, StoreError)
                    log.warning(message, self._pool, done, error, exc_info=bug)
                self._last_failure = str(error)

        thread = threading.Thread(target=run, name=f"learning-{self._pool}", daemon=True)
        thread.start()
        return thread


def _running(thread: threading.Thread | None) -> bool:
    return thread is not None and thread.is_alive()


def _report_unused(key: str, cause: str) -> None:
    log.warning("%s learns afresh. What was saved of it is not used, because %s.", key, cause)
