"""KEDA's rules and the oracle on model servers, and the benchmark that compares them."""

from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from apportion_loadgen.simulator.policies import server_rules as setting
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.policies.server_keda import ServerKeda, trial
from apportion_loadgen.simulator.policies.server_oracle import _cheapest_course
from apportion_loadgen.simulator.policies.server_rules import ServerRules, prometheus_latency, under_behavior
from apportion_loadgen.simulator.run import Run, simulate
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.record import REPLICAS
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.simulator.world.tokens.steady import knee_requests_per_second
from support.simulated_servers import CHAT, server_scenario


@pytest.fixture
def benchmark_part(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return lambda name: import_module(f"llm_parts.{name}")


DEFAULTS = {
    setting.WAITING_THRESHOLD: 1,
    setting.LOWER_SHARE: 0.4 / 0.55,
    setting.SMOOTHING_TICKS: 1,
    setting.TOLERANCE: 0.1,
    setting.UP_WINDOW_TICKS: 1,
    setting.DOWN_WINDOW_TICKS: 20,
}
PUBLISHED = [(setting.BY_WAITING, 5), (setting.BY_RUNNING, 16), (setting.BY_KV_CACHE, 0.5), (setting.BY_LATENCY, 0.55)]
WAVE = 9 + 6 * np.sin(np.arange(360) / 20)


def settings_with(changes):
    return np.array([(DEFAULTS | changes).get(column, 0) for column in range(setting.SETTINGS)], float)


def rules_of(rule, threshold, apps=1, changes=None):
    settings = settings_with({setting.RULE: rule, setting.THRESHOLD: threshold} | (changes or {}))
    return ServerRules(np.tile(settings, (apps, 1)), np.zeros(apps, np.int64), np.zeros(apps, np.int64))


@pytest.mark.parametrize(
    ("changes", "proposals", "replicas", "count"),
    [
        ({}, [30], [2], 6),
        ({}, [30], [10], 20),
        ({setting.UP_PODS: 4}, [30], [1, 7, 8, 9, 10], 11),
        ({setting.UP_WINDOW_TICKS: 3}, [2, 12, 30, 15], [10], 12),
        ({setting.DOWN_WINDOW_TICKS: 3}, [30, 8, 3, 2], [10], 8),
        ({setting.DOWN_WINDOW_TICKS: 4}, [30, 8, 3, 2], [10], 10),
        ({setting.DOWN_PERIOD_TICKS: 3}, [2], [11, 10, 10], 10),
        ({setting.DOWN_PERIOD_TICKS: 2}, [2], [11, 10, 10], 9),
    ],
)
def test_the_windows_and_limits_are_those_of_the_hpa(changes, proposals, replicas, count):
    assert under_behavior.py_func(settings_with(changes), np.array(proposals), np.array(replicas, float)) == count


def test_a_percentile_is_read_evenly_within_its_bucket_as_prometheus_does():
    window = np.zeros((2, columns.WIDTH))
    # 80 requests took up to 1 s, and 20 more up to 2.5 s.
    window[:, columns.HISTOGRAMS : columns.HISTOGRAMS + columns.HISTOGRAM_WIDTH] = [100, 90, *[0] * 11, 80, *[100] * 10]
    read = [prometheus_latency.py_func(window, columns.FIRST_TOKEN, quantile) for quantile in (0.95, 0)]
    assert read == pytest.approx([2.125, 0.9])


def test_the_oracles_course_is_the_cheapest_of_all():
    costs = np.random.default_rng(0).uniform(0, 3, (6, 4))

    def total(course):
        return costs[np.arange(6), course].sum() + 1.5 * np.maximum(np.diff(course), 0).sum()

    assert total(_cheapest_course.py_func(costs, 1.5)) == min(map(total, product(range(4), repeat=6)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "threshold", "column"),
    [
        (setting.BY_WAITING, 5, columns.WAITING),
        (setting.BY_RUNNING, 8, columns.RUNNING),
        (setting.BY_KV_CACHE, 0.4, columns.KV_SHARES),
    ],
)
def test_a_rule_on_a_gauge_asks_for_its_sum_over_the_threshold(rule, threshold, column):
    scenario = server_scenario([8] * 30, engine={"maxBatch": 16, "kvTokens": 40_000}, workload={"metricsLag": "15s"})
    changes = {setting.TOLERANCE: 0, setting.DOWN_WINDOW_TICKS: 1, setting.WAITING_THRESHOLD: 1e6}
    rows = trial(scenario.apps, build_conditions(scenario, 0), 120, rules_of(rule, threshold, 1, changes))[1][:, 0]
    before, wanted = rows[1:-1, REPLICAS], np.clip(np.ceil(rows[:-2, column] / threshold), 1, 40)
    assert len(set(wanted)) > 2
    assert rows[2:, REPLICAS].tolist() == np.minimum(wanted, np.maximum(2 * before, before + 4)).tolist()


@pytest.mark.slow
def test_the_rule_on_latency_settles_between_its_thresholds_and_counts_replicas_on_their_way():
    scenario = server_scenario([6] * 20 + [18] * 40 + [6] * 40)
    rules = rules_of(setting.BY_LATENCY, 0.9, changes={setting.LOWER_SHARE: 0.85, setting.TOLERANCE: 0})
    rows = trial(scenario.apps, build_conditions(scenario, 0), 400, rules)[1][:, 0]
    assert rows[80:88, REPLICAS].max() <= np.ceil(2 / 0.9 * rows[79, REPLICAS])
    assert 0.7 < rows[200:240, columns.JUDGED + 1].mean() / 0.06 < 0.9
    assert rows[-1, REPLICAS] < 0.7 * rows[239, REPLICAS]


@pytest.mark.slow
def test_tuning_beats_the_published_settings_and_the_oracle_beats_it():
    scenario = server_scenario(WAVE, WAVE[::-1], train=180, gpus=56)
    conditions = build_conditions(scenario, 0)
    tuned, oracle = (build_policy(name, scenario, conditions) for name in ("keda-tuned", "oracle"))
    published = [ServerKeda(scenario.apps, conditions, rules_of(*rule, apps=2)) for rule in PUBLISHED]
    costs = [simulate(scenario, conditions, policy).costs.sum() for policy in (oracle, tuned, *published)]
    assert costs[0] < costs[1] < min(costs[2:])

    # Tuning ran in the world that is scored, and saw nothing of the test period.
    rows = Run(scenario, conditions, ServerKeda(scenario.apps, conditions, tuned.rules), "request").until(720).rows
    np.testing.assert_allclose(trial(scenario.apps, conditions, 720, tuned.rules)[1], rows[:720], rtol=1e-7)
    conditions.service_seconds[720:] *= 3
    assert build_policy("keda-tuned", scenario, conditions).settings == tuned.settings


@pytest.mark.slow
def test_the_non_linear_world_takes_a_little_less_load_and_longer_prompts_cost_it_more(benchmark_part):
    non_linear = benchmark_part("worlds").non_linear
    linear = server_scenario([1])
    knees = [
        [
            knee_requests_per_second(own.apps[0], build_conditions(own, 0), factor)
            for own in (linear, non_linear(linear))
        ]
        for factor in (1, 3)
    ]
    assert knees[0][0] == pytest.approx(0.5 / (CHAT.mean(axis=0) @ (0.0001, 0.0004)), rel=0.08)
    assert 0.9 < knees[0][1] / knees[0][0] < 1
    assert knees[1][1] / knees[1][0] < 0.85


def test_a_handover_needs_a_full_pool_and_is_reversed_only_if_soon(benchmark_part):
    handovers = benchmark_part("measures").handovers
    gpus = np.repeat([[8, 4], [8, 8], [12, 4], [8, 8], [12, 4], [4, 4], [4, 8]], [5, 5, 5, 200, 5, 5, 5], axis=0)
    assert handovers(gpus, 16, 15) == {"handovers": 3, "handoversReversed": 1}
    assert handovers(gpus, 20, 15) == {"handovers": 0, "handoversReversed": 0}


def test_gpu_hours_at_equal_attainment_come_from_the_best_runs_and_are_never_extrapolated(benchmark_part):
    gpu_hours_at = benchmark_part("measures").gpu_hours_at
    pairs = (0.1, 100), (0.02, 400), (0.001, 200)
    runs = [{"violationShare": share, "gpuHours": hours} for share, hours in pairs]
    assert [gpu_hours_at(share, runs) for share in (0.5, 0.01, 0.0001)] == [100, 150, None]
