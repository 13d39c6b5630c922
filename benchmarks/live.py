"""Race Apportion, on queueing and with trained models, against the real HPA controller, and check the simulator."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

import numpy as np

from apportion.terminal import show, table
from apportion_loadgen.simulator.policies.hpa import Hpa
from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.load import read_load
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError
from live_race.case import COMPUTING, SLEEPING, Case, Json, case_of_day, days_before
from live_race.contenders import Contender
from live_race.race import Race, run_race
from live_race.tracks import local_track, real_track, say

TRACES = ("twitter_stream_2021.csv", "worldcup98_groups.csv")
QUEUEING, TRAINED = "apportion", "apportion-trained"
SIMULATED_SEEDS = 10
# Beyond any of these the machine, not the pods, is being measured. On the local cluster the race is run again.
MAX_GENERATOR_LAG_SECONDS = 0.1
MAX_BUSY_SHARE = 0.85
MAX_MISSED_LOOKS = 10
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


def models_for(case: Case, traces: Sequence[Trace], day: int, options: argparse.Namespace) -> dict[str, Json]:
    # The objective follows the raced load, so a model fits only the case that it was trained for.
    name = f"day-{day + 1}-after-{options.training_days}-{case.scored_seconds}s-{case.size.millicores}m.json"
    kept = options.models and options.models / name
    if kept and kept.exists():
        return json.loads(kept.read_text())
    from live_race.training import train  # Loading torch takes seconds.

    history = days_before(traces, day, options.training_days, case.size)
    say(f"Training on the {options.training_days} days before day {day + 1}.")
    models = train(case, history, seed=day)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(models))
    return models


def cases_by_day(options: argparse.Namespace) -> Iterator[tuple[int, Case, Contender]]:
    traces = [read_load(options.traces / name, None) for name in TRACES]
    for day in range(options.first_day - 1, options.first_day - 1 + options.repeats):
        case = case_of_day(traces, day, options.seconds, COMPUTING if options.kubeconfig else SLEEPING)
        models = models_for(case, traces, day, options)
        yield day, case, Contender(TRAINED, models=models, promotes_rejected=options.promote_rejected)


def distorted(race: Race, case: Case) -> bool:
    """Pods that sleep do not mind a busy machine."""
    machine = race.machine
    starved = machine["meanBusyShare"] > MAX_BUSY_SHARE or machine["missedLooks"] > MAX_MISSED_LOOKS
    return (starved and case.size is COMPUTING) or machine["p99GeneratorLagSeconds"] > MAX_GENERATOR_LAG_SECONDS


def race_on_day(day: int, case: Case, contenders: Sequence[Contender], kubeconfig: Path | None) -> tuple[Race, int]:
    """And how many runs were discarded. Real nodes serve for one run, which is returned even if it is distorted."""
    names = [contender.name for contender in contenders]
    for discarded in range(ATTEMPTS):
        with real_track(kubeconfig, names, case.size) if kubeconfig else local_track(names, case.size) as track:
            race = run_race(track, case, contenders, seed=day)
        say(f"Day {day + 1}: {race}")
        if kubeconfig or not distorted(race, case):
            return race, discarded
    raise InputError("The machine keeps falling behind. Free it, or race fewer targets.")


def measure(options: argparse.Namespace) -> Json:
    hpas = [Contender(f"hpa-{percent}", percent / 100) for percent in options.target or (55, 62, 70)]
    repeats = []
    for day, case, trained in cases_by_day(options):
        contenders = [Contender(QUEUEING), trained, *hpas]
        race, discarded = race_on_day(day, case, contenders, options.kubeconfig)
        # A model reads the time of day, which the simulator starts at midnight, so its race is not predicted.
        simulated = {c.name: predicted(case, c.cpu_target) for c in contenders if c is not trained}
        checks = race.machine | {"distorted": distorted(race, case), "discardedRuns": discarded}
        repeats.append({"day": day + 1, "live": race.summaries, "simulated": simulated, "models": race.models} | checks)

    policies = {}
    for name in repeats[0]["live"]:
        live = policies[name] = averaged([repeat["live"][name] for repeat in repeats])
        if name != TRAINED:
            simulated = averaged([repeat["simulated"][name] for repeat in repeats])
            errors = {f"{key}Error": round(simulated[key] / live[key] - 1, 4) for key in ("replicaHours", "cost")}
            policies[name] = live | {"simulated": simulated} | errors
    best = min((hpa.name for hpa in hpas), key=lambda name: policies[name]["cost"])
    queueing, trained = (round(policies[name]["cost"] / policies[best]["cost"], 4) for name in (QUEUEING, TRAINED))
    ratios = {"costRatio": queueing, "trainedCostRatio": trained}
    return {"policies": policies, "bestHpa": best, **ratios, "repeats": repeats}


def show_result(result: Json) -> None:
    columns = {
        "cost": ("Cost", ".4f"),
        "replicaHours": ("Replica-hours", ".3f"),
        "violationShare": ("Violations", ".1%"),
        "throttledShare": ("Throttled", ".1%"),
        "replicaHoursError": ("Simulated replica-hours", "+.1%"),
        "costError": ("Simulated cost", "+.1%"),
    }
    columns = {key: column for key, column in columns.items() if key in result["policies"][QUEUEING]}
    rows = table("Policy", *(f">{title}" for title, _ in columns.values()))
    for name, found in result["policies"].items():
        rows.add_row(name, *(format(found[key], form) if key in found else "" for key, (_, form) in columns.items()))
    lines = [
        f"Apportion costs {result['costRatio']:.2f} of the best HPA, {result['bestHpa']}, on queueing, "
        f"and {result['trainedCostRatio']:.2f} as {TRAINED}."
    ]
    for repeat in result["repeats"]:
        for app, model in repeat["models"].items():
            lines.append(
                f"Day {repeat['day']}: the model of {app} {'passed' if model['passedGate'] else 'did not pass'} "
                f"the gate{', was promoted by force' * model['forced']}, "
                f"and drove in {model['drivenTicks']} of {model['scoredTicks']} ticks."
            )
        lines.append(
            f"Day {repeat['day']}: the machine was {repeat['meanBusyShare']:.0%} busy, and 99% of requests left within "
            f"{repeat['p99GeneratorLagSeconds']:.3f} s.{' This run is distorted.' * repeat['distorted']}"
        )
    show(rows, *lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, required=True, help=f"a folder that holds {' and '.join(TRACES)}")
    parser.add_argument("--target", type=int, action="append", help="an HPA's CPU target in percent; repeat it")
    parser.add_argument("--repeats", type=int, help="each takes the next day's peaks, and a new cluster; 3 by default")
    parser.add_argument("--first-day", type=int, default=8)
    parser.add_argument("--seconds", type=int, default=192, help="scored in each repeat")
    parser.add_argument("--kubeconfig", type=Path, help="race once on this throwaway cluster, with pods that compute")
    parser.add_argument("--training-days", type=int, default=7, help="how many days before the raced one are logged")
    parser.add_argument("--models", type=Path, help="keep trained models in this folder, and use those that are there")
    parser.add_argument("--train-only", action="store_true", help="fill --models, and touch no cluster")
    parser.add_argument("--promote-rejected", action="store_true", help="overrule the gate; the result says so")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.kubeconfig and options.repeats not in (None, 1):
        parser.error("a cluster serves for one race, so --kubeconfig allows no repeats")
    options.repeats = options.repeats or (1 if options.kubeconfig else 3)
    try:
        if options.train_only:
            days = {day + 1: {a: c.verdict(a) for a in c.models} for day, _, c in cases_by_day(options)}
            print(json.dumps(days, indent=2))
        elif options.json:
            print(json.dumps(measure(options), indent=2))
        else:
            show_result(measure(options))
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
