import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.simulator.policies import hpa
from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.fleet import new_fleet, resize
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError
from support.command import apportion
from support.pages import ParsedPage
from support.specs import APP, POOL, batch, resource
from support.surface.released import assert_released_keys

POD = {"workers": 2, "serviceTime": "50ms", "serviceCV": 1.0, "timeout": "2s", "startup": "45s"}


@pytest.fixture
def write(tmp_path):
    """A scenario of apps a and b, which follow one trace of minutes. Keywords replace parts of it."""

    def write(rates=(200,) * 30, pod=None, cpu=60, percentile=95, workload=None, app=None, sla=None, **spec):
        (tmp_path / "load.csv").write_text("".join(f"{60 * step},{rate}\n" for step, rate in enumerate(rates)))
        entry = {"trace": {"file": "load.csv"}, "pod": POD | (pod or {})} | (workload or {})
        defaults = {"train": "5m", "test": f"{len(rates) - 5}m", "workloads": [entry | {"app": n} for n in "ab"]}
        objective = {"percentile": percentile, "objective": {"latency": "300ms", "penaltyPerHour": 8}}
        managed = APP | {"metrics": APP["metrics"] | {"failures": {"label": "code", "regex": "5.."}}} | (app or {})
        documents = [
            resource("Scenario", "<script>x", defaults | spec),
            resource("CapacityPool", "shared", POOL | {"capacity": {"cpu": cpu}}),
            resource("SLACurve", "interactive", sla or objective, "shop"),
            *(resource("ManagedApp", name, managed, "shop") for name in "ab"),
        ]
        (tmp_path / "scenario.yaml").write_text(yaml.safe_dump_all(documents))
        return tmp_path / "scenario.yaml"

    return write


class Fixed(SimulatedPolicy):
    def __init__(self, conditions, counts):
        super().__init__(conditions)
        self.counts = np.array(counts)

    def decide(self, ticks_done, fleet, rows):
        self.rows = rows
        return self.counts


def run(scenario, name, engine="fluid", seed=0):
    conditions = build_conditions(scenario, seed)
    return simulate(scenario, conditions, build_policy(name, scenario, conditions), engine, seed)


@pytest.mark.parametrize("engine", ["fluid", "request"])
def test_both_engines_match_the_pollaczek_khinchine_formula(write, engine):
    scenario = read_scenario(write([140] * 60, {"workers": 1, "serviceCV": 0.5}, percentile=None))
    conditions = build_conditions(scenario, 0)
    outcome = simulate(scenario, conditions, Fixed(conditions, [10, 20]), engine)
    utilisation = np.array([0.7, 0.35])
    expected = 0.05 * (1 + utilisation * (1 + 0.5**2) / (2 * (1 - utilisation)))
    assert outcome.latency_seconds.mean(axis=0) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize(
    "pod", [{}, {"workers": 8, "serviceTime": "200ms", "serviceCV": 2, "contention": 0.2, "timeout": "8s"}]
)
@pytest.mark.parametrize("counts", [[20, 14], [8, 5]], ids=["within capacity", "overloaded"])
def test_the_engines_agree_on_latency_failures_and_cpu(write, pod, counts):
    scenario = read_scenario(write([400] * 20, pod))
    conditions, seen = build_conditions(scenario, 0), []
    for engine in ("fluid", "request"):
        outcome = simulate(scenario, conditions, policy := Fixed(conditions, counts), engine)
        rows = policy.rows[scenario.train_ticks :].mean(axis=0)
        seen.append(
            (np.median(outcome.latency_seconds, axis=0), rows[:, record.FAILED] / 6000, rows[:, record.UTILISATION])
        )
    assert seen[0][0] == pytest.approx(seen[1][0], rel=0.1)
    assert np.array(seen[0][1:]) == pytest.approx(np.array(seen[1][1:]), abs=0.02)


@pytest.mark.parametrize("balancer", ["SlowStart", "Even"])
@pytest.mark.parametrize("name", ["hpa", "queueing"])
@pytest.mark.slow
def test_the_engines_agree_under_a_policy(write, name, balancer):
    rates = 300 * np.exp(0.6 * np.sin(np.arange(185) / 9)) * (1 + (np.arange(185) % 45 > 38))
    scenario = read_scenario(
        write(rates, {"warmup": "45s", "coldSpeed": 0.6, "contention": 0.1}, 80, balancer=balancer)
    )
    fluid, request = (run(scenario, name, engine).summary() for engine in ("fluid", "request"))
    assert fluid["replicaHours"] == pytest.approx(request["replicaHours"], rel=0.04)
    assert fluid["violationShare"] == pytest.approx(request["violationShare"], rel=0.25)
    assert fluid["cost"] == pytest.approx(request["cost"], rel=0.12)


