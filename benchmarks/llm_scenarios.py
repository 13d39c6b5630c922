"""Write scenarios of model servers to tune on, from synthetic demand and the first seven days of the traces.

The benchmark starts after those days. A pool is the 95th percentile of 1.3 times the need, as there.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from apportion_loadgen.simulator.scenario import GPU
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.world.conditions import alone, build_conditions
from apportion_loadgen.simulator.world.tokens.steady import knee_requests_per_second
from apportion_loadgen.traces.bursty import bursty_trace
from apportion_loadgen.traces.token_tables import HEADINGS
from work_scenarios import TUNING_HOURS, resource

PRICE_PER_GPU_HOUR, NODE_GPUS, MAX_REPLICAS = 2, 8, 40
_ENGINE_FIELDS = ("gpus", "stepTime", "perRequest", "perPromptToken", "maxBatch", "maxStepTokens", "kvTokens")
# The first three are fits to Splitwise's measurements of Llama-2-70B, and the others are invented.
ENGINES = {
    "4-h100": (4, "28.4ms", "0.35ms", "0.114ms", 128, 4096, 440_000),
    "8-h100": (8, "29.7ms", "0.31ms", "0.1ms", 128, 4096, 880_000),
    "8-a100": (8, "43.5ms", "0.41ms", "0.185ms", 128, 4096, 880_000),
    "small": (1, "12ms", "0.15ms", "0.04ms", 256, 2048, 400_000),
    "medium": (2, "20ms", "0.25ms", "0.07ms", 64, 8192, 300_000),
    "few-places": (4, "28.4ms", "0.35ms", "0.114ms", 16, 4096, 440_000),
    "little-cache": (2, "22ms", "0.2ms", "0.08ms", 256, 4096, 70_000),
}
RECORDED_TOKENS = {"chat": "azure_2023_conv.csv", "code": "azure_2023_code.csv"}
# Lognormal tables: the median prompt and reply, each followed by its deviation in logs.
SYNTHETIC_TOKENS = {
    "documents": (6000, 0.7, 250, 0.8),
    "reasoning": (500, 0.9, 1100, 0.8),
    "short": (250, 0.8, 90, 0.9),
}
MOST_TOKENS, TABLE_ROWS = 30_000, 10_000


class Served(NamedTuple):
    """One app of a scenario."""

    trace: str
    """A file of rates, with a column after a colon, or `synthetic`."""
    tokens: str
    engine: str
    startup_seconds: int
    first_token: str | None
    between_tokens: str | None
    mean_replicas: float
    penalty_factor: float
    """An hour that misses one objective costs this many hours of the app's mean need."""
    percentile: int = 95


SCENARIOS = {
    "models": (
        Served("servegen_models:m-large", "chat", "4-h100", 240, "2s", "55ms", 10, 8),
        Served("servegen_models:m-mid", "code", "8-h100", 150, "3s", "80ms", 5, 7),
        Served("servegen_models:m-small", "chat", "8-a100", 540, "8s", "90ms", 3, 2.5),
    ),
    "events": (
        Served("worldcup98_groups", "chat", "4-h100", 360, "3s", "65ms", 6, 10),
        Served("azure2019_office_hours", "code", "4-h100", 210, "2500ms", "70ms", 6, 7),
        Served("twitter_stream_2021", "chat", "8-h100", 450, "6s", "110ms", 4, 1.5),
    ),
    "documents": (
        Served("azure2019_smooth_diurnal", "documents", "8-h100", 600, "8s", "70ms", 8, 8),
        Served("nasa_1995_july", "chat", "medium", 120, "1500ms", "40ms", 8, 10),
        Served("servegen_models:m-mid", "short", "small", 60, "500ms", "25ms", 5, 4, 99),
    ),
    "limits": (
        Served("servegen_models:m-mid", "reasoning", "little-cache", 300, "5s", "60ms", 10, 8),
        Served("azure2019_busy_diurnal", "chat", "few-places", 180, "2500ms", "75ms", 8, 6),
        Served("nasa_1995_july", "code", "medium", 420, "10s", "150ms", 4, 2),
    ),
    "bursts": (
        Served("synthetic", "chat", "8-h100", 300, "2500ms", "50ms", 7, 8),
        Served("synthetic", "code", "4-h100", 90, "3s", "100ms", 6, 10),
        Served("azure2019_smooth_diurnal", "reasoning", "4-h100", 480, "4s", "45ms", 4, 3, 90),
    ),
    "one-objective": (
        Served("twitter_stream_2021", "code", "8-a100", 330, "4s", None, 6, 15),
        Served("servegen_models:m-large", "chat", "medium", 570, None, "45ms", 12, 15),
        Served("azure2019_office_hours", "documents", "4-h100", 150, "15s", "120ms", 3, 3, 90),
    ),
    "few-replicas": (
        Served("nasa_1995_july", "chat", "8-h100", 600, "2500ms", "60ms", 2.5, 10),
        Served("servegen_models:m-small", "code", "8-a100", 390, "5s", "120ms", 1.5, 5),
        Served("worldcup98_groups", "short", "4-h100", 270, "1s", "50ms", 2, 3),
    ),
}


def write_token_tables(out: Path) -> None:
    for seed, (name, (prompt, prompt_spread, reply, reply_spread)) in enumerate(SYNTHETIC_TOKENS.items()):
        drawn = np.random.default_rng(seed).lognormal(
            np.log([prompt, reply]), [prompt_spread, reply_spread], (TABLE_ROWS, 2)
        )
        table = np.clip(drawn, 1, MOST_TOKENS)
        np.savetxt(out / f"{name}.csv", table, "%d", ",", header=",".join(HEADINGS), comments="")


