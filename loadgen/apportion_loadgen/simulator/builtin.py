"""A synthetic scenario that needs no files: four unlike apps, for a day, in a pool that is short at the peaks."""

import math

import numpy as np

from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.traces.bursty import bursty_trace
from apportion_loadgen.traces.trace import Trace

# Name: mean requests/s, bursts a day, workers, service time, its CV, start-up time, objective, penalty.
_APPS = {
    "checkout": (700, 8, 4, "50ms", 0.7, "60s", "250ms", 12),
    "search": (450, 24, 2, "30ms", 1.2, "45s", "200ms", 6),
    "catalog": (900, 2, 8, "80ms", 1.2, "90s", "500ms", 8),
    "reviews": (120, 40, 2, "60ms", 2.0, "30s", "500ms", 3),
}
_STEP_SECONDS = 60
_TRAIN_HOURS = 12


def _load(name: str, days: int) -> Trace:
    rate, bursts, *_ = _APPS[name]
    seed = list(_APPS).index(name)
    shape = bursty_trace(days * 86400, _STEP_SECONDS, seed, bursts=days * bursts).values
    shape = shape * np.random.default_rng(seed).lognormal(0, 0.04, len(shape))
    return Trace(_STEP_SECONDS, rate * shape / shape.mean())


def builtin_scenario(test_hours: int = 12) -> Scenario:
    days = math.ceil((_TRAIN_HOURS + test_hours) / 24)
    documents, workloads = [], []
    for name, (_, _, workers, service, cv, startup, latency, penalty) in _APPS.items():
        pod = {"workers": workers, "serviceTime": service, "serviceCV": cv, "startup": startup, "timeout": "2s"}
        wear = {"contention": 0.1, "drift": 0.05, "warmup": "45s", "coldSpeed": 0.8}
        workloads.append({"app": name, "trace": {"file": name}, "metricsLag": "15s", "pod": pod | wear})
        sla = {"percentile": 95, "objective": {"latency": latency, "penaltyPerHour": penalty}}
        app = {
            "poolRef": {"name": "shared"},
            "slaRef": {"name": name},
            "scaleTargetRef": {"kind": "Deployment", "name": name},
            "minReplicas": 2,
            "maxReplicas": 70,
            "metrics": {"histogram": "http_request_duration_seconds", "failures": {"label": "code", "regex": "5.."}},
        }
        metadata = {"name": name, "namespace": "shop"}
        documents += [
            {"kind": "SLACurve", "metadata": metadata, "spec": sla},
            {"kind": "ManagedApp", "metadata": metadata, "spec": app},
        ]
    pool = {"capacity": {"cpu": 80}, "prometheus": {"url": "http://127.0.0.1:9090"}}
    scenario = {"train": f"{_TRAIN_HOURS}h", "test": f"{test_hours}h", "balancer": "SlowStart", "workloads": workloads}
    documents += [
        {"kind": "CapacityPool", "metadata": {"name": "shared"}, "spec": pool},
        {"kind": "Scenario", "metadata": {"name": "built-in"}, "spec": scenario},
    ]
    return build_scenario(documents, lambda trace: _load(trace.file, days))
