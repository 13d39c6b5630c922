"""Every policy on a set of scenarios: cost against the tuned rivals, changes of count, and the time of each run.

For hybrid it also gives an ablation, and the replica-hours saved at the share of violations of keda-tuned.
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
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.training.trainer import Options
from scenario_runs import (
    branch,
    for_each_scenario,
    logged,
    network_count,
    scenario_parser,
    train,
    untrained,
    without_networks,
)

REFERENCES = ("keda-tuned", "hpa-tuned")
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
        if name == "queueing" and "hybrid" in names:
            continue  # The two are the same until training, so they share that part of the run.
        if name == "hybrid":
            found = hybrids(scenario, seed, results["keda-tuned"] if extras else None)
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
    shared_seconds = time.process_time() - started

    def finished(run: Run) -> tuple[dict[str, Any], Run]:
        """And the run as it stood after training."""
        started = time.process_time()
        trained = branch(train(run))
        return run.finish().summary() | {
            "cpuSeconds": round(shared_seconds + time.process_time() - started, 1)
        }, trained

    whole, trained = finished(run := branch(before))
    models = {name: sum(flags) for name, flags in run.policy.settings.items()} | {"networks": network_count(trained)}
    results = {
        "queueing": finished(untrained(before))[0],
        "hybrid": whole | models,
        "hybrid-no-network": without_networks(trained).finish().summary() if models["networks"] else whole,
    }
    if reference is not None:
        results["hybrid"][SAVED] = saved_at_equal_violations(trained, whole, reference)
        before.policy.options = Options(forecast=False)
        results["hybrid-no-forecast"] = before.finish().summary()
    return results


def saved_at_equal_violations(trained: Run, own: dict[str, float], reference: dict[str, float]) -> float | None:
    """Between the two runs that lie either side. None if no price reaches the rival's violations.

    The rival is not moved to hybrid's violations instead, since in a short pool no target gets it there.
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
    parser.add_argument(
        "--quick", action="store_true", help="leave out hybrid's frontier, and its run with no forecast"
    )
    options = parser.parse_args()
    asked = list(dict.fromkeys([*REFERENCES, *(options.policy or simulator_entries())]))
    scenarios = for_each_scenario(
        parser, options, partial(run_scenario, names=asked, seed=options.seed, extras=not options.quick)
    )
    names = list(next(iter(scenarios.values())))

    def ratios(name: str, reference: str, figure: str = "cost") -> list[float]:
        return [results[name][figure] / max(results[reference][figure], 1e-9) for results in scenarios.values()]

    means = {reference: {name: round(mean(ratios(name, reference)), 4) for name in names} for reference in REFERENCES}
    slowest = {name: max(results[name]["cpuSeconds"] for results in scenarios.values()) for name in asked}
    if options.json:
        print(json.dumps({"scenarios": scenarios, "meanCostRatio": means, "slowestCpuSeconds": slowest}, indent=2))
        return
    columns = [f">{name}" for name in scenarios]
    rows = table("Cost / keda-tuned", *columns, ">Mean", ">Of hpa-tuned", ">Slowest run")
    for name in names:
        figures = [*ratios(name, "keda-tuned"), *(means[reference][name] for reference in REFERENCES)]
        rows.add_row(name, *(f"{figure:.3f}" for figure in figures), f"{slowest[name]:.0f} s" if name in asked else "")
    if "hybrid" in names and not options.quick:
        saved = [results["hybrid"][SAVED] for results in scenarios.values()]
        rows.add_row("hybrid's replica-hours saved", *("-" if share is None else f"{share:.1%}" for share in saved))
    changes = table("Changes / hpa-tuned", *columns)
    for name in names:
        changes.add_row(name, *(f"{ratio:.2f}" for ratio in ratios(name, "hpa-tuned", "scaleChanges")))
    show(rows, changes)


if __name__ == "__main__":
    main()
