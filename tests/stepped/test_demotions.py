"""A demotion outlasts a restore from a backup that leaves out the status."""

import json

import pytest

from support.cluster import ROOT
from support.specs import resource

STORED = json.loads((ROOT / "tests" / "data" / "model_v1.json").read_text())["spec"]
PROMOTED_AT = "2020-01-01T00:00:00Z"
DEMOTION = {"time": "2020-01-02T00:00:00Z", "promotedAt": PROMOTED_AT, "message": "it fell short"}
ANNOTATION = "apportion.dev/demotion"


def demote_in_status(team, demotion):
    patch = json.dumps({"status": {"demotion": demotion}})
    team.kubectl("patch", "scalingmodel/model", "--subresource=status", "--type=merge", "-p", patch)


def annotations(team):
    return team.get("scalingmodel/model")["metadata"].get("annotations", {})


def phase(team):
    team.ticks(2)
    return team.status("model", "scalingmodel")["phase"]


@pytest.fixture
def model(team):
    team.pool(6)
    team.simulated_app("web", 1)
    spec = STORED | {"appRef": {"name": "web"}, "promotedAt": PROMOTED_AT}
    team.cluster.apply([manifest := resource("ScalingModel", "model", spec, team.name)])
    demote_in_status(team, DEMOTION)
    return manifest


@pytest.mark.slow
def test_a_demotion_survives_a_restore_until_the_model_is_promoted_anew(team, model):
    assert phase(team) == "Demoted"
    model["metadata"]["annotations"] = annotations(team)
    team.kubectl("delete", "scalingmodel/model")
    team.cluster.apply([model])
    team.operator.restart()
    listed = team.cluster.apportion("models", "list", "-n", team.name, "--json")
    assert json.loads(listed.stdout)["models"][0]["phase"] == "Demoted"
    assert phase(team) == "Demoted"
    assert team.status("model", "scalingmodel")["demotion"] == DEMOTION

    team.cluster.apportion("models", "promote", f"{team.name}/model", "--force")
    assert phase(team) != "Demoted"
    again = DEMOTION | {"promotedAt": team.get("scalingmodel/model")["spec"]["promotedAt"]}
    demote_in_status(team, again)
    assert phase(team) == "Demoted"
    assert json.loads(annotations(team)[ANNOTATION]) == again


def test_an_annotation_that_is_no_demotion_is_replaced(team, model):
    team.kubectl("annotate", "scalingmodel/model", f"{ANNOTATION}=[")
    assert phase(team) == "Demoted"
    assert json.loads(annotations(team)[ANNOTATION]) == DEMOTION


def test_an_operator_that_may_not_annotate_keeps_the_demotion_in_status(team, model, caplog):
    team.operator.install("rbac.readOnly=true")
    assert phase(team) == "Demoted"
    assert ANNOTATION not in annotations(team)
    assert caplog.text.count("would lift the demotion") == 1
    team.operator.install()
    assert phase(team) == "Demoted"
    assert ANNOTATION in annotations(team)
