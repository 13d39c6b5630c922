"""Run `queueing` and the default HPA on a seeded family of apps that are unlike the queueing model, and list the worst.

Seeds below 2000 are for tuning. Judge on the others.
"""

import argparse
import json
import math
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.errors import InputError
from zoo_parts.family import MOST_HOURS, TEST_HOURS, TRAIN_HOURS, ZooApp, documents, draw_app, scenario_of

POLICY, RIVAL, CLOSE = "queueing", "hpa", 1.1
# More apps in a scenario share the cost of a tick, and take more memory.
MOST_APPS_TOGETHER = 100


def new_run(apps: Sequence[ZooApp], policy: str, hours: tuple[float, float] = (TRAIN_HOURS, TEST_HOURS)) -> Run:
    """Not yet started. Its apps are in the order of their names."""
    scenario = scenario_of(apps, *hours)
    conditions = build_conditions(scenario, 0)
    return Run(scenario, conditions, build_policy(policy, scenario, conditions), "request")


def rows_of(seed: int, policy: str = POLICY) -> np.ndarray:
    """One app's [tick, column], training included. `world/record.py` names the columns."""
    run = new_run([draw_app(seed)], policy)
    return run.until(run.scenario.ticks).rows[:, 0]


def measure(seeds: Sequence[int], hours: tuple[float, float] = (TRAIN_HOURS, TEST_HOURS)) -> list[dict[str, Any]]:
    apps = {seed: draw_app(seed) for seed in seeds}
    results = {app.name: {"seed": seed, "traits": app.traits, **app.figures} for seed, app in apps.items()}
    for policy in (RIVAL, POLICY):
        run = new_run(list(apps.values()), policy, hours)
        score = run.finish()
        for index, app in enumerate(run.scenario.apps):
            replicas = {"meanReplicas": round(float(score.pods[:, index].mean()), 3)}
            results[app.workload.app][policy] = score.summary(slice(index, index + 1)) | replicas
    return [result | {"ratio": result[POLICY]["cost"] / result[RIVAL]["cost"]} for result in results.values()]


def summary(results: Sequence[dict[str, Any]]) -> dict[str, float]:
    ratios = np.array([result["ratio"] for result in results])
    return {
        "apps": len(ratios),
        "shareWithin": float((ratios <= CLOSE).mean()),
        "largest": float(ratios.max()),
        "median": float(np.median(ratios)),
        "geometricMean": float(np.exp(np.log(ratios).mean())),
    }


def run_zoo(
    seeds: Sequence[int], jobs: int = 1, hours: tuple[float, float] = (TRAIN_HOURS, TEST_HOURS)
) -> dict[str, Any]:
    count = min(jobs * math.ceil(len(seeds) / MOST_APPS_TOGETHER / jobs), len(seeds))
    with ProcessPoolExecutor(jobs) as pool:
        batches = pool.map(partial(measure, hours=hours), [seeds[first::count] for first in range(count)])
        results = sorted((result for batch in batches for result in batch), key=lambda r: (-r["ratio"], r["seed"]))
    traits = sorted({trait for result in results for trait in result["traits"]})
    by_trait = {trait: summary([result for result in results if trait in result["traits"]]) for trait in traits}
    return {"summary": summary(results), "traits": by_trait, "apps": results}


def print_report(report: dict[str, Any], worst: int) -> None:
    print(f"The cost of {POLICY} over that of {RIVAL}.\n")
    print(f"{'':12}{'Apps':>5}{f'Within {CLOSE}':>12}{'Largest':>9}{'Median':>8}{'Geometric mean':>16}")
    for name, row in {"all": report["summary"], **report["traits"]}.items():
        figures = f"{row['largest']:9.2f}{row['median']:8.2f}{row['geometricMean']:16.2f}"
        print(f"{name:12}{row['apps']:5}{row['shareWithin']:12.1%}{figures}")
    print(f"\nThe worst apps. Each pair is {POLICY}, then {RIVAL}.\n")
    print(
        f"{'Seed':>5}{'Ratio':>7}{'Cost':>18}{'Replicas':>14}{'Violations':>14}"
        f"{'Peak/s':>9}{'Service':>9}{'Start':>7}{'Slack':>7}{'Penalty':>8}  Traits"
    )
    for app in report["apps"][:worst]:
        pairs = "".join(
            f"{app[POLICY][key]:{form}}{app[RIVAL][key]:{form}}"
            for key, form in (("cost", "9.2f"), ("meanReplicas", "7.1f"), ("violationShare", "7.1%"))
        )
        print(
            f"{app['seed']:5}{app['ratio']:7.2f}{pairs}{app['peakRate']:9g}{app['serviceSeconds']:8g}s"
            f"{app['startupSeconds']:6.0f}s{app['slack']:7.1f}{app['penaltyFactor']:8.0f}  {' '.join(app['traits'])}"
        )


def show(seed: int, folder: Path | None, hours: tuple[float, float]) -> None:
    app = draw_app(seed)
    text = f"# {', '.join(app.traits)}\n" + yaml.safe_dump_all(
        documents([app], *hours), sort_keys=False, default_flow_style=None
    )
    if folder is None:
        print(text, end="")
        return
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"{step * app.load.step_seconds},{value:.5g}\n" for step, value in enumerate(app.load.values)]
    (folder / app.workload["trace"]["file"]).write_text("".join(["seconds,rate\n", *lines]))
    (folder / f"{app.name}.yaml").write_text(text)
    print(f"apportion simulate {folder / app.name}.yaml --engine request")


def seed_list(text: str) -> list[int]:
    return list(dict.fromkeys(int(seed) for seed in text.split(",")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--apps", type=int, default=200)
    parser.add_argument("--seeds", type=seed_list, help="these apps only, as a,b,c")
    parser.add_argument("--train-hours", type=float, default=TRAIN_HOURS)
    parser.add_argument("--test-hours", type=float, default=TEST_HOURS)
    parser.add_argument("--worst", type=int, default=20, help="how many apps to list")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one app as a scenario, and run nothing")
    parser.add_argument("--out", type=Path, help="with --show, write the scenario and its trace into this folder")
    options = parser.parse_args()
    seeds = options.seeds or list(range(options.first_seed, options.first_seed + options.apps))
    hours = options.train_hours, options.test_hours
    if not seeds or options.jobs < 1 or min(*seeds, options.show or 0) < 0:
        parser.error("--apps and --jobs must be at least 1, and seeds cannot be negative")
    if sum(hours) > MOST_HOURS:
        parser.error(f"--train-hours and --test-hours may add up to at most {MOST_HOURS}")
    if options.out and options.show is None:
        parser.error("--out needs --show")
    if options.show is not None:
        show(options.show, options.out, hours)
        return
    try:
        report = run_zoo(seeds, options.jobs, hours)
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report, options.worst)


if __name__ == "__main__":
    main()
