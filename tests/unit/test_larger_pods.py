"""A rollout to larger pods. The virtual cluster replaces no pod by itself, so each test says when one goes."""

from contextlib import closing

import pytest

from apportion_controller.capacity.prospects import LONG_WINDOWS
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import batch_container, workload
from support.specs import batch
from support.virtual_cluster import POOL, new_cluster

HIGH, LOW = batch((0, 0), (20, 200)), batch((0, 0), (20, 2))
TICKS_PER_WINDOW = 4


@pytest.fixture
def cluster(tmp_path):
    """A pool of 12 cores, in which `app` has two pods of one core, and may not have more yet."""
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster = new_cluster(store, 12)
        cluster.add_app("app", 2, HIGH, maxReplicas=2)
        cluster.start_operator()
        cluster.run(8)
        yield cluster


def roll_out(cluster, cpu):
    template = workload("shop", "app", 2, batch_container(), cpu=cpu)["spec"]["template"]
    cluster.edit("deployments", "shop", "app", {"spec": {"template": template}})


def let_it_grow(cluster):
    cluster.edit("managedapps", "shop", "app", {"spec": {"maxReplicas": 20}})


def counts(cluster, ticks):
    seen = []
    for _ in range(ticks):
        cluster.run(1)
        seen.append(cluster.replicas("app"))
    return seen


@pytest.mark.parametrize(("cap", "fitting"), [(None, 4), (9, 3)], ids=["the pool", "a tenant's cap"])
def test_an_app_is_granted_only_what_will_fit_once_its_old_pods_are_replaced(cluster, cap, fitting):
    if cap:
        tenants = [{"namespaceSelector": {}, "maxResources": {"cpu": cap}}]
        cluster.edit("capacitypools", "", POOL, {"spec": {"tenants": tenants}})
    old_pods = cluster.pods_of("app")
    roll_out(cluster, "3")
    let_it_grow(cluster)
    seen = counts(cluster, 8)
    for pod in old_pods:
        cluster.remove("pods", "shop", pod["metadata"]["name"])
        seen += counts(cluster, 8)
    assert max(seen) == seen[-1] == fitting
    assert cluster.millicores_held() == 3000 * fitting


def test_nobody_loses_a_replica_or_waits_for_one_because_of_pods_that_do_not_exist_yet(cluster):
    roll_out(cluster, "10")
    cluster.add_app("other", 1, LOW)
    assert set(counts(cluster, 20)) == {2}
    assert cluster.replicas("other") == 10


def test_a_rollout_that_stands_still_holds_the_app_back_only_for_a_while(cluster):
    roll_out(cluster, "3")
    let_it_grow(cluster)
    seen = counts(cluster, (LONG_WINDOWS + 3) * TICKS_PER_WINDOW)
    assert (max(seen[: LONG_WINDOWS * TICKS_PER_WINDOW]), seen[-1]) == (4, 5)
    assert cluster.millicores_held() == 11_000


def test_pods_that_were_made_smaller_in_place_leave_their_room_to_the_app(cluster):
    for pod in cluster.pods_of("app"):
        smaller = workload("shop", "app", 1, batch_container(), cpu="500m")["spec"]["template"]["spec"]
        cluster.edit("pods", "shop", pod["metadata"]["name"], {"spec": smaller})
    let_it_grow(cluster)
    assert counts(cluster, 20)[-1] == 13
