"""Replicas on GPUs, which are slow to start and to end, and may be several pods. Batch curves keep the policy out."""

import pytest

from apportion_loadgen.workloads import GPU
from support.custom_kinds import LeaderAndWorker
from support.history import faults_of

pytestmark = [pytest.mark.local_only, pytest.mark.timeout(900)]

POOLS = pytest.mark.parametrize("selects_nodes", [False, True], ids=["capacity", "nodeSelector"])


def app(team, nodes, name, replicas, gpus, worth, **spec):
    nodes.workload(name, replicas, gpus)
    nodes.worth(name, worth, replicas)
    team.manage(name, **spec)


def groups(team, nodes, replicas, worth, gpus_per_pod=8, leader_first=False, **spec):
    model = LeaderAndWorker(team, nodes, "model", replicas, gpus_per_pod)
    model.leader_first = leader_first
    nodes.settle()
    nodes.worth("model", worth, replicas)
    team.manage("model", scaleTargetRef=model.reference, **spec)
    return model


def moves(team, name):
    return [event["reason"] for event in team.scalings(name)]


@pytest.mark.slow
def test_replicas_that_start_on_cold_nodes_are_not_taken_for_stuck(team, gpu_nodes):
    nodes = gpu_nodes
    nodes.add(8, 8, 8, 8)
    nodes.pool()
    nodes.startup_seconds = 120  # Its image and its weights were on the node.
    app(team, nodes, "chat", 1, 8, worth=100)
    nodes.startup_seconds = 900
    nodes.worth("chat", 100, 4)
    with team.history("mapp") as history:
        nodes.within(18, lambda: nodes.ready("chat") == 4)
        assert (faults_of(history, "chat"), moves(team, "chat")) == (set(), ["ScaledUp"])