@pytest.mark.parametrize("engine", ["fluid", "request"])
def test_a_seed_fixes_the_result(write, engine):
    scenario = read_scenario(write([100, 300] * 8, {"drift": 0.05}))
    first, again, other = (run(scenario, "queueing", engine, seed).summary() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("name", ["hpa-tuned", "hpa-quota", "static", "queueing"])
def test_no_policy_but_the_oracle_sees_a_spike_before_its_metrics_do(write, name):
    quiet = read_scenario(write([100] * 20, workload={"metricsLag": "30s"}))
    spiky = replace(quiet, apps=[replace(app, load=Trace(60, np.repeat([100.0, 400], 10))) for app in quiet.apps])
    spike = 20  # Ticks into the test period. Its first interval is scraped two ticks after it ends.
    assert (run(quiet, name).pods[: spike + 3] == run(spiky, name).pods[: spike + 3]).all()
    assert (run(spiky, "oracle").pods[spike - 3] > run(quiet, "oracle").pods[spike - 3]).all()


@pytest.mark.parametrize(
    ("utilisation", "measured", "replicas", "expected"),
    [
        (0.54, 10, 10, 10),
        (0.46, 10, 10, 10),
        (0.6, 10, 10, 12),
        (0.2, 10, 10, 4),
        (1.0, 4, 8, 8),
        (1.0, 4, 6, 8),
        (0.1, 5, 10, 1),
    ],
)
def test_the_hpa_ratio_rule_with_its_tolerance_and_unready_pods(utilisation, measured, replicas, expected):
    assert hpa.proposal(utilisation, 0.5, measured, replicas) == expected


def test_the_hpa_waits_five_minutes_before_it_scales_down(write):
    pods = run(read_scenario(write([400] * 10 + [40] * 10)), "hpa").pods[:, 0]
    assert (pods[20:39] == pods[19]).all()
    assert pods[41] < pods[19] / 4


def test_a_short_pool_serves_the_first_comer_unless_a_quota_is_reclaimed(write):
    conditions = build_conditions(read_scenario(write([1] * 10, cpu=10)), 0)
    for quota, placed in (([0, 0], [9, 1]), ([5, 5], [6, 4])):
        fleet = new_fleet(conditions, np.array(quota))
        resize(conditions, fleet, np.array([12, 1]), 15.0)
        resize(conditions, fleet, np.array([12, 4]), 30.0)
        assert fleet.placed.tolist() == placed


def test_a_higher_priority_evicts_a_lower_one_down_to_its_minimum(write):
    conditions = build_conditions(read_scenario(write([1] * 10, cpu=10)), 0)
    for priority, placed in (([1, 0], [9, 1]), ([0, 1], [1, 9])):
        fleet = new_fleet(conditions, np.zeros(2, np.int64), np.array(priority))
        resize(conditions, fleet, np.array([12, 1]), 15.0)
        resize(conditions, fleet, np.array([12, 12]), 30.0)
        assert fleet.placed.tolist() == placed


def test_keda_on_the_request_rate_sees_a_spike_that_cpu_hides_and_keeps_its_own_window(write):
    scenario = read_scenario(write([40] * 10 + [400] * 5 + [40] * 10, app={"maxReplicas": 30}))
    conditions = build_conditions(scenario, 0)
    rules = hpa.AutoscalerRules.on_cpu(np.full(2, 0.5))._replace(
        by_rate=np.array([True, False]), window_ticks=np.array([4, 20])
    )
    by_rate, by_cpu = simulate(scenario, conditions, hpa.Keda(conditions, rules)).pods.T
    # A pod's workers serve 40 requests/s, so the target is 20 a pod. The spike lasts from tick 20 to tick 40.
    assert by_rate[24] == pytest.approx(20, abs=2)
    assert by_cpu[24] < 10
    assert by_rate[48] <= 3 < by_cpu[48]


def test_keda_tuned_does_no_worse_than_hpa_tuned_on_load_like_that_of_its_training(write):
    scenario = read_scenario(write(([40] * 8 + [400] * 4) * 10, app={"maxReplicas": 40}, train="60m", test="60m"))
    assert run(scenario, "keda-tuned").summary()["cost"] < run(scenario, "hpa-tuned").summary()["cost"]


@pytest.mark.slow
def test_the_policies_rank_as_they_should_on_the_built_in_scenario():
    scenario = builtin_scenario()
    outcomes = {name: run(scenario, name) for name in ("oracle", "queueing", "hpa-quota", "hpa-tuned", "hpa", "static")}
    cost = {name: outcome.summary()["cost"] for name, outcome in outcomes.items()}
    assert cost["oracle"] < cost["queueing"] < min(cost["hpa-quota"], cost["hpa-tuned"])
    assert max(cost["hpa-quota"], cost["hpa-tuned"]) < min(cost["hpa"], cost["static"])
    assert all(outcome.pods.sum(axis=1).max() <= 80 for outcome in outcomes.values())


@pytest.mark.slow
def test_hybrid_is_queueing_where_nothing_can_be_trained_and_says_why(write):
    done = apportion("simulate", write(), "--policy=queueing", "--policy=hybrid", "--json")
    policies = json.loads(done.stdout)["policies"]
    assert policies["hybrid"]["cost"] == policies["queueing"]["cost"]
    assert policies["hybrid"]["apps"]["shop/a"]["promoted"] is False
    assert_released_keys("simulate (hybrid)", json.loads(done.stdout))
    assert "shop/a stays on queueing. The log holds" in done.stderr


@pytest.mark.slow
def test_sarsa_logs_under_the_queueing_policy_and_then_decides(write):
    scenario = read_scenario(write([100, 130, 160, 130] * 15, train="50m", test="10m"))
    conditions = build_conditions(scenario, 0)
    policy = build_policy("sarsa", scenario, conditions)
    outcome = simulate(scenario, conditions, policy)
    assert set(policy.models) == {"shop/a", "shop/b"}
    assert (outcome.pods != run(scenario, "queueing").pods).any()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pod": {"workers": 0}}, r"spec\.workloads\.0\.pod\.workers"),
        ({"pod": {"serviceTime": 50}}, "serviceTime"),
        ({"test": "3h"}, "lasts 0.5h, but skip, train and test need 3.083h"),
        ({"workload": {"trace": {"file": "gone.csv"}}}, "gone.csv"),
        ({"workload": {"buckets": [1, 0.5]}}, "rising"),
        ({"rates": [5, -5] * 5}, "negative"),
        ({"workloads": [{"app": "a", "trace": {"file": "load.csv"}, "pod": POD}]}, "shop/b has no entry"),
        ({"app": {"slaRef": {"name": "other"}}}, "SLACurve other"),
        ({"app": {"minReplicas": 40}}, "do not fit"),
        ({"sla": batch((0, 0), (1, 1))}, "batch curves"),
    ],
)
def test_a_wrong_scenario_is_refused_with_its_cause(write, change, words):
    with pytest.raises(InputError, match=rf"scenario\.yaml: .*{words}"):
        read_scenario(write(**change))


