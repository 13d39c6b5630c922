"""The backtest of queues, demand and schedules. Queues' pasts and true futures are simulated message by message."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from apportion_models.backtest import verdict
from apportion_models.backtest.demand import DemandHistory
from apportion_models.backtest.verdict import Declined, compare, fitted
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.timing import timing_of
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from support.queue_pasts import under_apportion, under_keda, waves_and_bursts
from support.queues import Workers, deadline, kafka
from support.specs import APP, POOL

SPEC, CORE = CapacityPoolSpec.model_validate(POOL), {"cpu": 1000}
LOAD = waves_and_bursts(4, 4, 2000)
COMPLETIONS, ARRIVALS = "completions_per_second", "published_per_second"


def replayed(*histories, cores=100, helper=None):
    return compare(SPEC, {"cpu": 1000 * cores}, list(map(fitted, histories)), lambda _: None, helper)


def demand(replicas, had, penalty=20, start=0, **spec):
    """`replicas` is the demand in each minute."""
    spec = ManagedAppSpec.model_validate(APP | {"metrics": {"demand": {"query": "q", "perReplica": 1}}} | spec)
    app = App("shop/thumbs", "thumbs", spec, UNCAPPED, Workload(1, 1, 1, 0, CORE, CORE, 30), (deadline("1s", penalty),))
    counts = np.full(4 * len(replicas), float(had))
    return DemandHistory(app, timing_of(SPEC), start, counts, counts, 4, np.repeat(replicas, 4).astype(float))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "load", "threshold"),
    [
        (lambda: Workers("shop/q"), LOAD, 60),
        (lambda: Workers("shop/q"), LOAD, 400),
        (lambda: Workers("shop/q", shows=(COMPLETIONS,)), LOAD, 250),
        (lambda: Workers("shop/q", shows=(ARRIVALS,)), LOAD, 250),
        (lambda: kafka("shop/q", 12), LOAD, 120),
        (
            lambda: Workers("shop/q", workers=1, service_seconds=60, sla=deadline("15m")),
            waves_and_bursts(4, 0.05, 60),
            8,
        ),
    ],
    ids=["early", "late", "completions", "arrivals", "partitions", "slow messages"],
)
def test_a_queues_replay_comes_close_to_what_the_decider_would_really_have_done(workers, load, threshold):
    past = workers()
    (comparison,) = replayed(under_keda(past, load, threshold, seed=7))
    (actual, ours), (hours, late) = comparison.totals(SPEC), under_apportion(workers(), load, seed=7)
    assert comparison.twin.usual_rate == pytest.approx(past.workers / past.service_seconds, rel=0.1)
    assert actual.minutes_over_slo == pytest.approx((np.array(past.waits[3::4]) > past.sla.middle_seconds).sum(), abs=6)
    assert ours.replica_hours == pytest.approx(hours, rel=0.12)
    assert ours.minutes_over_slo == pytest.approx(late, abs=8)


@pytest.mark.parametrize(
    ("fields", "threshold", "reason", "words"),
    [
        ({"shows": ()}, 250, "TooLittleHistory", "neither arrivals nor completions"),
        ({"spec": {"maxReplicas": 400}, "startup_seconds": 1}, 0.5, "TooLittleHistory", "keeps all workers busy"),
        ({"most_per_second": 6}, 100, "PoorFit", "Something other than the workers"),
    ],
)
def test_a_queue_whose_history_does_not_show_a_workers_rate_is_declined(fields, threshold, reason, words):
    load = [(rate, burst * (threshold > 1)) for rate, burst in LOAD[: 320 if threshold > 1 else 80]]
    fit = fitted(under_keda(Workers("shop/q", **fields), load, threshold))
    assert isinstance(fit, Declined)
    assert fit.problem.reason == reason
    assert words in fit.problem.message


def test_a_twin_that_does_not_reproduce_the_real_waits_is_declined():
    history = under_keda(Workers("shop/q"), LOAD[:320], 250)
    assert not isinstance(fitted(history), Declined)
    # As when the newest message is taken first.
    assert fitted(replace(history, wait_seconds=4 * history.wait_seconds)).problem.reason == "PoorFit"


def test_a_burst_arrives_in_its_own_tick_and_neither_a_purge_nor_a_gap_loses_what_follows():
    workers = Workers("shop/q")
    history = under_keda(workers, LOAD[:320], 250, events=lambda tick: tick == 84 and workers.lines[0].clear())
    assert history.load[80] * 15 == pytest.approx(2000, rel=0.1)
    assert history.load[:80].max() < 15
    gap = replace(history, backlog=np.where(np.arange(320) // 20 == 7, np.nan, history.backlog))
    assert not gap.known[35:40].any()
    for past, first in ((history, 100), (gap, 170)):
        expected = sum(15 * rate + burst for rate, burst in LOAD[first + 1 : 320])
        assert past.arrived[-1] - past.arrived[first] == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
def test_a_stall_that_no_count_would_have_mended_befalls_the_replay_too():
    workers = Workers("shop/q")

    def stall(tick):
        workers.stuck = frozenset([0] * (160 <= tick < 220))

    (comparison,) = replayed(under_keda(workers, LOAD[:480], 250, events=stall))
    assert comparison.twin.usual_rate == pytest.approx(1, rel=0.05)
    assert comparison.twin.late(comparison.replayed.windows)[47:54].all()


@pytest.mark.slow
def test_a_queues_second_half_starts_from_the_real_backlog(monkeypatch):
    history = under_keda(Workers("shop/q"), LOAD, 250)
    (whole,) = replayed(history)
    monkeypatch.setattr(verdict, "LEAD_WINDOWS", 50)
    with ThreadPoolExecutor(1) as helper:
        (halved,) = replayed(history, helper=helper)
    assert halved.totals(SPEC)[1] == pytest.approx(whole.totals(SPEC)[1], rel=0.05)


def test_demand_is_followed_and_is_over_its_slo_while_replicas_are_missing():
    (comparison,) = replayed(demand([3.5] * 15 + [12] * 10 + [np.nan] * 5, had=6))
    actual, ours = comparison.totals(SPEC)
    assert comparison.replayed.replicas[[55, 95]].tolist() == [4, 12]
    assert (actual.minutes_over_slo, actual.replica_hours) == pytest.approx((10, 2.5))
    assert actual.cost == pytest.approx(20 * 0.5 * 10 / 60 + 2.5 * SPEC.price_per_hour["cpu"])
    assert ours.minutes_over_slo <= 1


def test_schedules_apply_at_the_times_of_the_history():
    sale = {"start": "20 9 * * *", "end": "25 9 * * *", "timeZone": "Europe/Berlin", "minReplicas": 9}
    start = datetime.fromisoformat("2026-07-01T07:00:00Z").timestamp()
    (comparison,) = replayed(demand([2] * 35, had=2, start=start, schedules=[sale], startupTime="30s"))
    by_minute = comparison.replayed.replicas[::4]
    assert by_minute[[15, 19, 24, 34]].tolist() == [2, 9, 9, 2]


def test_a_queue_gives_way_to_a_neighbours_peak_in_one_pool_and_catches_up():
    queue = under_keda(Workers("shop/q", sla=deadline("10m")), [(4, 0)] * 240, 250)
    peak = demand([2] * 30 + [9] * 4 + [2] * 26, had=9, penalty=100, behavior={"scaleDown": {}})
    workers, thumbs = replayed(queue, peak, cores=10)
    assert (workers.replayed.replicas + thumbs.replayed.replicas)[20:].max() == 10
    assert (workers.replayed.replicas[132], thumbs.replayed.replicas[132]) == (1, 9)
    assert workers.totals(SPEC)[1].minutes_over_slo == 0
