"""`apportion train` and `apportion models` against the real API server, on a store from the simulator."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from apportion_controller.kube.cache import Cache
from apportion_controller.kube.client import Kube
from apportion_controller.scaling.model_selection import ModelSelector
from apportion_controller.status.writer import StatusWriter
from apportion_controller.store.log import Store
from apportion_models.domain.digest import digest
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.revision import revision_of
from apportion_models.errors import InputError
from apportion_models.specs.pool import UNCAPPED
from support import learning, token_learning
from support.cluster import ROOT, restricted_namespace
from support.command import apportion
from support.specs import resource
from support.surface.released import assert_released_keys
from support.world import Service, World, sla

STORED = json.loads((ROOT / "tests" / "data" / "model_v1.json").read_text())["spec"]
SHORT = "--min-history=5h"


class Shop:
    def __init__(self, api, store):
        self.api, self.store, self.url = api, store, f"sqlite:///{store}"

    def kubectl(self, *arguments):
        return self.api.kubectl("-n", "learning", *arguments)

    def run(self, *arguments, code=0):
        done = apportion(*arguments, "--json", f"--kubeconfig={self.api.kubeconfig}", code=code)
        return done.stderr if code else json.loads(done.stdout)

    def train(self, *arguments):
        return {app["app"]: app for app in self.run("train", f"--store={self.url}", SHORT, *arguments)["apps"]}

    def phases(self):
        return {model["name"]: model["phase"] for model in self.run("models")["models"]}

    def add_model(self, name, day=1, passed=True, **fields):
        spec = STORED | {"trainedOn": STORED["trainedOn"] | {"end": f"1969-01-{day:02}T00:00:00Z"}}
        spec |= {"evidence": STORED["evidence"] | {"passed": passed}} | fields
        self.api.apply([resource("ScalingModel", name, spec, "learning")])


@pytest.fixture
def shop(api, tmp_path):
    api.apply([restricted_namespace("learning"), *learning.resources("learning", "learning")])
    return Shop(api, tmp_path / "log.db")


@pytest.fixture
def simulated_log(shop):
    with closing(Store(shop.url, create=True)) as store:
        store.append([replace(row, namespace="learning") for name in learning.LOADS for row in learning.rows(name)])


@pytest.mark.slow
@pytest.mark.usefixtures("simulated_log")
def test_a_model_that_passes_is_promoted_and_old_ones_are_pruned(shop):
    for day in range(1, 5):
        shop.add_model(f"old{day}", day, passed=False)
    apps = shop.train()
    assert (apps["timed"]["outcome"], apps["steady"]["outcome"]) == ("Promoted", "Skipped")
    assert "nothing to forecast" in apps["steady"]["message"]
    assert apps["timed"]["evidence"]["leastGainPerHour"] > 0
    assert_released_keys("train (promoted app)", apps["timed"])
    assert shop.phases() == {"old3": "Rejected", "old4": "Rejected", apps["timed"]["model"]: "Promoted"}


@pytest.mark.slow
@pytest.mark.usefixtures("simulated_log")
def test_under_manual_promotion_it_waits(shop):
    shop.api.kubectl("patch", "capacitypool/learning", "--type=merge", "-p", '{"spec": {"promotion": "Manual"}}')
    name = shop.train("--app=timed")["timed"]["model"]
    assert shop.phases() == {name: "Candidate"}


@pytest.mark.slow
@pytest.mark.usefixtures("simulated_log")
def test_too_short_a_log_makes_no_model(shop):
    message = shop.run("train", f"--store={shop.url}", code=2)
    assert "learning/timed: The log holds 12.0h" in message
    assert not shop.phases()


@pytest.mark.slow
@pytest.mark.usefixtures("simulated_log")
def test_a_killed_trainer_leaves_the_active_model_and_the_log_intact(shop):
    shop.add_model("active", promotedAt="2027-01-01T00:00:00Z")
    before = shop.store.read_bytes(), shop.kubectl("get", "scalingmodels", "-o", "json")
    command = [sys.executable, "-m", "apportion", "train", f"--store={shop.url}", f"--kubeconfig={shop.api.kubeconfig}"]
    with subprocess.Popen([*command, SHORT], stderr=subprocess.PIPE, text=True) as trainer:
        assert "Fitting twins" in trainer.stderr.readline()
        os.kill(trainer.pid, signal.SIGKILL)
    assert trainer.returncode == -signal.SIGKILL
    assert (shop.store.read_bytes(), shop.kubectl("get", "scalingmodels", "-o", "json")) == before


@pytest.mark.slow
def test_a_model_server_is_trained_from_the_store_and_served_until_one_of_its_curves_changes(shop):
    shop.api.apply(token_learning.resources("learning", "gpus"))
    with closing(Store(shop.url, create=True)) as store:
        store.append([replace(row, namespace="learning") for row in token_learning.rows()])
    chat = shop.train("--app=chat")["chat"]
    assert chat["outcome"] == "Promoted"

    kube, cache, subject = Kube(shop.api.kubeconfig), Cache(), token_learning.subject()
    cache.models.relist(kube)
    workload = Workload(1, 1, 1, 0, {}, {}, revision=token_learning.rows()[-1].revision)
    app = App("learning/chat", "uid", subject.spec, UNCAPPED, workload, subject.objectives)
    selector, pool = ModelSelector(kube, cache), World().pool
    assert selector.select(pool, [app])[app.key].name == chat["model"]
    looser = sla(signal="InterTokenLatency", objective={"latency": "80ms", "penaltyPerHour": 300})
    assert not selector.select(pool, [replace(app, objectives=(app.sla, looser))])

    shop.kubectl("delete", "slacurve", "between")
    assert "SLACurve between does not exist" in shop.run("train", f"--store={shop.url}", "--app=chat", code=2)


def test_promote_pin_and_roll_back(shop):
    shop.add_model("first")
    shop.add_model("second", passed=False)
    done = shop.run("models", "promote", "first")
    assert done["inCharge"] == "first"
    assert_released_keys("models promote", done)
    assert "--force" in shop.run("models", "promote", "second", code=2)
    assert shop.run("models", "promote", "learning/second", "--force")["inCharge"] == "second"
    done = shop.run("models", "pin", "timed", "first")
    assert done["inCharge"] == "first"
    assert_released_keys("models pin", done)
    assert "unpin" in shop.run("models", "rollback", "timed", code=2)
    assert "first, second, queueing" in shop.run("models", "pin", "timed", "third", code=2)
    done = shop.run("models", "unpin", "timed")
    assert done["inCharge"] == "second"
    assert_released_keys("models unpin", done)
    done = shop.run("models", "rollback", "timed")
    assert done["inCharge"] == "first"
    assert_released_keys("models rollback", done)
    assert shop.phases() == {"first": "Promoted", "second": "RolledBack"}
    assert_released_keys("models list", shop.run("models", "list"))
    with pytest.raises(InputError, match="is immutable"):
        shop.add_model("first", weights="AAAA")


def test_a_demotion_outlasts_the_operator_until_the_model_is_promoted_anew(shop):
    shop.add_model("first", promotedAt="2020-01-01T00:00:00Z")
    web = Service("learning/timed", rate=20, sla=sla(**learning.OBJECTIVE))
    world = World(web)
    world.run(2)

    def start_operator():
        kube, cache = Kube(shop.api.kubeconfig), Cache()
        cache.models.relist(kube)
        selector = ModelSelector(kube, cache)
        return selector, StatusWriter(kube, cache), selector.select(world.pool, [web.last.app]).get(web.key)

    decision = web.last
    selector, status_writer, model = start_operator()
    assert model.name == "first"
    for model, status in selector.statuses(decision._replace(demotion="it fell short"), world.now):
        assert status_writer.report(model, status, world.now)

    selector, _, model = start_operator()
    assert model is None
    assert "was demoted: it fell short" in selector.condition(decision).message
    assert shop.phases() == {"first": "Demoted"}
    assert "it fell short" in shop.run("models", "promote", "first", code=2)
    shop.run("models", "promote", "first", "--force")
    assert start_operator()[2].name == "first"


def test_a_released_model_outlives_an_image_and_a_restart_but_not_its_metrics(shop):
    web = Service("learning/timed", rate=20, sla=sla(**learning.OBJECTIVE))
    world = World(web)
    world.run(2)
    decision, metrics = web.last, web.last.app.spec.metrics
    trained_on = STORED["trainedOn"] | {"revision": digest("v1", metrics)}
    shop.add_model("first", promotedAt="2020-01-01T00:00:00Z", trainedOn=trained_on)

    def tick_after_a_restart(revision):
        kube, cache = Kube(shop.api.kubeconfig), Cache()
        cache.models.relist(kube)
        app = replace(decision.app, workload=replace(decision.app.workload, revision=revision))
        selector, driven = ModelSelector(kube, cache), decision._replace(app=app, policy="Hybrid")
        model = selector.select(world.pool, [app]).get(web.key)
        for stored, status in selector.statuses(driven, world.now):
            assert StatusWriter(kube, cache).report(stored, status, world.now)
        return model, selector.condition(driven)

    assert not tick_after_a_restart(revision_of("v1", metrics))[0].other_images
    model, condition = tick_after_a_restart(revision_of("v2", metrics))
    assert (model.other_images, condition.reason) == (True, "Promoted")
    assert "other images" in condition.message
    model, condition = tick_after_a_restart(revision_of("v2", metrics.model_copy(update={"native": True})))
    assert (model, condition.reason) == (None, "ImageChanged")
    assert tick_after_a_restart(revision_of("v3", metrics))[0].name == "first"


@pytest.mark.slow
@pytest.mark.usefixtures("simulated_log")
def test_an_app_that_is_not_selected_holds_its_logged_share_of_the_pool(shop):
    for name, cores in (("timed", "1"), ("steady", "3")):
        status = json.dumps({"status": {"replicaSize": {"cpu": cores}}})
        shop.kubectl("patch", f"managedapp/{name}", "--subresource=status", "--type=merge", "-p", status)
    left = 200 - 3 * min(row.action_replicas for row in learning.rows("steady")[-900:])
    evidence = shop.train("--app=timed")["timed"]["evidence"]
    assert evidence["candidate"]["meanReplicas"] <= max(left, 1.1)
    assert evidence["candidate"]["lossShare"] > 0.1
