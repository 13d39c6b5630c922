"""What a replica holds, where its template or its selector would mislead."""

import pytest

from apportion_controller.kube.client import ApiError, Kube
from support.custom_kinds import BlueGreenRollout, LeaderWorkerSet
from support.small_nodes import BROKEN_IMAGE, KEEP_FINALIZER
from support.specs import batch

pytestmark = pytest.mark.local_only


def pool_of(team, nodes, cores, **capacity):
    """Its nodes have room to spare, so only the operator keeps it from being overdrawn."""
    nodes.add(64)
    team.pool(None, capacity={"cpu": str(cores), **capacity}, pricePerHour={"cpu": 0.04})


def allocated(team):
    return team.status(team.name, "capacitypool")["allocated"]


def test_a_leader_worker_set_counts_its_workers_and_starts_again_from_zero(team, nodes):
    pool_of(team, nodes, 12)
    model = LeaderWorkerSet(team, nodes, "model", 1)
    model.manage(worth=1, minReplicas=0)
    team.until(lambda: model.replicas > 1)
    team.ticks(4)
    assert (model.replicas, len(nodes.pods()), allocated(team)) == (3, 12, {"cpu": "12"})

    nodes.batch_app("rival", 1, worth=5, up_to=12)
    team.until(lambda: nodes.ready("rival") == 12)
    assert (model.replicas, team.status("model")["replicaSize"]) == (0, {"cpu": "4"})
    team.operator.restart()
    team.sla("rival", batch((0, 0), (3, 15)))
    team.until(lambda: model.replicas == 2)
    team.ticks(2)
    assert len(nodes.pods()) == 11


@pytest.mark.slow
def test_an_app_without_pods_keeps_its_start_up_time_through_a_restart(team, nodes):
    pool_of(team, nodes, 4)
    nodes.batch_app("idle", 1, worth=0.001, minReplicas=0, startupTime="7m")
    team.until(lambda: team.replicas("idle") == 0 and not nodes.pods())
    team.operator.restart()
    team.patch("mapp/idle", startupTime=None, maxReplicas=19)
    team.ticks(3)
    status = team.status("idle")
    assert (status["observedGeneration"], status["decision"]["startupSeconds"]) == (2, 420)


@pytest.mark.slow
def test_a_rollout_counts_its_preview_and_its_pods_while_it_cannot_be_read(team, nodes, monkeypatch):
    pool_of(team, nodes, 10)
    shop = BlueGreenRollout(team, nodes, "shop", 3)
    shop.previewing = True
    shop.manage(worth=5, maxReplicas=3)
    nodes.batch_app("other", 1, worth=1)
    team.until(lambda: team.replicas("other") == 4)

    get = Kube.get

    def unavailable(kube, path, *arguments):
        if "/rollouts/" in path:
            raise ApiError(503, "unavailable")
        return get(kube, path, *arguments)

    monkeypatch.setattr(Kube, "get", unavailable)
    team.operator.restart()
    team.ticks(8)
    assert team.condition("shop")["reason"] == "TargetUnreadable"
    assert len(nodes.pods()) == 10
    monkeypatch.undo()
    shop.previewing = False
    team.until(lambda: (shop.replicas, team.replicas("other")) == (3, 7))


@pytest.mark.slow
def test_a_custom_kind_at_zero_is_sized_by_replica_resources_after_a_restore(team, nodes):
    pool_of(team, nodes, 12)
    model = LeaderWorkerSet(team, nodes, "model", 1)
    model.manage(worth=0.001, minReplicas=0)
    team.until(lambda: model.replicas == 0 and not nodes.pods())
    team.kubectl("delete", "mapp/model")
    team.operator.restart()
    model.manage(worth=1, minReplicas=0, replicaResources={"cpu": 6})
    team.until(lambda: model.replicas)
    team.ticks(4)
    assert (model.replicas, allocated(team)) == (2, {"cpu": "12"})


@pytest.mark.slow
@pytest.mark.parametrize(("feasible", "replicas"), [(False, 8), (True, 5)])
def test_a_resized_pod_counts_at_what_it_holds(team, nodes, feasible, replicas):
    pool_of(team, nodes, 8)
    nodes.batch_app("app", 8, worth=1)
    pod = nodes.pods()[0]
    team.kubectl("annotate", "pod", pod["metadata"]["name"], "controller.kubernetes.io/pod-deletion-cost=1")
    held = {"cpu": "4" if feasible else "1"}
    report = {"name": "main", "image": "", "imageID": "", "ready": True, "restartCount": 0}
    nodes.report(
        pod,
        containerStatuses=[
            report | {"resources": {"requests": held}, "allocatedResources": held, "state": {"running": {}}}
        ],
    )
    if not feasible:
        nodes.report(pod, conditions=[{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}])
    larger = '{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "4"}}}]}}'
    team.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=resize", "-p", larger)
    team.ticks(10)
    assert (team.replicas("app"), allocated(team)) == (replicas, {"cpu": "8"})


