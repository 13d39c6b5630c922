"""The operator's client code against the real API server."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from apportion_controller.kube import client as kube_module
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.client import Kube
from apportion_controller.kube.targets import Targets
from apportion_loadgen.cluster.api import Api
from apportion_loadgen.cluster.processes import reserve_port
from apportion_loadgen.workloads import batch_container, workload
from apportion_models.specs.app import ScaleTargetRef
from support.command import apportion


@pytest.fixture
def kube(api):
    api.apply([workload("default", name, 0, batch_container()) for name in ("one", "two", "three")])
    yield Kube(api.kubeconfig)
    api.kubectl("delete", "deploy", "--all")


def test_a_list_is_paged_and_drops_what_a_watch_missed(api, kube, monkeypatch):
    monkeypatch.setattr(kube_module, "PAGE_SIZE", 2)
    table = Cache().workloads["apps/v1", "Deployment"]
    table.relist(kube)
    late_event = kube.get(table.path("default", "two"))
    api.kubectl("delete", "deploy", "two")
    table.relist(kube)
    table.observe(late_event)
    assert {name for namespace, name in table.snapshot() if namespace == "default"} == {"one", "three"}


def test_a_count_that_someone_has_changed_since_the_decision_is_not_overwritten(api, kube):
    cache = Cache()
    cache.workloads["apps/v1", "Deployment"].relist(kube)
    targets, ref = Targets(kube, cache), ScaleTargetRef(kind="Deployment", name="one")
    assert targets.scale("default", ref, expected=0, replicas=2)
    assert targets.read("default", ref).replicas == 2  # With no watch running.
    api.kubectl("scale", "deploy/one", "--replicas=1")
    assert not targets.scale("default", ref, expected=2, replicas=5)
    assert api.kubectl("get", "deploy/one", "-o", "jsonpath={.spec.replicas}") == "1"


def test_an_operator_without_permissions_says_so_and_exits(api, tmp_path):
    token = api.kubectl("create", "token", "default").strip()
    kubeconfig = replace(api.api.admin, token=token).write(tmp_path / "config")
    listen = f"--listen=127.0.0.1:{reserve_port()}"
    done = apportion("run", f"--kubeconfig={kubeconfig}", f"--store=sqlite:///{tmp_path}/log.db", listen, code=2)
    assert "Cannot list capacitypools" in done.stderr


def test_the_local_nodes_watch_sees_a_claim_that_is_older_than_the_last_write(api):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "early", "namespace": "default"}
    api.apply([{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}])
    api.kubectl("create", "configmap", "later")

    async def first_event():
        client = Api(api.api.admin)
        async with (
            client.session,
            aclosing(client.watch("/api/v1/namespaces/default/persistentvolumeclaims")) as events,
        ):
            return await asyncio.wait_for(anext(events), 60)

    change, claim = asyncio.run(first_event())
    api.kubectl("delete", "pvc/early", "configmap/later", "--wait=false")
    assert (change, claim["metadata"]["name"]) == ("ADDED", "early")


def test_explain_names_an_unknown_app(api):
    assert "no ManagedApp ghost" in apportion("explain", "ghost", f"--kubeconfig={api.kubeconfig}", code=2).stderr