def write_synthetic_rates(path: Path, hours: int, seed: int) -> None:
    """A daily wave, with about three bursts a day and noise from minute to minute."""
    random, minutes = np.random.default_rng(seed), np.arange(60 * hours)
    days = [bursty_trace(86400, 60, 100 * seed + day, bursts=3).values for day in range(math.ceil(hours / 24))]
    wave = 1 + 0.5 * np.sin(2 * np.pi * (minutes / 1440 + random.random()))
    rates = np.concatenate(days)[: len(minutes)] * wave * random.lognormal(0, 0.05, len(minutes))
    np.savetxt(path, np.column_stack([60 * minutes, rates]), ("%d", "%.4f"), ",", header="seconds,rate", comments="")


def declared(name: str, served: Served) -> list[dict]:
    penalty = served.penalty_factor * served.mean_replicas * ENGINES[served.engine][0] * PRICE_PER_GPU_HOUR
    wanted = {
        f"{name}-first": (served.first_token, {"signal": "TimeToFirstToken", "percentile": served.percentile}),
        f"{name}-between": (served.between_tokens, {"signal": "InterTokenLatency"}),
    }
    curves = {
        curve: spec | {"objective": {"latency": latency, "penaltyPerHour": penalty}}
        for curve, (latency, spec) in wanted.items()
        if latency
    }
    app = {
        "poolRef": {"name": "bench"},
        "slaRefs": [{"name": curve} for curve in curves],
        "scaleTargetRef": {"kind": "Deployment", "name": name},
        "minReplicas": 1,
        "maxReplicas": MAX_REPLICAS,
        "metrics": {"preset": "vllm"},
    }
    return [*(resource("SLACurve", curve, spec) for curve, spec in curves.items()), resource("ManagedApp", name, app)]


def write_scenario(name: str, traces: Path, out: Path, train_hours: int, test_hours: int, seed: int) -> None:
    random, hours = np.random.default_rng([seed, list(SCENARIOS).index(name)]), train_hours + test_hours
    workloads, resources = [], []
    for letter, served in zip("abc", SCENARIOS[name], strict=True):
        app, (rates, _, column) = f"{letter}-{served.tokens}", served.trace.partition(":")
        if rates == "synthetic":
            trace = {"file": f"{name}-{app}.csv"}
            write_synthetic_rates(out / trace["file"], hours, int(random.integers(10**6)))
        else:
            skip = f"{24 * random.integers((TUNING_HOURS - hours) // 24 + 1)}h"
            trace = {"file": str(traces / "rates" / f"{rates}.csv"), "skip": skip} | (
                {"column": column} if column else {}
            )
        recorded = RECORDED_TOKENS.get(served.tokens)
        tokens = {"file": str(traces / "tokens" / recorded) if recorded else f"{served.tokens}.csv", "promptDrift": 0.2}
        engine = dict(zip(_ENGINE_FIELDS, ENGINES[served.engine], strict=True))
        engine |= {"startup": f"{served.startup_seconds}s", "timeout": "120s"}
        workloads.append({"app": app, "metricsLag": "15s", "trace": trace, "tokens": tokens, "engine": engine})
        resources += declared(app, served)
    pool = {
        "capacity": {GPU: 1000},
        "pricePerHour": {GPU: PRICE_PER_GPU_HOUR},
        "prometheus": {"url": "http://127.0.0.1:9090"},
    }
    spec = {"train": f"{train_hours}h", "test": f"{test_hours}h", "workloads": workloads}
    documents, path = (
        [resource("Scenario", name, spec), resource("CapacityPool", "bench", pool), *resources],
        out / f"{name}.yaml",
    )

    # The scales and the pool follow from what a replica can take, which only a run of the unscaled scenario shows.
    path.write_text(yaml.safe_dump_all(documents, sort_keys=False))
    scenario = read_scenario(path)
    conditions, needed_gpus = build_conditions(scenario, 0), 0.0
    for index, (served, workload) in enumerate(zip(SCENARIOS[name], workloads, strict=True)):
        knee, rates = (
            knee_requests_per_second(scenario.apps[index], alone(conditions, index)),
            conditions.rate[:, index],
        )
        replicas_per_rate = min(served.mean_replicas / rates.mean(), 0.75 * MAX_REPLICAS / rates.max())
        workload["trace"]["scale"] = float(f"{knee * replicas_per_rate:.4g}")
        needed_gpus += np.maximum(rates * replicas_per_rate, 1) * workload["engine"]["gpus"]
    pool["capacity"] = {GPU: NODE_GPUS * round(np.percentile(1.3 * needed_gpus, 95) / NODE_GPUS)}
    path.write_text(yaml.safe_dump_all(documents, sort_keys=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, required=True, help="the folder that holds rates and tokens")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0, help="it picks the days, and the synthetic demand")
    parser.add_argument("--train-hours", type=int, default=72)
    parser.add_argument("--test-hours", type=int, default=72)
    options = parser.parse_args()
    if options.train_hours + options.test_hours > TUNING_HOURS:
        parser.error(f"train and test may last {TUNING_HOURS} hours together, since the benchmark starts there")
    options.out.mkdir(parents=True, exist_ok=True)
    write_token_tables(options.out)
    for name in SCENARIOS:
        write_scenario(
            name, options.traces.resolve(), options.out, options.train_hours, options.test_hours, options.seed
        )


if __name__ == "__main__":
    main()
