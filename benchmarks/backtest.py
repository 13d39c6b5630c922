"""Time `apportion backtest` on a simulated past in a real Prometheus, and compare what it predicts with the truth."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from apportion_loadgen.cluster.controlplane import control_plane
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.load import read_load
from apportion_loadgen.workloads import Json
from apportion_models.errors import InputError
from apportion_models.units import parse_duration, timestamp
from apportion_testing.recording import Recording
from support.simulated_past import remembered, workloads

TUNING_HOURS = 72


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def merged(paths: list[Path], apps: int, hours: int) -> list[Json]:
    """The first `apps` of these scenarios in one pool, each with its scenario's mean share of capacity."""
    resources, entries, cores = [], [], 0.0
    for path in paths:
        documents = list(yaml.safe_load_all(path.read_text()))
        scenario, pool = (next(d for d in documents if d["kind"] == kind) for kind in ("Scenario", "CapacityPool"))
        taken = scenario["spec"]["workloads"][: apps - len(entries)]
        cores += float(pool["spec"]["capacity"]["cpu"]) * len(taken) / len(scenario["spec"]["workloads"])
        for document in documents:
            if document["metadata"]["name"] in [entry["app"] for entry in taken]:
                document["metadata"]["namespace"] = path.stem
                resources.append(document)
        for entry in taken:
            entry["app"] = f"{path.stem}/{entry['app']}"
            trace = entry["trace"]
            trace["file"] = str(path.parent / trace["file"])
            # A trace that ends a little early is started that much earlier.
            spare = read_load(Path(trace["file"]), trace.get("column")).seconds // 3600 - hours
            if "skip" in trace and 0 <= spare < parse_duration(trace["skip"]) / 3600:
                trace["skip"] = f"{spare:.0f}h"
        entries += taken
    pool["spec"]["capacity"] = {"cpu": round(cores)}
    tuning = min(TUNING_HOURS, hours // 2)
    scenario["spec"] |= {"workloads": entries, "train": f"{tuning}h", "test": f"{hours - tuning}h"}
    return [scenario, pool, *resources]


def backtest(recording: Recording, manifests: Path, kubeconfig: Path, report: Path | None) -> tuple[Json, Json]:
    """The command's output for the pool, and what it took."""
    step = recording.scenario.pool.interval_seconds
    seconds, series = step * len(recording.rows), list(recording.series())
    with (
        tempfile.TemporaryDirectory(prefix="apportion-") as folder,
        remembered(series, seconds, step, Path(folder)) as (url, end),
    ):
        command = [sys.executable, "-m", "apportion", "backtest", manifests, f"--kubeconfig={kubeconfig}", "--json"]
        command += [f"--prometheus={url}", f"--since={seconds:.0f}s", f"--until={timestamp(end)}"]
        say("Timing the backtest.")
        started = time.monotonic()
        output = subprocess.run(
            [*command, f"--report={report or Path(folder) / 'report.html'}"], stdout=subprocess.PIPE, check=True
        )
        taken = {"seconds": round(time.monotonic() - started, 1), "series": len(series)}
    return json.loads(output.stdout)["pools"][0], taken | {"samples": sum(len(one.values) for one in series)}


def judged(scenario: Scenario, pool: Json, past: Recording, truth: Recording) -> Json:
    """Over the apps that it did not decline."""
    rows = {app.key: row for row, app in enumerate(scenario.apps)}
    replayed = {rows[f"{app['namespace']}/{app['name']}"]: app for app in pool["apps"] if app["actual"]}

    def true_change(chosen: list[int]) -> float:
        return float(truth.rows[:, chosen, record.PLACED].sum() / past.rows[:, chosen, record.PLACED].sum() - 1)

    def late_minutes(run: Recording) -> float:
        late = [run.rows[:, row, record.JUDGED_LATENCY] > scenario.apps[row].sla.step_seconds[0] for row in replayed]
        return round(sum(ticks.sum() for ticks in late) * scenario.pool.interval_seconds / 60)

    errors = sorted(round(100 * (app["replicaHoursChange"] - true_change([row])), 1) for row, app in replayed.items())
    return {
        "declined": [f"{app['name']}: {app['declined']['message']}" for app in pool["apps"] if app["declined"]],
        "predictedChange": pool["replicaHoursChange"],
        "trueChange": round(true_change(list(replayed)), 4),
        "errorPoints": round(100 * (pool["replicaHoursChange"] - true_change(list(replayed))), 1),
        "errorPointsByApp": errors,
        "minutesOverSlo": {
            "measuredPast": pool["actual"]["minutesOverSlo"],
            "truePast": late_minutes(past),
            "predicted": pool["apportion"]["minutesOverSlo"],
            "true": late_minutes(truth),
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=Path, nargs="+", required=True, help="files to take the apps from")
    parser.add_argument("--apps", type=int, default=10)
    parser.add_argument("--hours", type=int, default=168)
    parser.add_argument(
        "--past", nargs="+", choices=["hpa", "hpa-tuned", "static"], default=["hpa", "hpa-tuned", "static"]
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--report", type=Path, help="keep the last backtest's page")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    try:
        documents = merged(options.scenarios, options.apps, options.hours)
        scenario = build_scenario(documents, lambda trace: read_load(Path(trace.file), trace.column))
    except (InputError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
    conditions, results = build_conditions(scenario, options.seed), {}

    def run(policy: str) -> Recording:
        say(f"Simulating {policy}.")
        return Recording(scenario, conditions, build_policy(policy, scenario, conditions), scenario.ticks)

    truth, tools = run("queueing"), cluster_tools(say)
    with tempfile.TemporaryDirectory(prefix="apportion-") as folder, control_plane(tools, Path(folder), {}) as api:
        Kubectl(tools, api.kubeconfig, Path(folder)).apply(workloads(scenario))
        (manifests := Path(folder) / "apps.yaml").write_text(yaml.safe_dump_all(documents[1:]))
        for policy in options.past:
            pool, taken = backtest(past := run(policy), manifests, api.kubeconfig, options.report)
            results[policy] = taken | judged(scenario, pool, past, truth)
    document = {"apps": len(scenario.apps), "hours": options.hours, "pasts": results}
    print(json.dumps(document, indent=2) if options.json else yaml.safe_dump(document, sort_keys=False))


if __name__ == "__main__":
    main()
