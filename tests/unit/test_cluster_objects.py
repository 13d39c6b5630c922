"""Reading Kubernetes objects, and keeping the cache right when events race."""

from types import SimpleNamespace

import pytest

from apportion_controller.kube.cache import Table
from apportion_controller.kube.pod_specs import pod_size
from apportion_controller.kube.selectors import parse_selector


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
    ],
)
def test_a_pods_size_is_what_the_scheduler_reserves(spec, millicores):
    assert pod_size(spec) == {"cpu": millicores}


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
