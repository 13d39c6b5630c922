"""Backtest a scenario's queues on their simulated past under `keda-tuned`, and compare that with the truth.

The queues have the pool to themselves. Their readings go straight to the backtest, without a Prometheus.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import yaml

from apportion_loadgen.simulator.policies.queue_readings import queue_reading_of
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.load import read_load
from apportion_loadgen.workloads import Json
from apportion_models.backtest.history import PodHistory
from apportion_models.backtest.queue_history import QueueHistory
from apportion_models.backtest.verdict import Declined, compare, fitted
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.timing import timing_of
from apportion_models.errors import InputError
from apportion_testing.recording import Recording


def queues_of(path: Path, hours: int) -> Scenario:
    documents = list(yaml.safe_load_all(path.read_text()))
    spec = next(document["spec"] for document in documents if document["kind"] == "Scenario")
    queues = [entry for entry in spec["workloads"] if "worker" in entry]
    others = {entry["app"] for entry in spec["workloads"] if entry not in queues}
    spec |= {"workloads": queues, "train": f"{hours // 2}h", "test": f"{hours - hours // 2}h"}
    kept = [document for document in documents if document["metadata"]["name"] not in others]
    return build_scenario(kept, lambda trace: read_load(path.parent / trace.file, trace.column))


def history_of(past: Recording, index: int) -> QueueHistory:
    app, timing, rows = past.scenario.apps[index], timing_of(past.scenario.pool), past.rows[:, index]
    stride, size = round(timing.ticks_per_window), {"cpu": app.workload.pod.millicores}
    readings = [
        queue_reading_of(app, rows[max(end - stride, 0) : end], timing.interval_seconds, 0.0)
        for end in range(1, len(rows) + 1)
    ]
    seen = App(app.key, app.key, app.spec, app.tenant, Workload(0, 0, 0, 0, size, {}), (app.sla,))
    pods = PodHistory(seen, timing, 0, rows[:, record.REPLICAS], past.ready[:, index].astype(float), stride)
    return QueueHistory.of(pods, readings)


def judged(scenario: Scenario, seed: int) -> Json:
    conditions, pool = build_conditions(scenario, seed), scenario.pool
    past, truth = (
        Recording(scenario, conditions, build_policy(policy, scenario, conditions), scenario.ticks)
        for policy in ("keda-tuned", "queueing")
    )
    fits = [fitted(history_of(past, index)) for index in range(len(scenario.apps))]
    results: Json = {fit.history.app.key: fit.problem.message for fit in fits if isinstance(fit, Declined)}
    with ThreadPoolExecutor(1) as helper:
        comparisons = compare(pool, pool.capacity or {}, fits, lambda _: None, helper)
    for comparison in comparisons:
        index = [app.key for app in scenario.apps].index(comparison.twin.history.app.key)
        before, after = (run.rows[:, index] for run in (past, truth))
        actual, replayed = comparison.totals(pool)
        late = [np.sum(rows[:, record.OLDEST_AGE] > comparison.twin.sla.middle_seconds) for rows in (before, after)]
        results[scenario.apps[index].key] = {
            "predictedChange": round(replayed.replica_hours / actual.replica_hours - 1, 3),
            "trueChange": round(float(after[:, record.REPLICAS].sum() / before[:, record.REPLICAS].sum() - 1), 3),
            "measuredPastMinutes": round(actual.minutes_over_slo),
            "truePastMinutes": round(late[0] * pool.interval_seconds / 60),
            "predictedMinutes": round(replayed.minutes_over_slo),
            "trueMinutes": round(late[1] * pool.interval_seconds / 60),
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", type=Path, nargs="+")
    parser.add_argument("--hours", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for path in options.scenarios:
        try:
            scenario = queues_of(path, options.hours)
        except (InputError, OSError) as error:
            parser.exit(2, f"Error: {error}\n")
        results = {path.stem: judged(scenario, options.seed)}
        print(yaml.safe_dump(results, sort_keys=False, default_flow_style=None, width=200), end="", flush=True)


if __name__ == "__main__":
    main()