@pytest.mark.slow
@pytest.mark.parametrize(("waiting", "minutes"), [("ImagePullBackOff", 5), ("ContainerCreating", 29)])
def test_a_replica_that_fails_is_called_stuck_sooner_than_one_that_may_be_loading(team, gpu_nodes, waiting, minutes):
    nodes = gpu_nodes
    nodes.add(8, 8)
    nodes.pool()
    nodes.startup_seconds = 120
    app(team, nodes, "chat", 1, 8, worth=100, maxReplicas=2)
    nodes.startup_seconds = 86400
    nodes.worth("chat", 100, 2)
    nodes.within(3, lambda: nodes.started["chat"])
    (pod,) = (pod for pod in nodes.pods() if pod["status"]["phase"] == "Pending")
    report = {"name": "main", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    nodes.report(pod, containerStatuses=[report | {"state": {"waiting": {"reason": waiting}}}])
    nodes.minutes(minutes)
    assert team.condition("chat", "PodsHealthy").get("status") != "False"
    nodes.within(3, lambda: team.condition("chat", "PodsHealthy").get("reason") == "NeverReady")


@pytest.mark.slow
def test_a_donor_that_takes_long_to_drain_gives_up_no_second_replica(team, gpu_nodes):
    nodes = gpu_nodes
    nodes.add(8, 8, 8, 8)
    nodes.pool()
    nodes.ending_seconds = 780
    app(team, nodes, "chat", 1, 8, worth=100)
    app(team, nodes, "internal", 3, 8, worth=20)
    nodes.worth("chat", 100, 2)
    nodes.within(16, lambda: nodes.ready("chat") == 2)
    assert (team.replicas("internal"), moves(team, "internal")) == (2, ["ScaledDown"])


@pytest.mark.slow
@POOLS
def test_a_group_that_gives_way_holds_its_gpus_until_its_last_pod_has_ended(team, gpu_nodes, selects_nodes):
    nodes = gpu_nodes
    nodes.add(*[8] * 8)
    nodes.pool(None if selects_nodes else 64)
    nodes.ending_seconds = 150
    model = groups(team, nodes, 3, worth=40)
    app(team, nodes, "chat", 2, 8, worth=100)
    nodes.minutes(2)
    nodes.worth("chat", 100, 4)
    with team.history("mapp") as history:
        nodes.within(8, lambda: nodes.ready("chat") == 4)
        assert faults_of(history, "chat") | faults_of(history, "model") == set()
    assert (model.replicas, moves(team, "model")) == (2, ["ScaledDown"])


@pytest.mark.slow
@POOLS
@pytest.mark.parametrize("before", [0, 1])
def test_a_group_keeps_the_gpus_of_a_worker_that_is_yet_to_be_made(team, gpu_nodes, selects_nodes, before):
    nodes = gpu_nodes
    nodes.add(*[8] * 5)
    nodes.pool(None if selects_nodes else 40)
    model = groups(team, nodes, 1, worth=200 if before else 1, leader_first=True, minReplicas=0)
    app(team, nodes, "internal", 3, 8, worth=20)
    nodes.worth("internal", 20, 5)
    nodes.within(4, lambda: (model.replicas, nodes.ready("internal")) == (before, 5 - 2 * before))
    nodes.startup_seconds, started = 120, nodes.started["internal"]
    nodes.worth("model", 200, before + 1)
    nodes.within(8, lambda: nodes.ready("model") == 2 * (before + 1))
    assert (team.replicas("internal"), nodes.started["internal"]) == (3 - 2 * before, started)


def scatter(team, nodes, **spec):
    """Three nodes are half full, so that 12 GPUs are free, and none of them would take a pod of 8."""
    nodes.add(4, 4, 4)
    halves = list(nodes.cores)[-3:]
    app(team, nodes, "internal", 3, 4, worth=10, **spec)
    for name in halves:
        nodes.resize(name, 8)


@pytest.mark.parametrize(("fewest", "groups_after", "left"), [(1, 2, 2), (2, 1, 3)], ids=["enough", "none"])
def test_a_donor_clears_nodes_for_all_pods_of_a_group_or_for_none(team, gpu_nodes, fewest, groups_after, left):
    nodes = gpu_nodes
    nodes.add(8, 8)
    model = groups(team, nodes, 1, worth=200)
    scatter(team, nodes, minReplicas=fewest)
    nodes.pool()
    nodes.worth("model", 200, 2)
    nodes.minutes(6)
    assert (model.replicas, nodes.ready("model"), nodes.pending()) == (groups_after, 2 * groups_after, [])
    assert (nodes.ready("internal"), nodes.cancelled.total()) == (left, 0)
    if groups_after == 1:
        assert (moves(team, "internal"), team.condition("model", "Limited")["reason"]) == ([], "NoNodeFits")


@pytest.mark.slow
def test_a_group_that_has_half_of_its_nodes_gets_the_other_half(team, gpu_nodes):
    nodes = gpu_nodes
    nodes.add(8, 8, 8)
    app(team, nodes, "internal", 3, 8, worth=20)
    nodes.add(8, 8, 8)
    model = groups(team, nodes, 2, worth=200)
    assert len(nodes.pending()) in (1, 2)
    nodes.pool()
    nodes.within(5, lambda: nodes.ready("model") == 4)
    assert (model.replicas, team.replicas("internal"), moves(team, "internal")) == (2, 2, ["ScaledDown"])


@pytest.mark.slow
@POOLS
@pytest.mark.parametrize(("fewest", "after"), [(1, (2, 2)), (3, (1, 4))], ids=["enough", "none"])
def test_a_donor_gives_up_claimed_gpus_for_a_whole_replica_or_for_none(team, gpu_nodes, selects_nodes, fewest, after):
    nodes = gpu_nodes
    nodes.claimed, nodes.ending_seconds = True, 90
    nodes.add(24)
    nodes.pool(None if selects_nodes else 24)
    app(team, nodes, "chat", 1, 8, worth=100)
    app(team, nodes, "internal", 4, 4, worth=10, minReplicas=fewest)
    nodes.worth("chat", 100, 2)
    with team.history("mapp") as history:
        nodes.minutes(5)
        assert faults_of(history, "chat") == set()
    assert (team.replicas("chat"), team.replicas("internal")) == after
    assert team.status(team.name, "capacitypool")["allocated"][GPU] == "24"
    team.until(lambda: nodes.ready("chat") == after[0])


def test_claimed_gpus_count_by_their_newest_slices_and_go_on_serving_without_them(team, gpu_nodes):
    nodes = gpu_nodes
    nodes.claimed = True
    first = nodes.add(8)
    nodes.add(8)
    nodes.pool()
    app(team, nodes, "chat", 2, 8, worth=100)
    nodes.worth("chat", 100, 3)
    newer = team.cluster.api.get(f"resourceslices/{first}")
    newer["metadata"], newer["spec"]["pool"]["generation"] = {"name": f"{first}-newer"}, 2
    team.cluster.apply([newer])
    nodes.minutes(2)
    assert team.status(team.name, "capacitypool")["capacity"][GPU] == "16"
    for name in (first, f"{first}-newer"):
        team.cluster.api.delete(f"resourceslices/{name}")
    nodes.minutes(2)
    assert moves(team, "chat") == []
