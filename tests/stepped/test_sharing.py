"""Who gets which part of a pool, and what the commands and the log say about it."""

import json

import pytest

from support.simulated_traffic import SimulatedTraffic
from support.specs import points
from support.surface.released import assert_released_keys


def test_a_spike_takes_capacity_from_batch_work_and_gives_it_back(team):
    cluster = team.cluster
    team.pool(9)
    team.batch_app("reports", 7, worth=0.1, minReplicas=2)
    team.simulated_app("checkout", 2)
    traffic = SimulatedTraffic(team, "checkout", rate=10, service_seconds=0.08)
    team.ticks(20)
    assert team.replicas("reports") >= 7

    traffic.service.rate = 125
    team.ticks(24)
    assert (team.ready("checkout"), team.ready("reports")) == (7, 2)
    assert 0 < team.operator.metric("apportion_latency_seconds", app_name="checkout") < 0.5
    assert any(f"worth more to {team.name}/checkout" in event["message"] for event in team.scalings("reports"))

    story = json.loads(cluster.apportion("explain", f"{team.name}/checkout", "--json").stdout)
    assert [move["app"] for move in story["lastScale"]["paid"]] == [f"{team.name}/reports"]
    assert story["readings"]["requestsPerSecond"] > 100
    assert story["decision"]["model"] == "Adaptive"
    assert_released_keys("explain", story)
    text = cluster.apportion("explain", "reports").stdout
    assert all(words in text for words in ("Who gained", "PoolCapacity", "current, granted"))
    overview = json.loads(cluster.apportion("status", f"--pool={team.name}", "--json").stdout)
    assert overview["pools"][0]["allocated"] == overview["pools"][0]["capacity"] == {"cpu": "90m"}
    assert [app["name"] for app in overview["apps"]] == ["checkout", "reports"]
    assert_released_keys("status", overview)
    assert_released_keys("plan", json.loads(cluster.apportion("plan", f"--pool={team.name}", "--json").stdout))

    traffic.service.rate = 10
    team.ticks(40)
    assert team.replicas("reports") >= 6
    rows = team.transitions("checkout")
    assert rows[0]["boundary"] == "restart"
    assert {(row["policy"], row["model"]) for row in rows} == {("Queueing", "Adaptive")}
    assert any(row["actionReplicas"] > row["replicas"] for row in rows)
    assert min(row["rewardPerHour"] for row in rows) < -10 < -1 < max(row["rewardPerHour"] for row in rows)
    assert min(row["actionReplicas"] for row in team.transitions("reports")) == 2


@pytest.mark.slow
def test_mm1_and_mva_scale_up_and_fast_errors_earn_nothing(team):
    team.pool(20)
    single = {"workers": 1, "service_seconds": 0.04}
    # Any wait costs: on a curve that is flat up to 60 ms, two pods can be enough for the 20 customers.
    curve = points(("40ms", 0), ("300ms", -5))
    team.simulated_app("open", 1, curve, queueing={"model": "MM1"}, maxReplicas=4)
    team.simulated_app("closed", 1, curve, queueing={"model": "MVA", "customersQuery": "20"}, maxReplicas=4)
    team.simulated_app("broken", 1)
    SimulatedTraffic(team, "open", rate=30, **single)
    SimulatedTraffic(team, "closed", customers=20, think_seconds=0.6, **single)
    SimulatedTraffic(team, "broken", rate=10, error_share=1)
    team.ticks(20)
    assert min(team.ready("open"), team.ready("closed")) >= 3
    assert [team.status(name)["decision"]["model"] for name in ("open", "closed")] == ["MM1", "MVA"]
    rows = team.transitions("broken")
    assert len(rows) > 10
    assert all(row["failuresPerSecond"] and row["rewardPerHour"] < -20 for row in rows)


