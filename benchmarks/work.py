"""Web apps and queue workers in one pool: each policy's cost, and the smallest pool that it needs.

That is the smallest pool in which it misses objectives no more often than keda-tuned does in the scenario's own.
Queues run message by message, and the rivals are tuned afresh for each size of pool.
"""

import hashlib
import json
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any

from apportion.terminal import show, table
from apportion_loadgen.simulator.policies.registry import build_policy, check_policy
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from scenario_runs import for_each_scenario, scenario_parser

REFERENCE = "keda-tuned"
RIVALS = (REFERENCE, "oracle")
# As shares of the scenario's pool: how closely the smallest is found, and the sizes between which it is sought.
RESOLUTION, SMALLEST, LARGEST = 0.02, 0.4, 1.6


def run_policy(scenario: Scenario, name: str, cores: int, seed: int) -> dict[str, Any]:
    scenario = replace(scenario, pool=scenario.pool.model_copy(update={"capacity": {"cpu": 1000 * cores}}))
    conditions = build_conditions(scenario, seed)
    policy = build_policy(name, scenario, conditions)
    outcome = simulate(scenario, conditions, policy, seed=seed)
    return outcome.described([app.key for app in scenario.apps], policy.settings)


def smallest_pool(is_enough: Callable[[int], bool], own_cores: int, least_cores: int) -> int | None:
    """By bisection, which takes it that a larger pool is no worse. None if even the largest is not enough."""
    if is_enough(own_cores):
        low, high = max(int(SMALLEST * own_cores), least_cores - 1), own_cores
    elif is_enough(high := math.ceil(LARGEST * own_cores)):
        low = own_cores
    else:
        return None
    while high - low > max(RESOLUTION * own_cores, 1):
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def run_scenario(path: Path, names: list[str], seed: int, pools: bool, folder: Path | None) -> dict[str, Any]:
    scenario, digest = read_scenario(path), hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    for name in names:
        check_policy(name, scenario)

    @cache
    def result(name: str, cores: int) -> dict[str, Any]:
        kept = folder / f"{path.stem}-{digest}-{seed}-{name}-{cores}.json" if folder and name in RIVALS else None
        found = json.loads(kept.read_text()) if kept and kept.exists() else run_policy(scenario, name, cores, seed)
        if kept and not kept.exists():
            kept.write_text(json.dumps(found))
        figures = f"cost {found['cost']:.2f}, violations {found['violationShare']:.3%}"
        print(f"{path.stem}, {name}, {cores} cores: {figures}", file=sys.stderr, flush=True)
        return found

    own = scenario.millicores // 1000
    results = {name: dict(result(name, own)) for name in names}
    least = math.ceil(sum(app.spec.min_replicas * app.workload.pod.millicores for app in scenario.apps) / 1000)

    def is_enough(name: str, cores: int) -> bool:
        return result(name, cores)["violationShare"] <= results[REFERENCE]["violationShare"]

    for name in names if pools else ():
        results[name]["smallestPoolCores"] = smallest_pool(partial(is_enough, name), own, least)
    return {"poolCores": own, "policies": results}


def main() -> None:
    parser = scenario_parser(__doc__)
    parser.add_argument("--policy", action="append", help="beside keda-tuned; the default is queueing and oracle")
    parser.add_argument("--pools", action="store_true", help="also find the smallest pools, with five more runs each")
    parser.add_argument(
        "--cache", type=Path, help="a folder that keeps the rivals' results; empty it when they or the world change"
    )
    options = parser.parse_args()
    names = list(dict.fromkeys([REFERENCE, *(options.policy or ("queueing", "oracle"))]))
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    measure = partial(run_scenario, names=names, seed=options.seed, pools=options.pools, folder=options.cache)
    scenarios = for_each_scenario(parser, options, measure)

    def ratio(found: dict[str, Any], name: str) -> float:
        return found["policies"][name]["cost"] / max(found["policies"][REFERENCE]["cost"], 1e-9)

    means = {name: round(mean(ratio(found, name) for found in scenarios.values()), 4) for name in names}
    if options.json:
        print(json.dumps({"scenarios": scenarios, "meanCostRatio": means}, indent=2))
        return
    rows = table("Scenario", "Policy", ">Cost", f">Of {REFERENCE}", ">Violations", *[">Smallest pool"] * options.pools)
    for scenario, found in scenarios.items():
        for name, own in found["policies"].items():
            pool = [f"{own['smallestPoolCores'] or '-'} of {found['poolCores']}"] if options.pools else []
            figures = f"{own['cost']:.2f}", f"{ratio(found, name):.3f}", f"{own['violationShare']:.2%}"
            rows.add_row(scenario, name, *figures, *pool)
    for name, share in means.items():
        rows.add_row("Mean", name, "", f"{share:.3f}")
    show(rows)


if __name__ == "__main__":
    main()
