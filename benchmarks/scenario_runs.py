"""What the benchmarks on scenarios share: their options, and runs that branch where training begins."""

import argparse
import copy
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from apportion_loadgen.simulator.policies.learning import SimulatedHybrid
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.curves.learned.model import DelayAware
from apportion_models.errors import InputError


def scenario_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scenarios", type=Path, nargs="+", required=True, help="scenario files, or folders of them")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="how many scenarios to run at once")
    parser.add_argument("--json", action="store_true")
    return parser


def for_each_scenario(
    parser: argparse.ArgumentParser, options: argparse.Namespace, measure: Callable[[Path], Any]
) -> dict[str, Any]:
    paths = [
        path for given in options.scenarios for path in (sorted(given.glob("*.yaml")) if given.is_dir() else [given])
    ]
    if not paths:
        parser.error(f"{options.scenarios[0]} holds no .yaml file")
    try:
        with ProcessPoolExecutor(options.jobs) as pool:
            return dict(zip((path.stem for path in paths), pool.map(measure, paths), strict=True))
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")


def logged(scenario: Scenario, seed: int, policy: type[SimulatedHybrid] = SimulatedHybrid) -> Run:
    """Stopped at the last tick before the trainer runs."""
    if not scenario.train_ticks:
        raise InputError(f"The scenario {scenario.name} needs a training period. Set its spec.train.")
    conditions = build_conditions(scenario, seed)
    return Run(scenario, conditions, policy(scenario, conditions), seed=seed).until(scenario.train_ticks - 1)


def train(run: Run) -> Run:
    """The models are promoted and not yet served, so that branches of this run may still change them."""
    run.policy.train_once()
    return run


def branch(run: Run) -> Run:
    """Transitions never change, so the copy shares them."""
    return copy.deepcopy(run, {id(rows): list(rows) for rows in run.policy.log.values()})


def untrained(run: Run) -> Run:
    """A branch in which queueing carries on, since it has no log to train on."""
    run = branch(run)
    run.policy.log.clear()
    return run


def network_count(trained: Run) -> int:
    """How many of the promoted models hold a value network."""
    return sum(model.weights.advantage.answers() for _, model in trained.policy.promoted.values())


def without_networks(trained: Run) -> Run:
    """A branch in which the same models are served, without their value networks."""
    run, blank = branch(trained), DelayAware.blank().advantage
    for key, (entry, model) in run.policy.promoted.items():
        run.policy.promoted[key] = entry, replace(model, weights=model.weights._replace(advantage=blank))
    return run
