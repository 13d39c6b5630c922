import importlib
import json
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from apportion_models.curves.queueing.classic import closed_latency_seconds
from apportion_models.errors import InputError
from apportion_models.training.sarsa import forward, train_sarsa

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
COUNTS = np.arange(1.0, 6)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def random_log(rows=2000):
    """Demand and counts are drawn afresh each interval, and the reward is 10 a replica less a tenth of demand."""
    random = np.random.default_rng(0)
    demand, action = random.uniform(0, 400, rows), random.integers(1, 6, rows)
    return {
        "demand": demand,
        "previous": np.roll(action, 1),
        "action": action,
        "reward": 10 * action - demand / 10 + random.normal(0, 3, rows),
        "continues": np.ones(rows, dtype=bool),
    }


@pytest.fixture(scope="module")
def network():
    return train_sarsa(**random_log(), seed=0)


def test_numpy_inference_equals_torchs_output(network):
    weights = [network.hidden_weights, network.hidden_bias, network.output_weights, np.array(network.output_bias)]
    inputs = (np.array([[250, 2, count] for count in COUNTS]) - network.input_mean) / network.input_scale
    output = forward([torch.from_numpy(array) for array in weights], torch.from_numpy(inputs)).numpy()
    assert network.values(250, 2, COUNTS) == pytest.approx(network.value_mean + network.value_scale * output, abs=1e-9)


@pytest.mark.parametrize("optimizer", ["adam", "backprop"])
def test_a_known_value_function_is_learned(optimizer):
    network = train_sarsa(**random_log(), seed=0, optimizer=optimizer)
    # Every later interval is worth 10 on average, and their discounts add up to 1.
    for demand in (100, 300):
        assert network.values(demand, 3, COUNTS) == pytest.approx(10 * COUNTS - demand / 10 + 10, abs=4)


def test_no_value_crosses_the_end_of_an_episode():
    # Episodes of two rows alternate between a state that earns 0 for ever and one that earns 10 for ever.
    rich = np.tile([0, 0, 1, 1], 100)
    ones = np.ones(len(rich))
    network = train_sarsa(rich, ones, ones, 10 * rich, np.tile([True, False], 200), seed=0)
    # Joined up they would be worth about 4 and 16. Ended, rather than cut short, about 0 and 10.
    assert [network.values(demand, 1, np.ones(1))[0] for demand in (0, 1)] == pytest.approx([0, 20], abs=0.5)


def test_the_seed_fixes_the_network(network):
    again, other = (train_sarsa(**random_log(), seed=seed) for seed in (0, 1))
    assert np.array_equal(again.hidden_weights, network.hidden_weights)
    assert not np.array_equal(other.hidden_weights, network.hidden_weights)


def test_no_count_is_worth_more_than_the_best_logged_reward_for_ever(network):
    ceiling, unseen = 2 * random_log()["reward"].max(), np.array([50.0])
    steep = replace(network, value_scale=10 * network.value_scale)
    assert replace(steep, value_ceiling=math.inf).values(0, 3, unseen) > ceiling
    assert steep.values(0, 3, unseen) == pytest.approx([ceiling])


def test_absurd_demand_gives_finite_values(network):
    assert np.isfinite(network.values(1e15, 3, COUNTS)).all()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (random_log(0), "has 0 intervals"),
        (random_log(50), "has 49 intervals"),
        (random_log() | {"continues": np.zeros(2000, dtype=bool)}, "has 0 intervals"),
        (random_log() | {"reward": np.zeros(7)}, "one entry per interval"),
        (random_log() | {"demand": np.full(2000, np.nan)}, "missing or infinite"),
    ],
)
def test_a_log_that_cannot_be_learned_from_is_refused(log, message):
    with pytest.raises(InputError, match=message):
        train_sarsa(**log, seed=0)


@pytest.fixture
def world(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("paper_setting.world")


def steady_readings(world, loop, level):
    one_each = np.ones(2, dtype=np.int64)
    running = world.World(world.Cell(loop, 0), one_each, np.random.default_rng(0))
    return [running.step(one_each, np.full((2, 5), float(level))) for _ in range(2000)]


def mean_latency_seconds(readings):
    return np.average([r.mean_latency_seconds for r in readings], weights=[r.requests_per_second for r in readings])


def test_an_open_server_follows_pollaczek_and_khinchine(world):
    shares, means = np.array([0.9975, 0.0025]), np.array([0.0083, 0.1])
    expected = shares @ means + 60 * (shares @ means**2) / (1 - 60 * (shares @ means))
    assert mean_latency_seconds(steady_readings(world, "open", 60)) == pytest.approx(expected, rel=0.03)


def test_a_closed_server_follows_mean_value_analysis(world):
    # Near saturation, where the rare long requests that the formula leaves out matter least.
    expected = closed_latency_seconds(np.array([30.0]), 1 / (0.9975 * 0.0083 + 0.0025 * 0.1), 0.17)[0]
    assert mean_latency_seconds(steady_readings(world, "closed", 30)) == pytest.approx(expected, rel=0.03)


def test_a_switched_server_is_of_no_use_until_the_delay_has_passed(world):
    running = world.World(world.Cell("open", 4.5), np.array([1, 4]), np.random.default_rng(0))
    reading = running.step(np.array([4, 4]), np.full((2, 5), 200.0))
    assert reading.serving_servers == pytest.approx([1.3, 4])
    assert reading.mean_latency_seconds[0] > 0.5 > 0.05 > reading.mean_latency_seconds[1]


@pytest.mark.slow
def test_the_benchmark_prints_its_four_cells_as_json_and_draws_the_plot(tmp_path):
    tiny = ["--main-only", "--seeds", "7", "--train-intervals", "150", "--test-intervals", "30"]
    command = [sys.executable, BENCHMARKS / "paper.py", "--json", "--plot", tmp_path / "plot.svg", *tiny]
    cells = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["cells"]
    assert [(c["loop"], c["delaySeconds"]) for c in cells] == [
        ("open", 0),
        ("open", 4.5),
        ("closed", 0),
        ("closed", 4.5),
    ]
    assert all(math.isfinite(cell[key]) for cell in cells for key in ("initialUtility", "learnedUtility"))
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall(".//{*}polyline")) == 6
