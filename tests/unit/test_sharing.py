from dataclasses import replace

import numpy as np
import pytest

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.requests import valuation
from apportion_models.scaling.decision import Limit, Share
from apportion_models.scaling.messages import describe
from support.seeds import seeds
from support.world import Service, World, batch, counts, missed_share, objective


@pytest.mark.parametrize("filler", [{"sla": batch(0.1)}, {"sla": objective(1), "rate": 260}])
@pytest.mark.parametrize("names", [("a/low", "b/high"), ("b/low", "a/high")])
def test_capacity_moves_from_the_first_comer_to_the_app_that_values_it(names, filler):
    low = Service(names[0], replicas=18, spec={"minReplicas": 3}, **filler)
    high = Service(names[1], rate=10, replicas=2, sla=objective(50))
    world = World(low, high, cpu=20)
    world.run(10)
    assert low.replicas >= 17
    high.rate = 150
    world.run(10)
    assert any(d.gained and d.gained[0].app == high.key for d in low.history)
    assert any(d.granted > d.current and d.paid and d.paid[0].app == low.key for d in high.history)
    world.run(5)
    assert missed_share(high) == 0
    high.rate = 260
    world.run(10)
    assert (low.replicas, high.replicas) == (3, 17)
    assert low.last.limit is high.last.limit is Limit.POOL_CAPACITY
    assert world.most_cpu == 20


@pytest.mark.parametrize("start", [(10, 0), (0, 10), (5, 5)])
def test_who_came_first_does_not_matter(start):
    first = Service("a/first", replicas=start[0], sla=batch(1.0, 6), spec={"minReplicas": 0})
    second = Service("a/second", replicas=start[1], sla=batch(1.01, 7), spec={"minReplicas": 0})
    World(first, second, cpu=10).run(3)
    assert (first.replicas, second.replicas) == (3, 7)


def test_capacity_is_granted_only_after_slow_pods_have_released_it():
    slow = Service("a/slow", replicas=9, sla=batch(0.1), termination_seconds=60)
    urgent = Service("a/urgent", replicas=1, sla=batch(5, 4))
    world = World(slow, urgent, cpu=10)
    world.run(3)
    assert world.most_cpu == 10
    assert counts(urgent).index(4) - counts(slow).index(6) == 4
    waiting = urgent.history[counts(urgent).index(4) - 1]
    assert (waiting.desired, waiting.granted, waiting.limit) == (4, 1, Limit.AWAITING_RELEASE)
    assert urgent.history[counts(urgent).index(4)].paid == (Share("a/slow", 3),)


@seeds(5, quick=2)
def test_random_load_never_breaks_a_floor_or_overdraws_the_pool(seed):
    random = np.random.default_rng(seed)
    services = [
        Service(
            f"a/app{number}",
            sla=objective(random.uniform(1, 30)) if number else batch(),
            spec={"minReplicas": 2, "maxReplicas": 12},
            size={"cpu": int(random.choice([300, 1000, 1700]))},
            termination_seconds=float(random.choice([0, 20, 60])),
        )
        for number in range(4)
    ]
    world = World(*services, cpu=16, seed=seed)
    for _ in range(15):
        for service in services[1:]:
            service.rate = random.choice([0, 20, 120])
        world.run(2)
        assert all(2 <= count <= 12 for service in services for count in counts(service))
    assert 15 < world.most_cpu <= 16


def test_each_resource_binds_only_the_apps_that_use_it():
    gpu = Service("a/gpu", replicas=1, sla=batch(9), size={"cpu": 2000, "nvidia.com/gpu": 2})
    cpu = Service("a/cpu", replicas=1, sla=batch(1), size={"cpu": 500})
    world = World(gpu, cpu, capacity={"cpu": 10, "nvidia.com/gpu": 7})
    world.run(3)
    assert (gpu.replicas, cpu.replicas) == (3, 8)
    assert world.outcome.allocated == {"cpu": 10_000, "nvidia.com/gpu": 6}


def test_a_shadow_app_is_advised_but_held_at_its_actual_use():
    shadow = Service("a/shadow", replicas=2, sla=batch(5, 7), spec={"mode": "Shadow"})
    active = Service("a/active", replicas=2, sla=batch(1))
    World(shadow, active, cpu=10).run(3)
    assert set(counts(shadow)) == {2}
    assert (shadow.last.desired, shadow.last.recommended) == (2, 7)
    assert (active.last.desired, active.last.recommended) == (8, 3)
    assert describe(shadow.last).startswith("Shadow: would run 7")