def test_a_steady_pool_causes_no_writes_and_suspend_stops_scaling(team):
    team.pool(5)
    team.batch_app("app", 1)
    team.until(lambda: team.status("app", "deploy")["availableReplicas"] == 5)
    team.ticks(6)

    def versions():
        found = [body for kind in ("capacitypool", "slacurve", "mapp", "deploy") for body in team.items(kind)]
        return [body["metadata"]["resourceVersion"] for body in found], team.events("app")

    before = versions()
    team.ticks(4)
    assert versions() == before
    assert team.operator.metric("apportion_recommended_replicas", pool=team.name, app_name="app") == 5

    team.pool(3, suspend=True)
    team.wait_for_reason("app", "Suspended")
    team.ticks(3)
    assert (team.replicas("app"), team.status("app")["recommendedReplicas"]) == (5, 3)
    team.pool(3, suspend=False)
    team.until(lambda: team.replicas("app") == 3)

    team.kubectl("delete", "mapp/app")
    team.until(lambda: 'app_name="app"' not in team.operator.page())
    assert team.replicas("app") == 3


def test_tenants_are_admitted_and_capped(new_team):
    honest, greedy, stranger = new_team(tier="gold"), new_team(tier="tin"), new_team()
    tenants = [
        {"namespaceSelector": {"matchLabels": {"tier": "gold"}}},
        {"namespaceSelector": {"matchLabels": {"tier": "tin"}}, "maxValuePerHour": 4, "maxResources": {"cpu": "50m"}},
    ]
    honest.pool(8, tenants=tenants)
    pool = {"name": honest.name}
    greedy.batch_app("app", 1, worth=1e6, poolRef=pool)
    stranger.batch_app("app", 3, worth=1e6, poolRef=pool)
    greedy.until(lambda: greedy.replicas("app") == 5)
    greedy.wait_for_reason("app", "TenantCap", "Limited")
    honest.batch_app("app", 1, worth=1, up_to=6)
    honest.until(lambda: (honest.replicas("app"), greedy.replicas("app")) == (6, 2))
    assert stranger.name in stranger.wait_for_reason("app", "NamespaceNotAdmitted")
    assert stranger.replicas("app") == 3


def test_a_pool_of_nodes_shares_what_they_have_left_and_may_not_overlap(team):
    team.pool(None, nodeSelector={"matchLabels": {"pool": "a"}})

    def millicores():
        cpu = team.status(team.name, "capacitypool").get("capacity", {}).get("cpu", "0")
        return int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu)

    whole = team.until(millicores)
    team.workload("foreign", 0, cpu="300m")
    team.patch("deploy/foreign", replicas=1, template={"spec": {"nodeSelector": {"pool": "a"}}})
    team.until(lambda: team.ready("foreign") == 1 and millicores() < whole - 150)

    team.pool(None, name="wider", nodeSelector={"matchExpressions": [{"key": "pool", "operator": "Exists"}]})
    team.pool(None, name="nowhere", nodeSelector={"matchLabels": {"pool": "z"}})
    team.batch_app("held", 1, poolRef={"name": "wider"})
    team.batch_app("scaled", 1, up_to=3)
    assert team.name in team.wait_for_reason("held", "PoolsOverlap")
    team.wait_for_reason("nowhere", "NoNodes", kind="capacitypool")
    team.until(lambda: team.replicas("scaled") == 3)
    assert team.replicas("held") == 1


def test_a_quota_is_named_and_the_share_that_it_rules_out_goes_to_a_neighbour(new_team):
    team, neighbour = new_team(), new_team()
    team.pool(10)
    team.kubectl("create", "quota", "compute", "--hard=requests.cpu=30m")
    team.until(lambda: team.get("quota/compute")["status"].get("used"))
    team.batch_app("app", 8, worth=5, up_to=8)
    neighbour.batch_app("app", 1, poolRef={"name": team.name})
    neighbour.until(lambda: neighbour.ready("app") == 7)
    assert "compute (requests.cpu)" in team.wait_for_reason("app", "ResourceQuota", "Limited")
    assert (team.replicas("app"), team.ready("app")) == (3, 3)
