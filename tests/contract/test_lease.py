"""Leader election and sharding, on the real API server."""

import itertools
import json

import pytest

from apportion_controller.kube.client import ApiError, Kube
from apportion_controller.runtime import lease as election
from apportion_controller.runtime.lease import Lease
from apportion_loadgen.cluster.kubeconfig import ClusterCredentials
from apportion_loadgen.workloads import batch_container, workload
from support.api import path_of
from support.cluster import restricted_namespace
from support.operator_process import Operator
from support.specs import POOL, batch, resource
from support.waiting import until

_numbers = itertools.count()


@pytest.fixture
def namespace(api):
    api.apply([restricted_namespace(name := f"election{next(_numbers)}")])
    yield name
    api.kubectl("-n", name, "delete", "deploy", "--all", "--wait=false")


@pytest.fixture
def pair(api, namespace):
    leases = [Lease(Kube(api.kubeconfig), namespace, "apportion", "") for _ in range(2)]
    for lease in leases:
        lease.contend()
    assert [lease.held for lease in leases] == [True, False]
    return leases


def test_a_standby_takes_over_at_once_from_a_leader_that_stops_cleanly(pair):
    leader, standby = pair
    leader.release()
    standby.contend()
    assert (leader.seconds_left() > 0, standby.seconds_left() > 0) == (False, True)


def test_a_silent_leader_has_stopped_writing_before_the_standby_starts(api, namespace, pair, monkeypatch):
    monkeypatch.setattr(election, "DURATION_SECONDS", 3)
    monkeypatch.setattr(election, "WRITE_SECONDS", 2)
    leader, standby = pair
    kube = Kube(api.kubeconfig, leader.seconds_left)
    leader.contend()
    until(lambda: standby.contend() or standby.held)
    with pytest.raises(ApiError, match="not sure of its Lease"):
        kube.create(f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": "late"}})
    leader.contend()
    assert (leader.held, standby.term) == (False, 1)


@pytest.mark.parametrize("attack", [("patch", "--type=merge", "-p", '{"spec": {"holderIdentity": "x"}}'), ("delete",)])
def test_a_leader_whose_lease_is_taken_or_deleted_stops_before_its_next_write(api, namespace, pair, attack):
    api.kubectl("-n", namespace, *attack, "lease/apportion")
    assert not pair[0].confirm()
    pair[1].contend()
    assert not pair[1].held


def test_a_token_that_has_been_replaced_is_picked_up(api, tmp_path):
    admin = api.api.admin
    path = ClusterCredentials(admin.server, admin.ca_file, "expired").write(tmp_path / "kubeconfig")
    kube = Kube(path)
    admin.write(path)

    def works():
        try:
            return kube.get("/api/v1/namespaces/default")
        except ApiError as error:
            assert error.status == 401  # noqa: PT017

    assert not works()
    until(works)


@pytest.mark.slow
def test_the_operator_outlasts_a_token_that_its_watches_are_refused_with(api, namespace, tmp_path):
    admin, pool = api.api.admin, resource("CapacityPool", namespace, POOL | {"interval": "1s"})
    kubeconfig = admin.write(tmp_path / "kubeconfig")
    operator = Operator(api, f"--kubeconfig={kubeconfig}", f"--namespace={namespace}")
    # A login plugin whose token goes bad once the operator's own calls have logged in, and its watches are yet to.
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    good, bad = (json.dumps(reply | {"status": {"token": token}}) for token in (admin.token, "expired"))
    script = 'if grep -q "Watching the cluster" "$0"; then echo "$2"; else echo "$1"; fi'
    plugin = {"apiVersion": reply["apiVersion"], "command": "sh", "args": ["-c", script, str(operator.log), good, bad]}
    config = json.loads(kubeconfig.read_text())
    config["users"][0]["user"] = {"exec": plugin}
    kubeconfig.write_text(json.dumps(config))
    with operator:
        until(lambda: "watches ended" in operator.log.read_text(), context=operator.log.read_text)
        admin.write(kubeconfig)
        api.apply([pool])
        until(lambda: operator.metric("apportion_pool_capacity", pool=namespace))
    assert operator.stop() == 0
    assert "Traceback" not in operator.log.read_text(), operator.log.read_text()


@pytest.mark.slow
def test_shards_take_their_own_pools_and_the_older_keeps_one_that_both_select(api, namespace):
    pools = {"left": {"a": "1"}, "both": {"a": "1", "b": "1"}, "right": {"b": "1"}, "neither": {}}
    for name, labels in pools.items():
        pool = resource("CapacityPool", name, POOL | {"interval": "1s"})
        pool["metadata"]["labels"] = labels
        references = {
            "poolRef": {"name": name},
            "slaRef": {"name": name},
            "scaleTargetRef": {"kind": "Deployment", "name": name},
        }
        api.apply(
            [
                pool,
                workload(namespace, name, 1, batch_container(), cpu="10m"),
                resource("SLACurve", name, batch((0, 0), (2, 2)), namespace),
                resource("ManagedApp", name, references | {"mode": "Active", "maxReplicas": 2}, namespace),
            ]
        )

    def served(operator):
        return {name for name in pools if f'apportion_desired_replicas{{app_name="{name}"' in operator.page()}

    def replicas():
        found = api.api.get(path_of("deploy", namespace))["items"]
        return {deployment["metadata"]["name"]: deployment["spec"]["replicas"] for deployment in found}

    flags = [[f"--namespace={namespace}", f"--lease={key}", f"--pool-selector={key}=1"] for key in "ab"]
    with Operator(api, *flags[0]) as first, Operator(api, *flags[1]) as second:
        until(lambda: (served(first), served(second)) == ({"left", "both"}, {"right"}))
        until(lambda: replicas() == {"left": 2, "both": 2, "right": 2, "neither": 1})
        api.kubectl("label", "capacitypool/both", "a-")
        until(lambda: (served(first), served(second)) == ({"left"}, {"both", "right"}))
