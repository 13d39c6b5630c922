"""Schedules: when they hold, across clock changes too, and what the decider makes of them."""

from datetime import datetime

import pytest

from apportion_models.domain.cron import Period
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.scaling.decision import Limit
from apportion_models.scaling.messages import describe
from support.world import Service, World, batch, counts, objective

NO_DATA = {"reading": None, "problem": Problem(Reason.NO_DATA, "No series.")}
SALE = {"start": "0 9 * * *", "end": "20 9 * * *", "minReplicas": 12}
NIGHT = {"start": "0 9 * * *", "end": "20 9 * * *", "maxReplicas": 0}


def at(moment):
    return datetime.fromisoformat(moment + "Z").timestamp()


def world_at(clock, *services, **pool):
    world = World(*services, **pool)
    world.now = at(f"2027-01-04T{clock}")
    return world


@pytest.mark.parametrize(
    ("start", "end", "moment", "holds"),
    [
        ("45 8 * * 1-5", "0 11 * * 1-5", "2027-01-04T08:44:59", False),
        ("45 8 * * 1-5", "0 11 * * 1-5", "2027-01-04T08:45:00", True),
        ("45 8 * * 1-5", "0 11 * * 1-5", "2027-01-04T10:59:59", True),
        ("45 8 * * 1-5", "0 11 * * 1-5", "2027-01-04T11:00:00", False),
        ("45 8 * * 1-5", "0 11 * * 1-5", "2027-07-05T07:45:00", True),  # Summer time
        ("45 8 * * 1-5", "0 11 * * 1-5", "2027-07-05T10:00:00", False),
        ("45 8 * * MON-FRI", "0 11 * * *", "2027-01-02T09:00:00", False),  # A Saturday has an end, but no start
        ("0 20 * * *", "0 7 * * *", "2027-01-04T03:00:00", True),
        ("0 18 * * 5", "0 7 * * 1", "2027-01-03T12:00:00", True),
        ("0 0 1 * ?", "0 0 2 * ?", "2027-02-01T12:00:00", True),
        # On 28 March, 01:00 becomes 02:00.
        ("30 1 * * *", "0 4 * * *", "2027-03-28T00:59:59", False),
        ("30 1 * * *", "0 4 * * *", "2027-03-28T01:00:00", True),
        ("0 20 * * *", "30 1 * * *", "2027-03-28T01:00:00", False),
        # On 31 October, the hour from 01:00 comes twice.
        ("30 1 * * *", "0 4 * * *", "2027-10-31T00:30:00", True),
        ("30 1 * * *", "0 4 * * *", "2027-10-31T01:10:00", True),
        ("0 20 * * *", "30 1 * * *", "2027-10-31T01:10:00", False),
        ("0 * * * *", "15 * * * *", "2027-10-31T01:10:00", True),
        ("0 * * * *", "15 * * * *", "2027-10-31T01:20:00", False),
    ],
)
def test_a_period_follows_the_clock_of_its_zone(start, end, moment, holds):
    schedule = type("Schedule", (), {"start": start, "end": end, "time_zone": "Europe/London"})
    assert Period.of(schedule).holds_at(at(moment)) is holds


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"timeZone": "Europe/Londn"}, "no time zone Europe/Londn"),
        ({"timeZone": "Europe"}, "no time zone Europe"),
        ({"start": "0 25 * * *"}, "bad hour"),
        ({"end": "0 0 31 2 *"}, "bad day-of-month"),
    ],
)
def test_a_schedule_that_makes_no_sense_holds_its_app_alone(change, words):
    app, neighbour = Service("a/app", replicas=9, spec={"schedules": [SALE | change]}), Service("b/idle", replicas=9)
    world_at("08:00", app, neighbour).run(15)
    assert set(counts(app)) == {9}
    assert words in app.last.quality.problem.message
    assert neighbour.replicas < 9


@pytest.mark.parametrize("fault", [{}, NO_DATA], ids=["with data", "without"])
@pytest.mark.parametrize("stabilisation", [0, 300])
def test_a_floor_is_ready_at_its_start_in_a_full_pool(fault, stabilisation):
    shop = Service("a/shop", startup_seconds=120, spec={"schedules": [SALE]}, override=fault)
    slow_to_go = {"behavior": {"scaleDown": {"stabilizationWindowSeconds": stabilisation}}}
    greedy = Service("b/batch", sla=batch(per_replica=9), termination_seconds=30, spec=slow_to_go)
    world = world_at("08:30", shop, greedy, cpu=16)
    world.run(18)
    assert shop.replicas <= 2
    world.run(12)
    assert shop.last.app.workload.ready == 12
    assert shop.last.limit is Limit.SCHEDULE
    assert world.most_cpu == 16


def test_a_floor_ends_with_its_schedule():
    shop = Service("a/shop", rate=10, spec={"schedules": [SALE]})
    world = world_at("09:05", shop)
    world.run(14.75)
    assert set(counts(shop)) == {12}
    world.run(10)
    assert shop.replicas <= 3


def test_a_floor_stays_within_the_tenants_cap():
    shop, neighbour = Service("a/shop", spec={"schedules": [SALE]}), Service("b/batch", sla=batch())
    capped = {"namespaceSelector": {"matchLabels": {"name": "a"}}, "maxResources": {"cpu": 5}}
    world_at("08:50", shop, neighbour, cpu=16, tenants=[capped, {"namespaceSelector": {}}]).run(15)
    assert (shop.replicas, shop.last.limit, neighbour.replicas) == (5, Limit.TENANT_CAP, 11)


@pytest.mark.parametrize("fewest", [0, 3])
def test_a_closed_app_goes_to_zero_is_no_fault_and_opens_without_data(fewest):
    shop = Service("a/shop", rate=30, replicas=4, sla=objective(), spec={"minReplicas": fewest, "schedules": [NIGHT]})
    world = world_at("08:50", shop)
    world.run(9.75)
    assert min(counts(shop)) >= 2
    shop.override = NO_DATA
    world.run(20)
    assert set(counts(shop)) == {0}
    assert shop.last.quality.problem is None
    assert "spec.schedules" in describe(shop.last)
    world.run(1)
    assert shop.replicas == max(fewest, 1)


def test_a_floor_beats_a_ceiling_and_a_pin_beats_both():
    shop = Service("a/shop", spec={"schedules": [NIGHT, SALE, SALE | {"minReplicas": 7}]})
    world = world_at("09:05", shop)
    world.run(2)
    assert shop.replicas == 12
    shop.override = {"pinned_replicas": 3}
    world.run(1)
    assert (shop.replicas, shop.last.limit) == (3, Limit.PINNED)


def test_a_shadow_app_is_only_advised_of_its_floor():
    shop = Service("a/shop", spec={"mode": "Shadow", "schedules": [SALE]})
    world_at("09:05", shop).run(2)
    assert (shop.replicas, shop.last.recommended) == (2, 12)
