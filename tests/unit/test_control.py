"""Ways in which autoscalers are known to misbehave under good data."""

from dataclasses import replace

import numpy as np
import pytest

from apportion_controller.status.build import app_conditions
from apportion_models.kinds.requests.warnings import bucket_problem
from apportion_models.scaling.decision import Limit
from apportion_models.scaling.messages import describe
from support.seeds import seeds
from support.world import Service, World, counts, missed_share, objective


@seeds(3, quick=1)
def test_pods_that_are_slow_at_first_cause_no_cascade_and_no_lasting_change(seed):
    runs = []
    for warmup_seconds in (0, 60):
        web = Service("shop/web", rate=100, replicas=9)
        world = World(web, seed=seed)
        world.run(30)
        web.rate, web.warmup_seconds = 150, warmup_seconds
        world.run(15)
        runs.append((max(counts(web)), web.replicas, web.last.knee_requests_per_second))
    warm, cold = np.array(runs)
    assert cold[0] <= warm[0] + 2
    assert cold[1:] == pytest.approx(warm[1:], rel=0.15)


@seeds(3, quick=0)
@pytest.mark.parametrize("rate", [8, 50, 130, 300])
def test_steady_load_changes_direction_at_most_twice_in_an_hour(rate, seed):
    web = Service("shop/web", rate=rate, replicas=rate // 10 + 1)
    world = World(web, seed=seed)
    world.run(30)
    world.run(60)
    moves = np.sign([step for step in np.diff(counts(web)) if step])
    assert (np.diff(moves) != 0).sum() <= 2
    assert missed_share(web) < 0.03


@pytest.mark.slow
def test_five_percent_more_load_adds_pods_at_a_hundred_replicas():
    web = Service("shop/web", rate=1350, replicas=85, spec={"maxReplicas": 200})
    world = World(web, cpu=200)
    world.run(20)
    before, web.rate = web.replicas, 1.05 * web.rate
    world.run(5)
    assert 90 < before < web.replicas < 1.1 * before


@pytest.mark.parametrize("model", ["Adaptive", "MM1"])
def test_rate_limits_bind_every_model(model):
    rules = {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 30}]}
    spec = {"queueing": {"model": model}, "behavior": {"scaleUp": rules, "scaleDown": rules}}
    web = Service("shop/web", rate=200, spec=spec)
    world = World(web)
    for web.rate, direction in ((200, 1), (0, -1)):
        world.run(12)
        steps = direction * (np.array(counts(web)[2:]) - counts(web)[:-2])
        assert steps.max() == 1


@seeds(3, quick=1)
def test_a_slow_dependency_gets_one_bounded_probe_and_is_then_named(seed):
    web = Service("shop/web", rate=100, replicas=9, sla=objective(50))
    neighbour = Service("shop/neighbour", rate=100, replicas=9, sla=objective(5))
    world = World(web, neighbour, cpu=26, seed=seed)
    world.run(30)
    before, web.delay_seconds = web.replicas, 0.5
    world.run(30)
    assert max(counts(web)) <= 1.7 * before
    assert 6 <= web.replicas <= before + 2
    assert web.last.limit is Limit.REPLICAS_DO_NOT_HELP
    assert "do not help" in describe(web.last)
    assert missed_share(neighbour) < 0.03

    web.delay_seconds = 0
    world.run(15)
    world.run(10)
    assert web.last.limit is None
    assert missed_share(web) < 0.05


def test_a_dependency_that_holds_workers_still_gets_the_replicas_to_serve_everything():
    web = Service("shop/web", rate=50, replicas=5)
    world = World(web)
    world.run(20)
    web.service_seconds = 0.6
    world.run(30)
    world.run(10)
    assert np.mean([decision.app.reading.failed_share for decision in web.history]) < 0.03
    assert 15 < web.replicas < 40


@pytest.mark.parametrize("guard", [None, {"keepPercent": 60, "duration": "20m"}])
def test_the_collapse_guard_keeps_a_share_for_a_while_if_asked(guard):
    web = Service("shop/web", rate=200, replicas=16, spec={"collapseGuard": guard})
    world = World(web)
    world.run(20)
    before, web.rate = web.replicas, 10
    world.run(15)
    if guard:
        assert web.replicas == pytest.approx(0.6 * before, abs=1)
        assert web.last.limit is Limit.COLLAPSE_GUARD
        world.run(10)
    assert web.replicas <= 3


def test_a_slow_decline_is_no_collapse():
    web = Service("shop/web", rate=200, replicas=16, spec={"collapseGuard": {}})
    world = World(web)
    for web.rate in np.geomspace(200, 10, 30):
        world.run(1)
        assert Limit.COLLAPSE_GUARD not in {decision.limit for decision in web.history}


def test_saturated_pods_scale_up_although_completions_are_flat():
    web = Service("shop/web", rate=30, replicas=3, failures_visible=False, spec={"maxReplicas": 3})
    world = World(web)
    world.run(5)
    web.rate = 300
    world.run(5)
    assert web.last.app.reading.requests_per_second == pytest.approx(60, rel=0.1)
    web.spec = {}
    world.run(8)
    assert web.last.app.reading.requests_per_second == pytest.approx(300, rel=0.1)


@pytest.mark.parametrize(
    ("latency", "reason", "words"),
    [("500ms", None, ""), ("350ms", "BetweenEdges", "250ms and 500ms"), ("20s", "AboveLastEdge", "edge, 10s")],
)
def test_coarse_buckets_are_named(latency, reason, words):
    web = Service("shop/web", rate=20, sla=objective(latency=latency))
    World(web).run(1)
    warning = next((c for c in app_conditions(web.last, None) if c.type == "BucketsFit"), None)
    assert (warning and warning.reason) == reason
    assert reason is None or words in warning.message
    assert bucket_problem(replace(web.last.app, reading=None)) is None


@pytest.mark.parametrize(("latency", "timeout_seconds"), [("350ms", 3), ("20s", 60)])
def test_an_objective_between_or_above_the_edges_is_still_defended(latency, timeout_seconds):
    web = Service("shop/web", rate=40, replicas=4, sla=objective(latency=latency), timeout_seconds=timeout_seconds)
    world = World(web)
    world.run(10)
    web.rate = 160
    world.run(15)
    world.run(10)
    assert missed_share(web) < 0.05
    assert 9 <= web.replicas <= 20


@pytest.mark.slow
@pytest.mark.parametrize("failures_visible", [True, False])
def test_a_long_squeeze_is_not_taken_for_slow_pods_that_need_no_replicas(failures_visible):
    web = Service("shop/web", rate=200, replicas=10, workers=4, failures_visible=failures_visible)
    world = World(web)
    world.run(20)
    knee, web.spec = web.last.knee_requests_per_second, {"maxReplicas": 4}
    world.run(20)
    assert max(decision.knee_requests_per_second for decision in web.history) < 1.2 * knee
    web.spec = {}
    world.run(6)
    world.run(10)
    assert missed_share(web) < 0.05
