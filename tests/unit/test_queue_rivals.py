"""keda-tuned and oracle on queues, and the benchmark that compares them."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from apportion_loadgen.simulator.policies import queue_rules
from apportion_loadgen.simulator.policies.hpa import AutoscalerRules, Keda
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.record import JUDGED_LATENCY, PLACED, REPLICAS, WAITING
from apportion_loadgen.traces.trace import Trace
from support.simulated_queues import KAFKA, MAIL, WEB, queue_documents, queue_scenario

pytestmark = pytest.mark.slow
BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "work.py"
# For a quarter of each two hours, the web app needs most of 16 cores. The queue needs 5 all the time.
WEB_RATES = ([60] * 45 + [300] * 30 + [60] * 45) * 4


def under_rule(rates, worker=None, **settings):
    scenario = queue_scenario(rates, worker=worker, **({"queue": KAFKA} if worker else {}))
    conditions, rules = build_conditions(scenario, 0), AutoscalerRules.on_cpu(np.ones(1))
    for name, value in ({"tolerance": 0.1, "cooldown_ticks": 20, "rate_ticks": 4} | settings).items():
        rules.queues[0, getattr(queue_rules, name.upper())] = value
    return Run(scenario, conditions, Keda(conditions, rules)).until(scenario.ticks).rows[:, MAIL]


def ran(scenario, name):
    conditions = build_conditions(scenario, 0)
    run = Run(scenario, conditions, build_policy(name, scenario, conditions))
    return run, run.finish()


def test_under_kedas_rule_the_wait_settles_at_the_threshold_over_a_workers_rate():
    rows = under_rule([20] * 240, backlog_seconds=200)[480:]
    assert rows[:, JUDGED_LATENCY].mean() == pytest.approx(200, rel=0.15)
    assert rows[:, REPLICAS].mean() == pytest.approx(20, rel=0.05)


def test_keda_goes_to_zero_after_its_cooldown_and_comes_back_within_the_hpas_limit_on_growth():
    counts = under_rule([1] * 5 + [0] * 15 + [50] * 5, backlog_seconds=10)[:, REPLICAS]
    assert counts[:39].min() > 0
    assert counts[43:81].max() == 0
    assert counts[81:85].tolist() == [4, 8, 16, 32]


def test_flinks_rule_asks_for_the_rate_over_its_target_and_for_the_backlog_over_its_catch_up_time():
    rows = under_rule([0] * 10 + [14] * 60, by_rate=1, utilisation=0.7, backlog_seconds=60, rate_ticks=20)
    assert rows[-40:, REPLICAS].mean() == pytest.approx(14 / 0.7, abs=2.5)
    # The first sample shows one interval's messages, all of them waiting.
    assert rows[41, REPLICAS] == np.ceil(rows[40, WAITING] * (1 / 300 / 0.7 + 1 / 60))


@pytest.mark.parametrize(("rate", "even", "count"), [(7.5, 0, 8), (7.5, 1, 12), (40, 0, 12)])
def test_the_count_keeps_within_the_partitions_and_can_be_rounded_up_to_even_shares(rate, even, count):
    settings = {"by_rate": 1, "utilisation": 1, "backlog_seconds": 1e9, "rate_ticks": 60, "even_shares": even}
    assert under_rule([rate] * 30, {"partitions": 12}, **settings)[-1, REPLICAS] == count


def test_keda_tuned_lets_the_queue_give_way_and_learns_nothing_from_the_test_period():
    scenario = queue_scenario([5] * 480, WEB_RATES, deadline="1h", cpu=16, train=240)
    run, score = ran(scenario, "keda-tuned")
    assert not score.violated[:, MAIL].any()
    assert run.rows[:, WEB, PLACED].max() > 16 - 5
    assert run.rows[:, MAIL, JUDGED_LATENCY].max() > 300

    mail = replace(scenario.apps[MAIL], load=Trace(60, np.array([5.0] * 240 + [50.0] * 240)))
    other = replace(scenario, apps=[mail, scenario.apps[WEB]])
    assert build_policy("keda-tuned", other, build_conditions(other, 0)).settings == run.policy.settings


@pytest.mark.parametrize("worker", [{}, {"partitions": 12, "rebalance": "10s"}])
def test_the_oracle_moves_work_out_of_the_peaks_and_pays_for_little_but_the_work(worker):
    run, score = ran(queue_scenario([5] * 480, WEB_RATES, worker=worker, deadline="1h", cpu=16, train=240), "oracle")
    assert not score.violated[:, MAIL].any()
    assert score.violated[:, WEB].mean() < 0.01
    assert run.rows[np.repeat(WEB_RATES, 4) > 60, MAIL, PLACED].mean() < 4
    assert run.rows[:, MAIL, PLACED].mean() < 1.1 * 5


def test_the_oracle_has_workers_ready_for_a_burst_that_could_not_wait_for_them():
    rates = ([0] * 25 + [20] * 5) * 4
    _, score = ran(queue_scenario(rates, worker={"startup": "2m"}, deadline="30s", train=60), "oracle")
    assert not score.violated.any()
    assert (score.pods == 0).mean() > 0.5


def test_the_benchmark_finds_the_smallest_pool_and_keeps_the_rivals_results(tmp_path):
    for name, rates in (("mail", [5] * 240), ("web", WEB_RATES[:240])):
        (tmp_path / f"{name}.csv").write_text("".join(f"{60 * step},{rate}\n" for step, rate in enumerate(rates)))
    path, kept = tmp_path / "work.yaml", tmp_path / "kept"
    path.write_text(yaml.safe_dump_all(queue_documents(240, web=True, deadline="1h", cpu=24, train=120)))

    def policies():
        command = [sys.executable, BENCHMARK, "--scenarios", path, "--policy=oracle", "--pools", "--cache", kept]
        done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
        return json.loads(done.stdout)["scenarios"]["work"]["policies"]

    found = policies()
    cores, goal = found["oracle"]["smallestPoolCores"], found["keda-tuned"]["violationShare"]
    enough, too_small = (next(kept.glob(f"*-oracle-{size}.json")) for size in (cores, cores - 1))
    assert (
        json.loads(enough.read_text())["violationShare"] <= goal < json.loads(too_small.read_text())["violationShare"]
    )

    next(kept.glob("*-oracle-24.json")).write_text(json.dumps(found["oracle"] | {"cost": 123}))
    assert policies()["oracle"]["cost"] == 123
