"""Queue workers that rest at zero, or take long to end, met by the operator's own loops in virtual time."""

from contextlib import closing

import pytest

from apportion_controller.store.log import Store
from apportion_models.domain.samples import Sample
from support.specs import batch
from support.virtual_cluster import INTERVAL_SECONDS, Traffic, new_cluster

DEADLINE = {"objective": {"latency": "5m", "penaltyPerHour": 5}}
KEDA = {
    "kind": "ScaledObject",
    "metadata": {"name": "orders", "namespace": "shop"},
    "spec": {"scaleTargetRef": {"name": "orders"}},
}


@pytest.fixture
def cluster(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster = new_cluster(store, 6)
        cluster.start_operator()
        yield cluster


def add_workers(cluster, replicas, **spec):
    metrics = {"queue": {"backlog": "rate(orders)"}}
    cluster.add_app("orders", replicas, DEADLINE, **{"minReplicas": 0, "metrics": metrics} | spec)
    set_backlog(cluster, 0)


def set_backlog(cluster, messages):
    cluster.traffic["orders"] = Traffic(0, [Sample({}, messages)])


def scale_by_hand(cluster, replicas):
    cluster.edit("deployments", "shop", "orders", {"spec": {"replicas": replicas}}, writer="someone")


def wakes(cluster):
    set_backlog(cluster, 100)
    cluster.run(8)
    return cluster.replicas("orders") > 0


def test_workers_that_are_installed_at_zero_wake_for_messages_even_after_a_restart(cluster):
    add_workers(cluster, 0)
    cluster.run(8)
    assert (cluster.replicas("orders"), cluster.condition("orders", "Ready")["status"]) == (0, "True")
    cluster.start_operator()
    assert wakes(cluster)


@pytest.mark.parametrize("mode", ["Shadow", "Active"])
def test_workers_that_keda_left_at_zero_wake_once_it_has_gone(cluster, mode):
    cluster.put(KEDA)
    add_workers(cluster, 3, mode=mode)
    cluster.run(2)
    scale_by_hand(cluster, 0)
    assert not wakes(cluster)
    cluster.remove("scaledobjects", "shop", "orders")
    cluster.edit("managedapps", "shop", "orders", {"spec": {"mode": "Active"}})
    assert wakes(cluster)


def test_workers_that_someone_stops_stay_stopped(cluster):
    add_workers(cluster, 0)
    assert wakes(cluster)
    scale_by_hand(cluster, 0)
    assert not wakes(cluster)
    cluster.start_operator()
    assert not wakes(cluster)
    assert cluster.condition("orders", "Ready")["reason"] == "ScaledToZero"


def test_a_zero_that_the_app_does_not_allow_is_someone_elses(cluster):
    add_workers(cluster, 0, minReplicas=1)
    assert not wakes(cluster)


def test_a_worker_that_finishes_a_long_message_keeps_its_room_and_is_stuck_only_after_its_grace_period(cluster):
    grace_seconds = 1800
    add_workers(cluster, 2, minReplicas=2, maxReplicas=2)
    cluster.add_app("reports", 4, batch((0, 0), (6, 6)))
    cluster.run(5)
    cluster.edit("managedapps", "shop", "orders", {"spec": {"minReplicas": 1, "maxReplicas": 1}})
    cluster.termination_seconds = 2 * grace_seconds
    cluster.run(2)
    (worker,) = (pod["metadata"] for pod in cluster.pods_of("orders") if "deletionTimestamp" in pod["metadata"])
    cluster.edit("pods", "shop", worker["name"], {"metadata": {"deletionGracePeriodSeconds": grace_seconds}})

    for _ in range(grace_seconds // INTERVAL_SECONDS):
        cluster.run(1)
        assert (cluster.replicas("orders"), cluster.replicas("reports")) == (1, 4)
        assert cluster.condition("orders", "PodsHealthy").get("status") != "False"
    cluster.run(10)
    assert (cluster.condition("orders", "PodsHealthy")["reason"], cluster.replicas("reports")) == ("NeverEnding", 4)
    cluster.remove("pods", "shop", worker["name"])
    cluster.run(2)
    assert cluster.replicas("reports") == 5
