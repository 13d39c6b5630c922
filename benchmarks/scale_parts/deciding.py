"""The Decider alone, with a trained model for each app, in a pool that is short of both CPU and memory."""

import json
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from apportion_models.curves.learned.codec import decode
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.scaling.decider import Decider
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec

MODEL = Path(__file__).parents[2] / "tests" / "data" / "model_v1.json"
# A model decides only once it has watched for five windows.
WARMUP_TICKS, TIMED_TICKS = 24, 12
MAX_REPLICAS = 50
POD_REQUESTS_PER_SECOND = 40
# Of the pods that the load would keep wholly busy. The models want about half as many again.
CAPACITY_SHARE = 1.45


def time_deciding(count: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    model = decode("model", ScalingModelSpec.model_validate(json.loads(MODEL.read_text())["spec"]))
    spec = ManagedAppSpec(
        poolRef={"name": "pool"},
        slaRef={"name": "curve"},
        scaleTargetRef={"kind": "Deployment", "name": "app"},
        mode="Active",
        maxReplicas=MAX_REPLICAS,
        metrics={"histogram": "seconds"},
    )
    busy_pods = np.clip(random.lognormal(1.5, 0.7, count), 1, 25)
    amounts = random.choice([250, 500, 1000, 2000], count), random.choice([1, 2, 4, 8], count) * 2**29
    sizes = [{"cpu": cpu, "memory": memory} for cpu, memory in np.transpose(amounts).tolist()]
    capacity = {name: int(CAPACITY_SHARE * busy_pods @ own) for name, own in zip(sizes[0], amounts, strict=True)}
    pool = CapacityPoolSpec(capacity={"cpu": 1}, prometheus={"url": "http://127.0.0.1:1"})
    penalties = (busy_pods * random.lognormal(0, 0.7, count)).tolist()
    slas = [Sla(SLACurveSpec(percentile=95, objective={"latency": "500ms", "penaltyPerHour": p})) for p in penalties]
    keys = [f"team{row // 10:04}/app{row:05}" for row in range(count)]
    models, replicas = {key: replace(model, name=key) for key in keys}, np.ceil(1.2 * busy_pods).astype(int)

    decider, seconds, gaps = Decider(timing_of(pool)), [], []
    for tick in range(WARMUP_TICKS + TIMED_TICKS):
        busy_pods *= random.lognormal(0, 0.02, count)
        rates = POD_REQUESTS_PER_SECOND * np.minimum(busy_pods, 0.98 * replicas)
        means = 1 / (POD_REQUESTS_PER_SECOND - rates / replicas) * random.lognormal(0, 0.05, count)
        apps = []
        for row, (n, rate, mean) in enumerate(zip(replicas.tolist(), rates.tolist(), means.tolist(), strict=True)):
            held = Workload(n, n, n, 0, sizes[row], {name: n * amount for name, amount in sizes[row].items()}, 30)
            key, reading = (
                keys[row],
                RequestReading(rate, 0.0, mean, 3 * mean, None, rate, None, 4, n),
            )
            apps.append(App(key, key, spec, UNCAPPED, held, (slas[row],), reading))
        started = time.perf_counter()
        outcome = decider.decide(pool, capacity, apps, 15.0 * tick, models=models)
        if tick >= WARMUP_TICKS:
            seconds.append(time.perf_counter() - started)
            gaps.append(shortfall(outcome))
        replicas = np.array([decision.granted for decision in outcome.decisions])
    return {
        "apps": count,
        "decidedByModels": Counter(decision.policy for decision in outcome.decisions)["Hybrid"],
        "wantedOverCapacity": round(max(outcome.wanted[name] / capacity[name] for name in capacity), 3),
        "medianSeconds": round(float(np.median(seconds)), 4),
        "maxSeconds": round(max(seconds), 4),
        "maxShortfallShare": round(max(gaps), 7),
    }


def shortfall(outcome: PoolDecision) -> float:
    """Against a proven bound: at any prices, no allocation that fits is worth more than what the apps would buy."""
    decisions = outcome.decisions
    values = np.array([decision.net_values_per_hour[1:] for decision in decisions])
    sizes = np.array(
        [[d.app.workload.size[name] / limit for name, limit in outcome.capacity.items()] for d in decisions]
    )
    chosen = np.array([decision.recommended for decision in decisions])
    assert (chosen @ sizes <= 1 + 1e-9).all()
    total = values[np.arange(len(chosen)), chosen - 1].sum()

    def bound(prices: np.ndarray) -> float:
        prices = np.abs(prices * total)
        return (values - (sizes @ prices)[:, None] * np.arange(1, MAX_REPLICAS + 1)).max(axis=1).sum() + prices.sum()

    best = minimize(bound, np.full(2, 0.3), method="Nelder-Mead").fun
    return float((best - total) / abs(best))
