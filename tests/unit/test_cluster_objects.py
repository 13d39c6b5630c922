"""Reading Kubernetes objects, and keeping the cache right when events race."""

from types import SimpleNamespace

import pytest

from apportion_controller.capacity.devices import pods_with_devices
from apportion_controller.kube.cache import Cache, Table
from apportion_controller.kube.claims import parse_claim
from apportion_controller.kube.nodes import Node
from apportion_controller.kube.pod_specs import held_size, pod_size
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.quotas import QuotaWatch, ResourceQuota
from apportion_controller.kube.selectors import parse_selector
from apportion_models.allocation.node_constraints import Taint, Tolerance
from apportion_models.domain.observation import Workload
from apportion_models.units import MAX_REQUESTED_AMOUNT


def container(cpu, kind="requests", **fields):
    return {"resources": {kind: {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container("1"), container("250m"), {}]}, 1250),
        ({"containers": [container("2", "limits")]}, 2000),
        ({"containers": [container("1")], "initContainers": [container("3")]}, 3000),
        ({"containers": [container("1")], "initContainers": [container("100m", restartPolicy="Always")]}, 1100),
        ({"containers": [{}], "initContainers": [container("1", restartPolicy="Always"), container("3")]}, 4000),
        ({"containers": [container("1")], "overhead": {"cpu": "50m"}}, 1050),
        ({"containers": [container("1")], "resources": {"requests": {"cpu": "2"}}}, 2000),
        ({"containers": [{}], "resources": {"limits": {"cpu": "2"}}}, 2000),
        ({"containers": [container("1")], "resources": {"limits": {"cpu": "2"}}}, 1000),
        ({"containers": [container("+1"), container("1e-200"), container("1.e+0")]}, 2001),
        ({"containers": [container("100e198")]}, MAX_REQUESTED_AMOUNT),
        ({"containers": [container("1e999999999")]}, MAX_REQUESTED_AMOUNT),
    ],
)
def test_a_pods_size_is_what_the_scheduler_reserves(spec, millicores):
    assert pod_size(spec) == {"cpu": millicores}


@pytest.mark.parametrize(
    ("asked", "granted", "pending", "millicores"),
    [("4", "1", "Infeasible", 1000), ("4", "1", "Deferred", 4000), ("1", "4", None, 4000), ("4", "4", None, 4000)],
)
def test_a_pod_that_is_being_resized_holds_the_larger_amount_unless_that_is_infeasible(
    asked, granted, pending, millicores
):
    status = {"containerStatuses": [container(granted, name="main")]}
    status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else []
    assert held_size({"spec": {"containers": [container(asked, name="main")]}, "status": status}) == {"cpu": millicores}


def test_a_claim_counts_what_it_was_given_or_else_its_first_choice():
    ways = [{"name": "big", "deviceClassName": "big"}, {"name": "two", "deviceClassName": "small", "count": 2}]
    monitor = {"name": "monitor", "exactly": {"deviceClassName": "big", "adminAccess": True}}
    claim = {"spec": {"devices": {"requests": [{"name": "gpu", "firstAvailable": ways}, monitor]}}}
    assert parse_claim(claim) == {"big": 1}
    results = [{"request": name} for name in ("gpu/two", "gpu/two", "monitor")]
    assert parse_claim(claim | {"status": {"allocation": {"devices": {"results": results}}}}) == {"small": 2}


