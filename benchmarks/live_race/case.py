"""One case, described once, so that the cluster and the simulator run the same thing.

Time runs 7.5 times faster than in production: a 15 s interval takes 2 s, and a minute of trace takes 8 s.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion_loadgen.simulator.scenario import Scenario, build_scenario
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION

Json = dict[str, Any]

COMPRESSION = 7.5
INTERVAL_SECONDS = 2
WARMUP_SECONDS = 48
WORKERS, SERVICE_MILLISECONDS, SERVICE_CV, TIMEOUT = 2, 200, 0.5, "2s"
# Twice the unloaded p95. A pod meets it up to about this many requests per second.
OBJECTIVE, KNEE = "800ms", 6.5
STARTUP_SECONDS = (8, 12)
# With four contenders, twice this saturates the load generator.
PEAK_REQUESTS_PER_SECOND = 50
PRICE_PER_HOUR = 0.04
# As in the simulator's benchmark, an hour of violation costs this many hours of the app's mean need.
PENALTY_FACTOR = 20
# The two peaks, each with 30 % of headroom, would need 20.
POOL_CORES = 16
DAY_SECONDS = 86400


@dataclass(frozen=True)
class Case:
    loads: dict[str, Trace]
    scored_seconds: int

    def resources(self, namespace: str, prometheus_url: str) -> list[Json]:
        def resource(kind: str, name: str, spec: Json) -> Json:
            metadata = {"name": name} | ({} if kind == "CapacityPool" else {"namespace": namespace})
            return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}

        pool = {
            "capacity": {"cpu": POOL_CORES},
            "pricePerHour": {"cpu": PRICE_PER_HOUR},
            "interval": f"{INTERVAL_SECONDS}s",
            "prometheus": {"url": prometheus_url, "window": f"{4 * INTERVAL_SECONDS}s"},
        }
        documents = [resource("CapacityPool", namespace, pool)]
        for name, load in self.loads.items():
            penalty = PENALTY_FACTOR * PRICE_PER_HOUR * float(np.maximum(load.values / KNEE, 2).mean())
            sla = {"percentile": 95, "objective": {"latency": OBJECTIVE, "penaltyPerHour": penalty}}
            app = {
                "poolRef": {"name": namespace},
                "slaRef": {"name": name},
                "mode": "Active",
                "scaleTargetRef": {"kind": "Deployment", "name": name},
                "minReplicas": 2,
                "maxReplicas": POOL_CORES,
                "metrics": {
                    "histogram": "http_request_duration_seconds",
                    "matchLabels": {"app": name},
                    "failures": {"label": "code", "regex": "5.."},
                },
            }
            documents += [resource("SLACurve", name, sla), resource("ManagedApp", name, app)]
        return documents

    def scenario(self) -> Scenario:
        pod = {
            "workers": WORKERS,
            "serviceTime": f"{SERVICE_MILLISECONDS}ms",
            "serviceCV": SERVICE_CV,
            "timeout": TIMEOUT,
        }
        buckets = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]  # The sample app's.
        workloads = [
            {"app": name, "trace": {"file": name}, "buckets": buckets, "pod": pod | {"startup": f"{startup}s"}}
            for name, startup in zip(self.loads, STARTUP_SECONDS, strict=True)
        ]
        spec = {"train": f"{WARMUP_SECONDS}s", "test": f"{self.scored_seconds}s", "scrapeInterval": "1s"}
        document = {"kind": "Scenario", "metadata": {"name": "live"}, "spec": spec | {"workloads": workloads}}
        return build_scenario([document, *self.resources("live", "http://127.0.0.1")], lambda t: self.loads[t.file])


def case_of_day(traces: Sequence[Trace], day: int, scored_seconds: int) -> Case:
    """Each app replays the stretch around its trace's peak of that day, scaled to what the machine carries."""
    loads = {}
    for name, trace, peak_at in zip(("first", "second"), traces, (0.65, 0.55), strict=True):
        per_day = round(DAY_SECONDS / trace.step_seconds)
        values = trace.held()[day * per_day : (day + 1) * per_day]
        points = int(np.ceil((WARMUP_SECONDS + scored_seconds) * COMPRESSION / trace.step_seconds))
        if len(values) < points:
            raise InputError(f"The {name} trace is too short for day {day + 1}. Lower --first-day or --repeats.")
        stretch, _ = Trace(trace.step_seconds, values).around_peak(points, peak_at)
        loads[name] = Trace(trace.step_seconds / COMPRESSION, stretch.values).scaled_to(PEAK_REQUESTS_PER_SECOND)
    return Case(loads, scored_seconds)