@pytest.mark.parametrize("name", ["gpu.example.com", pytest.param("example.com/gpu", marks=pytest.mark.slow)])
def test_claimed_devices_count_by_their_class(team, nodes, name):
    pool_of(team, nodes, 40, **{name: "4"})
    dra = {"apiVersion": "resource.k8s.io/v1"}
    devices = {
        "driver": "gpu.example.com",
        "nodeName": next(iter(nodes.cores)),
        "devices": [{"name": f"gpu-{n}"} for n in range(16)],
    }
    devices["pool"] = {"name": team.name, "generation": 1, "resourceSliceCount": 1}
    claim = {"devices": {"requests": [{"name": "gpus", "exactly": {"deviceClassName": "gpu.example.com", "count": 2}}]}}
    team.cluster.apply(
        [
            dra | {"kind": "DeviceClass", "metadata": {"name": "gpu.example.com"}, "spec": {}},
            dra | {"kind": "ResourceSlice", "metadata": {"name": "gpus-" + team.name}, "spec": devices},
            dra
            | {
                "kind": "ResourceClaimTemplate",
                "metadata": {"name": "two", "namespace": team.name},
                "spec": {"spec": claim},
            },
        ]
    )
    nodes.batch_app("app", 1, worth=5, pod={"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "two"}]})
    team.until(lambda: nodes.ready("app") > 1)
    team.ticks(4)
    assert (team.replicas("app"), allocated(team)[name]) == (2, "4")


@pytest.mark.parametrize(
    "fault",
    [{"image": BROKEN_IMAGE}, pytest.param({"resources": {"requests": {"cpu": "500"}}}, marks=pytest.mark.slow)],
)
def test_a_revision_that_never_serves_is_made_up_for_and_named(team, nodes, fault):
    pool_of(team, nodes, 40)
    nodes.batch_app("app", 12, worth=1, up_to=12, maxReplicas=30)
    nodes.batch_app("other", 8, worth=0.5, up_to=8)
    team.ticks(2)
    template = team.get("deploy/app")["spec"]["template"]
    template["spec"]["containers"][0] |= fault
    team.patch("deploy/app", template=template)
    team.until(lambda: nodes.ready("app") == 9)
    team.until(lambda: nodes.ready("app") >= 12)
    team.ticks(12)
    assert (nodes.ready("app"), team.scalings("other")) == (12, [])
    assert team.condition("app", "PodsHealthy")["reason"] == ("NeverReady" if "image" in fault else "Unschedulable")
    assert len(team.scalings("app")) <= 4


@pytest.mark.slow
def test_an_app_whose_pods_never_turn_ready_leaves_its_share_to_others(team, nodes):
    pool_of(team, nodes, 10)
    broken = nodes.manifest("broken", 8)
    broken["spec"]["template"]["spec"]["containers"][0]["image"] = BROKEN_IMAGE
    team.cluster.apply([broken])
    team.manage("broken", batch((0, 0), (8, 80)), startupTime="15s")
    nodes.batch_app("other", 2, worth=1)
    team.until(lambda: team.replicas("other") == 8)
    team.ticks(20)
    assert (team.replicas("broken"), team.condition("broken", "PodsHealthy")["reason"]) == (2, "NeverReady")
    assert len(team.scalings("broken")) == 1


@pytest.mark.slow
def test_a_pod_that_never_leaves_is_not_promised_to_anyone(team, nodes):
    pool_of(team, nodes, 6)
    nodes.batch_app("stuck", 2, worth=1, up_to=1)
    for pod in nodes.pods():
        team.cluster.api.patch(
            f"pods/{pod['metadata']['name']}", team.name, {"metadata": {"finalizers": [KEEP_FINALIZER]}}
        )
    nodes.batch_app("cheap", 3, worth=0.5, up_to=3)
    nodes.batch_app("dear", 1, worth=5, up_to=2)
    team.wait_for_reason("stuck", "NeverEnding", "PodsHealthy")
    team.until(lambda: (nodes.ready("dear"), nodes.ready("cheap")) == (2, 2))


def test_every_quantity_that_the_api_server_accepts_is_read(team, nodes, caplog):
    nodes.add(4)
    for number, cpu in enumerate(("+1", "1e200", "1e-200", "9e99999", "1.")):
        nodes.workload(f"odd-{number}", 0, cpu=cpu)
    team.patch("deploy/odd-0", replicas=1)
    team.kubectl("create", "quota", "odd", "--hard=requests.cpu=1e200")
    team.until(lambda: team.get("quota/odd")["status"].get("used"))
    team.pool(None, nodeSelector=nodes.selector, pricePerHour={"cpu": 0.04})
    nodes.batch_app("app", 1, worth=1)
    team.operator.restart()
    team.until(lambda: nodes.ready("app") == 3)
    assert "Leaving out" not in caplog.text
