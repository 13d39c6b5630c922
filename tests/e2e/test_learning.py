"""From the operator's own log, through the chart's trainer, to a model in charge and back."""

import json

import pytest

from support.cluster import SYSTEM
from support.specs import resource
from support.team import OBJECTIVE

TIMING = {"interval": "1s", "window": "3s"}


@pytest.mark.timeout(600)
def test_logs_become_a_model_that_decides_until_it_is_rolled_back(team):
    cluster, key = team.cluster, f"{team.name}/web"
    team.pool(6, TIMING, promotion="Manual")
    # The surge takes three pods to their limit, which the log must show.
    team.web_app("web", 3, minReplicas=2, maxReplicas=3)
    team.traffic("web", "--rate=25")

    def logged(count):
        goal = cluster.metric("apportion_transitions_total", pool=team.name, outcome="logged") + count
        team.until(lambda: cluster.metric("apportion_transitions_total", pool=team.name, outcome="logged") >= goal)

    logged(20)
    team.traffic("web", "--rate=42", "--seed=2", name="surge")
    logged(50)
    team.kubectl("delete", "deploy/surge")
    logged(20)

    cluster.install("trainer.enabled=true", "trainer.every=2s", "trainer.minHistory=90s")
    try:
        model = team.until(
            lambda: team.get("scalingmodels")["items"],
            lambda: cluster.logs(SYSTEM, cluster.operator_pod(), container="trainer"),
        )[0]
    finally:
        cluster.install()
    name = model["metadata"]["name"]
    assert model["spec"]["trainedOn"]["transitions"] >= 90
    assert "promotedAt" not in model["spec"]

    # A minute and a half of log cannot be relied on to pass the gate.
    cluster.apportion("models", "promote", f"{team.name}/{name}", "--force")
    assert name in team.wait_for_reason("web", "Promoted", "ModelActive")
    team.until(lambda: team.status(name, "scalingmodel").get("phase") == "Active")
    decision = json.loads(cluster.apportion("explain", key, "--json").stdout)["decision"]
    assert (decision["policy"], decision["model"], decision["alternative"]["policy"]) == ("Hybrid", name, "Queueing")
    assert "policy Queueing, model Adaptive, would ask for" in cluster.apportion("explain", key).stdout
    team.until(lambda: any(row["model"] == name and row["controlled"] for row in cluster.transitions(f"--app={key}")))

    def queueing_decides():
        team.until(lambda: team.status("web")["decision"]["policy"] == "Queueing")

    cluster.apportion("models", "rollback", key)
    queueing_decides()
    team.until(lambda: team.status(name, "scalingmodel")["phase"] == "RolledBack")

    for broken, changes, reason in [
        ("corrupt", {"weights": model["spec"]["weights"][:400]}, "ModelCorrupt"),
        ("future", {"formatVersion": 99}, "UnknownFormat"),
    ]:
        cluster.apply([resource("ScalingModel", broken, model["spec"] | changes, team.name)])
        team.patch("mapp/web", pinnedModel=broken)
        assert "Queueing decides" in team.wait_for_reason("web", reason, "ModelActive")
    team.patch("mapp/web", pinnedModel=name)
    team.curve("web", OBJECTIVE | {"percentile": 90})
    team.wait_for_reason("web", "CurveChanged", "ModelActive")
    team.kubectl("set", "image", "deploy/web", "*=apportion-trainer:dev")
    team.wait_for_reason("web", "ImageChanged", "ModelActive")
    queueing_decides()
