"""The Decider's memory and time in the largest pools that the operator takes, with each policy and shape of curve."""

import json
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apportion_models.curves.learned.codec import decode
from apportion_models.curves.learned.hybrid import WARMUP_WINDOWS
from apportion_models.curves.learned.model import ServedModel
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.scaling.decider import Decider
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec

MODEL = Path(__file__).parents[2] / "tests" / "data" / "model_v1.json"
# With one tick in a window, a trained model decides after few ticks.
POOL = CapacityPoolSpec(capacity={"cpu": 1}, interval="15s", prometheus={"url": "http://127.0.0.1:1", "window": "15s"})
POD_REQUESTS_PER_SECOND = 40
SARSA_UNITS = 12
PODS = 30_000


class Case(NamedTuple):
    apps: int
    max_replicas: int
    policy: str
    """A queueing model, a learner, or Batch."""
    curve: str = "sigmoid"


CASES = (
    Case(100, 10_000, "Adaptive"),
    *(Case(1000, 10_000, policy) for policy in ("Adaptive", "MM1", "MVA", "DelayAware", "Sarsa")),
    Case(1000, 10_000, "Adaptive", "objective"),
    Case(1000, 10_000, "Batch", "batch"),
    *(Case(10_000, 1000, policy) for policy in ("Adaptive", "MVA", "DelayAware")),
)


def measure_largest() -> list[dict[str, object]]:
    """Each case has a process of its own, since a process's peak never falls."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        return list(processes.map(measure, CASES))


def measure(case: Case) -> dict[str, object]:
    """The pool is short, one app runs half of its maximum, and another leaves before the last tick."""
    random = np.random.default_rng(0)
    shares = random.uniform(0.02, 1, case.apps) ** 3
    busy_pods = PODS / 1.2 * shares / shares.sum() + 0.1
    busy_pods[-1] = case.max_replicas / 2
    replicas, cpus = np.ceil(1.2 * busy_pods).astype(int), random.choice([250, 500, 1000], case.apps)
    spec, keys = _spec(case), [f"team/app{row:05}" for row in range(case.apps)]
    slas = [_sla(case, worth) for worth in (busy_pods * random.lognormal(0, 0.7, case.apps)).tolist()]
    models = {key: model for key in keys if (model := _model(case, key))}

    decider, seconds, capacity = Decider(timing_of(POOL)), [], {"cpu": int(replicas @ cpus)}
    ticks = WARMUP_WINDOWS + 3 if models else 4
    for tick in range(ticks):
        rates = POD_REQUESTS_PER_SECOND * busy_pods * random.uniform(0.98, 1.02, case.apps)
        apps = []
        for key, sla, n, cpu, rate in zip(keys, slas, replicas.tolist(), cpus.tolist(), rates.tolist(), strict=True):
            mean = 1 / (POD_REQUESTS_PER_SECOND - rate / n)
            reading = RequestReading(rate, 0.0, mean, 3 * mean, None, rate, rate * (mean + 1), 4, n)
            workload = Workload(n, n, n, 0, {"cpu": cpu}, {"cpu": n * cpu}, 30)
            apps.append(App(key, key, spec, UNCAPPED, workload, (sla,), reading if spec.metrics else None))
        started = time.process_time()
        # The last outcome is still held, as it is in the operator.
        outcome = decider.decide(POOL, capacity, apps[tick == ticks - 1 :], 15.0 * tick, models=models)
        seconds.append(time.process_time() - started)
    return case._asdict() | {
        "decidedByModels": Counter(decision.policy for decision in outcome.decisions)["Hybrid"],
        "medianCpuSeconds": round(float(np.median(seconds)), 2),
        "peakMiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def _spec(case: Case) -> ManagedAppSpec:
    classic = {"MM1": {"model": "MM1"}, "MVA": {"model": "MVA", "customersQuery": "customers"}}
    return ManagedAppSpec(
        poolRef={"name": "pool"},
        slaRef={"name": "curve"},
        scaleTargetRef={"kind": "Deployment", "name": "app"},
        mode="Active",
        maxReplicas=case.max_replicas,
        metrics=None if case.policy == "Batch" else {"histogram": "seconds"},
        queueing=classic.get(case.policy),
    )


def _sla(case: Case, worth_per_hour: float) -> Sla:
    if case.curve == "batch":
        most = {"replicas": case.max_replicas, "valuePerHour": worth_per_hour}
        return Sla(SLACurveSpec(batch=[{"replicas": 0, "valuePerHour": 0}, most]))
    shapes = {
        "objective": {"latency": "500ms", "penaltyPerHour": worth_per_hour},
        "sigmoid": {"midpoint": "500ms", "width": "50ms", "bestPerHour": 0, "worstPerHour": -worth_per_hour},
    }
    return Sla(SLACurveSpec(percentile=95, **{case.curve: shapes[case.curve]}))


def _model(case: Case, name: str) -> ServedModel | None:
    """Each app has weights of its own, as it does in the operator."""
    if case.policy not in ("DelayAware", "Sarsa"):
        return None
    model = decode(name, ScalingModelSpec.model_validate(json.loads(MODEL.read_text())["spec"]))
    if case.policy == "DelayAware":
        return model
    hidden, bias, output = np.split(np.random.default_rng(0).normal(size=(5, SARSA_UNITS)), [3, 4])
    return replace(model, weights=ValueNetwork(np.zeros(3), np.full(3, 1000.0), hidden, bias[0], output[0], 0, 0, 1))
