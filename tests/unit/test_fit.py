"""Room that a Job may win by preemption, and where its pods are taken to go."""

import numpy as np
import pytest

from apportion_models.allocation.node_constraints import Host, NodeConstraints, Requirement
from apportion_models.routing.fit import FreeCapacity, JobDemand, Obstacle, SiteMap
from apportion_models.specs.routing import PlacementSiteSpec

SITE = PlacementSiteSpec.model_validate({"poolRef": {"name": "p"}, "nodeLabels": {"pool": "a"}})
NODE = {"cpu": 4000, "pods": 110}


def site_of(*nodes):
    return SiteMap({"a": SITE}, [Host(f"n{row}", {"pool": "a"}, (), size) for row, size in enumerate(nodes)])


def cores(count):
    return {"cpu": 1000 * count, "pods": count}


def job(cpu_cores, below=None, pods=1, node=None):
    needs = NodeConstraints((Requirement(None, "In", (node,)),) if node else ())
    return JobDemand(needs, {"cpu": 1000 * cpu_cores}, pods, below)


def fits(room, demand):
    return not room.obstacles(demand).any()


@pytest.mark.parametrize(("below", "free_cores"), [(None, 0), (-10, 0), (-9, 1), (0, 1), (1, 3), (10**9, 3)])
def test_room_is_free_for_a_job_that_may_preempt_the_pods_that_hold_it(below, free_cores):
    room = FreeCapacity(site_of(NODE), {"n0": cores(4)}, {"n0": {0: cores(2), -10: cores(1)}, "gone": {-10: cores(9)}})
    assert [fits(room, job(size, below)) for size in (1, 2, 3, 4)] == [size <= free_cores for size in (1, 2, 3, 4)]
    assert room.obstacles(job(5, below))[0] == Obstacle.TOO_LARGE


def test_preemption_frees_a_place_among_a_nodes_pods():
    room = FreeCapacity(site_of(NODE), {"n0": {"pods": 110}}, {"n0": {-1: {"pods": 1}}})
    assert [fits(room, demand) for demand in (job(0), job(0, 0), job(0, 0, pods=2))] == [False, True, False]


def test_a_victims_room_is_promised_once_and_the_lowest_priority_goes_first():
    room = FreeCapacity(site_of(NODE), {"n0": cores(4)}, {"n0": {-10: cores(2), 0: cores(2)}})
    room.take(0, job(2, 100), 1)
    assert [fits(room, demand) for demand in (job(1), job(1, 0), job(2, 100))] == [False, False, True]
    room.take(0, job(2, 100), 1)
    assert not fits(room, job(1, 100))


def test_pods_take_what_is_free_before_they_preempt():
    room = FreeCapacity(site_of(NODE, NODE), {"n0": cores(4), "n1": cores(2)}, {"n0": {-1: cores(4)}})
    room.take(0, job(1, 0, pods=3), 3)
    assert [fits(room, demand) for demand in (job(1), job(3, 0), job(4, 0))] == [False, True, False]


@pytest.mark.parametrize("seed", range(20))
def test_each_pod_goes_to_the_node_that_is_emptiest_by_then(seed):
    random = np.random.default_rng(seed)
    free, pods = random.integers(0, 9, 5), int(random.integers(1, 25))
    room = FreeCapacity(site_of(*({"cpu": 1000 * count} for count in free.tolist())), {})
    room.take(0, job(1, pods=pods), pods)
    for _ in range(min(pods, free.sum())):
        free[free.argmax()] -= 1
    assert [sum(fits(room, job(size, node=f"n{row}")) for size in range(1, 9)) for row in range(5)] == free.tolist()


def test_two_billion_pods_that_request_nothing_are_placed_at_once():
    room, most = FreeCapacity(site_of({}, {}), {}), 2**31 - 1
    room.take(0, job(0, pods=most), most)
    assert [fits(room, job(0, pods=pods)) for pods in (most + 2, most + 3)] == [True, False]
