"""A router's way from training through its trial to promotion, on the real API server and a simulated log."""

import json
import time
from contextlib import closing
from dataclasses import replace

import pytest

from apportion_controller.kube.cache import Cache
from apportion_controller.kube.client import Kube
from apportion_controller.routing.policy_selection import PolicySelector
from apportion_controller.store.log import Store
from apportion_models.errors import InputError
from apportion_models.routing.policy import HAND_POLICY
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import seconds_of
from support import routing
from support.cluster import ROOT
from support.command import apportion
from support.specs import POOL, SITE, resource
from support.surface.released import assert_released_keys

STORED = json.loads((ROOT / "tests" / "data" / "routing_model_v1.json").read_text())["Constrained"]["spec"]


class Yard:
    def __init__(self, api, url):
        self.api, self.url = api, url

    def run(self, *arguments, code=0):
        done = apportion(*arguments, "--json", f"--kubeconfig={self.api.kubeconfig}", code=code)
        return done.stderr if code else json.loads(done.stdout)

    def train(self, *arguments, code=0):
        found = self.run("train", f"--store={self.url}", "--pool=pool", *arguments, code=code)
        return found if code else found["routers"][0]

    def log(self, records):
        with closing(Store(self.url, create=True)) as store:
            store.jobs.write(records, {})

    def add(self, name, **fields):
        self.api.apply([resource("RoutingModel", name, STORED | fields)])

    def policies(self, now=0, **pool):
        cache = Cache()
        cache.routing_models.relist(Kube(self.api.kubeconfig))
        policies = PolicySelector("pool", cache)
        policies.refresh(CapacityPoolSpec.model_validate(POOL | pool), now)
        return policies


@pytest.fixture
def yard(api, tmp_path):
    api.apply(
        [resource("CapacityPool", "pool", POOL), resource("PlacementSite", "a", SITE | {"poolRef": {"name": "pool"}})]
    )
    return Yard(api, f"sqlite:///{tmp_path}/log.db")


@pytest.mark.slow
def test_a_new_model_takes_turns_with_the_incumbent_and_is_not_promoted_untried(yard):
    yard.log(routing.log()[:50])
    assert "100 are needed" in yard.train(code=2)
    yard.log(routing.log())
    started = yard.train("--routing-learner=s-model", "--trial-block=10m")
    (model,) = yard.run("models")["routingModels"]
    assert (started["outcome"], model["name"], model["learner"]) == ("Trial", started["model"], "SModel")
    assert "--force" in yard.run("models", "promote", model["name"], code=2)

    policies, start = yard.policies(), seconds_of(model["trial"]["start"])
    assert {policies.active_at(start + 600 * block + 1).policy.name for block in (0, 1)} == {
        model["name"],
        "hand-index",
    }
    assert policies.active_at(start + 600 * 48) == (HAND_POLICY, None, None)
    for pool in ({"policy": "Queueing"}, {"pinnedRoutingModel": "hand-index"}):
        assert yard.policies(**pool).active_at(start + 1).trial is None
    yard.run("models", "rollback", "--pool=pool")
    assert yard.policies().active_at(start + 1).trial is None


@pytest.mark.parametrize(("promotion", "outcome"), [("Automatic", "Promoted"), ("Manual", "Candidate")])
@pytest.mark.slow
def test_a_model_that_wins_its_trial_is_promoted_or_waits(yard, promotion, outcome):
    yard.api.apply([resource("CapacityPool", "pool", POOL | {"promotion": promotion})])
    yard.add("candidate", trial={"start": "1970-01-01T00:00:00Z", "blockSeconds": 900})
    yard.log(routing.run_log(2, 12, HAND_POLICY, (routing.trained(), 900)))
    judged = yard.train()
    assert_released_keys("train (judged router)", judged)
    assert (judged["outcome"], judged["verdict"]["incumbentName"]) == (outcome, "hand-index")
    assert yard.policies().incumbent.name == ("candidate" if outcome == "Promoted" else "hand-index")


@pytest.mark.slow
def test_a_trial_with_no_jobs_is_rejected_and_old_models_are_pruned(yard):
    for day in range(1, 6):
        trained_on = STORED["trainedOn"] | {"end": f"1969-01-0{day}T00:00:00Z"}
        yard.add(f"day{day}", trainedOn=trained_on, rolledBack=day < 5)
    yard.log([replace(routing.log()[0], time=time.time())])
    assert "Lengthen --trial-block" in yard.train()["message"]
    phases = {model["name"]: model["phase"] for model in yard.run("models", "--pool=pool")["routingModels"]}
    assert phases == {"day3": "RolledBack", "day4": "RolledBack", "day5": "Rejected"}


def test_promote_pin_and_roll_back_and_a_model_that_cannot_be_served(yard):
    yard.add("first", promotedAt="2020-01-01T00:00:00Z")
    yard.add("broken", weights="AAAA", rolledBack=True)
    assert yard.policies().incumbent.name == "first"
    assert yard.policies(prometheus=POOL["prometheus"] | {"window": "2m"}).condition.reason == "TimingChanged"
    done = yard.run("models", "promote", "broken", "--force")
    assert done["inCharge"] == "broken"
    assert_released_keys("models promote (router)", done)
    assert (yard.policies().incumbent, yard.policies().condition.reason) == (HAND_POLICY, "ModelCorrupt")
    done = yard.run("models", "pin", "--pool=pool", "first")
    assert done["inCharge"] == "first"
    assert_released_keys("models pin (router)", done)
    assert "unpin" in yard.run("models", "rollback", "--pool=pool", code=2)
    done = yard.run("models", "unpin", "--pool=pool")
    assert done["inCharge"] == "broken"
    assert_released_keys("models unpin (router)", done)
    done = yard.run("models", "rollback", "--pool=pool")
    assert done["inCharge"] == "first"
    assert_released_keys("models rollback (router)", done)
    assert_released_keys("models", yard.run("models"))
    with pytest.raises(InputError, match="is immutable"):
        yard.add("first", weights="AAAA")
