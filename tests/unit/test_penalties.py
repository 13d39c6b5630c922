"""The penalty that `import --tier` sets, and that `check` proposes from files."""

import json

import pytest

from apportion.commands.check.offline import check_offline
from apportion.commands.check.view import report
from apportion.commands.importing.choices import Choices
from apportion.commands.importing.convert import convert
from apportion.commands.importing.notes import Notes, grouped
from apportion.inputs.manifests import Document
from apportion.inputs.templates import pod_sizes
from apportion.inputs.validation import declared
from apportion.penalties import PeakCost
from apportion_models.errors import InputError
from support.slos import manifest

CPU = {"type": "cpu", "metadata": {"value": "60"}}
QUEUE = {"type": "redis", "metadata": {"listName": "orders"}}
TOKENS = {"type": "prometheus", "metadata": {"query": "sum(vllm:num_requests_waiting)", "threshold": "3"}}


def scaled(trigger=CPU):
    spec = {"scaleTargetRef": {"name": "web"}, "minReplicaCount": 1, "maxReplicaCount": 10, "triggers": [trigger]}
    return manifest("keda.sh/v1alpha1", "ScaledObject", spec)


def workload(requests):
    template = {"spec": {"containers": [{"name": "c", "resources": {"requests": requests}}]}}
    return manifest("apps/v1", "Deployment", {"template": template}, "web")


def pool(prices, name="default"):
    spec = {"capacity": {"cpu": 50}, "pricePerHour": prices, "prometheus": {"url": "http://127.0.0.1:9090"}}
    return {"apiVersion": "apportion.dev/v1alpha1", "kind": "CapacityPool", "metadata": {"name": name}, "spec": spec}


PRICED = workload({"cpu": "500m", "memory": "2Gi"}), pool({"cpu": 0.2, "memory": 0.05})


def documents(bodies):
    return [Document("in.yaml", body) for body in bodies]


def imported(*bodies, **choices):
    (app,) = convert(documents(bodies), Choices(**choices), general := Notes())
    return app.resources, "\n".join(grouped(general, [(app.name, app.notes)]))


def penalties_in(resources):
    return [curve["spec"]["objective"]["penaltyPerHour"] for curve in resources[:-1]]


def checked(*bodies):
    manifests, faults = declared(documents(bodies), "default")
    assert not faults
    return check_offline(manifests, 0, pod_sizes(documents(bodies), "default"))[-1]


@pytest.mark.parametrize(("tier", "penalty"), [("critical", 1000), ("high", 200), ("normal", 40), ("low", 8)])
@pytest.mark.parametrize(
    ("trigger", "choices", "curves"), [(CPU, {}, 1), (CPU, {"preset": "istio"}, 1), (QUEUE, {}, 1), (TOKENS, {}, 2)]
)
def test_import_and_check_give_every_kind_of_work_the_same_penalty(trigger, choices, curves, tier, penalty, capsys):
    resources, notes = imported(scaled(trigger), *PRICED, tier=tier, **choices)
    assert penalties_in(resources) == [penalty] * curves
    assert f"(a penalty of {penalty}/h, from 10 replicas at 0.2/h each)" in notes
    assert "--penalty-per-hour" not in notes
    assert "Skipped" not in notes

    report([checked(*PRICED, *resources)], as_json=True)
    proposal = json.loads(capsys.readouterr().out)["subjects"][0]["penalties"]
    assert (proposal["proposedPerHour"][tier], proposal["declaredPerHour"]) == (penalty, [penalty] * curves)
    assert (proposal["replicas"], proposal["basis"], proposal["replicaPricePerHour"]) == (10, "maxReplicas", 0.2)


@pytest.mark.parametrize(
    ("bodies", "price", "words"),
    [
        ([scaled(), workload({"cpu": 2})], 0.08, "the prices are the defaults"),
        ([scaled(), workload({"cpu": 2}), pool({"cpu": 1}, "shared")], 0.08, "If you mean shared, give --pool"),
        ([scaled(), pool({"cpu": 1, "memory": 0.5})], 2, "1 core and 2 GiB, since the workload's manifest was not"),
        ([scaled(TOKENS)], 2, "priced as 1 GPU"),
        *(([scaled(), workload(odd)], 0.05, "no requests that can be") for odd in ({}, {"cpu": "lots"}, [1], "x")),
        ([scaled(), workload({"cpu": 2}), pool({})], 0.08, "free at the pool's prices"),
        ([scaled(), workload({"cpu": 2, "amd.com/gpu": 1})], 0.08, "amd.com/gpu has no price"),
    ],
)
def test_what_is_assumed_about_the_price_is_said(bodies, price, words):
    resources, notes = imported(*bodies, tier="normal")
    assert penalties_in(resources)[0] == pytest.approx(20 * 10 * price)
    assert words in notes


def test_a_faulty_pool_fails_only_an_import_that_needs_its_prices():
    bodies = scaled(), pool({"cpu": "cheap"})
    assert penalties_in(imported(*bodies)[0]) == [10]
    with pytest.raises(InputError, match=r"--tier needs the pool's prices.*pricePerHour"):
        imported(*bodies, tier="low")


@pytest.mark.parametrize(
    ("choices", "words"), [({"tier": "gold"}, "critical, high"), ({"tier": "low", "penalty_per_hour": 1}, "not both")]
)
def test_a_wrong_tier_is_refused(choices, words):
    with pytest.raises(InputError, match=words):
        Choices(**choices)


def test_a_penalty_is_always_one_that_a_curve_may_have():
    assert PeakCost(10_000, 1e6).penalty_per_hour("critical") == 1_000_000_000
    assert PeakCost(1, 1.2345e-7).penalty_per_hour("low") == 4.94e-7


@pytest.mark.parametrize(("penalty", "warned"), [(0.19, True), (0.21, False)])
def test_a_penalty_that_cannot_pay_for_one_replica_is_warned_of(penalty, warned, capsys):
    resources, _ = imported(scaled(), preset="istio", penalty_per_hour=penalty)
    report([checked(*PRICED, *resources)], as_json=False)
    text = capsys.readouterr().out
    assert ("can never pay for a replica at 0.2/h. Raise the penalty to about 40." in text) == warned
    assert ["high", "200"] in [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("known", PRICED)
def test_nothing_is_proposed_from_files_that_lack_the_size_or_the_price(known):
    assert checked(known, *imported(scaled())[0]).penalties is None
