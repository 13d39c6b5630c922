"""From the operator's own log, through the chart's trainer, to a model in charge."""

import pytest

from support.cluster import SYSTEM
from support.installed import PERSISTENT


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_sidecar_makes_a_model_of_live_traffic_and_it_decides(team):
    cluster, operator = team.cluster, team.operator
    operator.install(PERSISTENT)
    team.pool(6, {"interval": "1s", "window": "3s"}, promotion="Manual")
    # The surge takes three pods to their limit, which the log must show.
    team.web_app("web", 3, minReplicas=2, maxReplicas=3)
    team.traffic("web", "--rate=25")
    team.wait_for_transitions(20)
    team.traffic("web", "--rate=42", "--seed=2", name="surge")
    team.wait_for_transitions(50)
    team.kubectl("delete", "deploy/surge")
    team.wait_for_transitions(20)

    operator.install(PERSISTENT, "trainer.enabled=true", "trainer.every=2s", "trainer.minHistory=90s")
    models = team.until(lambda: team.items("scalingmodel"), lambda: cluster.logs(SYSTEM, operator.pods()[0], "trainer"))
    operator.install(PERSISTENT)
    name = models[0]["metadata"]["name"]
    assert models[0]["spec"]["trainedOn"]["transitions"] >= 90

    # A minute and a half of log cannot be relied on to pass the gate.
    cluster.apportion("models", "promote", f"{team.name}/{name}", "--force")
    assert name in team.wait_for_reason("web", "Promoted", "ModelActive")
    team.wait_for_transitions(2)
    assert any(row["model"] == name and row["controlled"] for row in team.transitions())
