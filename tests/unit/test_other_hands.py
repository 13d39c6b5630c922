"""People, tools and quotas that also have a say in a workload, met by the operator's own loops in virtual time."""

from contextlib import closing

import pytest

from apportion_controller.kube.client import ApiError
from apportion_controller.scaling import observe
from apportion_controller.store.log import Store
from support.specs import CURVE, batch
from support.virtual_cluster import POOL, new_cluster, scale_path

WEB = CURVE | {"objective": {"latency": "500ms", "penaltyPerHour": 20}}
HIGH, LOW = batch((0, 0), (8, 80)), batch((0, 0), (20, 2))


@pytest.fixture
def cluster(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster = new_cluster(store, 12)
        cluster.start_operator()
        yield cluster


def annotate(cluster, name, **notes):
    notes = {f"apportion.dev/{key}": value for key, value in notes.items()}
    cluster.edit("managedapps", "shop", name, {"metadata": {"annotations": notes}})


def test_a_pin_acts_within_a_tick_without_data_and_outlasts_a_restart(cluster):
    cluster.add_app("web", 6, WEB, rate=80, behavior={"scaleDown": {"selectPolicy": "Disabled"}})
    cluster.traffic["web"].fault = []
    annotate(cluster, "web", replicas="2")
    cluster.run(1)
    assert cluster.replicas("web") == 2
    cluster.traffic["web"].fault = None
    cluster.start_operator()
    cluster.run(20)
    assert (cluster.replicas("web"), cluster.condition("web", "Limited")["reason"]) == (2, "Pinned")
    annotate(cluster, "web", replicas=None)
    cluster.run(20)
    assert cluster.replicas("web") > 4


@pytest.mark.parametrize(("group", "replicas"), [("serving.knative.dev", 2), ("example.com", 8)])
def test_a_workload_that_knative_scales_is_left_to_it(cluster, group, replicas):
    cluster.add_app("web", 2, HIGH)
    owner = {"apiVersion": f"{group}/v1", "kind": "Revision", "name": "web-00001", "controller": True}
    cluster.edit("deployments", "shop", "web", {"metadata": {"ownerReferences": [owner]}})
    cluster.run(15)
    assert cluster.replicas("web") == replicas
    assert ("Revision web-00001" in cluster.condition("web", "Ready")["message"]) == (replicas == 2)


def test_pinned_pods_count_against_the_pool_and_the_tenants_cap(cluster):
    cluster.add_app("low", 1, LOW, maxReplicas=2)
    cluster.add_app("high", 1, HIGH)
    annotate(cluster, "low", replicas="9")
    cluster.run(15)
    assert (cluster.replicas("low"), cluster.replicas("high")) == (9, 3)
    cluster.edit(
        "capacitypools", "", POOL, {"spec": {"tenants": [{"namespaceSelector": {}, "maxResources": {"cpu": 5}}]}}
    )
    cluster.run(5)
    assert (cluster.replicas("low"), cluster.replicas("high")) == (4, 1)


def test_a_web_app_comes_back_from_a_pin_to_zero_although_it_has_no_metrics(cluster):
    cluster.add_app("web", 3, WEB, rate=10, minReplicas=2)
    annotate(cluster, "web", replicas="0")
    cluster.run(3)
    assert cluster.replicas("web") == 0
    cluster.traffic["web"].fault = []
    annotate(cluster, "web", replicas=None)
    cluster.run(1)
    assert cluster.replicas("web") == 2


@pytest.mark.parametrize(
    ("notes", "reason"),
    [
        ({"paused": "true"}, "Paused"),
        ({"paused": "yes"}, "InvalidAnnotation"),
        ({"replicas": "-1"}, "InvalidAnnotation"),
    ],
)
def test_a_paused_app_keeps_its_count_and_its_share(cluster, notes, reason):
    cluster.add_app("low", 9, LOW)
    annotate(cluster, "low", **notes)
    cluster.add_app("high", 1, HIGH)
    cluster.run(15)
    assert (cluster.replicas("low"), cluster.replicas("high")) == (9, 3)
    assert cluster.condition("low", "Ready")["reason"] == reason


def test_a_tool_that_keeps_reverting_is_named_and_not_fought(cluster):
    cluster.add_app("app", 2, HIGH)
    for _ in range(240):
        cluster.run(1)
        if cluster.replicas("app") != 2:
            cluster.edit("deployments", "shop", "app", {"spec": {"replicas": 2}}, "argocd-controller")
    assert cluster.writes["scale"] <= 3 + 6
    assert "argocd-controller keeps resetting" in cluster.condition("app", "Contested")["message"]
    cluster.run(125)
    assert (cluster.replicas("app"), cluster.condition("app", "Contested")) == (8, {})


def test_an_app_that_cannot_be_scaled_takes_nothing_from_its_neighbour_until_it_can(cluster):
    def refuse(path, _):
        if path.startswith(scale_path("high")):
            raise ApiError(403, "forbidden")

    cluster.before_write = refuse
    cluster.add_app("high", 1, HIGH)
    cluster.add_app("low", 1, LOW)
    cluster.run(12)
    writes = cluster.writes["scale"]
    cluster.run(40)
    assert (cluster.replicas("low"), cluster.writes["scale"]) == (11, writes)
    assert "forbidden" in cluster.condition("high", "Ready")["message"]
    cluster.before_write = lambda *_: None
    cluster.run(15)
    assert cluster.replicas("high") == 8


def set_quota(cluster, key, hard, used, **spec):
    metadata = {"name": "compute", "namespace": "shop"}
    cluster.put(
        {
            "kind": "ResourceQuota",
            "metadata": metadata,
            "spec": {"hard": {key: hard}} | spec,
            "status": {"used": {key: used}},
        }
    )


def run_under_quota(cluster, ticks, key, hard, others=0, **spec):
    for _ in range(ticks):
        set_quota(cluster, key, hard, others + cluster.millicores_held() // 1000, **spec)
        cluster.run(1)


@pytest.mark.parametrize("key", ["cpu", "requests.cpu", "pods", "count/pods"])
def test_a_quota_goes_to_the_app_that_values_it_and_is_named(cluster, key):
    cluster.add_app("low", 1, LOW)
    run_under_quota(cluster, 12, key, 7, others=2)
    assert cluster.replicas("low") == 5
    cluster.add_app("high", 1, HIGH)
    run_under_quota(cluster, 20, key, 7, others=2)
    assert (cluster.replicas("low"), cluster.replicas("high")) == (1, 4)
    assert cluster.condition("high", "Limited")["message"] == f"ResourceQuota compute ({key}) allows no more."


def test_a_quota_that_is_lowered_or_misread_once_removes_no_pod(cluster):
    cluster.add_app("app", 8, HIGH)
    run_under_quota(cluster, 8, "pods", 8)
    run_under_quota(cluster, 8, "pods", 3)
    cluster.remove("pods", "shop", cluster.all("pods")[0]["metadata"]["name"])
    set_quota(cluster, "pods", 8, 12)
    cluster.run(1)
    assert cluster.replicas("app") == 8


@pytest.mark.parametrize(
    "scope",
    [
        {"scopes": ["Terminating"]},
        {"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}},
    ],
)
def test_a_quota_for_other_pods_does_not_bind(cluster, scope):
    cluster.add_app("app", 1, HIGH)
    run_under_quota(cluster, 8, "pods", 2, **scope)
    assert cluster.replicas("app") == 8


def test_an_app_whose_pods_are_refused_grows_no_further_and_says_why(cluster):
    cluster.add_app("app", 2, HIGH)
    refusal = {
        "type": "ReplicaFailure",
        "reason": "FailedCreate",
        "message": 'pods "app-x7" is forbidden: no unsigned images',
    }
    cluster.edit("deployments", "shop", "app", {"status": {"conditions": [refusal]}})
    cluster.run(8)
    assert cluster.replicas("app") == 2
    assert "(forbidden: no unsigned images)" in cluster.condition("app", "Limited")["message"]


def test_a_rollouts_surge_leaves_the_count_alone_and_holds_back_a_neighbour(cluster):
    cluster.edit("capacitypools", "", POOL, {"spec": {"capacity": {"cpu": 20}}})
    cluster.add_app("web", 8, WEB, rate=90, minReplicas=8)
    cluster.add_app("low", 1, LOW, maxReplicas=1)
    cluster.run(120)
    writes = cluster.writes["scale"]
    cluster.edit("deployments", "shop", "web", {"status": {"surge": 2}})
    cluster.run(12)
    assert cluster.writes["scale"] == writes
    cluster.edit("managedapps", "shop", "low", {"spec": {"maxReplicas": 20}})
    cluster.run(8)
    assert cluster.replicas("web") + cluster.replicas("low") == 20 - 2


def test_a_pool_can_forbid_a_tenants_own_promql(cluster):
    cluster.edit(
        "capacitypools", "", POOL, {"spec": {"tenants": [{"namespaceSelector": {}, "allowRawQueries": False}]}}
    )
    cluster.add_app("web", 6, WEB, rate=1)
    asked, ask = [], cluster.ask
    cluster.ask = lambda pool, queries, now: asked.extend(queries) or ask(pool, queries, now)
    cluster.run(10)
    assert (cluster.replicas("web"), cluster.condition("web", "Stalled")["reason"]) == (6, "RawQueriesForbidden")
    assert not any("web" in query for query in asked)


def test_apps_beyond_the_stated_limits_are_refused_and_the_rest_go_on(cluster, monkeypatch):
    monkeypatch.setattr(observe, "MAX_APPS", 2)
    monkeypatch.setattr(observe, "MAX_VALUES", 12)
    for name, fewest in (("a-fits", 1), ("b-too-wide", 7), ("c-too-late", 1)):
        cluster.add_app(name, 1, HIGH, minReplicas=fewest)
    cluster.run(8)
    assert [cluster.replicas(name) for name in ("a-fits", "b-too-wide", "c-too-late")] == [6, 1, 1]
    assert "at most 6" in cluster.condition("b-too-wide", "Stalled")["message"]
    assert "already has 2 apps" in cluster.condition("c-too-late", "Stalled")["message"]


def test_a_huge_or_differently_shaped_neighbour_changes_no_decision(tmp_path):
    def counts(name, *neighbours):
        with closing(Store(f"sqlite:///{tmp_path}/{name}.db", create=True)) as store:
            cluster = new_cluster(store, 900)
            cluster.add_app("web", 2, WEB, rate=90)
            for number, (sla, most) in enumerate(neighbours):
                cluster.add_app(f"other{number}", 2, sla, rate=50, maxReplicas=most)
            cluster.start_operator()
            return [cluster.run(1) or cluster.replicas("web") for _ in range(30)]

    smooth = {"sigmoid": {"midpoint": "200ms", "width": "20ms", "bestPerHour": 0, "worstPerHour": -9}}
    assert counts("alone") == counts("crowded", (WEB, 10_000), (smooth, 20))