def test_a_claim_that_pods_share_counts_once_and_under_the_name_that_its_class_gives():
    cache, requests = Cache(), [{"name": "gpu", "exactly": {"deviceClassName": "fast"}}]

    def add(table, name, spec):
        metadata = {"name": name, "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
        table.observe({"metadata": metadata, "spec": spec})

    add(cache.device_classes, "fast", {"extendedResourceName": "example.com/gpu"})
    add(cache.claims, "one", {"devices": {"requests": requests}})
    for name in "ab":
        add(
            cache.pods,
            name,
            {"containers": [{}], "nodeName": "node", "resourceClaims": [{"name": "gpu", "resourceClaimName": "one"}]},
        )
    assert [pod.size for pod in pods_with_devices(cache).values()] == [{"fast": 1, "example.com/gpu": 1}, {}]


@pytest.mark.parametrize(
    ("key", "effect", "takes_pods"),
    [
        ("karpenter.sh/disrupted", "NoSchedule", False),
        ("ToBeDeletedByClusterAutoscaler", "NoSchedule", False),
        ("node.kubernetes.io/disk-pressure", "NoSchedule", False),
        ("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule", True),
        ("nvidia.com/gpu", "NoSchedule", True),
    ],
)
def test_a_node_that_is_about_to_be_removed_counts_as_cordoned(key, effect, takes_pods):
    status = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    node = Node.parse({"metadata": {}, "spec": {"taints": [{"key": key, "effect": effect}]}, "status": status})
    assert node.takes_pods == takes_pods


@pytest.mark.parametrize(
    ("operator", "value", "tolerated"), [("Gt", "900", True), ("Gt", "950", False), ("Lt", "990", True)]
)
def test_a_toleration_can_compare_numbers(operator, value, tolerated):
    toleration = Tolerance.of({"key": "uptime", "operator": operator, "value": value})
    assert toleration.covers(Taint("uptime", "950", "NoSchedule")) == tolerated


@pytest.mark.parametrize(
    ("key", "resource"), [("hugepages-2Mi", "hugepages-2Mi"), ("fast.deviceclass.resource.k8s.io/devices", "fast")]
)
def test_a_quota_on_huge_pages_or_on_devices_binds(key, resource):
    quota = ResourceQuota.parse({"spec": {"hard": {key: "6"}}, "status": {"used": {key: "0"}}})
    pod = Pod.of_template({"containers": [{"resources": {"requests": {resource: "2"}}}]})
    [(share,)] = QuotaWatch().shares({("shop", "quota"): quota}, [("shop", Workload(0, 0, 0, 0, {}, {}), [], pod)])
    assert (share.limit, share.size) == (6, 2)


def test_an_object_that_cannot_be_read_costs_only_itself(caplog):
    bodies = [{"metadata": {"name": name, "resourceVersion": "1"}} for name in ("7", "seven")]
    table = Table("v1", "things", lambda found: int(found["metadata"]["name"]))
    table.relist(SimpleNamespace(pages=lambda *_: [{"metadata": {"resourceVersion": "1"}, "items": bodies}]))
    assert table.snapshot() == {("", "7"): 7}
    assert "seven" in caplog.text


def test_selectors_of_the_scale_subresource():
    selector = parse_selector("app.kubernetes.io/name=web,tier in (a, b),track!=canary,!old,owner")
    labels = {"app.kubernetes.io/name": "web", "tier": "b", "owner": ""}
    assert selector.matches(labels)
    assert not any(selector.matches(labels | extra) for extra in ({"tier": "c"}, {"track": "canary"}, {"old": "1"}))
    for text in ("", "app=(", "a b"):
        with pytest.raises(ValueError, match="not a label selector"):
            parse_selector(text)


def test_a_late_event_undoes_neither_a_newer_state_nor_a_deletion():
    def body(version):
        return {"metadata": {"name": "x", "resourceVersion": str(version)}}

    table = Table("v1", "things", lambda found: found["metadata"]["resourceVersion"])
    table.observe(body(10))
    table.observe(body(9))
    assert table.get("", "x") == "10"
    table.observe(body(11), deleted=True)
    table.observe(body(10))
    assert table.snapshot() == {}


def test_a_cluster_that_was_restored_from_a_backup_is_followed_again():
    def body(version):
        return {"metadata": {"name": "a", "resourceVersion": str(version)}}

    table = Table("v1", "things", lambda found: found["metadata"]["resourceVersion"])
    table.observe(body(900))
    table.relist(SimpleNamespace(pages=lambda *_: [{"metadata": {"resourceVersion": "50"}, "items": [body(40)]}]))
    table.observe(body(51))
    assert table.get("", "a") == "51"
