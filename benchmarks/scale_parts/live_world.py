"""Many apps on the real API server and a real Prometheus. Pods are only API objects, with one exporter for all."""

import itertools
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apportion_loadgen.cluster.controlplane import ControlPlane, control_plane
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.prometheus import Prometheus, static_job
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.workloads import Json, web_container, workload
from apportion_models.specs import API_VERSION
from apportion_models.units import timestamp
from apportion_testing.exporter import exporter
from support.cluster import install_crds
from support.specs import resource
from support.waiting import until

APPS_PER_NAMESPACE, PODS_PER_APP = 20, 3
# Three times as fast as the defaults. A window holds four scrapes either way, so a tick's work is the same.
DEFAULT_INTERVAL_SECONDS = 5
EDGES = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, math.inf)
MEAN_SECONDS = 0.03
CURVE = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 5}}
CPU_PER_APP = 10
NODE_LABELS = {"pool": "fleet"}


@dataclass(frozen=True)
class LiveWorld:
    """A pool that lacks only its operator."""

    api: ControlPlane
    cluster: Kubectl
    prometheus: Prometheus
    apps: int
    nodes: int
    interval_seconds: int


def patience_seconds(apps: int) -> float:
    return max(600, 0.6 * apps)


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
        patience_seconds(count),
    )
    pods = [pod["metadata"] for name in namespaces for pod in api.get(f"/api/v1/namespaces/{name}/pods")["items"]]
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


def create_nodes(api: ControlPlane, count: int, pods: list[Json]) -> None:
    """Ready nodes, with the pods spread over them. Each also runs an agent, which is no part of the pool."""
    names, pods_each = [f"node{number}" for number in range(count)], math.ceil(len(pods) / count)
    cpu = math.ceil(pods_each / PODS_PER_APP * CPU_PER_APP) + 1
    room = {"cpu": str(cpu), "memory": f"{4 * cpu}Gi", "pods": str(max(110, cpu))}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    labels = {name: NODE_LABELS | {"kubernetes.io/hostname": name} for name in names}
    send(
        api,
        "POST",
        [("/api/v1/nodes", {"metadata": {"name": n, "labels": labels[n]}, "status": status}) for n in names],
    )
    # The API server taints each new node as not ready.
    send(api, "PATCH", [(f"/api/v1/nodes/{name}", {"spec": {"taints": None}}) for name in names])
    agent = workload("default", "agent", 1, web_container())["spec"]["template"]["spec"]
    requests = [
        ("/api/v1/namespaces/default/pods", {"metadata": {"name": f"agent-{n}"}, "spec": agent | {"nodeName": n}})
        for n in names
    ]
    for pod, node in zip(pods, itertools.cycle(names)):
        binding = {"metadata": {"name": pod["name"]}, "target": {"kind": "Node", "name": node}}
        requests.append((f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}/binding", binding))
    send(api, "POST", requests)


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


@contextmanager
def live_world(apps: int, nodes: int, interval_seconds: int) -> Iterator[LiveWorld]:
    """Without nodes, the pool states its capacity."""
    tools = cluster_tools(say)
    # No kubelet reports for the nodes, so their controller would declare them lost.
    flags = {"kube-api-qps": 1000, "kube-api-burst": 2000, "controllers": "*,-nodelifecycle"}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apportion-")))
        api = stack.enter_context(control_plane(tools, folder, flags))
        api.servers["kube-scheduler"].stop()  # Pods are bound here, or not at all.
        cluster = Kubectl(tools, api.kubeconfig, folder)
        install_crds(cluster)
        say(f"Creating {apps} apps.")
        pods = create_apps(api, apps)
        if nodes:
            create_nodes(api, nodes, pods)
        port, interval = stack.enter_context(exporter(Traffic(pods).page)), f"{interval_seconds}s"
        job = static_job(port) | {"scrape_interval": interval, "scrape_timeout": interval}
        prometheus = Prometheus(tools, folder, job)
        stack.callback(prometheus.stop)
        prometheus.start()
        pool = {"nodeSelector": {"matchLabels": NODE_LABELS}} if nodes else {"capacity": {"cpu": CPU_PER_APP * apps}}
        source = {"url": prometheus.url, "window": f"{4 * interval_seconds}s"}
        cluster.apply([resource("CapacityPool", "fleet", pool | {"interval": interval, "prometheus": source})])
        yield LiveWorld(api, cluster, prometheus, apps, nodes, interval_seconds)
