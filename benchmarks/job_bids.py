"""Recorded Jobs beside simulated web apps in one pool: what do bids save over fixed priorities?

The recordings are not in this repository. nasa_ipsc_1993.csv is by B. Nitzberg of NASA Ames, from D. Feitelson's
Parallel Workloads Archive. alibaba_gpu_pods_2023.csv is Alibaba's cluster-trace-gpu-v2023 (Weng et al., ATC 2023).
"""

import argparse
import copy
import json
from dataclasses import replace
from pathlib import Path

from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.errors import InputError
from job_bids_parts.recorded import Stretch, read_stretch
from job_bids_parts.rules import RULES
from job_bids_parts.world import DeciderWithJobs

# The apps run alone for this long, and learn.
WARM_UP_SECONDS = 6 * 3600.0


def warmed_up(path: Path, stretch: Stretch, seconds: float, added_share: float, seed: int) -> Run:
    """The pool is the scenario's, and `added_share` of the cores that the Jobs use on average."""
    scenario = read_scenario(path)
    job_millicores = sum(job.millicores * job.run_seconds for job in stretch.jobs) / seconds
    capacity = {"cpu": scenario.millicores + 1000 * round(added_share * job_millicores / 1000)}
    scenario = replace(
        scenario,
        spec=scenario.spec.model_copy(update={"train_seconds": WARM_UP_SECONDS, "test_seconds": seconds}),
        pool=scenario.pool.model_copy(update={"capacity": capacity}),
    )
    conditions = build_conditions(scenario, seed)
    return Run(scenario, conditions, SimulatedOperator(scenario, conditions), seed=seed).until(scenario.train_ticks)


def measure(start: Run, stretch: Stretch, new_rule) -> dict[str, float]:
    run = copy.deepcopy(start)
    decider = run.policy.decider
    run.policy.decider = with_jobs = DeciderWithJobs(decider, stretch, new_rule(decider.timing))
    score = run.finish()
    replicas = float((score.pods * run.conditions.apps.price_per_hour).sum() * score.interval_hours)
    jobs = with_jobs.lateness(run.scenario.ticks * run.conditions.interval_seconds)
    latency = float(score.costs.sum()) - replicas
    figures = {"total": latency + jobs["lateness"], "latency": latency, **jobs, "replicas": replicas}
    return {name: round(value, 3) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", type=Path, required=True, help="the web apps")
    parser.add_argument("--recording", type=Path, required=True, help="the Jobs")
    parser.add_argument("--first-day", type=int, required=True, help="of the recording")
    parser.add_argument("--hours", type=float, default=48)
    parser.add_argument("--added-share", type=float, default=1, help="of the Jobs' mean cores, added to the pool")
    forms = [form for own in RULES.values() for form in own]
    parser.add_argument("--form", choices=forms, nargs="+", default=forms, help="of the policies; the default is all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seconds = options.hours * 3600
    try:
        stretch = read_stretch(options.recording, options.first_day, WARM_UP_SECONDS, seconds, options.seed)
        start = warmed_up(options.scenario, stretch, seconds, options.added_share, options.seed)
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    case = {"jobs": len(stretch.jobs), "cores": start.scenario.millicores // 1000}
    for policy, own in RULES.items():
        for form in filter(options.form.__contains__, own):
            print(
                json.dumps({"policy": policy, "form": form, **case, **measure(start, stretch, own[form])}), flush=True
            )


if __name__ == "__main__":
    main()
