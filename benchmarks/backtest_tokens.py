"""Backtest a scenario's model servers on their simulated past under `keda-tuned`, and compare that with the truth.

The truth is the same hours simulated under `queueing`. Both are judged as a backtest judges, by the histograms of whole
windows. The readings go straight to the backtest, without a Prometheus.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import yaml

from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.load import read_load
from apportion_loadgen.traces.token_tables import read_token_table
from apportion_loadgen.workloads import Json
from apportion_models.backtest.twin import Replayed
from apportion_models.backtest.verdict import Comparison, Declined, SideTotals, compare, fitted
from apportion_models.errors import InputError
from apportion_testing.recording import Recording
from llm_parts.worlds import non_linear


def first_hours(path: Path, hours: int) -> Scenario:
    """KEDA is tuned on the first half of them."""
    documents = list(yaml.safe_load_all(path.read_text()))
    spec = next(document["spec"] for document in documents if document["kind"] == "Scenario")
    spec |= {"train": f"{hours // 2}h", "test": f"{hours - hours // 2}h"}
    return build_scenario(
        documents,
        lambda trace: read_load(path.parent / trace.file, trace.column),
        lambda tokens: read_token_table(path.parent / tokens.file),
    )


def true_totals(comparison: Comparison, truth: Recording) -> SideTotals:
    index = [app.key for app in truth.scenario.apps].index(comparison.twin.history.app.key)
    history = truth.token_history(index)
    first, *further = (history.for_objective(place).windows for place in range(len(history.app.objectives)))
    really = Replayed(truth.rows[:, index, record.PLACED], history.load, first, tuple(further))
    return Comparison(comparison.twin, really).totals(truth.scenario.pool)[1]


def described(measured: SideTotals, predicted: SideTotals, past: SideTotals, true: SideTotals) -> Json:
    pairs = (measured, predicted), (past, true)
    return {
        "gpuHoursChange": [round(after.gpu_hours / before.gpu_hours - 1, 3) for before, after in pairs],
        "costChange": [round(after.cost / before.cost - 1, 3) for before, after in pairs],
        "minutes": [round(after.minutes_over_slo) for _, after in pairs],
        "pastMinutes": round(past.minutes_over_slo),
        "costError": round(predicted.cost / true.cost - 1, 3),
    }


def judged(past: Recording, truth: Recording) -> Json:
    """Each pair is the prediction and the truth."""
    pool, fits = past.scenario.pool, [fitted(past.token_history(index)) for index in range(len(past.scenario.apps))]
    results: Json = {fit.history.app.key: fit.problem.message for fit in fits if isinstance(fit, Declined)}
    with ThreadPoolExecutor(1) as helper:
        comparisons = compare(pool, pool.capacity or {}, fits, lambda _: None, helper)
    totals = [(*each.totals(pool), true_totals(each, past), true_totals(each, truth)) for each in comparisons]
    for comparison, sides in zip(comparisons, totals, strict=True):
        error = max(check.latency_error for twin in comparison.twin.by_objective if (check := twin.fit_check()))
        results[comparison.twin.history.app.key] = described(*sides) | {"latencyError": round(error, 3)}
    if totals:
        results["all"] = described(*map(SideTotals._make, np.sum(totals, axis=0).tolist()))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", type=Path, nargs="+")
    parser.add_argument("--non-linear", action="store_true", help="with attention that grows, and padded batches")
    parser.add_argument("--hours", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for path in options.scenarios:
        try:
            scenario = first_hours(path, options.hours)
        except (InputError, OSError) as error:
            parser.exit(2, f"Error: {error}\n")
        scenario = non_linear(scenario) if options.non_linear else scenario
        conditions = build_conditions(scenario, options.seed)
        past, truth = (
            Recording(scenario, conditions, build_policy(policy, scenario, conditions), scenario.ticks)
            for policy in ("keda-tuned", "queueing")
        )
        results = {path.stem: judged(past, truth)}
        print(yaml.safe_dump(results, sort_keys=False, default_flow_style=None, width=200), end="", flush=True)


if __name__ == "__main__":
    main()
