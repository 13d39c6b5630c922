"""The pool as the real scheduler sees it: preemption, nodes that fit no pod, and nodes that are rented."""

import itertools
import json

import pytest

from support.simulated_traffic import SimulatedTraffic
from support.small_nodes import LABEL, NodeAutoscaler
from support.specs import batch
from support.team import OBJECTIVE

pytestmark = pytest.mark.local_only

PRICES = {"cpu": 0.04}
TIER = {"capacity": {"cpu": "8"}, "pricePerHour": {"cpu": 0.5}, "startupTime": "45s"}


def pool_of_nodes(team, nodes, **spec):
    team.pool(None, nodeSelector=nodes.selector, pricePerHour=PRICES, **spec)


def pool_status(team):
    return team.status(team.name, "capacitypool")


def web_app(team, nodes, replicas, rate):
    """A pod serves about 17 requests/s within the objective."""
    team.simulated_app("web", replicas, OBJECTIVE)
    nodes.workload("web", replicas)
    return SimulatedTraffic(team, "web", rate=rate, service_seconds=0.08, nodes=nodes)


@pytest.mark.slow
def test_a_spike_preempts_pods_of_lower_priority_and_no_others(team, nodes):
    nodes.add(6, 6)
    nodes.workload("equal", 2)
    traffic = web_app(team, nodes, 2, rate=10)
    nodes.workload("pause", 8, priorityClassName=nodes.priority_class(-10))
    pool_of_nodes(team, nodes)
    team.ticks(8)
    assert pool_status(team)["capacity"]["cpu"] == "10"

    traffic.service.rate = 125
    team.ticks(16)
    assert nodes.ready("web") >= 7
    assert (nodes.ready("web") + nodes.ready("pause"), nodes.ready("equal")) == (10, 2)
    assert 0 < team.operator.metric("apportion_latency_seconds", app_name="web") < 0.5


@pytest.mark.slow
def test_only_an_app_that_may_preempt_counts_on_it(team, nodes):
    nodes.add(8)
    polite = nodes.priority_class(0, preemptionPolicy="Never")
    nodes.batch_app("polite", 1, worth=5, pod={"priorityClassName": polite})
    nodes.batch_app("pushy", 1, worth=1, up_to=3)
    nodes.workload("pause", 4, priorityClassName=nodes.priority_class(-10))
    pool_of_nodes(team, nodes)
    team.until(lambda: nodes.ready("polite") >= 3 and nodes.ready("pushy") == 3)
    team.ticks(8)
    assert not nodes.pending("polite")
    assert team.replicas("polite") + 3 + nodes.ready("pause") == 8


@pytest.mark.slow
def test_a_job_of_low_priority_starves_no_app_and_a_job_preempts_pause_pods(team, nodes):
    nodes.add(8)
    nodes.workload("pause", 7, priorityClassName=nodes.priority_class(-20))
    nodes.batch_app("app", 1, worth=1, up_to=1)
    pool_of_nodes(team, nodes)
    team.site("site", None, nodeLabels={LABEL: team.name})
    job = team.job("filler", **nodes.placement, priorityClassName=nodes.priority_class(-10))
    job["spec"] |= {"parallelism": 7, "backoffLimit": 100}
    job["spec"]["template"]["metadata"] = {"labels": {"app": "filler"}}
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1"
    team.cluster.apply([job])
    team.until(lambda: nodes.ready("filler") == 7)
    team.sla("app", batch((0, 0), (6, 6)))
    team.until(lambda: nodes.ready("app") == 6)


def test_a_small_app_keeps_its_pods_while_no_node_would_fit_the_large_one(team, nodes):
    nodes.add(3, 3, 3, 3)
    nodes.batch_app("large", 4, worth=10, cpu="2")
    nodes.batch_app("small", 4, worth=1)
    pool_of_nodes(team, nodes)
    team.ticks(12)
    assert (team.replicas("large"), team.replicas("small"), nodes.pending()) == (4, 4, [])
    assert team.scalings("small") == []
    assert team.condition("large", "Limited")["reason"] == "NoNodeFits"


@pytest.mark.slow
def test_a_large_app_gets_a_node_cleared_when_the_free_room_is_scattered(team, nodes):
    nodes.add(4, 4, 4, 4)
    nodes.batch_app("large", 1, worth=10, up_to=2, cpu="3")
    nodes.batch_app("small", 9, worth=1, up_to=9)
    pool_of_nodes(team, nodes)
    team.until(lambda: (nodes.ready("large"), nodes.ready("small")) == (2, 9))
    team.ticks(4)
    assert len(team.scalings("large")) == 1
    # A ReplicaSet ranks pods by their real age and the operator by the test's clock, so one cut may not clear the node.
    turns = [reason for reason, _ in itertools.groupby(event["reason"] for event in team.scalings("small"))]
    assert turns == ["ScaledDown", "ScaledUp"]
    assert not nodes.pending()


@pytest.mark.slow
def test_a_node_that_is_tainted_for_removal_offers_nothing_and_keeps_its_pods(team, nodes):
    nodes.add(4)
    nodes.batch_app("app", 2, worth=1, up_to=2)
    nodes.add(4)
    taints = [{"key": key, "effect": "NoSchedule"} for key in (LABEL, "karpenter.sh/disrupted")]
    team.patch(f"nodes/{next(iter(nodes.cores))}", taints=taints)
    nodes.cores[next(iter(nodes.cores))] = 2
    pool_of_nodes(team, nodes)
    team.sla("app", batch((0, 0), (20, 20)))
    team.until(lambda: nodes.ready("app") == 6)
    team.ticks(4)
    assert (pool_status(team)["capacity"]["cpu"], team.replicas("app")) == ("6", 6)


