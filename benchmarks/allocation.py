"""Every policy on a set of scenarios: cost against the tuned HPA, and the time that each run takes.

For hybrid it also gives an ablation, and the replica-hours saved at the tuned HPA's share of violations.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from apportion.terminal import show, table
from apportion_loadgen.simulator.policies.registry import build_policy, check_policy, simulator_entries
from apportion_loadgen.simulator.run import Run, simulate
from apportion_loadgen.simulator.scenario import Scenario, read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.training.trainer import Options
from scenario_runs import branch, for_each_scenario, logged, scenario_parser

REFERENCES = ("hpa-tuned", "hpa-quota")
ABLATIONS = {"hybrid-no-forecast": Options(forecast=False), "hybrid-no-rollouts": Options(rollouts=False)}
# Hybrid is moved along its frontier by changing the pool's price by this factor, at most this many times.
PRICE_STEP, PRICE_STEPS = 4, 3
SAVED = "replicaHoursSavedAtEqualViolations"


def run_scenario(path: Path, names: list[str], seed: int, extras: bool) -> dict[str, Any]:
    started = time.process_time()
    scenario = read_scenario(path)
    conditions = build_conditions(scenario, seed)
    setup_seconds, results = time.process_time() - started, {}
    for name in names:
        check_policy(name, scenario)
    for name in names:
        started = time.process_time()
        if name == "hybrid":
            found = hybrids(scenario, seed, results["hpa-tuned"] if extras else None)
        else:
            outcome = simulate(scenario, conditions, build_policy(name, scenario, conditions), seed=seed)
            # As if it ran alone: reading the traces and tuning are included.
            found = {name: outcome.summary() | {"cpuSeconds": round(setup_seconds + time.process_time() - started, 1)}}
        print(path.stem, json.dumps(found), file=sys.stderr, flush=True)
        results |= found
    return results


def hybrids(scenario: Scenario, seed: int, reference: dict[str, float] | None) -> dict[str, Any]:
    started = time.process_time()
    before = logged(scenario, seed)
    trained = branch(before).until(scenario.train_ticks)
    run = branch(trained)
    whole = run.finish().summary()
    extras = {name: sum(flags) for name, flags in run.policy.settings.items()}
    extras["cpuSeconds"] = round(time.process_time() - started, 1)
    if reference is None:
        return {"hybrid": whole | extras}
    results = {"hybrid": whole | extras | {SAVED: saved_at_equal_violations(trained, whole, reference)}}
    for name, options in ABLATIONS.items():
        run = branch(before)
        run.policy.options = options
        results[name] = run.finish().summary()
    return results


def saved_at_equal_violations(trained: Run, own: dict[str, float], reference: dict[str, float]) -> float | None:
    """Between the two runs that lie either side. None if no price reaches the HPA's violations.

    The HPA is not moved to hybrid's violations instead, since in a short pool no target gets it there.
    """
    goal = reference["violationShare"]
    fewer = own["violationShare"] < goal
    for step in range(1, PRICE_STEPS + 1):
        run = branch(trained)
        run.policy.pool = run.policy.pool.repriced(PRICE_STEP ** (step if fewer else -step))
        last, own = own, run.finish().summary()
        if (own["violationShare"] < goal) != fewer:
            shares, hours = np.array(
                sorted((point["violationShare"], point["replicaHours"]) for point in (last, own))
            ).T
            return round(1 - float(np.interp(goal, shares, hours)) / reference["replicaHours"], 4)
    return None


def main() -> None:
    parser = scenario_parser(__doc__)
    parser.add_argument("--policy", action="append", choices=simulator_entries(), help="the default is all")
    parser.add_argument("--quick", action="store_true", help="leave out the ablation and the frontier of hybrid")
    options = parser.parse_args()
    asked = list(dict.fromkeys([*REFERENCES, *(options.policy or simulator_entries())]))
    scenarios = for_each_scenario(
        parser, options, partial(run_scenario, names=asked, seed=options.seed, extras=not options.quick)
    )
    names = list(next(iter(scenarios.values())))

    def ratios(name: str, reference: str) -> list[float]:
        return [results[name]["cost"] / results[reference]["cost"] for results in scenarios.values()]

    means = {reference: {name: round(mean(ratios(name, reference)), 4) for name in names} for reference in REFERENCES}
    slowest = {name: max(results[name]["cpuSeconds"] for results in scenarios.values()) for name in asked}
    if options.json:
        print(json.dumps({"scenarios": scenarios, "meanCostRatio": means, "slowestCpuSeconds": slowest}, indent=2))
        return
    rows = table("Cost / hpa-tuned", *(f">{name}" for name in scenarios), ">Mean", ">Of hpa-quota", ">Slowest run")
    for name in names:
        figures = [*ratios(name, "hpa-tuned"), *(means[reference][name] for reference in REFERENCES)]
        rows.add_row(name, *(f"{figure:.3f}" for figure in figures), f"{slowest[name]:.0f} s" if name in asked else "")
    if "hybrid" in names and not options.quick:
        saved = [results["hybrid"][SAVED] for results in scenarios.values()]
        rows.add_row("hybrid's replica-hours saved", *("-" if share is None else f"{share:.1%}" for share in saved))
    show(rows)


if __name__ == "__main__":
    main()