def test_an_app_with_a_rival_is_not_scaled_but_counts():
    owned = Service(
        "a/owned", replicas=6, sla=batch(5), override={"write_blocker": Problem(Reason.RIVAL_AUTOSCALER, "HPA x.")}
    )
    other = Service("a/other", replicas=1, sla=batch(9))
    World(owned, other, cpu=10).run(3)
    assert (owned.replicas, other.replicas) == (6, 4)
    assert describe(owned.last) == "Holding at 6. HPA x."


def test_a_suspended_pool_recommends_but_writes_nothing():
    app = Service("a/app", replicas=2, sla=batch(1, 5))
    World(app, suspend=True).run(3)
    assert (app.replicas, app.last.recommended, app.last.limit) == (2, 5, Limit.SUSPENDED)


def test_a_floor_that_does_not_fit_waits_instead_of_overdrawing():
    old = Service("a/old", replicas=8, sla=batch(), spec={"minReplicas": 8})
    new = Service("a/new", replicas=1, sla=batch(), spec={"minReplicas": 5})
    world = World(old, new, cpu=10)
    world.run(3)
    assert (old.replicas, new.replicas, world.outcome.overcommitted) == (8, 2, ["cpu"])


def test_free_replicas_are_not_hoarded():
    web = Service("shop/web", rate=60, replicas=30)
    World(web, pricePerHour={}).run(60)
    assert web.replicas < 20


def test_the_maximum_is_named_when_it_binds():
    app = Service("a/app", replicas=9, sla=batch(), spec={"maxReplicas": 4})
    World(app).run(1)
    assert (app.replicas, app.last.limit) == (4, Limit.MAX_REPLICAS)


def tenants(**caps):
    return [{"namespaceSelector": {"matchLabels": {"name": "greedy"}}, **caps}, {"namespaceSelector": {}}]


@pytest.mark.parametrize("copies", [1, 3])
def test_a_tenant_gains_nothing_by_inflating_its_values_or_its_apps(copies):
    greedy = [Service(f"greedy/app{n}", replicas=3, sla=batch(1e6, 10)) for n in range(copies)]
    honest = Service("honest/app", replicas=1, sla=batch(1, 7))
    World(*greedy, honest, cpu=10, tenants=tenants(maxValuePerHour=5)).run(4)
    assert honest.replicas == 7
    assert "maxValuePerHour" in describe(greedy[0].last)


@pytest.mark.parametrize(
    "spec", [{}, {"minReplicas": 9}, {"behavior": {"scaleDown": {"selectPolicy": "Disabled"}}}], ids=str
)
def test_a_tenants_resource_cap_binds_its_floors_too(spec):
    apps = [Service(f"greedy/app{n}", replicas=4, sla=batch(100), spec=spec) for n in range(2)]
    other = Service("other/app", replicas=1, sla=batch(1))
    World(*apps, other, cpu=20, tenants=tenants(maxResources={"cpu": 6})).run(4)
    assert (sum(app.replicas for app in apps), other.replicas) == (6, 14)
    assert Limit.TENANT_CAP in {app.last.limit for app in apps}


def test_surge_pods_use_up_room_that_would_be_granted():
    rolling = Service("a/rolling", replicas=4, sla=batch(1, 4))
    other = Service("a/other", replicas=2, sla=batch(0.5))
    world = World(rolling, other, cpu=10, suspend=True)
    world.tick()
    world.pool = world.pool.model_copy(update={"suspend": False})
    rolling.override = {"workload": replace(rolling.last.app.workload, live=6, occupied={"cpu": 6000})}
    world.run(3)
    assert (set(counts(rolling)), other.replicas) == ({4}, 4)


def test_adding_and_removing_apps_keeps_what_was_learned_about_the_others():
    web = Service("m/web", rate=100, replicas=8)
    world = World(web)
    world.run(20)
    knee = web.last.knee_requests_per_second
    world.services.append(Service("a/new", rate=5, workers=1, service_seconds=0.01, spec={"maxReplicas": 90}))
    world.run(0.5)
    assert web.last.knee_requests_per_second == pytest.approx(knee, rel=0.05)
    world.services.pop()
    world.run(0.5)
    assert web.last.knee_requests_per_second == pytest.approx(knee, rel=0.05)


def test_an_app_grows_past_the_end_of_a_curve_that_was_cut_short_to_save_memory(monkeypatch):
    monkeypatch.setattr(valuation, "WIDTH_CLASSES", (4, 8))
    monkeypatch.setattr(valuation, "MAX_WHOLE_CURVE_VALUES", 10)
    web = Service("shop/web", rate=200, sla=objective(50))
    World(web).run(15)
    assert web.history[0].wanted <= 5
    assert web.replicas >= 13
    assert web.last.app.reading.latency_seconds < 0.5
