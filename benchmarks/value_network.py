"""What the value network adds to a trained model, where delay should matter most.

The class of scenarios: timers bring short surges to pods that take five to ten minutes to start, and are a little
slow while they warm up. Seeds below 200 are for tuning. Judge on the others.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from apportion.terminal import show, table
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.traces.trace import Trace
from scenario_runs import branch, logged, network_count, train, without_networks
from tuning_scenarios import PENALTY_FACTOR, PRICE_PER_HOUR, STANDARD_EDGES, random_pod

APPS, TRAIN_HOURS, TEST_HOURS, MOST_REPLICAS = 6, 30, 18, 100


def timed_need(random: np.random.Generator) -> np.ndarray:
    """Pods at their knee, for each minute: a daily wave with noise, and a surge on a timer."""
    minutes = np.arange((TRAIN_HOURS + TEST_HOURS) * 60)
    wave = np.exp(0.3 * np.sin(2 * np.pi * (minutes / 1440 + random.random())))
    surging = minutes % random.choice([15, 20, 30, 60]) < random.integers(2, 7)
    usual = random.uniform(4, 12) * wave * random.lognormal(0, 0.04, len(minutes))
    return usual * np.where(surging, random.uniform(1.5, 3.5), 1)


def scenario_of(seed: int) -> Scenario:
    random, workloads, resources, loads = np.random.default_rng([seed, 3]), [], [], {}
    for name in (f"app-{number}" for number in range(APPS)):
        (pod, objective, knee), need = random_pod(random), timed_need(random)
        pod |= {
            "startup": f"{random.integers(300, 601)}s",
            "warmup": f"{random.integers(30, 61)}s",
            "coldSpeed": round(random.uniform(0.8, 1), 2),
        }
        loads[name], buckets = Trace(60, need * knee), sorted({*STANDARD_EDGES, objective})
        workloads.append({"app": name, "trace": {"file": name}, "metricsLag": "15s", "buckets": buckets, "pod": pod})
        penalty = PENALTY_FACTOR * PRICE_PER_HOUR * float(need.mean())
        curve = {"percentile": 95, "objective": {"latency": f"{objective:g}s", "penaltyPerHour": penalty}}
        app = {
            "poolRef": {"name": "bench"},
            "slaRef": {"name": name},
            "scaleTargetRef": {"kind": "Deployment", "name": name},
            "minReplicas": 2,
            "maxReplicas": MOST_REPLICAS,
            "metrics": {"histogram": "http_request_duration_seconds", "failures": {"label": "code", "regex": "5.."}},
        }
        resources += [("SLACurve", name, curve), ("ManagedApp", name, app)]
    pool = {
        "capacity": {"cpu": APPS * MOST_REPLICAS},
        "pricePerHour": {"cpu": PRICE_PER_HOUR},
        "prometheus": {"url": "http://127.0.0.1:9090"},
    }
    spec = {"train": f"{TRAIN_HOURS}h", "test": f"{TEST_HOURS}h", "balancer": "Even", "workloads": workloads}
    resources += [("CapacityPool", "bench", pool), ("Scenario", f"timers-{seed}", spec)]
    documents = [{"kind": kind, "metadata": {"name": name}, "spec": spec} for kind, name, spec in resources]
    return build_scenario(documents, lambda trace: loads[trace.file])


def measure(seed: int) -> dict[str, Any]:
    scenario = scenario_of(seed)
    trained = train(logged(scenario, seed))
    whole, plain = (run.finish().summary() for run in (branch(trained), without_networks(trained)))
    counts = {"promoted": len(trained.policy.promoted), "networks": network_count(trained)}
    return {"gain": round(1 - whole["cost"] / plain["cost"], 4), **counts, "hybrid": whole, "withoutNetwork": plain}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=200)
    parser.add_argument("--scenarios", type=int, default=4)
    parser.add_argument("--jobs", type=int, default=1, help="how many scenarios to run at once")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.scenarios)
    with ProcessPoolExecutor(options.jobs) as pool:
        results = dict(zip(seeds, pool.map(measure, seeds), strict=True))
    mean_gain = round(float(np.mean([result["gain"] for result in results.values()])), 4)
    if options.json:
        print(json.dumps({"scenarios": results, "meanGain": mean_gain}, indent=2))
        return
    rows = table("Seed", ">Gain", ">Models promoted", ">With a network")
    for seed, result in results.items():
        rows.add_row(str(seed), f"{result['gain']:.1%}", str(result["promoted"]), str(result["networks"]))
    show(rows, f"The value network gains {mean_gain:.1%} on average.")


if __name__ == "__main__":
    main()
