"""The queue policy against workers that are simulated message by message, and in the traps of other scalers."""

import numpy as np
import pytest

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.queue.ages import MessageAges
from apportion_models.kinds.queue.reading import QueueReading
from apportion_models.scaling.decision import Limit
from apportion_models.scaling.messages import describe
from support.queues import Workers, deadline, kafka
from support.seeds import seeds
from support.world import Service, World, batch, counts, missed_share, objective

SHOWN = {
    "everything": Workers.shows,
    "no age": ("in_flight", "published_per_second", "completions_per_second"),
    "arrivals": ("published_per_second",),
    "completions": ("completions_per_second",),
    "backlog alone": (),
}
whatever_is_shown = pytest.mark.parametrize("shows", SHOWN.values(), ids=SHOWN)


def changes(service):
    return np.count_nonzero(np.diff(counts(service)))


def warmed_up(queue, *others, minutes=15, **pool):
    world = World(queue, *others, **pool)
    world.run(minutes)
    queue.waits.clear()
    return world


@whatever_is_shown
@seeds(3, quick=1)
def test_from_zero_a_burst_is_drained_in_time_and_the_workers_go(shows, seed):
    queue = Workers("a/mail", shows=shows)
    world = warmed_up(queue, minutes=2, seed=seed)
    assert set(counts(queue)) == {0}
    queue.burst(2000)
    world.run(10)
    assert max(queue.waits) <= 300
    assert queue.replicas == queue.backlog == 0
    assert sum(counts(queue)) * 15 < 1.5 * 2000
    assert queue.last.knee_requests_per_second == pytest.approx(1, rel=0.2)


@whatever_is_shown
@seeds(3, quick=0)
def test_it_follows_the_load_with_busy_workers_and_knows_the_wait(shows, seed):
    queue = Workers("a/mail", shows=shows)
    world = World(queue, seed=seed)
    for queue.rate in (10, 25, 3):
        queue.waits.clear()
        world.run(45)
        assert max(queue.waits) <= 300
        assert np.mean(counts(queue)[60:]) < 1.15 * queue.rate + 0.5
        assert changes(queue) < 40
        estimates = [decision.app.reading.wait_seconds for decision in queue.history]
        assert np.median(np.abs(np.subtract(estimates, queue.waits))) < 30


@seeds(2, quick=0)
def test_figures_that_come_minutes_late_make_it_neither_late_nor_restless(seed):
    queue = Workers("a/sqs", late_ticks=20, sla=deadline("30m"))
    world = World(queue, seed=seed)
    for queue.rate in (4, 12, 2):
        world.run(120)
        assert max(queue.waits) <= 1800
        assert np.mean(counts(queue)[160:]) < 1.3 * queue.rate + 0.5
        assert changes(queue) < 40


def test_a_queue_keeps_its_first_workers_against_cheap_work_until_they_have_shown_their_rate():
    queue, greedy = Workers("a/mail", rate=3, sla=deadline("10m")), Service("b/batch", sla=batch(per_replica=0.15))
    World(queue, greedy, cpu=12).run(5)
    unmeasured = [decision.granted for decision in queue.history if decision.knee_requests_per_second is None]
    assert unmeasured == sorted(unmeasured)
    assert queue.last.knee_requests_per_second == pytest.approx(1, rel=0.25)


def test_the_age_of_a_long_message_in_flight_is_not_taken_for_a_wait():
    queue = Workers("a/video", replicas=3, override={"reading": QueueReading(0, 3, 0.0, 0.0, wait_seconds=4000)})
    World(queue).run(2)
    assert (queue.replicas, queue.last.app.reading.wait_seconds) == (3, 0)


def test_one_message_wakes_a_worker_at_once_and_it_stays_while_that_is_in_flight():
    queue = Workers("a/video", workers=1, service_seconds=900, sla=deadline("1h"))
    world = warmed_up(queue, minutes=2)
    queue.burst(1)
    world.run(1)
    assert counts(queue) == [1] * 4
    while queue.ends:
        assert queue.replicas == 1
        world.tick()
    world.run(5)
    assert queue.replicas == 0


@seeds(3, quick=1)
def test_busy_workers_stay_while_the_pool_has_room(seed):
    queue = Workers("a/video", replicas=20, workers=1, service_seconds=200, sla=deadline("2h"))
    queue.burst(40)
    World(queue, seed=seed).run(30)
    assert all(decision.granted >= decision.app.reading.in_flight for decision in queue.history)
    assert queue.replicas == 0


@pytest.mark.parametrize("shows", [Workers.shows, ()], ids=["everything", "backlog alone"])
def test_idle_workers_are_given_back_although_their_rate_has_never_shown(shows):
    queue = Workers("a/mail", rate=5, replicas=30, shows=shows)
    World(queue).run(20)
    assert queue.replicas <= 8
    assert max(queue.waits) <= 300


