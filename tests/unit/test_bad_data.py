"""In doubt, hold."""

import math
from dataclasses import replace

import pytest

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.scaling.decision import Limit
from apportion_models.scaling.messages import describe
from support.world import Service, World, batch, counts, objective


def busy_world(replicas=20):
    """An app that holds more than it needs, beside a neighbour that would take every spare replica."""
    web = Service("shop/web", rate=30, replicas=replicas)
    hungry = Service("shop/batch", sla=batch(50), replicas=40 - replicas)
    return web, hungry, World(web, hungry, cpu=40)


def logged(world, app="web"):
    return [transition for transition in world.transitions if transition.app == app]


@pytest.mark.parametrize("reason", ["NoData", "PrometheusUnreachable", "QueryFailed"])
@pytest.mark.parametrize("replicas", [20, 30])
def test_half_an_hour_without_data_changes_nothing(reason, replicas):
    web, hungry, world = busy_world(replicas)
    web.override = {"reading": None, "problem": Problem(reason, "The cause.")}
    world.run(30)
    assert set(counts(web)) == {replicas}
    assert set(counts(hungry)) == {40 - replicas}
    assert describe(web.last) == f"Holding at {replicas}. The cause."
    assert logged(world) == []


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf, -1.0, 1e308])
@pytest.mark.parametrize(
    "field", ["requests_per_second", "failures_per_second", "mean_latency_seconds", "latency_seconds", "customers"]
)
def test_absurd_numbers_cause_no_scaling_no_row_and_no_lasting_harm(field, number):
    web = Service("shop/web", rate=60, replicas=6)
    world = World(web)
    world.run(3)
    replicas, rows = web.replicas, len(world.transitions)
    web.override = {"reading": replace(web.last.app.reading, **{field: number})}
    world.run(2)
    assert set(counts(web)) == {replicas}
    assert web.last.quality.problem.reason == "InvalidData"
    assert len(world.transitions) == rows
    web.override = {}
    world.run(2)
    assert 4 <= web.replicas <= 8
    assert math.isfinite(web.last.knee_requests_per_second)


@pytest.mark.parametrize("model", ["Adaptive", "MM1"])
@pytest.mark.parametrize("rate_before", [0, 100])
def test_a_real_zero_scales_down_to_the_minimum(rate_before, model):
    web = Service("shop/web", rate=rate_before, replicas=9, spec={"minReplicas": 2, "queueing": {"model": model}})
    world = World(web)
    world.run(10)
    web.rate = 0
    world.run(15)
    assert (web.replicas, web.last.limit) == (2, Limit.MIN_REPLICAS)
    assert "no traffic" in describe(web.last)


@pytest.mark.parametrize("model", ["Adaptive", "MM1"])
def test_an_app_that_has_only_been_seen_to_fail_is_not_mistaken_for_idle(model):
    web = Service("shop/web", rate=100, replicas=12, error_share=1, spec={"queueing": {"model": model}})
    World(web).run(15)
    assert set(counts(web)) == {12}


def test_a_precious_app_goes_idle_in_compressed_time_too():
    web = Service("shop/web", rate=60, replicas=6, sla=objective(100), startup_seconds=2)
    world = World(web, interval="2s", prometheus={"url": "http://127.0.0.1:9090", "window": "6s"})
    world.run(1)
    web.rate = 0
    world.run(1.5)
    assert web.replicas == 1


@pytest.mark.parametrize("interruption", ["outage", "restart", "stall"])
def test_nothing_shrinks_until_a_whole_window_has_been_seen(interruption):
    web = Service("shop/web", rate=0, replicas=10)
    world = World(web)
    world.run(0.75)
    if interruption == "outage":
        web.override = {"reading": None, "problem": Problem(Reason.PROMETHEUS_UNREACHABLE, "")}
        world.run(5)
        web.override = {}
    elif interruption == "restart":
        world.restart()
    else:
        world.now += 300
    world.run(1.25)
    assert counts(web) == [10, 10, 10, 10, 1]
    assert web.history[3].limit is Limit.SETTLING


def test_an_app_may_grow_before_the_window_is_whole():
    web = Service("shop/web", rate=100, replicas=2)
    World(web).run(0.25)
    assert web.replicas > 2


@pytest.mark.parametrize("flaw", [{"samples": 2}, {"silent_pods": 3, "reporting_pods": 7, "samples": 4}])
def test_partial_data_never_shrinks_an_app_or_becomes_a_row(flaw):
    web = Service("shop/web", rate=100, replicas=10)
    world = World(web)
    world.run(1)
    web.override = {"reading": RequestReading(20, 0, 0.1, 0.2, **flaw)}
    world.run(4)
    assert set(counts(web)) == {10}
    assert web.last.quality.partial.reason == "PartialData"
    assert world.transitions == []


def test_one_apps_bad_data_does_not_stop_its_neighbour():
    blind = Service("shop/blind", replicas=5, override={"reading": None, "problem": Problem(Reason.NO_DATA, "")})
    web = Service("shop/web", rate=400, replicas=2)
    World(blind, web, cpu=30).run(10)
    assert (blind.replicas, web.replicas) == (5, 25)


def test_an_app_whose_pods_all_fail_their_readiness_is_not_taken_for_idle():
    web = Service("shop/web", rate=100, replicas=10)
    world = World(web, Service("shop/batch", sla=batch(), replicas=10), cpu=20)
    world.run(10)
    before, world.transitions = web.replicas, []
    for pod in web.pods:
        pod.ready_at = world.now + 3600
    world.run(60)
    assert set(counts(web)) == {before}
    assert web.last.quality.partial.reason == "NoReadyPods"
    assert logged(world) == []
    world.run(10)
    assert min(counts(web)) >= 7
    assert web.last.quality.settled
