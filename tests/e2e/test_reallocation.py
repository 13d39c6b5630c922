"""Real traffic on real pods, read from a real Prometheus."""

import json

from apportion_loadgen.workloads import batch_container
from support.specs import points
from support.team import STEADY


def test_a_spike_takes_capacity_from_batch_work_and_gives_it_back(team):
    cluster = team.cluster
    team.pool(9, STEADY)
    team.batch_app("reports", 7, worth=0.1, minReplicas=2)
    # Bounded at first: a model that has seen only a dozen requests may ask for enough pods to absorb the spike.
    team.web_app("checkout", 2, maxReplicas=3)
    team.traffic("checkout", "--rate=10")
    team.until(lambda: sum(bool(row["requestsPerSecond"]) for row in cluster.transitions(f"--pool={team.name}")) >= 5)
    team.patch("mapp/checkout", maxReplicas=20)
    team.until(lambda: team.ready("reports") >= 6)

    team.traffic("checkout", "--rate=110", "--seed=2", name="spike")
    team.until(lambda: (team.ready("checkout"), team.ready("reports")) == (7, 2))
    team.until(
        lambda: 0 < cluster.metric("apportion_latency_seconds", app_name="checkout", app_namespace=team.name) < 0.5
    )
    assert any(f"worth more to {team.name}/checkout" in event["message"] for event in team.scalings("reports"))

    story = json.loads(cluster.apportion("explain", f"{team.name}/checkout", "--json").stdout)
    assert [move["app"] for move in story["lastScale"]["paid"]] == [f"{team.name}/reports"]
    # As of the last change of status, which may have come while the spike was still filling the window.
    assert story["readings"]["requestsPerSecond"] > 15
    assert story["decision"]["model"] == "Adaptive"
    text = cluster.apportion("explain", "reports").stdout
    assert all(words in text for words in ("Who gained", "PoolCapacity", "current, desired"))
    overview = json.loads(cluster.apportion("status", f"--pool={team.name}", "--json").stdout)
    assert overview["pools"][0]["allocated"] == overview["pools"][0]["capacity"] == {"cpu": "90m"}
    assert [app["name"] for app in overview["apps"]] == ["checkout", "reports"]

    team.kubectl("delete", "deploy/spike")
    team.until(lambda: team.ready("reports") >= 6)
    rows = cluster.transitions(f"--app={team.name}/checkout")
    assert rows[0]["boundary"] == "restart"
    assert {(row["policy"], row["model"]) for row in rows} == {("Queueing", "Adaptive")}
    assert any(row["actionReplicas"] > row["replicas"] for row in rows)
    assert min(row["rewardPerHour"] for row in rows) < -10 < -1 < max(row["rewardPerHour"] for row in rows)
    assert min(row["actionReplicas"] for row in cluster.transitions(f"--app={team.name}/reports")) == 2


def test_mm1_and_mva_scale_up_and_fast_errors_earn_nothing(team):
    team.pool(20, STEADY)
    single = ["--workers=1", "--service-time=40ms"]
    # Any wait costs: on a curve that is flat up to 60 ms, two pods can be enough for the 20 customers.
    curve = points(("40ms", 0), ("300ms", -5))
    team.web_app("open", 1, single, curve, queueing={"model": "MM1"}, maxReplicas=4)
    team.web_app("closed", 1, single, curve, queueing={"model": "MVA", "customersQuery": "20"}, maxReplicas=4)
    team.web_app("broken", 1, ["--error-share=1"])
    team.traffic("open", "--rate=30")
    team.traffic("closed", "--customers=20", "--think=600ms")
    team.traffic("broken", "--rate=10")
    team.until(lambda: team.ready("open") >= 3 and team.ready("closed") >= 3)
    assert [team.status(name)["decision"]["model"] for name in ("open", "closed")] == ["MM1", "MVA"]

    rows = team.until(
        lambda: [r for r in team.cluster.transitions(f"--app={team.name}/broken") if r["failuresPerSecond"]]
    )
    assert all(row["rewardPerHour"] < -20 for row in rows)


def test_terminating_pods_count_until_they_are_gone(team):
    team.pool(6)
    stubborn = batch_container() | {"command": ["sh", "-c", "trap '' TERM; sleep 86400"]}
    team.batch_app("slow", 5, worth=0.1, kind="StatefulSet", container=stubborn, maxReplicas=5)
    team.until(lambda: team.ready("slow", "sts") >= 5)
    team.batch_app("urgent", 1, worth=5, up_to=4)
    seen = []

    def granted():
        seen.append(team.get("pods")["items"])
        return team.ready("urgent") == 4

    team.until(granted)
    assert any("deletionTimestamp" in pod["metadata"] for pods in seen for pod in pods)
    assert max(map(len, seen)) == 6
    assert team.replicas("slow", "sts") == 2


def test_a_steady_pool_causes_no_writes_and_suspend_stops_scaling(team):
    team.pool(5)
    team.batch_app("app", 1)
    team.until(lambda: team.ready("app") == 5)
    team.ticks(3)

    def versions():
        return [item["metadata"]["resourceVersion"] for item in team.get("apportion,deploy")["items"]], team.events(
            "app"
        )

    before = versions()
    team.ticks(4)
    assert versions() == before
    assert team.cluster.metric("apportion_recommended_replicas", pool=team.name, app_name="app") == 5

    team.pool(3, suspend=True)
    team.wait_for_reason("app", "Suspended")
    team.ticks(3)
    assert (team.replicas("app"), team.status("app")["recommendedReplicas"]) == (5, 3)
    team.pool(3, suspend=False)
    team.until(lambda: team.replicas("app") == 3)

    team.kubectl("delete", "mapp/app")
    team.until(lambda: 'app_name="app"' not in team.cluster.operator_page("/metrics"))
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
