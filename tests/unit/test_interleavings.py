"""The tick and the dispatcher hand out the same capacity from two threads. Either may be interrupted at any line."""

import itertools
import sys
import threading
from contextlib import closing, nullcontext
from functools import partial

import pytest

from apportion_controller.routing import dispatcher
from apportion_controller.scaling import tick as tick_module
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import sample_job
from support.specs import batch
from support.virtual_cluster import POOL, new_cluster

CORES = 3
INTERRUPTED_FILES = (tick_module.__file__, dispatcher.__file__)


class Interleaving:
    """Runs `first` up to a line, and from there lets `second` run whenever it can. Only one runs at a time."""

    def __init__(self, line):
        self._line, self._lines_seen = line, 0
        self._first_may_run, self._second_may_run = threading.Semaphore(0), threading.Semaphore(0)
        self._second_done, self._second_error = False, None

    def run(self, first, second):
        """Whether `first` had that many lines."""
        self._thread = threading.Thread(target=self._run_second, args=[second], daemon=True)
        self._thread.start()
        sys.settrace(self._trace)
        try:
            first()
        finally:
            sys.settrace(None)
        self._let_second_run()
        assert self._second_done, "It waits for a lock that was never released."
        if self._second_error:
            raise self._second_error
        return self._lines_seen > self._line

    def wait_for_lock(self):
        assert threading.current_thread() is self._thread, "Each thread waits for a lock that the other holds."
        self._first_may_run.release()
        self._second_may_run.acquire()

    def _trace(self, frame, event, _):
        if frame.f_code.co_filename not in INTERRUPTED_FILES:
            return None
        self._lines_seen += event == "line"
        if self._lines_seen > self._line:
            self._let_second_run()
        return self._trace

    def _let_second_run(self):
        if not self._second_done:
            self._second_may_run.release()
            self._first_may_run.acquire()

    def _run_second(self, second):
        self._second_may_run.acquire()
        try:
            second()
        except Exception as error:
            self._second_error = error
        self._second_done = True
        self._first_may_run.release()


class YieldingLock:
    """Where a real lock would block, the other thread gets its turn."""

    def __init__(self, interleaving):
        self._interleaving, self._held = interleaving, False

    def __enter__(self):
        while self._held:
            self._interleaving.wait_for_lock()
        self._held = True

    def __exit__(self, *_):
        self._held = False


def cores_held_after_each_interleaving(store, interrupted, new_lock):
    """An app and a Job both come to want the pool's last core."""
    for line in itertools.count():
        cluster = new_cluster(store, CORES)
        cluster.add_app("app", CORES - 1, batch((0, 0), (9, 9)), maxReplicas=CORES - 1)
        cluster.start_operator()
        cluster.run(1)
        cluster.edit("managedapps", "shop", "app", {"spec": {"maxReplicas": CORES}})
        cluster.put(sample_job("shop", "job", POOL, "class", 1, cpu="1"))

        interleaving, loops = Interleaving(line), cluster.loops.by_pool[POOL]
        loops.tick.reservations.lock, cluster.loops.states[POOL].lock = new_lock(interleaving), new_lock(interleaving)
        pool = cluster.services.cache.pools.get("", POOL)
        tick, release = (
            partial(loop.step, pool, pool.spec, cluster.now + 15) for loop in (loops.tick, loops.dispatcher)
        )
        if not interleaving.run(*((tick, release) if interrupted == "tick" else (release, tick))):
            return
        yield cluster.millicores_held() / 1000


@pytest.fixture
def store(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as opened:
        yield opened


@pytest.mark.parametrize("interrupted", ["tick", "dispatcher"])
def test_the_last_core_is_handed_out_exactly_once(store, interrupted):
    held = list(cores_held_after_each_interleaving(store, interrupted, YieldingLock))
    assert len(held) > 30
    assert set(held) == {CORES}


@pytest.mark.parametrize("interrupted", ["tick", "dispatcher"])
def test_without_the_locks_it_would_be_handed_out_twice(store, interrupted):
    assert CORES + 1 in cores_held_after_each_interleaving(store, interrupted, nullcontext)
