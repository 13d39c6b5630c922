"""Many apps on the real API server and a real Prometheus. Pods are only API objects, with one exporter for all."""

import json
import math
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from apportion_loadgen.cluster.controlplane import ControlPlane, control_plane, direct_session
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.prometheus import Prometheus, static_job
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.workloads import Json, web_container, workload
from apportion_models.specs import API_VERSION
from apportion_models.units import timestamp
from apportion_testing.exporter import exporter
from support.cluster import install_crds
from support.operator_process import Operator, metric_sum, resident_mib
from support.specs import resource
from support.waiting import until

APPS_PER_NAMESPACE, PODS_PER_APP = 20, 3
# Three times as fast as the defaults. A window holds four scrapes either way, so a tick's work is the same.
INTERVAL_SECONDS = 5
EDGES = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, math.inf)
MEAN_SECONDS = 0.03
CURVE = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 5}}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def send(api: ControlPlane, method: str, requests: list[tuple[str, Json]]) -> None:
    media = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}

    def one(request: tuple[str, Json]) -> None:
        api.session.request(
            method, api.admin.server + request[0], data=json.dumps(request[1]), headers=media
        ).raise_for_status()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(one, requests))


def create_apps(api: ControlPlane, count: int) -> list[Json]:
    """Returns their pods, marked Ready."""
    namespaces = [f"team{number}" for number in range(math.ceil(count / APPS_PER_NAMESPACE))]
    send(api, "POST", [("/api/v1/namespaces", {"metadata": {"name": name}}) for name in namespaces])
    requests = [
        (f"/apis/{API_VERSION}/namespaces/{n}/slacurves", resource("SLACurve", "web", CURVE, n)) for n in namespaces
    ]
    for number in range(count):
        namespace, name = namespaces[number // APPS_PER_NAMESPACE], f"app{number}"
        metrics = {
            "histogram": "request_seconds",
            "matchLabels": {"app": name},
            "failures": {"label": "code", "regex": "5.."},
        }
        spec = {"poolRef": {"name": "fleet"}, "slaRef": {"name": "web"}, "mode": "Active", "metrics": metrics}
        spec |= {"scaleTargetRef": {"kind": "Deployment", "name": name}, "minReplicas": PODS_PER_APP, "maxReplicas": 50}
        requests.append(
            (
                f"/apis/apps/v1/namespaces/{namespace}/deployments",
                workload(namespace, name, PODS_PER_APP, web_container()),
            )
        )
        requests.append(
            (f"/apis/{API_VERSION}/namespaces/{namespace}/managedapps", resource("ManagedApp", name, spec, namespace))
        )
    send(api, "POST", requests)
    until(
        lambda: api.get("/api/v1/pods?limit=1")["metadata"].get("remainingItemCount", 0) + 1 == count * PODS_PER_APP,
        600,
    )
    pods = [pod["metadata"] for pod in api.get("/api/v1/pods")["items"]]
    ready = {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": timestamp(time.time())}],
    }
    send(
        api,
        "PATCH",
        [(f"/api/v1/namespaces/{p['namespace']}/pods/{p['name']}/status", {"status": ready}) for p in pods],
    )
    return pods


class Traffic:
    """Each pod serves a few requests a second, at random, so that no two readings are the same."""

    def __init__(self, pods: list[Json]) -> None:
        self._random, self._last = np.random.default_rng(0), time.time()
        self._rates = self._random.uniform(2, 6, (len(pods), 1, 1)) * np.array([1, 0.001])[:, None]
        self._rates = self._rates * np.diff(1 - np.exp(-np.array([0, *EDGES]) / MEAN_SECONDS))
        self._counts = np.zeros(self._rates.shape, np.int64)
        lines = []
        for pod in pods:
            for code in (200, 500):
                labels = (
                    f'namespace="{pod["namespace"]}",app="{pod["labels"]["app"]}",pod="{pod["name"]}",code="{code}"'
                )
                lines += [
                    f'request_seconds_bucket{{{labels},le="{edge}"}} %d\n'.replace("inf", "+Inf") for edge in EDGES
                ]
                lines += [f"request_seconds_count{{{labels}}} %d\n", f"request_seconds_sum{{{labels}}} %.3f\n"]
        self._template = "".join(lines)

    def page(self) -> str:
        elapsed, self._last = time.time() - self._last, time.time()
        self._counts += self._random.poisson(self._rates * elapsed)
        buckets = self._counts.cumsum(axis=2)
        values = np.concatenate([buckets, buckets[..., -1:], buckets[..., -1:] * MEAN_SECONDS], axis=2)
        return self._template % tuple(values.ravel().tolist())


def api_writes(api: ControlPlane) -> Counter[str]:
    """By resource, whoever wrote. Leases are left out."""
    page, writes = api.session.get(f"{api.admin.server}/metrics", timeout=30).text, Counter[str]()
    for line in page.splitlines():
        if line.startswith("apiserver_request_total") and re.search('verb="(POST|PUT|PATCH|APPLY|DELETE)"', line):
            writes[re.findall(',resource="([^"]*)"', line)[0]] += round(float(line.rpartition(" ")[2]))
    del writes["leases"]
    return writes


def time_live_pool(count: int, ticks: int) -> Json:
    tools = cluster_tools(say)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apportion-")))
        api = stack.enter_context(control_plane(tools, folder, {"kube-api-qps": 1000, "kube-api-burst": 2000}))
        api.servers["kube-scheduler"].stop()  # There are no nodes to try.
        cluster = Kubectl(tools, api.kubeconfig, folder)
        install_crds(cluster)
        say(f"Creating {count} apps.")
        port = stack.enter_context(exporter(Traffic(create_apps(api, count)).page))
        prometheus = Prometheus(tools, folder, static_job(port) | {"scrape_interval": f"{INTERVAL_SECONDS}s"})
        stack.callback(prometheus.stop)
        prometheus.start()
        source = {"url": prometheus.url, "window": f"{4 * INTERVAL_SECONDS}s"}
        pool = {"capacity": {"cpu": 10 * count}, "interval": f"{INTERVAL_SECONDS}s", "prometheus": source}
        cluster.apply([resource("CapacityPool", "fleet", pool)])
        operator = stack.enter_context(Operator(cluster))
        say(f"The operator is process {operator.pid}. Waiting for every app to settle.")
        session = stack.enter_context(direct_session())

        def counters() -> tuple[float, ...]:
            page = session.get(f"{prometheus.url}/metrics", timeout=30).text
            queries = metric_sum(page, "prometheus_http_requests_total", handler="/api/v1/query")
            return api_writes(api).total(), queries, operator.metric("apportion_transitions_total", outcome="logged")

        def settled() -> bool:
            before = counters()
            time.sleep(2 * INTERVAL_SECONDS)
            writes, _, rows = np.subtract(counters(), before)
            say(f"{writes:.0f} writes and {rows:.0f} transitions in two intervals.")
            return writes == 0 and rows >= count

        until(settled, 600)
        say("Timing.")
        written, holds = api_writes(api), operator.metric("apportion_holds_total")
        before, started, seconds = counters(), time.monotonic(), tick_seconds(operator, ticks)
        writes, queries, rows = np.subtract(counters(), before).tolist()
        intervals = (time.monotonic() - started) / INTERVAL_SECONDS
        return {
            "apps": count,
            "pods": count * PODS_PER_APP,
            "ticks": len(seconds),
            "medianTickSeconds": round(float(np.median(seconds)), 3),
            "p95TickSeconds": round(float(np.percentile(seconds, 95)), 3),
            "peakResidentMiB": resident_mib(operator.pid, peak=True),
            "apiWrites": writes,
            "holds": operator.metric("apportion_holds_total") - holds,
            "apiWritesByResource": dict(api_writes(api) - written),
            "queriesPerTick": round(queries / intervals),
            "transitionsPerTick": round(rows / intervals),
        }


def tick_seconds(operator: Operator, ticks: int) -> list[float]:
    """From the operator's own histogram, which is read often enough to see each tick alone."""
    seconds, last = [], None
    while len(seconds) < ticks:
        page = operator.page()
        now = np.array([metric_sum(page, f"apportion_tick_duration_seconds_{part}") for part in ("count", "sum")])
        if last is not None and (passed := int(now[0] - last[0])):
            seconds += [(now[1] - last[1]) / passed] * passed
        last = now
        time.sleep(0.7 * INTERVAL_SECONDS)
    return seconds
