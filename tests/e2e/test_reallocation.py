"""Real traffic on real pods, read from a real Prometheus. How far counts move is tested in tests/stepped."""

import time
from itertools import dropwhile

import pytest

from apportion_loadgen.workloads import batch_container
from apportion_models.units import parse_duration, seconds_of
from support.history import pods_held, scalings, states, versions_of
from support.team import STEADY, WORTHLESS, condition_of

WINDOW_SECONDS = parse_duration(STEADY["window"])


def wait_for_traffic(team, app):
    team.until(lambda: team.operator.metric("apportion_requests_per_second", app_name=app))


def test_a_spike_takes_capacity_from_batch_work_and_gives_it_back(team):
    team.operator.install()
    team.pool(9, STEADY)
    team.batch_app("reports", 7, worth=0.1, minReplicas=2)
    # Bounded at first: a model that has seen only a dozen requests may ask for enough pods to absorb the spike.
    team.web_app("checkout", 2, minReplicas=2, maxReplicas=2)
    team.traffic("checkout", "--rate=10")
    wait_for_traffic(team, "checkout")
    team.wait_for_transitions(10)

    with team.history("pods", "deploy") as history:
        team.traffic("checkout", "--rate=100", "--seed=2", name="spike")
        team.until(lambda: team.operator.metric("apportion_requests_per_second", app_name="checkout") > 30)
        team.patch("mapp/checkout", maxReplicas=20)
        team.until(lambda: team.ready("checkout") > 4)
        team.kubectl("delete", "deploy/spike")

        def moves():
            return scalings(history.complete(), {"checkout", "reports"}, pool_pods=9)

        def order():
            return [(move.app, "up" if move.after > move.before else "down") for move in moves()]

        def given_back():
            return ("reports", "up") in dropwhile(lambda move: move != ("checkout", "down"), order())

        # Reports may also grow earlier: it gives up room for more pods than checkout may start at once, and gets the
        # rest back if checkout's next reading asks for fewer.
        team.until(given_back)
        assert list(dict.fromkeys(order()))[:2] == [("reports", "down"), ("checkout", "up")]
        assert not [move for move in moves() if move.overdraws]
    assert any(f"worth more to {team.name}/checkout" in event["message"] for event in team.scalings("reports"))


@pytest.mark.slow
def test_a_prometheus_outage_removes_nothing_until_a_whole_window_is_back(team):
    cluster = team.cluster
    team.operator.install()
    team.pool(10, STEADY)
    team.web_app("web", 3, sla=WORTHLESS, minReplicas=3, maxReplicas=3)
    team.traffic("web", "--rate=20")  # Enough that chance alone does not make a whole window look partial.
    wait_for_traffic(team, "web")
    team.wait_for_transitions(1)

    with team.history("mapp") as history:
        cluster.stop_prometheus()
        try:
            team.until(lambda: team.condition("web")["reason"] in ("PrometheusUnreachable", "QueryTimedOut"))
            # From here on, only the rules about data keep the replicas.
            team.patch("mapp/web", minReplicas=1)
            team.ticks(4)
            rows_before = len(team.transitions())
            outage_ends = time.time()
        finally:
            cluster.start_prometheus()
        team.until(lambda: team.status("web")["lastScale"])
        apps = versions_of(history.complete(), "mapp", "web")

    assert any(cluster.prometheus_url in condition_of(app)["message"] for app in apps)
    assert any(condition_of(app, "Limited").get("reason") == "Settling" for app in apps)
    first_scale = next(app["status"]["lastScale"] for app in apps if "lastScale" in app["status"])
    assert seconds_of(first_scale["time"]) >= int(outage_ends) + WINDOW_SECONDS
    assert team.replicas("web") < 3
    team.wait_for_transitions(1)
    assert team.transitions()[rows_before]["boundary"] == "gap"


@pytest.mark.slow
def test_terminating_pods_count_until_they_are_gone(team):
    team.operator.install()
    team.pool(6)
    stubborn = batch_container() | {"command": ["sh", "-c", "trap '' TERM; sleep 86400"]}
    team.batch_app("slow", 5, worth=0.1, kind="StatefulSet", container=stubborn, maxReplicas=5)
    team.until(lambda: team.ready("slow", "sts") == 5)
    with team.history("pods", "deploy", "sts") as history:
        team.batch_app("urgent", 1, worth=5, up_to=4)
        team.until(lambda: team.ready("urgent") == 4)
        seen = [state for _, state in states(history.complete())]
    assert any("deletionTimestamp" in pod["metadata"] for state in seen for pod in state["pods"].values())
    # A real kubelet marks a pod Failed once its containers have ended, and removes it a moment later. The scheduler
    # reuses its room from the first of these, so more pods than this may be listed.
    assert max(map(pods_held, seen)) == 6
    assert team.replicas("slow", "sts") == 2