@pytest.mark.parametrize("by_nodes", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_node_autoscaler_is_called_by_a_valuable_app_and_not_by_a_cheap_one(team, nodes, by_nodes):
    nodes.add(6)
    nodes.batch_app("cheap", 3, worth=0.2)
    nodes.batch_app("dear", 1, worth=2, up_to=1)
    autoscaler = NodeAutoscaler(team, nodes, cores=4, ticks=3)
    own = {"nodeSelector": nodes.selector} if by_nodes else {"capacity": {"cpu": "6"}}
    team.pool(None, pricePerHour=PRICES, burst=[TIER], **own)
    team.until(lambda: nodes.ready("cheap") == 5)
    team.ticks(4)
    assert (team.replicas("cheap"), autoscaler.called_by) == (5, set())

    team.sla("dear", batch((0, 0), (8, 16)))
    assert "Insufficient cpu" in team.wait_for_reason("dear", "WaitingForNode", "PodsHealthy")
    team.until(lambda: nodes.ready("dear") == 8)
    team.operator.restart()
    team.ticks(8)
    # The rented node has a core to spare, which the cheap app is not worth.
    assert (autoscaler.called_by, len(autoscaler.rented), team.replicas("cheap")) == ({"dear"}, 1, 1)
    assert (pool_status(team)["rented"]["cpu"], pool_status(team)["capacity"]["cpu"]) == ("3", "9")

    team.sla("dear", batch((0, 0), (1, 2)))
    team.until(lambda: (team.replicas("dear"), team.replicas("cheap")) == (1, 5))
    assert ("rented" not in pool_status(team), autoscaler.called_by) == (True, {"dear"})


@pytest.mark.slow
@pytest.mark.parametrize("by_nodes", [False, True])
def test_when_no_node_comes_the_pool_shares_what_it_has_and_asks_again_later(team, nodes, by_nodes):
    nodes.add(6)
    nodes.batch_app("fair", 5, worth=1, up_to=5)
    nodes.batch_app("dear", 1, worth=2, up_to=4)
    autoscaler = NodeAutoscaler(team, nodes, cores=4, ticks=3)
    autoscaler.works = False
    own = {"nodeSelector": nodes.selector} if by_nodes else {"capacity": {"cpu": "6"}}
    team.pool(None, pricePerHour=PRICES, burst=[TIER], **own)
    team.until(lambda: len(nodes.pending("dear")) == 3)
    assert nodes.ready("fair") == 5

    assert f"{team.name}/dear" in team.wait_for_reason(team.name, "NoNodeCame", "NodesArriving", "capacitypool")
    team.until(lambda: (nodes.ready("dear"), nodes.ready("fair"), team.replicas("fair")) == (4, 2, 2))
    assert team.operator.metric("apportion_apps_without_nodes", pool=team.name) >= 1

    autoscaler.works = True
    team.until(lambda: (nodes.ready("dear"), nodes.ready("fair")) == (4, 5))
    team.until(lambda: not team.condition(team.name, "NodesArriving", "capacitypool"))


def test_pods_that_get_no_node_are_reported_give_up_their_share_and_go_at_once(team, nodes):
    nodes.add(4)
    nodes.batch_app("big", 1, worth=5, up_to=5, cpu="2", behavior={"scaleDown": {"stabilizationWindowSeconds": 3600}})
    team.pool(None, capacity={"cpu": "10"}, pricePerHour=PRICES)
    assert "Insufficient cpu" in team.wait_for_reason("big", "Unschedulable", "PodsHealthy")
    team.ticks(6)
    assert (team.replicas("big"), team.condition("big", "Limited")["reason"]) == (5, "PodsStuck")
    assert team.operator.metric("apportion_stuck_pods", app_name="big", reason="Unschedulable") == 3
    report = json.loads(team.cluster.apportion("check", f"--namespace={team.name}", "--json").stdout)
    assert "Insufficient cpu" in json.dumps(report)

    nodes.add(1, 1, 1, 1, 1, 1)
    nodes.batch_app("little", 1, worth=0.1)
    team.until(lambda: nodes.ready("little") == 6)
    team.ticks(6)
    assert (nodes.ready("big"), len(nodes.pending("big")), team.replicas("little")) == (2, 1, 6)

    team.sla("big", batch((0, 0), (1, 5)))
    team.ticks(1)
    assert team.replicas("big") == 2


@pytest.mark.slow
def test_no_neighbour_gives_way_twice_to_a_pod_that_the_scheduler_refuses_for_other_reasons(team, nodes):
    nodes.add(6)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "loner"}}}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    nodes.batch_app("loner", 1, worth=5, up_to=3, pod=apart)
    nodes.batch_app("other", 5, worth=1)
    pool_of_nodes(team, nodes)
    assert "anti-affinity" in team.wait_for_reason("loner", "Unschedulable", "PodsHealthy")
    team.until(lambda: nodes.ready("other") == 5)
    cuts = len(team.events("other", "ScaledDown"))
    team.ticks(30)
    assert (cuts, len(team.events("other", "ScaledDown")), nodes.ready("other")) == (1, 1, 5)
