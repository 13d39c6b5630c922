"""The zoo's benchmark, as its user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo.py"


def zoo(*arguments):
    command = [sys.executable, ZOO, "--train-hours", "0.5", "--test-hours", "0.5", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_an_app_that_is_written_out_costs_alone_what_it_did_among_others(tmp_path):
    report = json.loads(zoo("--seeds", "5,10,17,27", "--json"))
    (among_others,) = (app for app in report["apps"] if app["seed"] == 10)
    zoo("--show", "10", "--out", tmp_path)
    scenario = read_scenario(tmp_path / "app-10.yaml")
    conditions = build_conditions(scenario, 0)
    for name in ("hpa", "queueing"):
        alone = simulate(scenario, conditions, build_policy(name, scenario, conditions), "request").summary()
        assert alone.items() <= among_others[name].items()
