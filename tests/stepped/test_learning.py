"""From the operator's own log to a model in charge, and back."""

import json

import pytest

from support.simulated_traffic import SimulatedTraffic
from support.specs import resource
from support.team import OBJECTIVE


@pytest.mark.slow
def test_logs_become_a_model_that_decides_until_it_is_rolled_back(team):
    cluster, key = team.cluster, f"{team.name}/web"
    team.pool(6, promotion="Manual")
    team.simulated_app("web", 3, minReplicas=2, maxReplicas=3)
    traffic = SimulatedTraffic(team, "web", service_seconds=0.08)
    # The surge takes three pods to their limit, which the log must show.
    for traffic.service.rate, ticks in ((25, 25), (67, 50), (25, 25)):
        team.ticks(ticks)
    cluster.apportion("train", f"--store={team.operator.store_url}", "--min-history=20m")
    (model,) = team.items("scalingmodel")
    name = model["metadata"]["name"]
    assert model["spec"]["trainedOn"]["transitions"] >= 90
    assert "promotedAt" not in model["spec"]

    # So short a log cannot be relied on to pass the gate.
    cluster.apportion("models", "promote", f"{team.name}/{name}", "--force")
    assert name in team.wait_for_reason("web", "Promoted", "ModelActive")
    team.until(lambda: team.status(name, "scalingmodel").get("phase") == "Active")
    decision = json.loads(cluster.apportion("explain", key, "--json").stdout)["decision"]
    assert (decision["policy"], decision["model"], decision["alternative"]["policy"]) == ("Hybrid", name, "Queueing")
    assert "policy Queueing, model Adaptive, would ask for" in cluster.apportion("explain", key).stdout
    team.until(lambda: any(row["model"] == name and row["controlled"] for row in team.transitions()))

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
    team.kubectl("set", "image", "deploy/web", "*=apportion-trainer:dev")
    team.until(lambda: "trained on other images" in team.wait_for_reason("web", "Pinned", "ModelActive"))
    team.sla("web", OBJECTIVE | {"percentile": 90})
    team.wait_for_reason("web", "CurveChanged", "ModelActive")
    team.patch("mapp/web", metrics={"whenEmpty": "Idle"})
    assert "the app's metrics changed" in team.wait_for_reason("web", "ImageChanged", "ModelActive")
    queueing_decides()
