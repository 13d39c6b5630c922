"""One decision at a time: what the router weighs, and which sites a Job fits."""

from collections import Counter

import numpy as np
import pytest

from apportion_models.allocation.node_constraints import Host, NodeConstraints, Requirement, Taint, Tolerance
from apportion_models.routing import inputs
from apportion_models.routing.filters import FilterBank
from apportion_models.routing.fit import FreeCapacity, JobDemand, Obstacle, SiteMap, describe_obstacles
from apportion_models.routing.policy import HAND_POLICY
from apportion_models.routing.records import candidates_of
from apportion_models.routing.router import Job, Router, Site
from apportion_models.specs.routing import PlacementSiteSpec
from support.world import Service, World, batch

CORE = {"cpu": 1000}


def router_of(*sites, now=0.0, **loads):
    router = Router(60)
    router.set_sites(sites)
    table = np.array([loads.get(name, [np.nan] * len(sites)) for name in inputs.LOADS], dtype=float).T
    router.filters.observe(np.full(len(sites), now), table)
    return router


def burst(router, count, size=CORE, origin=None, now=1.0):
    chosen = []
    for number in range(count):
        job = Job(f"{now} {number}", None, origin, size)
        chosen.append(router.sites[router.route(job, np.ones(len(router.sites), bool), HAND_POLICY, now).row].name)
        router.note_routed(job, chosen[-1], now)
    return chosen


def test_a_burst_on_one_stale_sample_is_spread():
    router = router_of(Site("a", slots=10), Site("b", slots=10), cpu=[0.1, 0.5])
    assert Counter(burst(router, 12)) == {"a": 7, "b": 5}


def test_with_no_metrics_the_ledger_alone_shares_by_size_however_little_jobs_request():
    router = router_of(Site("large", {"cpu": 16_000}), Site("small", {"cpu": 8000}))
    assert Counter(burst(router, 12, {"cpu": 1})) == {"large": 8, "small": 4}


@pytest.mark.parametrize("silence", [np.nan, np.inf, -1])
def test_a_site_whose_load_is_unknown_neither_attracts_nor_repels(silence):
    router = router_of(*(Site(name, slots=100) for name in "abc"), cpu=[0.2, silence, 0.8])
    assert router.route(Job("", None, None, CORE), np.ones(3, bool), HAND_POLICY, 1).order.tolist() == [0, 1, 2]


def test_old_samples_stop_counting():
    router = router_of(Site("a", slots=100), Site("b", slots=100), cpu=[1, 0])
    assert burst(router, 10) == ["b"] * 10
    assert burst(router, 10, now=200) == ["a"] * 10


def test_the_ledger_corrects_a_sample_for_jobs_that_came_or_went_since():
    router = router_of(Site("a", slots=10), now=100, cpu=[0.5])
    for uid, time in (("seen", 50), ("gone", 60), ("long gone", 10), ("unseen", 97)):
        router.note_routed(Job(uid, None, None, CORE), "a", time)
    router.ledger.end("long gone", 80)
    router.ledger.end("gone", 105)
    seen, _ = router.inputs_for(Job("", None, None, CORE), HAND_POLICY, 110)
    assert seen[0, [inputs.RUNNING, inputs.UNSEEN, inputs.FINISHED]] == pytest.approx([0.2, 0.1, 0.1])


def test_each_filter_follows_a_step_at_its_own_pace_and_ignores_a_repeated_sample():
    bank = FilterBank(1, 60)
    for time, load in ((0, 0), (30, 1), (60, 1), (60, 0)):
        bank.observe(np.array([time], float), np.full((1, len(inputs.LOADS)), load, float))
    assert bank.averages[0, 0] == pytest.approx([1, *(1 - np.exp(-1 / np.array([1, 5, 15])))])


@pytest.mark.parametrize("dear_price", [0.041, 0.2])
def test_at_equal_speed_the_cheaper_site_wins_until_it_is_full(dear_price):
    dear, cheap = Site("dear", {}, 50, 0, {"cpu": dear_price}), Site("cheap", {}, 4, 0, {"cpu": 0.04})
    assert burst(router_of(dear, cheap, cpu=[0.3, 0.3]), 6) == ["cheap"] * 4 + ["dear"] * 2


