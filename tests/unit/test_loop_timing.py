"""When a loop's rounds begin, in virtual time."""

from contextlib import closing

import pytest

from apportion_controller.runtime.loop import STUCK_SECONDS, Loop
from apportion_controller.store.log import Store
from support.virtual_cluster import POOL, new_cluster


@pytest.fixture
def cluster(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster = new_cluster(store, cores=1)
        cluster.start_operator()
        yield cluster


def round_starts(cluster, durations, during_round=lambda loop: None):
    """Runs a loop in this thread, for one round of each duration."""
    clock, starts = cluster.clock, []
    first = clock.now()

    class Timed(Loop):
        def step(self, pool, spec, now):
            starts.append(now - first)
            clock.seconds += durations[len(starts) - 1]
            if len(starts) == len(durations):
                self.stop()
            during_round(self)

    Timed("timed", POOL, cluster.services).run()
    return starts


def test_rounds_keep_to_the_interval_and_a_slow_one_is_not_made_up_for(cluster):
    assert round_starts(cluster, [2, 5, 40, 1, 1]) == [0, 15, 30, 70, 85]


def test_a_change_to_the_pool_begins_a_round_at_once(cluster):
    edit_at = cluster.clock.now() + 4

    def edit():
        if cluster.clock.now() == edit_at:
            cluster.edit("capacitypools", "", POOL, {"spec": {"suspend": True}})

    cluster.clock.after_wait = edit
    assert round_starts(cluster, [1, 1, 1]) == [0, 4, 19]


def test_a_round_that_fails_is_counted_and_the_next_is_on_time(cluster):
    assert round_starts(cluster, [1, 1], lambda loop: 1 / 0) == [0, 15]
    assert cluster.services.telemetry.registry.get_sample_value("apportion_tick_errors_total", {"pool": POOL}) == 2


def test_a_loop_is_stuck_only_once_a_round_has_outlasted_its_patience(cluster):
    stuck = []
    round_starts(cluster, [STUCK_SECONDS - 1, STUCK_SECONDS + 1], lambda loop: stuck.append(loop.stuck))
    assert stuck == [False, True]