@seeds(3, quick=1)
def test_it_steps_aside_for_a_spike_and_catches_up(seed):
    queue, web = Workers("a/mail", rate=6, sla=deadline("30m")), Service("b/web", rate=30, sla=objective(penalty=5))
    # For its first half hour it runs too few workers on purpose, since its deadline is far off.
    world = warmed_up(queue, web, minutes=45, cpu=14, seed=seed)
    assert queue.replicas >= 5
    web.rate = 150
    world.run(2)
    world.run(4)
    assert max(counts(queue)) <= 3
    assert missed_share(web) < 0.2
    lent = queue.backlog
    web.rate = 30
    world.run(40)
    assert queue.backlog < lent
    assert max(queue.waits) <= 1800
    assert world.most_cpu <= 14


def test_it_takes_its_workers_back_from_cheaper_work_before_it_is_late():
    queue, greedy = Workers("a/mail", rate=6, sla=deadline("10m")), Service("b/batch", sla=batch(per_replica=0.08))
    World(queue, greedy, cpu=14).run(40)
    assert max(queue.waits) <= 600
    assert greedy.replicas >= 6


def test_a_queue_that_is_far_too_late_does_not_give_up():
    queue = Workers("a/mail", rate=2, sla=deadline("1m"))
    world = warmed_up(queue, minutes=5)
    queue.burst(60_000)
    world.run(4)
    assert queue.replicas == 40


def test_a_deadline_shorter_than_a_start_keeps_a_worker_once_it_has_been_missed():
    queue = Workers("a/hooks", startup_seconds=120, sla=deadline("30s", penalty=50))
    world = World(queue)
    for _ in range(4):
        queue.waits.clear()
        queue.burst(1)
        world.run(10)
    assert max(queue.waits) <= 30


def test_no_more_workers_than_partitions_and_only_counts_that_lighten_the_busiest():
    queue = kafka("a/events", 12, rate=3)
    world = warmed_up(queue)
    for queue.rate in (5, 7, 20):
        world.run(10)
        assert set(counts(queue)[8:]) <= {3, 4, 6, 8, 12}
    assert queue.replicas == 12


def test_a_steady_topic_is_seldom_rebalanced():
    queue = kafka("a/events", 32, rate=9, sla=deadline("30m"))
    world = warmed_up(queue, minutes=30)
    world.run(60)
    assert changes(queue) <= 4
    assert max(queue.waits) <= 1800


def test_a_stuck_partition_is_late_but_calls_no_crowd():
    queue = kafka("a/events", 32, rate=4)
    world = warmed_up(queue)
    queue.stuck = {3}
    world.run(30)
    assert max(counts(queue)) <= 11
    assert changes(queue) <= 6
    assert queue.last.app.reading.wait_seconds > 300
    assert queue.last.limit is Limit.REPLICAS_DO_NOT_HELP


def test_a_poison_message_holds_the_count_and_spoils_nothing():
    queue = Workers("a/mail", rate=5)
    world = warmed_up(queue)
    before, queue.stuck = queue.replicas, {0}
    world.run(15)
    assert before <= min(counts(queue)) <= max(counts(queue)) <= 2 * before
    assert queue.last.limit is Limit.REPLICAS_DO_NOT_HELP
    assert queue.last.knee_requests_per_second == pytest.approx(1, rel=0.25)
    queue.stuck = ()
    world.run(10)
    assert queue.waits[-1] < 300


def test_growth_stops_when_a_dependency_sets_the_pace():
    queue = Workers("a/mail", rate=5, most_per_second=6, spec={"maxReplicas": 200})
    world = warmed_up(queue)
    queue.rate = 9
    world.run(20)
    assert queue.replicas <= 30
    assert queue.last.limit is Limit.REPLICAS_DO_NOT_HELP


def test_messages_that_are_skipped_do_not_pass_for_fast_work():
    """A consumer group's offsets are moved to the end, which counts a million messages as finished."""
    queue = kafka("a/events", 32, rate=6)
    world = warmed_up(queue)
    for line in queue.lines:
        line.clear()
    queue.window.append((0, 1_000_000))
    world.run(15)
    assert max(decision.knee_requests_per_second for decision in queue.history) < 3
    assert max(queue.waits) <= 300


def test_workers_that_rejected_a_backlog_at_once_are_soon_measured_afresh():
    queue = Workers("a/mail", rate=5, service_seconds=0.01, sla=deadline("10m"))
    queue.burst(40_000)
    world = warmed_up(queue, minutes=5)
    assert queue.last.knee_requests_per_second > 100
    queue.service_seconds = 2
    world.run(15)
    assert queue.last.knee_requests_per_second == pytest.approx(1, rel=0.2)
    assert max(queue.waits) <= 600