def test_a_dearer_site_wins_when_it_is_faster_by_more_than_its_price():
    sites = Site("dear", {}, 9, 0, {"cpu": 0.05}), Site("cheap", {}, 9, 0, {"cpu": 0.04})
    assert [burst(router_of(*sites, cpu=[0, load]), 1) for load in (0.5, 1.5)] == [["cheap"], ["dear"]]


@pytest.mark.parametrize("size", [CORE, {"nvidia.com/gpu": 1}])
def test_sites_that_differ_only_in_gpu_load_are_ranked_by_it(size):
    router = router_of(*(Site(name, slots=8) for name in "abc"), cpu=[0.3] * 3, gpu=[0.9, 0.1, 0.5])
    assert router.route(Job("", None, None, size), np.ones(3, bool), HAND_POLICY, 1).order.tolist() == [1, 2, 0]


def test_a_short_job_stays_with_its_data_and_a_long_one_leaves():
    router = router_of(Site("home", {}, 8, 30), Site("away", {}, 8, 30), cpu=[0.9, 0.1])
    router.note_run_time("short", 20)
    router.note_run_time("long", 2000)
    jobs = [Job("", name, "home", CORE) for name in ("short", "long")]
    assert [router.route(job, np.ones(2, bool), HAND_POLICY, 1).row for job in jobs] == [0, 1]


@pytest.mark.parametrize(("seconds", "row"), [((200, 200), 1), ((20, 2000), 0), ((0, *[2000] * 9), 1)])
def test_a_class_with_many_short_runs_stays_with_its_data_but_one_odd_run_does_not_hold_it(seconds, row):
    router = router_of(Site("home", {}, 8, 30), Site("away", {}, 8, 30), cpu=[1.2, 0.1])
    for run in seconds:
        router.note_run_time("mixed", run)
    assert router.route(Job("", "mixed", "home", CORE), np.ones(2, bool), HAND_POLICY, 1).row == row


def test_the_log_keeps_the_origin_among_many_candidates():
    router = router_of(*(Site(f"s{n}", slots=8) for n in range(20)), cpu=np.linspace(0, 2, 20))
    job = Job("", None, "s19", CORE)
    logged = candidates_of(router, job, router.route(job, np.ones(20, bool), HAND_POLICY, 1))
    assert [candidate.site for candidate in logged] == [*(f"s{n}" for n in range(7)), "s19"]


def room_of(*hosts, used=None, **spec):
    site = PlacementSiteSpec.model_validate({"poolRef": {"name": "p"}, "nodeLabels": {"pool": "a"}} | spec)
    return FreeCapacity(SiteMap({"a": site}, hosts), used or {})


def host(name="n1", taints=(), **labels):
    return Host(name, {"pool": "a", **labels}, taints, {"cpu": 4000, "pods": 110})


SPOT = Taint("spot", "yes", "NoSchedule")


@pytest.mark.parametrize(
    ("needs", "node", "allowed"),
    [
        (NodeConstraints((Requirement("pool", "In", ("b",)),)), host(), False),
        (NodeConstraints((Requirement(None, "In", ("n1",)),)), host(), True),
        (NodeConstraints(affinity=((Requirement("zone", "NotIn", ("x",)),),)), host(), True),
        (NodeConstraints(affinity=((Requirement("zone", "Exists", ()),),)), host(), False),
        (NodeConstraints(affinity=((Requirement("zone", "DoesNotExist", ()),),)), host(zone="x"), False),
        (NodeConstraints(affinity=((Requirement("gen", "Gt", ("4",)),),)), host(gen="10"), True),
        (NodeConstraints(affinity=((Requirement("gen", "Lt", ("4",)),),)), host(gen="new"), False),
        (
            NodeConstraints(affinity=((Requirement("a", "Exists", ()),), (Requirement("b", "Exists", ()),))),
            host(b=""),
            True,
        ),
        (NodeConstraints(affinity=((),)), host(), False),
        (NodeConstraints(), host(taints=(SPOT,)), False),
        (NodeConstraints(), host(taints=(SPOT._replace(effect="PreferNoSchedule"),)), True),
        (NodeConstraints(tolerances=(Tolerance.of({"operator": "Exists"}),)), host(taints=(SPOT,)), True),
        (NodeConstraints(tolerances=(Tolerance.of({"key": "spot", "value": "no"}),)), host(taints=(SPOT,)), False),
        (NodeConstraints(tolerances=(Tolerance("spot", None, "NoExecute"),)), host(taints=(SPOT,)), False),
    ],
)
def test_a_jobs_own_constraints_are_judged_as_the_scheduler_would(needs, node, allowed):
    assert room_of(node).obstacles(JobDemand(needs, CORE, 1))[0] == (Obstacle.NONE if allowed else Obstacle.NOT_ALLOWED)


