"""One race: every contender at once, each on a node of its own that is the size of the pool.

Running them side by side gives each the same arrivals and the same hiccups of the machine.
"""

import asyncio
import gc
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from apportion_loadgen.cluster.local import LocalCluster, local_cluster
from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.generator import LoadResults, open_loop
from apportion_loadgen.simulator.policies.hpa import STABILISATION_TICKS
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scoring import Score, score
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.fleet import new_fleet
from apportion_loadgen.workloads import PORT, condition_holds, web_container, workload
from apportion_models.specs.crds import KINDS, definition
from live_race import case as setting
from live_race.case import INTERVAL_SECONDS, Case, Json
from support.cpu_metrics import cpu_metrics

# Kubernetes' defaults, compressed like everything else.
_HPA_FLAGS = {
    f"horizontal-pod-autoscaler-{name}": f"{seconds / setting.COMPRESSION:g}s"
    for name, seconds in (("sync-period", 15), ("cpu-initialization-period", 300), ("initial-readiness-delay", 30))
}
POLL_SECONDS = 0.5
# A contender's name, which is also its namespace and node, and an app's.
Key = tuple[str, str]


@dataclass(frozen=True)
class Race:
    outcomes: dict[str, Score]
    generator_lag_seconds: float
    """The 99th percentile of how late the scored requests left."""


def run_race(case: Case, targets: Mapping[str, float | None], seed: int) -> Race:
    """`targets` has each contender's CPU target, or None for Apportion."""
    scenario = case.scenario()
    nodes = {name: {"contender": name} for name in targets}
    with ExitStack() as stack:
        cluster = stack.enter_context(
            local_cluster(_say, node_labels=nodes, node_cores=setting.POOL_CORES, controller_flags=_HPA_FLAGS)
        )
        _deploy(cluster, case, scenario, targets)
        port = reserve_port()
        options = [f"--kubeconfig={cluster.kubeconfig}", f"--store=sqlite:///{cluster.folder}/log.db"]
        command = [sys.executable, "-m", "apportion", "run", *options, f"--listen=127.0.0.1:{port}"]
        operator = Server(command, cluster.folder / "operator.log")
        stack.callback(operator.stop)
        operator.start()
        operator.wait_until(lambda: "Watching" in operator.log.read_text())
        watcher = _Watcher(cluster)
        with _first_in_line():
            results = asyncio.run(_play(cluster, case, targets, watcher, seed))
    lags = [
        outcome.lag_seconds
        for found in results.values()
        for outcome in found.outcomes
        if outcome.due_seconds >= setting.WARMUP_SECONDS
    ]
    outcomes = {name: _scored(scenario, name, results, watcher) for name in targets}
    return Race(outcomes, float(np.percentile(lags, 99)))


@contextmanager
def _first_in_line() -> Iterator[None]:
    """Where it is allowed, run ahead of the pods, since a dozen that start at once would hold up the load."""
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _deploy(cluster: LocalCluster, case: Case, scenario: Scenario, targets: Mapping[str, float | None]) -> None:
    initial = new_fleet(build_conditions(scenario, 0), np.zeros(len(case.loads), np.int64)).replicas.tolist()
    options = [
        f"--workers={setting.WORKERS}",
        f"--service-time={setting.SERVICE_MILLISECONDS}ms",
        f"--service-cv={setting.SERVICE_CV}",
        f"--timeout={setting.TIMEOUT}",
    ]
    documents = list(map(definition, KINDS))
    for name in targets:
        documents.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for app, replicas, startup in zip(case.loads, initial, setting.STARTUP_SECONDS, strict=True):
            documents.append(workload(name, app, replicas, web_container(options, startup)))
            documents[-1]["spec"]["template"]["spec"]["nodeSelector"] = {"contender": name}
    cluster.apply(documents)
    cluster.kubectl("wait", "--for=condition=Available", "deploy", "--all", "-A", "--timeout=200s")


