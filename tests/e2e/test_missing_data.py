"""Whatever is missing or wrong: a condition names it, no replica goes, and the loop goes on."""

from support.specs import batch
from support.team import OBJECTIVE, STEADY


def queries(rate, latency="vector(0.01)", **more):
    return {"queries": {"requestsPerSecond": rate, "meanLatency": latency, "percentileLatency": latency}, **more}


def test_a_missing_pool_curve_or_target_is_named_until_it_appears(team):
    team.manage("app")
    assert f"CapacityPool {team.name}" in team.wait_for_reason("app", "PoolNotFound")
    team.pool(4)
    assert "Deployment/app" in team.wait_for_reason("app", "TargetNotFound")
    team.workload("app", 2, cpu="0")
    assert "SLACurve app" in team.wait_for_reason("app", "CurveNotFound")
    team.curve("app", OBJECTIVE)
    assert "spec.metrics" in team.wait_for_reason("app", "CurveMismatch", "Stalled")
    team.curve("app", batch((0, 0), (9, 9)))
    assert "resources.requests" in team.wait_for_reason("app", "NoRequests")
    assert team.scalings("app") == []

    team.workload("app", 2)
    team.until(lambda: team.ready("app") == 4)
    assert team.condition("app", "Stalled") == {}
    team.kubectl("delete", "capacitypool", team.name)
    team.wait_for_reason("app", "PoolNotFound")
    assert team.replicas("app") == 4


def test_bad_answers_hold_replicas_and_only_a_real_zero_scales_down(team):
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
    team.pool(40, {"interval": "2s", "window": "2s"})
    for name, metrics in ({name: case[0] for name, case in held.items()} | idle).items():
        team.workload(name, 3)
        team.manage(name, OBJECTIVE, metrics=metrics)

    team.until(lambda: all(team.replicas(name) == 1 for name in idle))
    holds = team.cluster.metric("apportion_holds_total", pool=team.name, reason="NoData")
    log_lines = team.cluster.operator_log().count("\n")
    team.ticks(3)
    assert team.cluster.metric("apportion_holds_total", pool=team.name, reason="NoData") > holds
    assert team.cluster.operator_log().count("\n") <= log_lines + len(idle)
    for name, (_, reason, words) in held.items():
        assert words in team.wait_for_reason(name, reason)
        assert (team.replicas(name), team.scalings(name)) == (3, [])
    assert {row["app"] for row in team.cluster.transitions(f"--pool={team.name}")} == set(idle)
    assert team.condition("zero", "FailuresVisible")["status"] == "False"


def test_a_prometheus_outage_removes_nothing_until_a_whole_window_is_back(team):
    cluster = team.cluster
    team.pool(10, STEADY)
    # The penalty pays for no replica. It is that low from the start, since hysteresis remembers earlier worth.
    worthless = OBJECTIVE | {"objective": {"latency": "500ms", "penaltyPerHour": 0.001}}
    team.web_app("web", 6, curve=worthless, minReplicas=6)
    team.traffic("web", "--rate=20")  # Enough that chance alone does not make a whole window look partial.
    team.until(lambda: any(row["requestsPerSecond"] for row in cluster.transitions(f"--pool={team.name}")))

    cluster.stop_prometheus()
    try:
        team.until(lambda: team.condition("web")["reason"] in ("PrometheusUnreachable", "QueryTimedOut"))
        assert cluster.prometheus_url in team.condition("web")["message"]
        # From here on, only the rules about data keep the replicas.
        team.patch("mapp/web", minReplicas=1)
        team.ticks(6)
        assert team.replicas("web") == 6
        rows_before = len(cluster.transitions(f"--pool={team.name}"))
    finally:
        cluster.start_prometheus()

    team.wait_for_reason("web", "Settling", "Limited")
    assert team.replicas("web") == 6
    team.until(lambda: team.replicas("web") < 6)
    first = team.until(lambda: cluster.transitions(f"--pool={team.name}")[rows_before:])[0]
    assert first["boundary"] == "gap"
    assert first["requestsPerSecond"] > 12