@pytest.mark.parametrize(
    ("room", "size", "pods", "obstacle"),
    [
        (room_of(), CORE, 1, Obstacle.NO_NODES),
        (room_of(host(taints=(SPOT,)), tolerations=[{"key": "spot", "value": "yes"}]), CORE, 1, Obstacle.NONE),
        (room_of(host(), host("n2")), {"cpu": 5000}, 1, Obstacle.TOO_LARGE),
        (room_of(host()), {"nvidia.com/gpu": 1}, 1, Obstacle.TOO_LARGE),
        (room_of(host(), host("n2")), {"cpu": 3000}, 2, Obstacle.NONE),
        (
            room_of(host(), host("n2"), used={"n1": {"cpu": 2500}, "n2": {"cpu": 2500}}),
            {"cpu": 2000},
            1,
            Obstacle.NO_ROOM,
        ),
        (room_of(host(), used={"n1": {"pods": 110}}), {}, 1, Obstacle.NO_ROOM),
        (room_of(host(), maxJobs=0), CORE, 1, Obstacle.MAX_JOBS),
        (room_of(capacity={"cpu": 8}), {"cpu": 1000, "memory": 2**30}, 8, Obstacle.NONE),
        (room_of(host(), used={"n1": {"cpu": 4000}}, capacity={"cpu": 8}), CORE, 6, Obstacle.NONE),
        (room_of(capacity={"cpu": 8}), CORE, 9, Obstacle.TOO_LARGE),
    ],
)
def test_a_site_fits_a_job_only_if_its_nodes_can_hold_each_pod(room, size, pods, obstacle):
    assert room.obstacles(JobDemand(NodeConstraints(), size, pods))[0] == obstacle


@pytest.mark.parametrize("room", [room_of(host(), host("n2")), room_of(capacity={"cpu": 8})])
def test_pods_that_are_not_bound_yet_already_take_room(room):
    demand = JobDemand(NodeConstraints(), {"cpu": 2000}, 2)
    for _ in range(2):
        assert not room.obstacles(demand).any()
        room.take(0, demand, 2)
    assert (
        describe_obstacles(["a"], room.obstacles(demand)) == "No site fits: at a, there is no room for the Job's pods."
    )


def decided(world, jobs):
    world.run(3)
    apps = [decision.app for decision in world.outcome.decisions]
    return world.decider.decide(world.pool, world.pool.capacity, apps, world.now + 15, jobs)


def test_replicas_do_not_grow_into_what_jobs_hold_but_have_first_call_on_it():
    app = Service("shop/batch", sla=batch(1, 4), replicas=4)
    world = World(app, cpu=10)
    assert decided(world, {"other": {"cpu": 5000}}).claimed["cpu"] == 4000
    app.sla, app.spec = batch(1, 20), {"mode": "Shadow"}
    assert decided(world, {}).claimed["cpu"] == 4000

    world = World(Service("shop/batch", sla=batch(1, 20), replicas=4), cpu=10, suspend=True)
    world.run(3)
    world.pool = world.pool.model_copy(update={"suspend": False})
    outcome = world.decider.decide(
        world.pool, {"cpu": 10_000}, [world.outcome.decisions[0].app], world.now + 15, {"other": {"cpu": 5000}}
    )
    assert (outcome.decisions[0].granted, outcome.claimed["cpu"]) == (5, 10_000)


def test_a_namespaces_jobs_count_against_its_cap():
    tenants = [{"namespaceSelector": {}, "maxResources": {"cpu": 6}}]
    world = World(Service("shop/batch", sla=batch(1, 20)), tenants=tenants)
    assert decided(world, {"other": {"cpu": 2000}}).decisions[0].desired == 6
    assert decided(world, {"shop": {"cpu": 2000}}).decisions[0].desired == 4