def odd_reading(random):
    def amount():
        return float(random.choice([0, 0, 1e-9, 0.3, 1, 7, 500, 1e6, 1e11]))

    shown = [amount() if random.random() < 0.6 else None for _ in range(4)]
    partitions = int(random.choice([1, 3, 64, 100_000])) if random.random() < 0.3 else None
    return QueueReading(amount(), *shown, partitions, partitions and amount(), float(random.choice([0, 0, 14, 59])))


@pytest.mark.filterwarnings("error")
@seeds(20, quick=1)
def test_figures_that_contradict_each_other_give_a_count_and_are_got_over(seed):
    random = np.random.default_rng(seed)
    queue = Workers("a/mail", sla=deadline(random.choice(["1s", "5m", "168h"]), float(random.choice([0.001, 5, 1e6]))))
    queue.startup_seconds = float(random.choice([0, 30, 1800]))
    world = World(queue, seed=seed, pricePerHour={"cpu": float(random.choice([0, 0.04, 100]))})
    for _ in range(25):
        queue.override = {"reading": odd_reading(random)}
        for _ in range(random.choice([1, 1, 6])):
            world.tick()
            assert 0 <= queue.last.granted <= 40
            assert "nan" not in describe(queue.last)

    queue.override, queue.sla, queue.startup_seconds, queue.rate = {}, deadline(), 30, 5
    queue.scale(0, world.now)
    world.pool = World().pool
    world.run(45)
    queue.waits.clear()
    world.run(10)
    assert max(queue.waits) <= 300
    assert queue.replicas <= 10
    queue.rate = 0
    world.run(15)
    assert queue.replicas == 0


def test_messages_that_wait_inside_workers_count():
    queue = Workers("a/mail", rate=1, replicas=2, prefetches_all=True)
    world = warmed_up(queue, minutes=5)
    queue.rate = 10
    world.run(20)
    assert max(queue.waits) <= 300


@pytest.mark.parametrize(
    "fault",
    [
        {"reading": None, "problem": Problem(Reason.NO_DATA, "No series.")},
        {"reading": QueueReading(float("nan"))},
        {"reading": QueueReading(0, 0, 0, 0, doubt=Problem(Reason.PARTIAL_DATA, "Partitions are missing."))},
    ],
    ids=["silent", "absurd", "partial"],
)
def test_a_broker_that_says_nothing_useful_removes_no_worker(fault):
    queue = Workers("a/mail", rate=8)
    world = warmed_up(queue, minutes=10)
    before, queue.override, logged = queue.replicas, fault, len(world.transitions)
    world.run(5)
    assert set(counts(queue)) == {before}
    assert len(world.transitions) == logged


def test_a_workers_rate_outlasts_a_restart_and_absurd_numbers_do_not():
    queue = Workers("a/mail", rate=8)
    world = warmed_up(queue, minutes=10)
    saved, rate = world.decider.save(), queue.last.knee_requests_per_second
    world.restart()
    world.decider.restore(saved)
    world.tick()
    assert queue.last.knee_requests_per_second == pytest.approx(rate, rel=0.01)

    world.restart()
    world.decider.restore({key: {name: -array for name, array in own.items()} for key, own in saved.items()})
    world.tick()
    assert queue.last.knee_requests_per_second is None
    assert list(world.decider.take_refusals()) == ["a/mail"]


def test_in_shadow_mode_it_advises_from_the_workers_that_really_run():
    queue = Workers("a/mail", rate=10, replicas=4, spec={"mode": "Shadow"})
    world = World(queue)
    world.run(6)
    assert queue.replicas == 4
    assert queue.last.recommended >= 10
    assert "a backlog of" in describe(queue.last)
    queue.rate = 0
    world.run(15)
    assert queue.last.recommended == 0


@pytest.mark.parametrize("step_seconds", [-3600, 86400])
def test_a_step_of_the_clock_does_no_harm(step_seconds):
    queue = Workers("a/mail", rate=8, shows=SHOWN["no age"])
    world = warmed_up(queue, minutes=10)
    decide = world.decider.decide
    world.decider.decide = lambda pool, capacity, apps, now: decide(pool, capacity, apps, now + step_seconds)
    world.run(10)
    assert 6 <= min(counts(queue)) <= max(counts(queue)) <= 14
    assert max(queue.waits) <= 300


def test_ages_follow_the_order_of_arrival():
    ages = MessageAges(0, 0, now=0)
    ages.observe(100, 0, now=10, deadline_seconds=100)
    ages.observe(100, 0, now=50, deadline_seconds=100)
    ages.observe(70, 50, now=60, deadline_seconds=100)
    assert ages.seconds([0, 60, 70]) == pytest.approx([55, 5, 0])
