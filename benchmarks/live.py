"""Race Apportion against the real HPA controller, on real pods on the local cluster, and check the simulator."""

import argparse
import json
import sys
from pathlib import Path
from statistics import mean

import numpy as np

from apportion.terminal import show, table
from apportion_loadgen.simulator.policies.hpa import Hpa
from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.load import read_load
from apportion_models.errors import InputError
from live_race.case import Case, case_of_day
from live_race.race import run_race

TRACES = ("twitter_stream_2021.csv", "worldcup98_groups.csv")
SIMULATED_SEEDS = 10
# Beyond this the machine, not the pods, is being measured, and the race is run again.
MAX_GENERATOR_LAG_SECONDS = 0.1
ATTEMPTS = 3
Summary = dict[str, float]


def averaged(summaries: list[Summary]) -> Summary:
    return {key: round(mean(summary[key] for summary in summaries), 5) for key in summaries[0]}


def predicted(case: Case, target: float | None) -> Summary:
    scenario, summaries = case.scenario(), []
    for seed in range(SIMULATED_SEEDS):
        conditions = build_conditions(scenario, seed)
        policy = (
            Hpa(conditions, np.full(len(case.loads), target)) if target else SimulatedOperator(scenario, conditions)
        )
        summaries.append(simulate(scenario, conditions, policy, "request", seed).summary())
    return averaged(summaries)


def measure(options: argparse.Namespace) -> dict[str, object]:
    traces = [read_load(options.traces / name, None) for name in TRACES]
    targets = {"apportion": None} | {f"hpa-{percent}": percent / 100 for percent in options.target or (55, 62, 70)}
    repeats = []
    for day in range(options.first_day - 1, options.first_day - 1 + options.repeats):
        case = case_of_day(traces, day, options.seconds)
        for discarded in range(ATTEMPTS + 1):
            if discarded == ATTEMPTS:
                raise InputError("The load generator keeps falling behind. Free the machine, or race fewer targets.")
            race = run_race(case, targets, seed=day)
            live = {name: outcome.summary() for name, outcome in race.outcomes.items()}
            print(f"Day {day + 1}: {live}, lag {race.generator_lag_seconds:.3f} s", file=sys.stderr, flush=True)
            if race.generator_lag_seconds <= MAX_GENERATOR_LAG_SECONDS:
                break
        simulated = {name: predicted(case, target) for name, target in targets.items()}
        lag = {"p99GeneratorLagSeconds": round(race.generator_lag_seconds, 4), "discardedRuns": discarded}
        repeats.append({"day": day + 1, "live": live, "simulated": simulated, **lag})

    policies = {}
    for name in targets:
        live, simulated = (averaged([repeat[source][name] for repeat in repeats]) for source in ("live", "simulated"))
        errors = {f"{key}Error": round(simulated[key] / live[key] - 1, 4) for key in ("replicaHours", "cost")}
        policies[name] = live | {"simulated": simulated} | errors
    best = min((name for name in targets if targets[name]), key=lambda name: policies[name]["cost"])
    ratio = round(policies["apportion"]["cost"] / policies[best]["cost"], 4)
    return {"policies": policies, "bestHpa": best, "costRatio": ratio, "repeats": repeats}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, required=True, help=f"a folder that holds {' and '.join(TRACES)}")
    parser.add_argument("--target", type=int, action="append", help="an HPA's CPU target in percent; repeat it")
    parser.add_argument("--repeats", type=int, default=3, help="each takes the next day's peaks, and a new cluster")
    parser.add_argument("--first-day", type=int, default=8)
    parser.add_argument("--seconds", type=int, default=192, help="scored in each repeat")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    try:
        result = measure(options)
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    if options.json:
        print(json.dumps(result, indent=2))
        return
    rows = table("Policy", ">Cost", ">Replica-hours", ">Violations", ">Simulated replica-hours", ">Simulated cost")
    for name, found in result["policies"].items():
        figures = "{cost:.4f} {replicaHours:.3f} {violationShare:.1%} {replicaHoursError:+.1%} {costError:+.1%}"
        rows.add_row(name, *figures.format(**found).split())
    show(rows, f"Apportion costs {result['costRatio']:.2f} of the best HPA, {result['bestHpa']}.")


if __name__ == "__main__":
    main()
