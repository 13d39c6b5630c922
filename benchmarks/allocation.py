"""Every policy on a folder of scenarios: cost against the tuned HPA, and the time that each run takes."""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

from apportion.terminal import show, table
from apportion_loadgen.simulator.run import POLICIES, simulate
from apportion_loadgen.simulator.scenario import read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.errors import InputError

REFERENCES = ("hpa-tuned", "hpa-quota")


def run_scenario(path: Path, names: list[str], seed: int) -> dict[str, Any]:
    started = time.process_time()
    scenario = read_scenario(path)
    conditions = build_conditions(scenario, seed)
    setup_seconds, results = time.process_time() - started, {}
    for name in names:
        started = time.process_time()
        outcome = simulate(scenario, conditions, POLICIES[name].build(scenario, conditions), seed=seed)
        # As if it ran alone: reading the traces and tuning are included.
        results[name] = outcome.summary() | {"cpuSeconds": round(setup_seconds + time.process_time() - started, 1)}
        print(path.stem, name, results[name], file=sys.stderr, flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=Path, required=True, help="a folder of scenario files, or one file")
    parser.add_argument("--policy", action="append", choices=POLICIES, help="the default is all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    paths = sorted(options.scenarios.glob("*.yaml")) if options.scenarios.is_dir() else [options.scenarios]
    if not paths:
        parser.error(f"{options.scenarios} holds no .yaml file")
    names = list(dict.fromkeys([*REFERENCES, *(options.policy or POLICIES)]))
    try:
        scenarios = {path.stem: run_scenario(path, names, options.seed) for path in paths}
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")

    def ratios(name: str, reference: str) -> list[float]:
        return [results[name]["cost"] / results[reference]["cost"] for results in scenarios.values()]

    means = {reference: {name: round(mean(ratios(name, reference)), 4) for name in names} for reference in REFERENCES}
    slowest = {name: max(results[name]["cpuSeconds"] for results in scenarios.values()) for name in names}
    if options.json:
        print(json.dumps({"scenarios": scenarios, "meanCostRatio": means, "slowestCpuSeconds": slowest}, indent=2))
        return
    rows = table("Cost / hpa-tuned", *(f">{name}" for name in scenarios), ">Mean", ">Of hpa-quota", ">Slowest run")
    for name in names:
        figures = [*ratios(name, "hpa-tuned"), *(means[reference][name] for reference in REFERENCES)]
        rows.add_row(name, *(f"{figure:.3f}" for figure in figures), f"{slowest[name]:.0f} s")
    show(rows)


if __name__ == "__main__":
    main()
