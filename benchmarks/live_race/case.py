"""One case, described once, so that the cluster and the simulator run the same thing.

Time runs 7.5 times faster than in production: a 15 s interval takes 2 s, and a minute of trace takes 8 s.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION

Json = dict[str, Any]

COMPRESSION = 7.5
INTERVAL_SECONDS = 2
# Not scored. The autoscalers come in, and a trained model watches five windows before it may drive.
LEAD_IN_SECONDS = 96
SERVICE_CV, TIMEOUT = 0.5, "2s"
# Twice the unloaded p95. A pod meets it up to about this many requests per second.
OBJECTIVE, KNEE = "800ms", 6.5
POD_PRICE_PER_HOUR = 0.04
# As in the simulator's benchmark, an hour of violation costs this many hours of the app's mean need.
PENALTY_FACTOR = 20
DAY_SECONDS = 86400
# Eight hours of trace: enough for the gate to be confident, and little enough to train on in a minute.
LOGGED_SECONDS_A_DAY = 8 * 3600 / COMPRESSION
APPS = ("first", "second")


@dataclass(frozen=True)
class Size:
    """The pods and their load. A pod serves 10 requests/s at most, and the pool holds 80 % of what the two peaks would
    need with 30 % of headroom.
    """

    millicores: int
    workers: int
    service_milliseconds: int
    pool_pods: int
    peak_requests_per_second: int
    startup_seconds: tuple[int, int]
    cpu_milliseconds: float | None = None
    """What a request computes for, in a pod that is limited to `millicores`. Without it, the pod sleeps."""


# With four contenders, twice this peak saturates the load generator.
SLEEPING = Size(
    millicores=1000,
    workers=2,
    service_milliseconds=200,
    pool_pods=16,
    peak_requests_per_second=50,
    startup_seconds=(8, 12),
)
# The limits of five contenders come to 1.2 cores. The rest of a request's 3 ms goes on HTTP and scrapes.
# Under this limit, Python alone takes 8 s to start.
COMPUTING = Size(
    millicores=30,
    workers=1,
    service_milliseconds=100,
    pool_pods=8,
    peak_requests_per_second=25,
    startup_seconds=(10, 12),
    cpu_milliseconds=2.2,
)


@dataclass(frozen=True)
class Case:
    loads: dict[str, Trace]
    scored_seconds: int
    size: Size

    def resources(self, namespace: str, prometheus_url: str) -> list[Json]:
        def resource(kind: str, name: str, spec: Json) -> Json:
            metadata = {"name": name} | ({} if kind == "CapacityPool" else {"namespace": namespace})
            return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}

        pool = {
            "capacity": {"cpu": f"{self.size.pool_pods * self.size.millicores}m"},
            "pricePerHour": {"cpu": POD_PRICE_PER_HOUR * 1000 / self.size.millicores},
            "interval": f"{INTERVAL_SECONDS}s",
            "prometheus": {"url": prometheus_url, "window": f"{4 * INTERVAL_SECONDS}s"},
        }
        documents = [resource("CapacityPool", namespace, pool)]
        for name, load in self.loads.items():
            penalty = PENALTY_FACTOR * POD_PRICE_PER_HOUR * float(np.maximum(load.values / KNEE, 2).mean())
            sla = {"percentile": 95, "objective": {"latency": OBJECTIVE, "penaltyPerHour": penalty}}
            app = {
                "poolRef": {"name": namespace},
                "slaRef": {"name": name},
                "mode": "Active",
                "scaleTargetRef": {"kind": "Deployment", "name": name},
                "minReplicas": 2,
                "maxReplicas": self.size.pool_pods,
                "metrics": {
                    "histogram": "http_request_duration_seconds",
                    "matchLabels": {"app": name},
                    "failures": {"label": "code", "regex": "5.."},
                },
            }
            documents += [resource("SLACurve", name, sla), resource("ManagedApp", name, app)]
        return documents

    def scenario(self) -> Scenario:
        return self._scenario(self.loads, LEAD_IN_SECONDS, self.scored_seconds)

    def training_scenario(self, history: dict[str, Trace]) -> Scenario:
        """The same pool, pods and objectives under other load, all of which is the training period."""
        seconds = round(min(load.seconds for load in history.values()))
        return self._scenario(history, seconds - INTERVAL_SECONDS, INTERVAL_SECONDS)

    def _scenario(self, loads: dict[str, Trace], train_seconds: int, test_seconds: int) -> Scenario:
        pod = {
            "cpu": f"{self.size.millicores}m",
            "workers": self.size.workers,
            "serviceTime": f"{self.size.service_milliseconds}ms",
            "serviceCV": SERVICE_CV,
            "timeout": TIMEOUT,
        }
        buckets = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]  # The sample app's.
        workloads = [
            {"app": name, "trace": {"file": name}, "buckets": buckets, "pod": pod | {"startup": f"{startup}s"}}
            for name, startup in zip(self.loads, self.size.startup_seconds, strict=True)
        ]
        spec = {"train": f"{train_seconds}s", "test": f"{test_seconds}s", "scrapeInterval": "1s"}
        document = {"kind": "Scenario", "metadata": {"name": "live"}, "spec": spec | {"workloads": workloads}}
        return build_scenario([document, *self.resources("live", "http://127.0.0.1")], lambda t: loads[t.file])


def _peaks_of_day(traces: Sequence[Trace], day: int, seconds: float, size: Size) -> dict[str, Trace]:
    """Each app replays the stretch around its trace's peak of that day, scaled to what the machine carries."""
    loads = {}
    for name, trace, peak_at in zip(APPS, traces, (0.65, 0.55), strict=True):
        per_day = round(DAY_SECONDS / trace.step_seconds)
        whole = Trace(trace.step_seconds / COMPRESSION, trace.held()[day * per_day : (day + 1) * per_day])
        points = int(np.ceil(seconds / whole.step_seconds))
        if len(whole.values) < points:
            raise InputError(f"The {name} trace is too short for day {day + 1}. Lower --first-day or --repeats.")
        loads[name] = whole.around_peak(points, peak_at)[0].scaled_to(size.peak_requests_per_second)
    return loads


def case_of_day(traces: Sequence[Trace], day: int, scored_seconds: int, size: Size) -> Case:
    return Case(_peaks_of_day(traces, day, LEAD_IN_SECONDS + scored_seconds, size), scored_seconds, size)


def days_before(traces: Sequence[Trace], day: int, days: int, size: Size) -> dict[str, Trace]:
    """The peaks of the days before that one, end to end."""
    if not 0 < days <= day:
        raise InputError(f"Cannot train on {days} days before day {day + 1}. Change --training-days or --first-day.")
    peaks = [_peaks_of_day(traces, past, LOGGED_SECONDS_A_DAY, size) for past in range(day - days, day)]
    return {app: Trace(peaks[0][app].step_seconds, np.concatenate([p[app].values for p in peaks])) for app in APPS}
