"""What the demo runs: its apps, their traffic, and their manifests."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apportion_loadgen.traces.bursty import bursty_trace
from apportion_loadgen.traces.load import read_load
from apportion_loadgen.traces.trace import Trace
from apportion_loadgen.workloads import Json, batch_container, web_container, workload
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION
from apportion_models.units import format_duration

NAMESPACE = "shop"
POOL = "shared"
BATCH_APP = "reports"
PENALTIES_PER_HOUR = {"checkout": 10, "search": 4, "catalog": 3, "reviews": 2}
CORES_PER_WEB_APP = 6
# Fewer than the queue's workers need, so they must borrow the rest from the web apps' quiet times.
CORES_FOR_QUEUE = 1
WORKERS = 2
# Every web app's peak keeps this many pods wholly busy, so with headroom it needs more than its even share.
BUSY_PODS_AT_PEAK = 4.4
# What one core carries with time left over for the control plane. More than two cores add nothing to see.
REQUESTS_PER_SECOND_PER_CORE = 100
STEP_SECONDS = 5
MAX_POINTS_PER_STEP = 8
MIN_SECONDS, MAX_SECONDS = 10, 6 * 3600


@dataclass(frozen=True)
class WebApp:
    name: str
    load: Trace
    source: str
    service_seconds: float

    @property
    def objective_seconds(self) -> float:
        return 6.25 * self.service_seconds


def plan_web_apps(seconds: float, files: Sequence[Path], columns: Sequence[str], cores: int) -> list[WebApp]:
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise InputError(f"--duration must be between {MIN_SECONDS}s and {MAX_SECONDS // 3600}h.")
    if len(files) > len(PENALTIES_PER_HOUR):
        raise InputError(f"The demo takes at most {len(PENALTIES_PER_HOUR)} traces, and got {len(files)}.")
    if len(columns) not in (0, 1, len(files)):
        raise InputError(f"Give --column once, or once for each of the {len(files)} traces.")
    names = list(PENALTIES_PER_HOUR)[: max(len(files), 2)]
    # Peaks are staggered, so each may be a little more than an even share of what the machine carries.
    peak = 1.1 * REQUESTS_PER_SECOND_PER_CORE * min(cores, 2) / len(names)
    steps = max(round(seconds / STEP_SECONDS), 6)
    apps = []
    for position, name in enumerate(names):
        if position < len(files):
            column = columns[position % len(columns)] if columns else None
            shape, source = _from_file(files[position], column, steps, peak_at=0.4 + 0.3 * position / len(names))
        elif position == 0:
            level = np.interp(np.linspace(0, 1, steps), [0.22, 0.28, 0.5, 0.55], [0.22, 1, 1, 0.22])
            shape, source = Trace(1, level), "a built-in spike"
        else:
            shape, source = bursty_trace(steps, 1, seed=4, bursts=0), "a built-in random walk"
        load = shape.squeezed_into(seconds, steps).scaled_to(peak if position < max(len(files), 1) else 0.4 * peak)
        apps.append(WebApp(name, load, source, WORKERS * BUSY_PODS_AT_PEAK / peak))
    return apps


def _from_file(path: Path, column: str | None, steps: int, peak_at: float) -> tuple[Trace, str]:
    """Weeks squeezed into minutes would be noise that no pod could start in time for, so take the best part."""
    trace = read_load(path, column or None)
    if not np.nanmax(trace.values):
        raise InputError(f"{path} holds only zeros, so there is no traffic to replay.")
    stretch, start_seconds = trace.around_peak(steps * MAX_POINTS_PER_STEP, peak_at)
    hours = f"hours {start_seconds / 3600:.1f} to {(start_seconds + stretch.seconds) / 3600:.1f}"
    gaps = f" (the file has {trace.gaps} gaps; each holds the value before it)" if trace.gaps else ""
    return stretch, f"{hours} of {path.name}{gaps}"


def resource(kind: str, name: str, spec: Json) -> Json:
    metadata = {"name": name} | ({} if kind in ("CapacityPool", "PlacementSite") else {"namespace": NAMESPACE})
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def managed(name: str, sla: Json, spec: Json) -> list[Json]:
    references = {
        "poolRef": {"name": POOL},
        "slaRef": {"name": name},
        "scaleTargetRef": {"kind": "Deployment", "name": name},
        "mode": "Active",
    }
    return [resource("SLACurve", name, sla), resource("ManagedApp", name, references | spec)]


def manifests(apps: Sequence[WebApp], with_queue: bool, prometheus_url: str) -> list[Json]:
    cores = CORES_PER_WEB_APP * len(apps) + (CORES_FOR_QUEUE if with_queue else 0)
    pool = {"capacity": {"cpu": str(cores)}, "interval": "2s", "prometheus": {"url": prometheus_url, "window": "6s"}}
    documents = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        resource("CapacityPool", POOL, pool),
    ]
    for app in apps:
        options = [
            f"--workers={WORKERS}",
            f"--service-time={format_duration(app.service_seconds)}",
            f"--timeout={format_duration(4 * app.objective_seconds)}",
        ]
        objective = {"latency": format_duration(app.objective_seconds), "penaltyPerHour": PENALTIES_PER_HOUR[app.name]}
        metrics = {
            "histogram": "http_request_duration_seconds",
            "matchLabels": {"app": app.name},
            "failures": {"label": "code", "regex": "5.."},
        }
        documents.append(workload(NAMESPACE, app.name, 3, web_container(options, startup_seconds=4)))
        spec = {"minReplicas": 1, "maxReplicas": cores, "metrics": metrics}
        documents += managed(app.name, {"percentile": 95, "objective": objective}, spec)

    # A queue leaves its backlog for as long as it safely can while a neighbour bids for all spare room. It would
    # meet its deadline, but never be seen to catch up.
    points = [(0, 0.0), (2, 0.8)] + ([] if with_queue else [(cores, 0.8 + 0.15 * (cores - 2))])
    worth = [{"replicas": n, "valuePerHour": value} for n, value in points]
    documents.append(workload(NAMESPACE, BATCH_APP, 2 if with_queue else cores - 3 * len(apps), batch_container()))
    return documents + managed(BATCH_APP, {"batch": worth}, {"minReplicas": 0, "maxReplicas": cores})
