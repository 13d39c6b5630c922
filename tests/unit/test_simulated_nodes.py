"""The simulator's node autoscaler, what it charges, and what the operator sees of it."""

import json

import numpy as np
import pytest
import yaml

from apportion_controller.capacity.prospects import Patience, PodJudge, Prospect
from apportion_controller.capacity.waits import Waits
from apportion_controller.kube.pods import Pod
from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.policies.pending_pods import with_pending_pods
from apportion_loadgen.simulator.policies.registry import build_policy, check_policy, default_policies
from apportion_loadgen.simulator.run import Run, simulate
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.domain.observation import Workload
from apportion_models.errors import InputError
from support.command import apportion
from support.specs import APP, POOL, resource

TIER = {"capacity": {"cpu": 20}, "pricePerHour": {"cpu": 0.1}, "startupTime": "2m"}
POD = {"workers": 2, "serviceTime": "50ms", "timeout": "2s", "startup": "30s"}
CORE = {"cpu": 1000}


@pytest.fixture
def write(tmp_path):
    """One app in a pool of 4 cores, which carry about 120 requests/s."""

    def write(rates=(80,) * 60, burst=(TIER,), **spec):
        (tmp_path / "load.csv").write_text("".join(f"{60 * step},{rate}\n" for step, rate in enumerate(rates)))
        workloads = [{"app": "web", "trace": {"file": "load.csv"}, "pod": POD}]
        objective = {"percentile": 95, "objective": {"latency": "300ms", "penaltyPerHour": 8}}
        pool = POOL | {"capacity": {"cpu": 4}, "pricePerHour": {"cpu": 0.04}, "burst": list(burst)}
        metrics = APP["metrics"] | {"failures": {"label": "code", "regex": "5.."}}
        documents = [
            resource("Scenario", "rent", {"train": "0s", "test": f"{len(rates)}m", "workloads": workloads} | spec),
            resource("CapacityPool", "shared", pool),
            resource("SLACurve", "interactive", objective, "shop"),
            resource("ManagedApp", "web", APP | {"metrics": metrics, "maxReplicas": 30}, "shop"),
        ]
        (tmp_path / "scenario.yaml").write_text(yaml.safe_dump_all(documents))
        return tmp_path / "scenario.yaml"

    return write


class Peak(SimulatedPolicy):
    """Asks for 10 replicas from minute 10 to minute 30, and otherwise for 4."""

    def decide(self, ticks_done, fleet, rows):
        return np.array([10 if 40 <= ticks_done < 120 else 4])


def run(path, name=None):
    scenario = read_scenario(path)
    conditions = build_conditions(scenario, 0)
    return simulate(scenario, conditions, build_policy(name, scenario, conditions) if name else Peak(conditions))


def minutes_with(flags):
    ticks = np.flatnonzero(flags)
    return ticks[0] / 4, (ticks[-1] + 1) / 4


def test_pods_wait_for_their_nodes_which_are_paid_for_until_they_have_been_idle_for_a_while(write):
    outcome = run(write(nodes={"idleTime": "5m"}))
    assert minutes_with(outcome.pods[:, 0] == 10) == (12, 30)
    assert minutes_with(outcome.rent.cores == 6) == (12, 35)
    summary = outcome.summary()
    assert (summary["rentedCost"], summary["coresAdded"]) == pytest.approx((6 * 0.1 * 23 / 60, 6))
    assert summary["cost"] == pytest.approx(4 * 0.04 + summary["rentedCost"], abs=0.002)


def test_whole_nodes_come_from_the_first_tier_that_has_any_left(write):
    tiers = [TIER | {"capacity": {"cpu": 3}}, {"capacity": {"cpu": 20}, "startupTime": "5m"}]
    rent = run(write(burst=tiers, nodes={"cpu": 2})).rent
    assert (minutes_with(rent.cores >= 3), minutes_with(rent.cores == 7)) == ((12, 40), (15, 40))
    assert rent.per_hour.max() == pytest.approx(3 * 0.1 + 4 * 0.04)


