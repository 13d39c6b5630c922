"""The tick and the dispatcher hand out the same capacity from two threads. Either may be interrupted anywhere."""

import itertools
import sys
import threading
from collections import defaultdict
from contextlib import closing
from functools import partial

import pytest

from apportion_controller.capacity import reservations
from apportion_controller.routing import admission, dispatcher, state
from apportion_controller.scaling import actuator
from apportion_controller.scaling import tick as tick_module
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import sample_job
from apportion_models.scaling import decider
from support.specs import batch
from support.virtual_cluster import POOL, new_cluster

CORES = 3
INTERRUPTED_FILES = [
    module.__file__ for module in (tick_module, decider, actuator, dispatcher, admission, state, reservations)
]


class Interleaving:
    """Runs `first` up to a line, and from there lets `second` run whenever it can. Only one runs at a time."""

    def __init__(self, line):
        self._line, self._lines_seen = line, 0
        self._first_may_run, self._second_may_run = threading.Semaphore(0), threading.Semaphore(0)
        self._second_done, self._second_error = False, None
        self.interrupted_file, self.waited_for_lock = None, False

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
        self.waited_for_lock = True
        self._first_may_run.release()
        self._second_may_run.acquire()

    def _trace(self, frame, event, _):
        if frame.f_code.co_filename not in INTERRUPTED_FILES:
            return None
        self._lines_seen += event == "line"
        if self._lines_seen > self._line:
            self.interrupted_file = self.interrupted_file or frame.f_code.co_filename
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


def each_interleaving(store, interrupted):
    """An app and a Job both come to want the pool's last core. Yields the cluster and the interleaving after each."""
    for line in itertools.count():
        cluster = new_cluster(store, CORES)
        cluster.add_app("app", CORES - 1, batch((0, 0), (9, 9)), maxReplicas=CORES - 1)
        cluster.start_operator()
        cluster.run(1)
        cluster.edit("managedapps", "shop", "app", {"spec": {"maxReplicas": CORES}})
        cluster.put(sample_job("shop", "job", POOL, "class", 1, cpu="1"))

        interleaving, (tick_loop, _, dispatching, _) = Interleaving(line), cluster.loops.by_pool[POOL].all
        for owner in (dispatching._reservations, dispatching._state):
            owner._lock = YieldingLock(interleaving)
        pool = cluster.services.cache.pools.get("", POOL)
        tick, release = (partial(loop.step, pool, pool.spec, cluster.now + 15) for loop in (tick_loop, dispatching))
        if not interleaving.run(*((tick, release) if interrupted == "tick" else (release, tick))):
            return
        yield cluster, interleaving


@pytest.fixture
def store(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as opened:
        yield opened


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", ["tick", "dispatcher"])
def test_the_last_core_is_handed_out_exactly_once_and_no_job_waits_for_a_decision(store, interrupted):
    winners, waits_by_file = set(), defaultdict(set)
    for cluster, interleaving in each_interleaving(store, interrupted):
        assert cluster.millicores_held() == 1000 * CORES
        winners.add("app" if cluster.replicas("app") == CORES else "job")
        waits_by_file[interleaving.interrupted_file].add(interleaving.waited_for_lock)
    assert winners == {"app", "job"}
    assert waits_by_file[reservations.__file__] == {False, True}
    assert waits_by_file[(decider if interrupted == "tick" else dispatcher).__file__] == {False}


def test_a_tick_that_ignored_jobs_released_meanwhile_would_hand_it_out_twice(store, monkeypatch):
    monkeypatch.setattr(tick_module, "regrant", lambda outcome, *_: outcome)
    assert any(cluster.millicores_held() > 1000 * CORES for cluster, _ in each_interleaving(store, "tick"))


def test_a_dispatcher_that_ignored_a_newer_tick_would_hand_it_out_twice(store, monkeypatch):
    reserve = reservations.Reservations.reserve
    monkeypatch.setattr(reservations.Reservations, "reserve", lambda own, job, _: reserve(own, job, own.published()))
    assert any(cluster.millicores_held() > 1000 * CORES for cluster, _ in each_interleaving(store, "dispatcher"))
