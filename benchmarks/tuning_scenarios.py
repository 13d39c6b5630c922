"""Write scenarios to tune on: the benchmark's traces in their first seven days, which it never uses, on random pods."""

import argparse
import copy
from pathlib import Path

import numpy as np
import yaml

from apportion_loadgen.simulator.world import tables
from apportion_loadgen.traces.load import read_load

BENCHMARK = Path(__file__).parent / "scenarios"
STANDARD_EDGES = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
SKIP_HOURS, RUN_HOURS = 24, 144
TIMEOUT_SERVICES = 40
# An hour of violation costs this many hours of the app's mean need, as in the benchmark.
PENALTY_FACTOR, PRICE_PER_HOUR = 20, 0.04


def random_pod(random: np.random.Generator) -> tuple[dict[str, object], float, float]:
    """A pod, an objective in seconds, and the requests per second at which the pod misses it."""
    workers, cv = int(random.choice([2, 4, 8])), float(random.choice([0.7, 1.2, 2.0]))
    milliseconds, contention = int(random.integers(20, 100)), round(random.uniform(0, 0.25), 2)
    table = tables.latency_table(workers, cv, TIMEOUT_SERVICES)[:, : tables.MEAN_COLUMN]
    slowdown = 1 + contention * tables.UTILISATIONS**2
    p95 = np.exp([np.interp(0.95, shares, tables.LOG_LATENCIES) for shares in table]) * slowdown
    objective = p95[0] * random.choice([1.5, 2, 2.5])
    knee = np.interp(objective, p95, tables.UTILISATIONS / slowdown) * workers * 1000 / milliseconds
    pod = {
        "workers": workers,
        "serviceTime": f"{milliseconds}ms",
        "serviceCV": cv,
        "contention": contention,
        "timeout": f"{TIMEOUT_SERVICES * milliseconds}ms",
        "startup": f"{15 * random.integers(2, 9)}s",
        "coldSpeed": round(random.uniform(0.5, 1), 2),
    }
    return pod, round(objective * milliseconds) / 1000, float(knee)


def redrawn(documents: list[dict], traces: Path, random: np.random.Generator) -> list[dict]:
    documents = copy.deepcopy(documents)
    specs = {(document["kind"], document["metadata"]["name"]): document["spec"] for document in documents}
    needs = []
    for workload in documents[0]["spec"]["workloads"]:
        pod, objective, knee = random_pod(random)
        file = (traces / Path(workload["trace"]["file"]).name).resolve()
        trace = read_load(file, None)
        rates = trace.held()[round(SKIP_HOURS * 3600 / trace.step_seconds) :][
            : round(RUN_HOURS * 3600 / trace.step_seconds)
        ]
        scale = float(random.uniform(12, 70) * knee / rates.max())
        needs.append(np.maximum(rates * scale / knee, 2))
        workload["trace"] = {"file": str(file), "skip": f"{SKIP_HOURS}h", "scale": scale}
        workload["pod"] |= pod
        if workload["buckets"] != STANDARD_EDGES:
            workload["buckets"] = sorted({*STANDARD_EDGES, objective})
        penalty = round(PENALTY_FACTOR * PRICE_PER_HOUR * float(needs[-1].mean()), 2)
        specs["SLACurve", workload["app"]]["objective"] = {"latency": f"{objective:g}s", "penaltyPerHour": penalty}
    specs["CapacityPool", "bench"]["capacity"] = {"cpu": round(np.percentile(1.3 * np.sum(needs, axis=0), 95))}
    return documents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, required=True, help="the folder of rate traces")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(options.seed)
    for path in sorted(BENCHMARK.glob("*.yaml")):
        documents = redrawn(list(yaml.safe_load_all(path.read_text())), options.traces, random)
        (options.out / path.name).write_text(yaml.safe_dump_all(documents, sort_keys=False))


if __name__ == "__main__":
    main()
