"""Write scenarios of web apps and queue workers to tune on, from the first seven days of the traces.

The benchmark starts after those days. Traces, pods, workers and deadlines are drawn afresh for each scenario.
"""

import argparse
from pathlib import Path

import numpy as np
import yaml

from apportion_loadgen.traces.load import read_load
from apportion_models.specs import GROUP
from tuning_scenarios import PENALTY_FACTOR, PRICE_PER_HOUR, STANDARD_EDGES, random_pod

TUNING_HOURS = 168
SMOOTH_TRACES = ("worldcup98_groups", "twitter_stream_2021", "azure2019_smooth_diurnal", "azure2019_busy_diurnal")
WEB_TRACES = (*SMOOTH_TRACES, "azure2019_office_hours", "nasa_1995_july")
QUEUE_TRACES = (*WEB_TRACES, "azure2019_bursty", "azure2021_on_off", "azure2019_square_wave", "azure2019_twice_daily")
# One queue of each sort, as choices of: deadline, task seconds, concurrency, and partitions.
SORTS = {
    "urgent": (("45s", "90s", "3m", "5m"), (0.5, 1.5, 3), (2, 4, 8), (None,)),
    "slow": (("10m", "20m", "45m"), (5, 20, 60, 120), (1, 2), (None,)),
    "stream": (("30m", "90m", "3h"), (0.1, 0.15, 0.3), (1,), (16, 24, 40, 64)),
}


def resource(kind: str, name: str, spec: dict) -> dict:
    metadata = {"name": name} | ({"namespace": "bench"} if kind in ("SLACurve", "ManagedApp") else {})
    return {"apiVersion": f"{GROUP}/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def declared(name: str, curve: dict, min_replicas: int, metrics: dict) -> list[dict]:
    app = {
        "poolRef": {"name": "bench"},
        "slaRef": {"name": name},
        "scaleTargetRef": {"kind": "Deployment", "name": name},
        "minReplicas": min_replicas,
        "maxReplicas": 100,
        "metrics": metrics,
    }
    return [resource("SLACurve", name, curve), resource("ManagedApp", name, app)]


def objective(latency: str, mean_need: float) -> dict:
    return {"objective": {"latency": latency, "penaltyPerHour": round(PENALTY_FACTOR * PRICE_PER_HOUR * mean_need, 2)}}


def drawn_scenario(name: str, traces: Path, train_hours: int, test_hours: int, random: np.random.Generator) -> list:
    def pick(choices):
        return choices[random.integers(len(choices))]

    def stretch(trace_name: str) -> tuple[dict, np.ndarray]:
        file, hours = (traces / f"{trace_name}.csv").resolve(), train_hours + test_hours
        skip = 24 * int(random.integers((TUNING_HOURS - hours) // 24 + 1))
        rates = read_load(file, None).means_over(3600 * skip + 60.0 * np.arange(60 * hours + 1))
        return {"file": str(file), "skip": f"{skip}h"}, rates

    workloads, resources, web_need, queue_need = [], [], 0.0, 0.0
    web = random.choice(WEB_TRACES, 3, replace=False).tolist()
    for trace_name in web:
        app, (trace, rates), (pod, seconds, knee) = (
            trace_name.replace("_", "-"),
            stretch(trace_name),
            random_pod(random),
        )
        scale = float(random.uniform(15, 70) * knee / rates.max())
        need = np.maximum(rates * scale / knee, 2)
        web_need += need
        workloads.append(
            {
                "app": app,
                "trace": trace | {"scale": scale},
                "metricsLag": "15s",
                "buckets": sorted({*STANDARD_EDGES, seconds}),
                "pod": pod | {"drift": 0.05, "warmup": "45s"},
            }
        )
        metrics = {"histogram": "http_request_duration_seconds", "failures": {"label": "code", "regex": "5.."}}
        resources += declared(app, {"percentile": 95} | objective(f"{seconds:g}s", float(need.mean())), 2, metrics)

    others = random.choice([trace for trace in QUEUE_TRACES if trace not in web], len(SORTS), replace=False).tolist()
    for (app, sort), trace_name in zip(SORTS.items(), others, strict=True):
        (deadline, task_seconds, concurrency, partitions), (trace, rates) = map(pick, sort), stretch(trace_name)
        need = float(random.uniform(3, min(12, (partitions or 100) / 3)))
        queue_need += need
        worker = {
            "concurrency": concurrency,
            "taskTime": f"{task_seconds}s",
            "taskCV": pick((0.5, 1.0, 1.5)),
            "drift": 0.05,
            "startup": pick(("20s", "30s", "45s", "60s", "90s", "120s")),
        } | ({"partitions": partitions, "rebalance": pick(("5s", "15s", "30s"))} if partitions else {})
        scale = float(need * concurrency / task_seconds / rates.mean())
        workloads.append({"app": app, "trace": trace | {"scale": scale}, "metricsLag": "15s", "worker": worker})
        queue = {"preset": "kafka" if partitions else "rabbitmq", "name": app}
        resources += declared(app, objective(deadline, need), 0, {"queue": queue})

    periods = {"train": f"{train_hours}h", "test": f"{test_hours}h", "balancer": pick(("Even", "SlowStart"))}
    pool = {
        "capacity": {"cpu": round(np.percentile(1.3 * web_need, 95) + 1.5 * queue_need)},
        "pricePerHour": {"cpu": PRICE_PER_HOUR},
        "prometheus": {"url": "http://127.0.0.1:9090"},
    }
    scenario = resource("Scenario", name, periods | {"workloads": workloads})
    return [scenario, resource("CapacityPool", "bench", pool), *resources]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, required=True, help="the folder of rate traces")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--train-hours", type=int, default=24)
    parser.add_argument("--test-hours", type=int, default=48)
    options = parser.parse_args()
    if options.train_hours + options.test_hours > TUNING_HOURS:
        parser.error(f"train and test may last {TUNING_HOURS} hours together, since the benchmark starts there")
    options.out.mkdir(parents=True, exist_ok=True)
    for seed in range(options.first_seed, options.first_seed + options.count):
        name, random = f"tune-{seed}", np.random.default_rng(seed)
        documents = drawn_scenario(name, options.traces, options.train_hours, options.test_hours, random)
        (options.out / f"{name}.yaml").write_text(yaml.safe_dump_all(documents, sort_keys=False))


if __name__ == "__main__":
    main()