def test_a_gap_holds_the_last_value_and_skip_and_scale_apply(write):
    trace = {"file": "load.csv", "skip": "1m", "scale": 2}
    scenario = read_scenario(write([1, 10, "", 30, *[5] * 8], workload={"trace": trace}, test="5m"))
    assert build_conditions(scenario, 0).rate[:12, 0] == pytest.approx([20] * 8 + [60] * 4)


def test_the_command_prints_json_and_writes_a_page_of_the_same_figures(write, tmp_path):
    page = tmp_path / "report.html"
    done = apportion("simulate", write([100, 300] * 6), "--policy=hpa", "--policy=mm1", "--json", f"--report={page}")
    policies = json.loads(done.stdout)["policies"]
    assert list(policies) == ["hpa", "mm1"]
    assert_released_keys("simulate", json.loads(done.stdout))
    assert all({"cost", "replicaHours", "violationShare", "scaleChanges"} < found.keys() for found in policies.values())
    assert policies["hpa"]["cost"] == pytest.approx(sum(app["cost"] for app in policies["hpa"]["apps"].values()))

    parsed = ParsedPage(page.read_text(encoding="utf-8"))
    assert parsed.texts("title") == ["Apportion: <script>x"]
    assert parsed.texts("h1")[0].startswith(f"Apportion (mm1) cost ${policies['mm1']['cost']:.2f}, ")
    assert len(parsed.figures) == 2 + 1 + 2 * 3
    hours = {trace["name"]: trace["x"][1] for trace in parsed.figures[2]["data"]}
    assert hours == {name: found["replicaHours"] for name, found in policies.items()}
