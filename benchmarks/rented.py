"""`queueing` against a tuned HPA in pools that own part of their capacity, and rent the rest from a node autoscaler."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from apportion.terminal import show, table
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario, read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.load import read_load
from scenario_runs import for_each_scenario, scenario_parser

POLICIES = ("queueing", "hpa-tuned")
OWNED_SHARE = 0.6
RENT_FACTOR = 2
NODE_STARTUP = "3m"


def renting(path: Path) -> Scenario:
    """The scenario's first two days: one to tune the HPA on, and one to score."""
    cores = read_scenario(path).millicores // 1000
    documents = list(yaml.safe_load_all(path.read_text()))
    scenario, pool = (next(d["spec"] for d in documents if d["kind"] == kind) for kind in ("Scenario", "CapacityPool"))
    scenario |= {"train": "24h", "test": "24h"}
    rent = {"cpu": RENT_FACTOR * pool["pricePerHour"]["cpu"]}
    pool["capacity"] = {"cpu": round(OWNED_SHARE * cores)}
    pool["burst"] = [{"capacity": {"cpu": cores}, "pricePerHour": rent, "startupTime": NODE_STARTUP}]
    return build_scenario(documents, lambda trace: read_load(path.parent / trace.file, trace.column))


def run_scenario(path: Path, seed: int) -> dict[str, Any]:
    scenario = renting(path)
    conditions = build_conditions(scenario, seed)
    return {
        name: simulate(scenario, conditions, build_policy(name, scenario, conditions), seed=seed).summary()
        for name in POLICIES
    }


def main() -> None:
    parser = scenario_parser(__doc__)
    options = parser.parse_args()
    scenarios = for_each_scenario(parser, options, partial(run_scenario, seed=options.seed))
    if options.json:
        print(json.dumps({"scenarios": scenarios}, indent=2))
        return
    rows = table("Cost (cores added)", *(f">{name}" for name in scenarios))
    for name in POLICIES:
        rows.add_row(name, *("{cost:.1f} ({coresAdded:.0f})".format(**own[name]) for own in scenarios.values()))
    show(rows)


if __name__ == "__main__":
    main()