def _hpa(namespace: str, app: str, target: float) -> Json:
    def policy(kind: str, value: int) -> Json:
        return {"type": kind, "value": value, "periodSeconds": INTERVAL_SECONDS}

    utilisation = {"type": "Utilization", "averageUtilization": round(100 * target)}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": app},
        "minReplicas": 2,
        "maxReplicas": setting.POOL_CORES,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": utilisation}}],
        "behavior": {
            "scaleUp": {"policies": [policy("Pods", 4), policy("Percent", 100)]},
            "scaleDown": {
                "stabilizationWindowSeconds": STABILISATION_TICKS * INTERVAL_SECONDS,
                "policies": [policy("Percent", 100)],
            },
        },
    }
    metadata = {"name": app, "namespace": namespace}
    return {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec}


class _Watcher:
    """Follows every contender's pods with one request: where to send load, and what is being paid for."""

    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        self.urls: dict[Key, list[str]] = {}
        self.samples: list[tuple[float, Counter[Key], Counter[Key]]] = []
        """Seconds into the run, pods on a node, and all pods. Terminating pods are in neither."""

    def look(self, seconds: float) -> None:
        urls: dict[Key, list[str]] = {}
        placed, asked = Counter[Key](), Counter[Key]()
        for pod in self._cluster.api.get("/api/v1/pods?resourceVersion=0")["items"]:
            if "deletionTimestamp" not in (metadata := pod["metadata"]):
                key = (metadata["namespace"], metadata["labels"]["app"])
                asked[key] += 1
                placed[key] += "nodeName" in pod["spec"]
                if condition_holds(pod, "Ready"):
                    urls.setdefault(key, []).append(f"http://{pod['status']['podIP']}:{PORT}/")
        self.urls = urls
        self.samples.append((seconds, placed, asked))


async def _play(
    cluster: LocalCluster, case: Case, targets: Mapping[str, float | None], watcher: _Watcher, seed: int
) -> dict[Key, LoadResults]:
    results = {(name, app): LoadResults() for name in targets for app in case.loads}
    async with cpu_metrics(cluster):
        await asyncio.to_thread(cluster.kubectl, "wait", "--for=condition=Available", "apiservice", "--all")
        watcher.look(0)
        gc.freeze()  # A full collection over all that is imported would stall the generator.
        started = time.monotonic()
        traffic = asyncio.gather(
            *(
                open_loop(
                    case.loads[key[1]], lambda key=key: watcher.urls.get(key, ()), found, 2 * seed + (key[1] == "first")
                )
                for key, found in results.items()
            )
        )
        # The autoscalers come in once there is load to see, so that none starts from an idle reading.
        await asyncio.sleep(4 * INTERVAL_SECONDS)
        documents = []
        for name, target in targets.items():
            hpas = [_hpa(name, app, target) for app in case.loads] if target else []
            documents += hpas or case.resources(name, cluster.prometheus.url)
        await asyncio.to_thread(cluster.apply, documents)
        while not traffic.done():
            await asyncio.to_thread(watcher.look, time.monotonic() - started)
            await asyncio.wait([traffic], timeout=POLL_SECONDS)
        traffic.result()
    return results


def _scored(scenario: Scenario, name: str, results: Mapping[Key, LoadResults], watcher: _Watcher) -> Score:
    ticks = np.arange(scenario.train_ticks, scenario.ticks)
    latency, failed, pods, replicas = np.zeros((4, len(ticks), len(scenario.apps)))
    middles = np.searchsorted([seconds for seconds, *_ in watcher.samples], (ticks + 0.5) * INTERVAL_SECONDS) - 1
    for column, app in enumerate(scenario.apps):
        key = (name, app.workload.app)
        due, seconds = np.array(
            [(o.due_seconds, o.latency_seconds if o.ok else np.inf) for o in results[key].outcomes]
        ).T
        for row, tick in enumerate(ticks):
            if len(within := seconds[due // INTERVAL_SECONDS == tick]):
                latency[row, column] = np.quantile(within, app.sla.quantile, method="inverted_cdf")
                failed[row, column] = np.isinf(within).mean()
            _, placed, asked = watcher.samples[middles[row]]
            pods[row, column], replicas[row, column] = placed[key], asked[key]
    return score(
        slas=[app.sla for app in scenario.apps],
        prices_per_hour=np.full(len(scenario.apps), setting.PRICE_PER_HOUR),
        interval_seconds=INTERVAL_SECONDS,
        latency_seconds=latency,
        failed_share=failed,
        pods=pods,
        replicas=replicas,
    )
