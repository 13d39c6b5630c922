"""Whatever is missing or wrong: a condition names it, no replica goes, and the loop goes on."""

import pytest

from support.simulated_traffic import SimulatedTraffic
from support.specs import batch
from support.stepped import WINDOW_TICKS
from support.team import OBJECTIVE, WORTHLESS


def queries(rate, latency="vector(0.01)", **more):
    return {"queries": {"requestsPerSecond": rate, "meanLatency": latency, "percentileLatency": latency}, **more}


def test_a_missing_pool_curve_or_target_is_named_until_it_appears(team):
    team.manage("app")
    assert f"CapacityPool {team.name}" in team.wait_for_reason("app", "PoolNotFound")
    team.pool(4)
    assert "Deployment/app" in team.wait_for_reason("app", "TargetNotFound")
    team.workload("app", 2, cpu="0")
    assert "SLACurve app" in team.wait_for_reason("app", "CurveNotFound")
    team.sla("app", OBJECTIVE)
    assert "spec.metrics" in team.wait_for_reason("app", "CurveMismatch", "Stalled")
    team.sla("app", batch((0, 0), (9, 9)))
    assert "resources.requests" in team.wait_for_reason("app", "NoRequests")
    assert team.scalings("app") == []

    team.workload("app", 2)
    # The old pods request nothing, which must not look like room for more than four.
    team.ticks(2)
    # Virtual time outruns a real node, so further ticks would take the rollout for one that has stalled.
    team.kubectl("rollout", "status", "deployment/app", "--timeout=120s")
    team.until(lambda: team.ready("app") == 4)
    assert team.condition("app", "Stalled") == {}
    team.kubectl("delete", "capacitypool", team.name)
    team.wait_for_reason("app", "PoolNotFound")
    assert team.replicas("app") == 4


def test_bad_answers_hold_replicas_and_only_a_real_zero_scales_down(team, caplog):
    two_series = 'label_replace(vector(1), "zone", "a", "", "") or label_replace(vector(2), "zone", "b", "", "")'
    held = {
        "empty": ({"histogram": "absent_seconds", "matchLabels": {"app": "x"}}, "NoData", "absent_seconds_bucket{"),
        "dead": ({"histogram": "absent_seconds", "livenessQuery": "vector(0)"}, "NoData", "absent_seconds"),
        "typo": (queries("sum(rate(requests[1m])"), "QueryFailed", "HTTP 400: "),
        "regex": ({"histogram": "h", "failures": {"label": "code", "regex": "5(("}}, "QueryFailed", "parsing regexp"),
        "nan": (queries("vector(0) / 0"), "InvalidData", "vector(0) / 0"),
        "infinite": (queries("vector(5)", "vector(1) / 0"), "InvalidData", "vector(1) / 0"),
        "negative": (queries("vector(-3)"), "InvalidData", "vector(-3)"),
        "huge": (queries("1e308"), "InvalidData", "1e308"),
        "several": (queries(two_series), "AmbiguousData", "differ in zone"),
    }
    idle = {
        "zero": queries("vector(0)", "vector(0) / 0"),
        "opted-in": {"histogram": "absent_seconds", "whenEmpty": "Idle"},
        "alive": {"histogram": "absent_seconds", "livenessQuery": "vector(1)"},
    }
    team.pool(40)
    for name, metrics in ({name: case[0] for name, case in held.items()} | idle).items():
        team.workload(name, 3)
        team.manage(name, OBJECTIVE, metrics=metrics)

    team.wait_for_pods()
    team.ticks(2 * WINDOW_TICKS)
    assert [team.replicas(name) for name in idle] == [1] * len(idle)
    holds = team.operator.metric("apportion_holds_total", pool=team.name, reason="NoData")
    log_lines = len(caplog.records)
    team.ticks(3)
    assert team.operator.metric("apportion_holds_total", pool=team.name, reason="NoData") > holds
    assert len(caplog.records) <= log_lines
    for name, (_, reason, words) in held.items():
        assert words in team.wait_for_reason(name, reason)
        assert (team.replicas(name), team.scalings(name)) == (3, [])
    assert {row["app"] for row in team.transitions()} == set(idle)
    assert team.condition("zero", "FailuresVisible")["status"] == "False"


def test_a_prometheus_outage_removes_nothing_until_a_whole_window_is_back(team, prometheus_in_virtual_time):
    team.pool(10)
    team.simulated_app("web", 6, WORTHLESS, minReplicas=6)
    traffic = SimulatedTraffic(team, "web", rate=20)
    team.ticks(12)
    assert team.transitions()[-1]["requestsPerSecond"] == pytest.approx(20, rel=0.1)

    prometheus_in_virtual_time.stop()
    traffic.reported = False
    # From here on, only the rules about data keep the replicas.
    team.patch("mapp/web", minReplicas=1)
    team.ticks(20)
    assert team.condition("web")["reason"] == "PrometheusUnreachable"
    assert team.prometheus_url in team.condition("web")["message"]
    assert team.replicas("web") == 6
    rows_before = len(team.transitions())

    prometheus_in_virtual_time.start()
    traffic.reported, limits = True, []
    while team.replicas("web") == 6 and len(limits) < 20:
        team.ticks(1)
        limits.append(team.condition("web", "Limited").get("reason"))
    # The window fills, and must then stay whole for one more.
    assert limits[-1 - WINDOW_TICKS : -1] == ["Settling"] * WINDOW_TICKS
    assert team.replicas("web") < 6
    team.ticks(1)
    first = team.transitions()[rows_before]
    assert (first["boundary"], first["requestsPerSecond"]) == ("gap", pytest.approx(20, rel=0.1))