def test_no_node_is_called_during_an_outage(write):
    outcome = run(write(nodes={"outages": [{"start": "5m", "end": "20m"}]}))
    assert minutes_with(outcome.pods[:, 0] == 10) == (22, 30)


RISE = (80,) * 15 + (240,) * 75


@pytest.mark.parametrize("name", ["hpa", "queueing"])
def test_every_policy_rents_for_a_rise_and_recovers_from_an_outage(write, name):
    outcome = run(write(RISE, nodes={"outages": [{"start": "0s", "end": "45m"}]}), name)
    assert outcome.pods[:180].max() == 4
    assert outcome.violated[-60:].mean() < 0.1


def test_the_operator_does_not_rent_what_costs_more_than_it_saves(write):
    assert run(write(RISE, [TIER | {"pricePerHour": {"cpu": 20}}]), "queueing").summary()["rentedCost"] == 0


def test_the_operator_looks_further_ahead_only_while_its_pods_wait_for_a_node(write):
    scenario = read_scenario(write(RISE))
    conditions, seen = build_conditions(scenario, 0), set()

    class Watched(SimulatedOperator):
        def tick(self, ticks_done, fleet, rows):
            outcome = super().tick(ticks_done, fleet, rows)
            seen.add((fleet.placed[0] < fleet.replicas[0], outcome.decisions[0].app.node_wait_seconds))
            return outcome

    Run(scenario, conditions, Watched(scenario, conditions)).until(100)
    assert seen == {(False, 0), (True, 120)}


def test_pending_pods_look_as_the_real_operator_judges_them(write):
    pool, waits = read_scenario(write()).pool, Waits()
    pod = Pod("web-1", None, {}, None, CORE, 0, None, False, False, "", unschedulable="Insufficient cpu")
    for now in range(0, 900, 15):
        waits.start_tick(now, 15)
        judge = PodJudge("web", waits, Patience.of(pool, 30), True, lambda _: False, lambda _: False)
        prospect = judge.prospect(pod)
        seen = with_pending_pods(Workload(5, 4, 5, 0, CORE, {"cpu": 5000}), np.array([now]), pool)
        assert seen.stuck.no_node_came == judge.no_node_came, now
        assert seen.stuck.on_trial == (prospect is Prospect.ON_TRIAL), now
        assert seen.holding(5) == 4 + (prospect is Prospect.AWAITS_ROOM), now


def test_policies_for_a_fixed_pool_are_left_out_and_refused(write):
    scenario = read_scenario(write(train="10m", test="10m"))
    assert default_policies(scenario) == ["hpa", "hpa-tuned", "hpa-quota", "keda-tuned", "queueing"]
    for name in ("static", "oracle"):
        with pytest.raises(InputError, match="has burst"):
            check_policy(name, scenario)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"burst": [{"capacity": {"memory": "1Gi"}}]}, "cpu alone"),
        ({"burst": [], "nodes": {"cpu": 2}}, "no burst"),
        ({"nodes": {"outages": [{"start": "5m", "end": "2m"}]}}, "after start"),
    ],
)
def test_nodes_that_cannot_be_simulated_are_refused(write, changes, words):
    with pytest.raises(InputError, match=words):
        read_scenario(write(**changes))


def test_a_frontier_reprices_the_tiers_too(write):
    assert read_scenario(write()).repriced(4).pool.burst[0].price_per_hour == {"cpu": 0.4}


@pytest.mark.slow
def test_the_command_reports_the_rent(write, tmp_path):
    path, page = write(RISE, train="30m", test="60m"), tmp_path / "page.html"
    policies = json.loads(apportion("simulate", path, "--json", f"--report={page}").stdout)["policies"]
    assert all(0 < found["rentedCost"] == found["apps"]["shop/web"]["rentedCost"] for found in policies.values())
    assert "Of which rent" in page.read_text()
    assert "RENT" in apportion("simulate", path, "--policy=hpa", "--engine=request").stdout
