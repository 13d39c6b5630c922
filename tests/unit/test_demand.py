"""The demand kind in the real Decider."""

from dataclasses import replace

import numpy as np
import pytest

from apportion_loadgen.simulator.policies import hpa
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.demand.kind import DemandKind
from apportion_models.kinds.demand.reading import DemandReading
from support.seeds import seeds
from support.world import Service, World, batch, counts, objective

CPU = {"metrics": {"demand": {"cpuUtilization": 60}}}
QUERY = {"metrics": {"demand": {"query": "work", "perReplica": 100}}, "minReplicas": 0}


def app(demand, replicas, spec=CPU, key="shop/api", **options):
    return Service(key, replicas=replicas, spec=spec, override={"reading": DemandReading(demand)}, **options)


def show(service, demand):
    service.override = {"reading": DemandReading(demand)}


@seeds(5, quick=1)
@pytest.mark.parametrize("penalty", [10, 0.001])
@pytest.mark.parametrize("mode", ["Active", "Shadow"])
def test_with_room_it_follows_an_hpa_tick_by_tick_whatever_its_penalty(seed, penalty, mode):
    api = app(8, 8, CPU | {"mode": mode, "maxReplicas": 400}, sla=objective(penalty), startup_seconds=1)
    world, count, proposals, seen = World(api, cpu=1000), 8, [8], set()
    for demand in 8 * np.exp(np.random.default_rng(seed).normal(0, 0.12, 150).cumsum()):
        show(api, demand)
        world.tick()
        proposals.append(hpa.proposal.py_func(demand / count, 1.0, count, count))
        count = max(proposals[-1], min(count, max(proposals[-hpa.STABILISATION_TICKS :])))
        assert (api.last.granted if mode == "Active" else api.last.recommended) == count
        seen.add(count)
    assert len(seen) > 4


@pytest.mark.parametrize(
    ("demand", "unmeasured", "needed"),
    [
        (9, 0, 10),
        (11, 0, 10),
        (8.99, 0, 9),
        (11.01, 0, 12),
        (0.1 * 3 * 40, 0, 12),
        (4, 5, 10),
        (4, 2.5, 7),
        (12, 9, 12),
    ],
)
def test_ten_replicas_grow_on_what_was_measured_and_shrink_on_the_most_that_it_may_be(demand, unmeasured, needed):
    assert DemandReading(demand, unmeasured).needed(10) == needed


def test_its_own_scale_down_rules_replace_the_stabilisation():
    api = app(2, 10, CPU | {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 90}}})
    World(api).run(3)
    assert counts(api) == [10] * 9 + [2] * 3  # Its window begins with the last tick before its data has settled.


def test_after_a_restart_it_keeps_what_runs_for_a_whole_stabilisation_window():
    api = app(10, 10)
    world = World(api)
    world.run(6)
    world.restart()
    show(api, 2)
    world.run(5)
    assert counts(api) == [10] * 19 + [2]


def test_a_query_takes_it_to_zero_and_back():
    api = app(0, 3, QUERY)
    world = World(api)
    world.run(6)
    assert api.replicas == 0
    show(api, 0.001)
    world.run(1)
    assert counts(api) == [1] * 4
    assert all(decision.quality.partial is None for decision in api.history)


def test_the_range_is_lost_in_proportion_to_the_missing_replicas():
    api = app(8, 8, sla=objective(20))
    World(api, pricePerHour={}).run(2)
    assert api.last.net_values_per_hour[[0, 2, 6, 8, 12]] == pytest.approx([-20, -15, -5, 0, 0], abs=0.01)
    seen = replace(api.last.app, workload=replace(api.last.app.workload, ready=6))
    assert DemandKind().earned_per_hour(seen.objectives, seen) == -5


@pytest.mark.parametrize(("worth", "left"), [(0.5, 8), (2, 2)])
def test_a_neighbour_takes_needed_replicas_only_if_they_are_worth_more_to_it(worth, left):
    api, rival = app(8, 8, sla=objective(8)), Service("shop/rival", sla=batch(worth, 8))
    World(api, rival, cpu=10).run(3)
    assert (api.replicas, rival.replicas) == (left, 10 - left)


def test_replicas_that_are_kept_only_for_stability_go_to_a_neighbour_at_once_and_are_not_taken_back():
    api, rival = app(3, 8, sla=objective(1000)), app(7, 2, key="shop/rival", sla=objective(1))
    world = World(api, rival, cpu=10)
    world.run(2)
    assert (api.replicas, rival.replicas) == (3, 7)
    world.services.remove(rival)
    world.run(1)
    assert counts(api) == [3] * 4


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"reading": None, "problem": Problem(Reason.NO_DATA, "None.")}, "NoData"),
        ({"reading": DemandReading(1, 0, Problem(Reason.PARTIAL_DATA, "Some."))}, "PartialData"),
        ({"reading": DemandReading(float("inf"))}, "InvalidData"),
    ],
)
def test_bad_data_never_removes_replicas(fault, reason):
    api = Service("shop/api", replicas=8, spec=CPU, override=fault)
    World(api).run(7)
    assert set(counts(api)) == {8}
    assert (api.last.quality.problem or api.last.quality.partial).reason == reason


def test_an_app_with_no_ready_pod_is_not_taken_for_idle():
    api = app(0, 0, QUERY, startup_seconds=3600)
    api.scale(4, 0)
    World(api).run(7)
    assert (api.replicas, api.last.quality.partial.reason) == (4, "NoReadyPods")
