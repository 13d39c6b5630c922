"""Model servers in one pool of GPUs: each policy's cost, and its GPU-hours at equal attainment.

keda-tuned is run again with all of its thresholds scaled, which shows the GPU-hours that it needs to miss objectives
no more often than each other policy does. With --price-factor the others are also run as if GPUs were dearer, which
shows what they need to miss no more often than keda-tuned does.
"""

import hashlib
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from apportion.terminal import show, table
from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.registry import build_policy, check_policy
from apportion_loadgen.simulator.policies.server_keda import ServerKeda
from apportion_loadgen.simulator.policies.server_rules import ServerRules
from apportion_loadgen.simulator.policies.server_tuning import scaled_threshold, tuned_rules
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.errors import InputError
from llm_parts.measures import gpu_hours_at, handovers
from llm_parts.worlds import non_linear
from scenario_runs import for_each_scenario, scenario_parser

REFERENCE = "keda-tuned"
THRESHOLD_FACTORS = (0.5, 0.63, 0.8, 0.9, 1.12, 1.3, 1.6)


def measured(scenario: Scenario, policy: SimulatedPolicy, seed: int) -> dict[str, Any]:
    score = simulate(scenario, policy.conditions, policy, seed=seed)
    return {
        **handovers(score.gpus, scenario.millicores, scenario.pool.interval_seconds),
        **score.described([app.key for app in scenario.apps], policy.settings),
    }


def run_policy(scenario: Scenario, name: str, seed: int) -> dict[str, Any]:
    return measured(scenario, build_policy(name, scenario, build_conditions(scenario, seed)), seed)


def tune_rival(scenario: Scenario, seed: int) -> list[list]:
    return [
        part.tolist() for part in tuned_rules(scenario.apps, build_conditions(scenario, seed), scenario.train_ticks)
    ]


def run_rival(scenario: Scenario, tuned: list[list], factor: float, seed: int) -> dict[str, Any]:
    rules = ServerRules(*map(np.array, tuned))
    for index in range(len(scenario.apps)):
        rules = scaled_threshold(index, factor, rules)
    return measured(scenario, ServerKeda(scenario.apps, build_conditions(scenario, seed), rules), seed)


def run_scenario(
    path: Path, names: list[str], seed: int, bent: bool, price_factors: list[float], folder: Path | None
) -> dict[str, Any]:
    scenario = read_scenario(path)
    if not scenario.has_engines:
        raise InputError(f"{path} has no model servers. Give its workloads an engine.")
    for name in names:
        check_policy(name, scenario)
    scenario, digest = non_linear(scenario) if bent else scenario, hashlib.sha256(path.read_bytes()).hexdigest()[:12]

    def kept(name: str, find: Callable[[], Any]) -> Any:
        file = folder and folder / f"{path.stem}-{digest}-{'non-linear' if bent else 'linear'}-{seed}-{name}.json"
        if file and file.exists():
            return json.loads(file.read_text())
        found = find()
        if file:
            file.write_text(json.dumps(found))
        return found

    tuned, results = kept("rules", partial(tune_rival, scenario, seed)), {}
    for name in names:
        run = (
            partial(run_rival, scenario, tuned, 1, seed)
            if name == REFERENCE
            else partial(run_policy, scenario, name, seed)
        )
        results[name] = kept(name, run) if name in (REFERENCE, "oracle") else run()
        figures = f"cost {results[name]['cost']:.0f}, violations {results[name]['violationShare']:.2%}"
        print(f"{path.stem}, {name}: {figures}", file=sys.stderr, flush=True)

    rival = results[REFERENCE]
    swept = [kept(f"thresholds-{f}", partial(run_rival, scenario, tuned, f, seed)) for f in THRESHOLD_FACTORS]
    for name, own in results.items():
        repriced = [run_policy(scenario.repriced(factor), name, seed) for factor in price_factors if name != REFERENCE]
        others = swept if name == REFERENCE else repriced
        own["frontier"] = [{key: run[key] for key in ("gpuHours", "violationShare")} for run in (own, *others)]
        own["costRatio"] = round(own["cost"] / rival["cost"], 4)
        own["rivalGpuHoursAtOwnAttainment"] = gpu_hours_at(own["violationShare"], rival["frontier"])
        own["gpuHoursAtRivalAttainment"] = gpu_hours_at(rival["violationShare"], own["frontier"])
    return {"poolGpus": scenario.millicores, "policies": results}


def show_table(scenarios: dict[str, Any], means: dict[str, float]) -> None:
    def share(part: float | None, whole: float | None) -> str:
        return f"{part / whole:.3f}" if part and whole else "-"

    headings = ">Cost", ">Ratio", ">GPU-h", ">Attained", ">At own", ">At rival's", ">Handovers"
    rows = table("Scenario", "Policy", *headings)
    for scenario, found in scenarios.items():
        for name, own in found["policies"].items():
            rows.add_row(
                scenario,
                name,
                f"{own['cost']:.0f}",
                f"{own['costRatio']:.3f}",
                f"{own['gpuHours']:.0f}",
                f"{1 - own['violationShare']:.2%}",
                share(own["gpuHours"], own["rivalGpuHoursAtOwnAttainment"]),
                share(own["gpuHoursAtRivalAttainment"], found["policies"][REFERENCE]["gpuHoursAtRivalAttainment"]),
                f"{own['handovers']} ({own['handoversReversed']})",
            )
    for name, ratio in means.items():
        rows.add_row("Mean", name, "", f"{ratio:.3f}")
    show(
        rows,
        f"At own, At rival's: GPU-hours as a share of {REFERENCE}'s at that attainment, if both reach it.",
        "In brackets: the handovers that went back within half an hour.",
    )


def main() -> None:
    parser = scenario_parser(__doc__)
    parser.add_argument(
        "--policy", action="append", help="beside keda-tuned; the default is queueing, hybrid and oracle"
    )
    parser.add_argument("--non-linear", action="store_true", help="with attention that grows, and padded batches")
    parser.add_argument("--price-factor", type=float, action="append", default=[], help="such as 4; it can be repeated")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the rivals' results; empty it when they change")
    options = parser.parse_args()
    if min(options.price_factor, default=1) <= 0:
        parser.error("--price-factor must be above 0")
    names = list(dict.fromkeys([REFERENCE, *(options.policy or ("queueing", "hybrid", "oracle"))]))
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    measure = partial(
        run_scenario,
        names=names,
        seed=options.seed,
        bent=options.non_linear,
        price_factors=options.price_factor,
        folder=options.cache,
    )
    scenarios = for_each_scenario(parser, options, measure)
    means = {
        name: round(mean(found["policies"][name]["costRatio"] for found in scenarios.values()), 4) for name in names
    }
    if options.json:
        print(json.dumps({"scenarios": scenarios, "meanCostRatio": means}, indent=2))
    else:
        show_table(scenarios, means)


if __name__ == "__main__":
    main()
