"""Four ways in which learning may go wrong. In each, hybrid meets queueing after the same training period."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from apportion.terminal import show, table
from apportion_loadgen.simulator.policies.hpa import Hpa
from apportion_loadgen.simulator.policies.learning import SimulatedHybrid
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_models.arrays import Floats, Ints
from scenario_runs import for_each_scenario, logged, scenario_parser, untrained

CAUTIOUS_CPU_TARGET = 0.3
SHORT_LOG_SECONDS = 6 * 3600
REGRESSION = 1.28
RELEASE_SECONDS = 24 * 3600


class BesideCautiousHpa(SimulatedHybrid):
    """An HPA scales through the training period, while the operator logs in Shadow mode."""

    def __init__(self, scenario: Scenario, conditions: Conditions) -> None:
        super().__init__(scenario, conditions)
        self._hpa = Hpa(conditions, np.full(len(scenario.apps), CAUTIOUS_CPU_TARGET))
        self._active = self._apps
        self._apps = [replace(app, spec=app.spec.model_copy(update={"mode": "Shadow"})) for app in self._active]

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        if ticks_done < self._scenario.train_ticks:
            self.tick(ticks_done, fleet, rows)
            return self._hpa.decide(ticks_done, fleet, rows)
        self._apps = self._active
        return super().decide(ticks_done, fleet, rows)


def compared(run: Run) -> dict[str, Any]:
    queueing, hybrid = untrained(run).finish().summary(), run.finish().summary()
    models = {name: sum(flags) for name, flags in run.policy.settings.items()}
    return {"costRatio": round(hybrid["cost"] / queueing["cost"], 4), **models, "hybrid": hybrid, "queueing": queueing}


def cautious_hpa_logs(scenario: Scenario, seed: int) -> Run:
    return logged(scenario, seed, BesideCautiousHpa)


def six_hours_of_logs(scenario: Scenario, seed: int) -> Run:
    run = logged(scenario, seed)
    for rows in run.policy.log.values():
        del rows[: -scenario.ticks_in(SHORT_LOG_SECONDS)]
    return run


def latency_regression(scenario: Scenario, seed: int) -> Run:
    """The image stays the same, so nothing but latency tells the operator."""
    run = logged(scenario, seed)
    run.conditions.service_seconds[scenario.train_ticks :] *= REGRESSION
    return run


def new_image_every_day(scenario: Scenario, seed: int) -> Run:
    """In the training period too. The model is trained once, so it outlives every release of the test period."""
    return logged(scenario.released_every(RELEASE_SECONDS), seed)


def kept_share(results: list[dict[str, Any]]) -> float | None:
    """Of hybrid's gain over queueing with one image, the share that is left with a new one every day."""
    usual = sum(1 - result["costRatioWithOneImage"] for result in results)
    return round(sum(1 - result["costRatio"] for result in results) / usual, 4) if usual > 0 else None


CASES = {
    "cautiousHpaLogs": cautious_hpa_logs,
    "sixHoursOfLogs": six_hours_of_logs,
    "latencyRegression": latency_regression,
    "newImageEveryDay": new_image_every_day,
}


def run_scenario(path: Path, cases: list[str], seed: int) -> dict[str, Any]:
    scenario, results = read_scenario(path), {}
    for name in cases:
        results[name] = compared(CASES[name](scenario, seed))
        if name == "newImageEveryDay":
            results[name]["costRatioWithOneImage"] = compared(logged(scenario, seed))["costRatio"]
            results[name]["keptShare"] = kept_share([results[name]])
        print(path.stem, name, json.dumps(results[name]), file=sys.stderr, flush=True)
    return results


def main() -> None:
    parser = scenario_parser(__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="the default is all")
    options = parser.parse_args()
    cases = options.case or list(CASES)
    scenarios = for_each_scenario(parser, options, partial(run_scenario, cases=cases, seed=options.seed))
    worst = {case: max(results[case]["costRatio"] for results in scenarios.values()) for case in cases}
    daily = [results["newImageEveryDay"] for results in scenarios.values() if "newImageEveryDay" in results]
    kept = kept_share(daily)
    if options.json:
        print(json.dumps({"scenarios": scenarios, "worstCostRatio": worst, "keptShare": kept}, indent=2))
        return
    rows = table("Cost / queueing (promoted, demoted)", *(f">{name}" for name in scenarios))
    for case in cases:
        rows.add_row(
            case, *("{costRatio:.3f} ({promoted}, {demoted})".format(**own[case]) for own in scenarios.values())
        )
    show(rows)
    if kept is not None:
        show(f"With a new image every day, hybrid keeps {kept:.0%} of its gain over queueing.")


if __name__ == "__main__":
    main()
