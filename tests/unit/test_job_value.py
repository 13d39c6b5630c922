"""What a waiting Job bids, and when it is expected to run."""

import math

import pytest

from apportion_models.allocation.job_bids import AppClaims, JobAwards, RoomForJobs
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.routing.job_value import QueuedJob, StartedJob, bid_per_hour, bids_from, urgent_from
from apportion_models.routing.outlook import Awaited, outlooks
from apportion_models.routing.run_times import RunTimes, run_times_by_class
from apportion_models.routing.waiting_line import MAX_BIDS, MAX_BIDS_OF_A_NAMESPACE, Seat, WaitingLine
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import UNCAPPED
from support.specs import points

TIMING, LEAD = Timing(15, 60), 105
HOUR = Sla(SLACurveSpec.model_validate({"objective": {"latency": "1h", "penaltyPerHour": 10}}))


def always(seconds):
    return RunTimes(10**9, math.log(seconds), 0)


def queued(name="job", cores=1, sla=HOUR, run_times=None, namespace="shop", created=0):
    return QueuedJob(f"{namespace}/{name}", namespace, name, created, UNCAPPED, {"cpu": cores}, 1, sla, run_times)


def room(cores, apps=0):
    claims = AppClaims({"cpu": apps}, {})
    return RoomForJobs({"cpu": cores}, claims, claims, JobAwards())


@pytest.mark.parametrize(
    ("run_seconds", "now", "bid"),
    [
        (3000, 3600 - 3000 - LEAD - 1, 0),
        (3000, 3600 - 3000 - LEAD + 1, 10),
        (9000, 0, 10),
        # It would hold its room for ten minutes, and has waited for sixty.
        (600 - LEAD, 3600, 120),
        (36_000, 3600, 10),
    ],
)
def test_a_job_bids_the_lateness_that_it_saves_over_the_time_that_it_holds_the_room(run_seconds, now, bid):
    assert bid_per_hour(queued(run_times=always(run_seconds)), TIMING, now) == pytest.approx(bid, rel=1e-3)


def test_a_job_of_an_unmeasured_class_is_urgent_and_its_bid_does_not_rise():
    assert [bid_per_hour(queued(), TIMING, now) for now in (0, 10**6)] == [10, 10]
    assert bid_per_hour(queued(sla=None), TIMING, 10**6) == 0


def test_a_sloping_curve_bids_what_is_lost_at_the_expected_end():
    slope = Sla(SLACurveSpec.model_validate(points(("1h", 5), ("3h", -15))))
    job = queued(sla=slope, run_times=always(3600 - LEAD))
    assert [bid_per_hour(job, TIMING, now) for now in (0, 1800, 3600)] == pytest.approx([0, 5, 20], rel=1e-3)


def test_a_bid_rises_with_the_chance_of_being_late_until_the_job_is_urgent():
    job = queued(run_times=RunTimes(50, math.log(1500), 0.05))
    first, urgent = bids_from(job, TIMING), urgent_from(job, TIMING)
    bids = [bid_per_hour(job, TIMING, now) for now in (first - 1, first, (first + urgent) / 2, urgent)]
    assert bids[0] == 0 < bids[1] < 1 < bids[2] < 10 <= bids[3]


def test_few_runs_and_uneven_runs_both_make_a_job_bid_earlier():
    runs = [("one", 1000), *[("even", 1000)] * 40, *[("uneven", 500), ("uneven", 2000)] * 20]
    starts = {name: bids_from(queued(run_times=own), TIMING) for name, own in run_times_by_class(runs).items()}
    assert starts["uneven"] < starts["one"] < starts["even"] < 3600 - 1000 - LEAD


def test_a_tick_gets_few_bids_however_many_jobs_wait_and_every_team_has_a_place():
    dear = Sla(SLACurveSpec.model_validate({"objective": {"latency": "1h", "penaltyPerHour": 99}}))
    waiting = [queued(f"job-{n}", namespace=f"flood-{n % 8}") for n in range(4000)]
    waiting += [queued("dear", sla=dear, namespace="flood-0"), queued(namespace="small")]
    bids = WaitingLine(TIMING).offers(waiting, [], room(10), lambda *_: Seat("site"), 0).bids
    assert len(bids) == MAX_BIDS
    assert sum(bid.namespace == "flood-0" for bid in bids) <= MAX_BIDS_OF_A_NAMESPACE
    assert bids[0].key == "flood-0/dear"
    assert "small/job" in {bid.key for bid in bids}


def test_each_job_is_expected_to_start_when_those_before_it_have_made_room():
    running = [StartedJob(f"{end}", "shop", f"{end}", 0, 0, {"cpu": 2}, always(end)) for end in (500, 300)]
    waiting = [
        queued("first", 2, None, always(1000)),
        queued("second", 4, None, always(50)),
        queued("needs-the-apps-room", 5, None),
        queued("will-bid", 5, HOUR, always(600)),
    ]
    found = list(outlooks(waiting, running, room(10, apps=6), WaitingLine(TIMING), 100))
    assert [each.awaited for each in found] == [Awaited.OTHER_JOBS, Awaited.OTHER_JOBS, Awaited.ROOM, Awaited.OWN_BID]
    times = [time for each in found for time in (each.start, each.end)]
    assert times == pytest.approx([300, 1300, 1300, 1350, math.inf, math.inf, 3000, 3600], rel=1e-3)
