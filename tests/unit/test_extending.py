"""A new policy and a new kind of work each take one file and one registration."""

from contextlib import closing

import pytest
from pydantic import ValidationError

from apportion_controller.store.log import Store
from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.curves.interface import new_policy
from apportion_models.domain.samples import Sample
from apportion_models.domain.timing import Timing
from apportion_models.kinds import registry
from apportion_models.policies import POLICIES, RegisteredPolicy
from apportion_models.specs.app import Queueing
from support import toy_kind
from support.specs import batch
from support.virtual_cluster import new_cluster

OBJECTIVE = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 5}}


@pytest.fixture
def cluster(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        yield new_cluster(store, cores=10)


def status(cluster, name):
    return cluster.objects["managedapps"]["shop", name]["status"]


@pytest.fixture
def toy_policy(monkeypatch):
    monkeypatch.setitem(POLICIES, "FixedLoad", RegisteredPolicy("support.toy_policy:FixedLoad", "fixed-load"))


@pytest.mark.usefixtures("toy_policy")
def test_a_registered_policy_is_accepted_and_scales_an_app(cluster):
    assert Queueing.model_json_schema()["properties"]["model"]["enum"][-1] == "FixedLoad"
    cluster.add_app("web", 3, OBJECTIVE, rate=35, queueing={"model": "FixedLoad"})
    cluster.start_operator()
    cluster.run(4)
    assert cluster.replicas("web") == 7
    assert status(cluster, "web")["decision"]["model"] == "FixedLoad"


@pytest.mark.usefixtures("toy_policy")
def test_a_registered_policy_runs_in_the_simulator():
    scenario = builtin_scenario()
    conditions = build_conditions(scenario, seed=0)
    run = Run(scenario, conditions, build_policy("fixed-load", scenario, conditions))
    outcomes, tick = [], run.policy.tick
    run.policy.tick = lambda *seen: outcomes.append(tick(*seen)) or outcomes[-1]
    run.until(10)
    assert {(d.model, d.knee_requests_per_second) for d in outcomes[-1].decisions} == {("FixedLoad", 5)}


def test_an_unknown_policy_is_an_error_and_not_the_default():
    message = "no model 'FixedLoad'. The models are: Adaptive, MM1, MVA"
    with pytest.raises(ValidationError, match=message):
        Queueing(model="FixedLoad")
    with pytest.raises(ValueError, match=message):
        new_policy("FixedLoad", Timing(15, 60))


def test_a_registered_kind_is_read_valued_doubted_and_rewarded_in_its_own_way(cluster, monkeypatch):
    monkeypatch.setattr(registry, "KINDS", [toy_kind.TicketKind(), *registry.KINDS])
    answers = {"tickets(support)": [Sample({}, 60)]}
    cluster.ask = lambda pool, queries, now: {query: answers.get(query, []) for query in queries}
    cluster.add_app("support", 1, OBJECTIVE, metrics=toy_kind.METRICS)
    cluster.add_app("filler", 9, batch((0, 0), (10, 2)))
    cluster.start_operator()

    cluster.run(16)
    assert (cluster.replicas("support"), cluster.replicas("filler")) == (6, 4)
    assert status(cluster, "support")["decision"]["model"] == "Tickets"
    assert "60 tickets call for 6" in status(cluster, "support")["lastScale"]["reason"]
    first, *_, last = cluster.store.read(app="support")
    assert first.reward_per_hour == pytest.approx(-5 * 5 / 6 - first.price_per_replica_hour)
    assert last.reward_per_hour == pytest.approx(-6 * last.price_per_replica_hour)

    for answer, reason in (([Sample({}, 0)], "PartialData"), ([Sample({}, 0.5)], "InvalidData"), ([], "NoData")):
        answers["tickets(support)"] = answer
        cluster.run(10)
        assert (cluster.replicas("support"), cluster.condition("support", "Ready")["reason"]) == (6, reason)

    answers["tickets(support)"] = [Sample({}, 20)]
    cluster.run(10)
    assert (cluster.replicas("support"), cluster.replicas("filler")) == (2, 8)
