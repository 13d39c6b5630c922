"""The zoo's apps. Each is drawn from its own seed, with no regard to any policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion_loadgen.simulator.details import DetailsSpec
from apportion_loadgen.simulator.scenario import PodSpec, Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world.detailed.app import busy_millicores, pod_of
from apportion_loadgen.simulator.world.detailed.draws import request_sizes
from apportion_loadgen.simulator.world.detailed.pod import steady_run, unit_requests
from apportion_loadgen.traces.trace import Trace

PEAK_RATES, SERVICE_SECONDS, STARTUP_SECONDS = (0.02, 200_000), (0.005, 120), (5, 600)
# An objective over the unloaded percentile, and a penalty over the price of the app's mean need.
SLACKS, PENALTY_FACTORS = (1.2, 15), (5, 250)
MOST_PODS, MOST_PODS_AT_HIGH_RATES, HIGH_RATE = 100, 300, 20_000
PRICE_PER_CORE_HOUR, HPA_TARGET = 0.04, 0.7
TRAIN_HOURS, TEST_HOURS = 6, 6
# Every app's load is drawn for this long, so that a shorter or longer run meets the same app.
STEP_SECONDS, MOST_HOURS = 15, 48
_PROMETHEUS_EDGES = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_OPENTELEMETRY_EDGES = sorted([*_PROMETHEUS_EDGES, 0.075, 0.75, 7.5])
_LONG_EDGES = [30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 28800, 86400]


@dataclass(frozen=True)
class ZooApp:
    name: str
    workload: dict[str, Any]
    curve: dict[str, Any]
    replicas: tuple[int, int]
    load: Trace
    traits: list[str]
    figures: dict[str, float]


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return _rounded(math.exp(random.uniform(math.log(low), math.log(high))))


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.2f}ms" if seconds < 1 else f"{seconds:.2f}s"


def _shape(random: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """A day's wave with noise, and for some apps bursts or steps. Its peak in a run of the usual length is 1."""
    seconds = np.arange(MOST_HOURS * 3600 // STEP_SECONDS) * STEP_SECONDS
    swing = math.log(_log_uniform(random, 1.5, 8)) / 2
    logs, traits = swing * np.sin(2 * np.pi * (seconds / 86400 + random.random())), []
    memory = np.exp(-np.arange(200) * STEP_SECONDS / _log_uniform(random, 30, 600))
    noise = np.convolve(random.standard_normal(len(seconds) + len(memory) - 1), memory, "valid")
    logs += _log_uniform(random, 0.02, 0.15) * noise / np.linalg.norm(memory)
    if random.random() < 0.3:
        traits.append("bursts")
        bursts = np.zeros(len(seconds))
        for start in random.uniform(0, seconds[-1], round(MOST_HOURS * _log_uniform(random, 0.2, 1.5))):
            rise, length = _log_uniform(random, 15, 180), _log_uniform(random, 60, 1200)
            outline = np.interp(seconds - start, [0, rise, rise + length, 3 * rise + length], [0, 1, 1, 0])
            bursts = np.maximum(bursts, math.log(_log_uniform(random, 1.3, 3)) * outline)
        logs += bursts
    if random.random() < 0.2:
        traits.append("steps")
        starts = np.sort(random.uniform(0, seconds[-1], MOST_HOURS // 2))
        logs += random.uniform(-0.4, 0.4, len(starts) + 1)[np.searchsorted(starts, seconds)]
    return np.exp(logs - logs[seconds < (TRAIN_HOURS + TEST_HOURS) * 3600].max()), traits


def _pod(random: np.random.Generator, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a pod can take, and the CPU that it shows for it."""
    details: dict[str, Any] = {}
    if kind == "shared-cpu":
        limit = int(random.choice([500, 1000, 2000, 4000, 8000]))
        workers, request = int(random.choice([16, 64, 200])), limit // int(random.choice([1, 1, 2, 4]))
        details["cpuLimit"] = f"{limit}m"
    elif kind == "pool":
        # Requests mostly wait, so a full pool may use well under or well over the pod's small request.
        workers, request = int(random.choice([5, 10, 20, 32])), int(random.choice([100, 250, 500]))
        details["busyCpu"] = f"{round(request * _log_uniform(random, 0.4, 2))}m"
    else:
        workers = int(random.choice([1, 2, 4, 8, 16]))
        request = 500 * workers
        details["busyCpu"] = f"{round(request * _log_uniform(random, 0.85, 1.5))}m"
    details["idleCpu"] = f"{round(request * _log_uniform(random, 0.01, 0.08))}m"
    return {"cpu": f"{request}m", "workers": workers, "serviceCV": _log_uniform(random, 0.3, 2)}, details


def _knee(random: np.random.Generator, pod: PodSpec, details: DetailsSpec, quantile: float, objective: float) -> float:
    """The highest load, as a share of its capacity, at which a pod meets the objective in the long run."""
    requests = unit_requests(random, request_sizes(pod.service_cv, details.routes), 20_000)
    low, high = 0.0, 1.0
    for _ in range(7):
        load = (low + high) / 2
        service = pod.service_seconds * (1 + pod.contention * load**2)
        latencies, counts = steady_run(pod_of(pod, details), service, requests, load, 19)
        low, high = (load, high) if (latencies <= objective).sum() >= quantile * counts.sum() else (low, load)
    return low / (1 + pod.contention * low**2)


def _buckets(random: np.random.Generator, usual_seconds: float, objective: float) -> list[float]:
    """A library's defaults or a doubling series, carried past the objective. Half of the teams add an edge at it."""
    style = random.integers(3)
    edges = [_PROMETHEUS_EDGES, _OPENTELEMETRY_EDGES, [_rounded(usual_seconds / 8 * 2**n) for n in range(14)]][style]
    for edge in _LONG_EDGES:
        if edges[-1] < min(edge, 2 * objective):
            edges = [*edges, edge]
    return sorted({*edges, objective} if random.random() < 0.5 else edges)


def _mechanisms(random: np.random.Generator, quantile: float) -> dict[str, dict[str, Any]]:
    """By trait: its fields of `details`."""
    slow_route = {"share": _log_uniform(random, 0.01, 0.3), "factor": _log_uniform(random, 3, 30)}
    # Too few to move the percentile.
    long_lived = {"share": _rounded((1 - quantile) * _log_uniform(random, 0.01, 0.2))}
    chances = {
        "routes": (0.35, {"routes": [slow_route]}),
        "probes": (0.35, {"probesPerSecond": _log_uniform(random, 0.1, 1)}),
        "long-lived": (0.15, {"longLived": long_lived}),
        "uneven": (0.25, {"imbalance": _log_uniform(random, 0.1, 0.5)}),
        "sticky": (0.2, {"stickiness": _duration(_log_uniform(random, 30, 600))}),
        "retries": (0.3, {"retries": int(random.integers(1, 4))}),
        "sheds": (0.3, {}),
    }
    return {trait: fields for trait, (chance, fields) in chances.items() if random.random() < chance}


def draw_app(seed: int) -> ZooApp:
    random = np.random.default_rng([seed, 17])
    shape, load_traits = _shape(random)
    percentile = float(random.choice([90, 95, 95, 99]))
    quantile, slack = percentile / 100, _log_uniform(random, *SLACKS)
    mechanisms = _mechanisms(random, quantile)
    rate, service = _log_uniform(random, *PEAK_RATES), _log_uniform(random, *SERVICE_SECONDS)
    # When an app needs too many pods, one of the two is kept, so that both ranges are filled to their ends.
    keeps_rate = random.random() < 0.5
    while True:
        kind = str(random.choice(["workers", "shared-cpu", "pool"]))
        pod, details = _pod(random, kind)
        details |= {name: value for fields in mechanisms.values() for name, value in fields.items()}
        if "longLived" in details:
            seconds = max(_log_uniform(random, 60, 1800), 30 * service)
            details["longLived"] = details["longLived"] | {"duration": _duration(seconds)}
        pod |= {"serviceTime": _duration(service), "timeout": "1s", "startup": "0s"}
        cores = pod_of(PodSpec.model_validate(pod), DetailsSpec.model_validate(details)).cores
        most = MOST_PODS_AT_HIGH_RATES if rate > HIGH_RATE else MOST_PODS
        if rate * service / cores <= most:
            if "sheds" in mechanisms:
                details["maxInFlight"] = math.ceil(max(cores, 2) * _log_uniform(random, 1.5, 8))
            checked, unloaded = DetailsSpec.model_validate(details), service / min(cores, 1)
            sizes = request_sizes(pod["serviceCV"], checked.routes)
            objective = _rounded(slack * unloaded * np.quantile(sizes, quantile))
            pod["timeout"] = _duration(max(objective * _log_uniform(random, 1.5, 10), 1))
            pod["contention"] = round(random.uniform(0, 0.25), 2)
            spec = PodSpec.model_validate(pod)
            knee = _knee(random, spec, checked, quantile, objective) / (1 + checked.imbalance / 2)
            if rate * service / cores <= most * knee:
                break
        if keeps_rate:
            service = _log_uniform(random, *SERVICE_SECONDS)
        else:
            rate = _log_uniform(random, *PEAK_RATES)

    least, startup = int(random.integers(1, 3)), _log_uniform(random, *STARTUP_SECONDS)
    pod |= {"startup": _duration(startup), "drift": round(random.uniform(0, 0.05), 3)}
    if cold := random.random() < 0.4:
        pod |= {"warmup": _duration(_log_uniform(random, 15, 180)), "coldSpeed": round(random.uniform(0.5, 0.9), 2)}
    busy_pods = rate * service / cores
    needs = np.maximum(np.ceil(busy_pods / knee * shape[: (TRAIN_HOURS + TEST_HOURS) * 3600 // STEP_SECONDS]), least)
    busy_cpu = busy_millicores(spec, checked) / spec.millicores
    factor = _log_uniform(random, *PENALTY_FACTORS)
    penalty = _rounded(factor * needs.mean() * PRICE_PER_CORE_HOUR * spec.millicores / 1000)
    name = f"app-{seed}"
    workload = {
        "app": name,
        "trace": {"file": f"{name}.csv"},
        "metricsLag": "15s",
        "buckets": _buckets(random, service, objective),
        "pod": pod,
        "details": details,
    }
    bands = {
        "cold": cold,
        "quiet": rate < 1,
        "heavy": rate > 1000,
        "slow": service > 5,
        "slow-start": startup > 180,
        "tight": slack < 1.6,
        "loose": slack > 6,
        "dear": factor > 80,
        "small": needs.max() == least,
        "cpu-blind": busy_cpu < HPA_TARGET * (1 + 0.1),
    }
    return ZooApp(
        name,
        workload,
        {"percentile": percentile, "objective": {"latency": _duration(objective), "penaltyPerHour": penalty}},
        (least, max(math.ceil(2.5 * needs.max()), math.ceil(1.5 * busy_pods * busy_cpu / HPA_TARGET), 10)),
        Trace(STEP_SECONDS, np.array([float(f"{value:.5g}") for value in rate * shape])),
        [kind, *mechanisms, *load_traits, *(band for band, holds in bands.items() if holds)],
        {
            "peakRate": rate,
            "serviceSeconds": service,
            "startupSeconds": startup,
            "percentile": percentile,
            "slack": slack,
            "penaltyFactor": factor,
            "knee": _rounded(knee),
            "meanNeed": _rounded(needs.mean()),
            "peakNeed": float(needs.max()),
        },
    )


def documents(apps: Sequence[ZooApp], train_hours: float = TRAIN_HOURS, test_hours: float = TEST_HOURS) -> list[dict]:
    """A scenario whose pool holds every app at its maxReplicas."""
    millicores = sum(app.replicas[1] * PodSpec.model_validate(app.workload["pod"]).millicores for app in apps)
    pool = {
        "capacity": {"cpu": str(2 * math.ceil(millicores / 1000))},
        "pricePerHour": {"cpu": PRICE_PER_CORE_HOUR},
        "prometheus": {"url": "http://127.0.0.1:9090"},
    }
    scenario = {"train": f"{train_hours:g}h", "test": f"{test_hours:g}h", "workloads": [app.workload for app in apps]}
    found = [("Scenario", {"name": "zoo"}, scenario), ("CapacityPool", {"name": "zoo"}, pool)]
    for app in apps:
        managed = {
            "poolRef": {"name": "zoo"},
            "slaRef": {"name": app.name},
            "scaleTargetRef": {"kind": "Deployment", "name": app.name},
            "minReplicas": app.replicas[0],
            "maxReplicas": app.replicas[1],
            "metrics": {"histogram": "http_request_duration_seconds", "failures": {"label": "code", "regex": "5.."}},
        }
        for kind, spec in (("SLACurve", app.curve), ("ManagedApp", managed)):
            found.append((kind, {"name": app.name, "namespace": "zoo"}, spec))
    return [
        {"apiVersion": "apportion.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}
        for kind, metadata, spec in found
    ]


def scenario_of(apps: Sequence[ZooApp], train_hours: float = TRAIN_HOURS, test_hours: float = TEST_HOURS) -> Scenario:
    loads = {app.workload["trace"]["file"]: app.load for app in apps}
    return build_scenario(documents(apps, train_hours, test_hours), lambda trace: loads[trace.file])
