"""One race: every contender at once, each with room for one pool.

Running them side by side gives each the same arrivals and the same hiccups of the machine.
"""

import asyncio
import gc
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests

from apportion_controller.store.log import Store
from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.generator import LoadResults, open_loop
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scoring import Score, score
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.fleet import new_fleet
from apportion_loadgen.workloads import PORT, condition_holds, web_container, workload
from apportion_models.scaling.transitions import Transition
from apportion_models.specs import API_VERSION
from apportion_models.specs.crds import KINDS, definition
from live_race import case as setting
from live_race.case import INTERVAL_SECONDS, LEAD_IN_SECONDS, Case, Json
from live_race.contenders import Contender
from live_race.kubelets import CpuMeter, ThrottleMeter
from live_race.tracks import Track, say
from support.cpu_metrics import busy_workers, cpu_metrics

POLL_SECONDS = 0.5
# cAdvisor's page is dear to make. What a pod used between the last look and its end is missed.
THROTTLE_POLL_SECONDS = 8
# A contender's name and an app's.
Key = tuple[str, str]


@dataclass(frozen=True)
class Race:
    summaries: dict[str, dict[str, float]]
    """By contender."""
    models: dict[str, Json]
    """By app: what the gate said of its model, and how much it drove."""
    machine: dict[str, float]
    """What would show that the machine distorted the scored period."""


def run_race(track: Track, case: Case, contenders: Sequence[Contender], seed: int) -> Race:
    scenario = case.scenario()
    _deploy(track, case, scenario, contenders)
    options = [f"--kubeconfig={track.kubeconfig}", f"--store={_store_url(track)}"]
    # The operator is given no environment, and must be of the same checkout as the trainer.
    python = ["env", f"PYTHONPATH={os.pathsep.join(sys.path)}", sys.executable]
    command = [*python, "-m", "apportion", "run", *options, f"--listen=127.0.0.1:{reserve_port()}"]
    operator = Server(command, track.folder / "operator.log")
    play = _Play(track, case, contenders)
    with ExitStack() as stack:
        stack.callback(operator.stop, grace_seconds=10)  # Time to write the last of its log.
        operator.start()
        operator.wait_until(lambda: "Watching" in operator.log.read_text())
        say(f"Racing for {LEAD_IN_SECONDS + case.scored_seconds} s.")
        with _first_in_line():
            asyncio.run(play.run(seed))
        if not operator.running:
            raise operator.failure("stopped")

    summaries = {}
    for name in (contender.name for contender in contenders):
        summaries[name] = _scored(scenario, name, play.results, play.watcher).summary()
        if track.real_nodes:
            summaries[name] |= play.throttling.summary(name)
    models = {
        app: contender.verdict(app) | _driving(track, case, contender.name, app, play.scored_from)
        for contender in contenders
        for app in contender.models
    }
    return Race(summaries, models, play.machine())


def _store_url(track: Track) -> str:
    return f"sqlite:///{track.folder}/log.db"


def _logged(track: Track, namespace: str, app: str, since: float = 0) -> list[Transition]:
    with closing(Store(_store_url(track), create=False)) as store:
        return list(store.read(namespace=namespace, app=app, since=since))


def _driving(track: Track, case: Case, namespace: str, app: str, since: float) -> Json:
    """By the operator's own log, which leaves out the ticks whose data it doubted."""
    rows = [row for row in _logged(track, namespace, app, since) if row.time < since + case.scored_seconds]
    status = track.api.get(f"/apis/{API_VERSION}/namespaces/{namespace}/managedapps/{app}")["status"]
    return {
        "drivenTicks": sum(row.policy == "Hybrid" for row in rows),
        "loggedTicks": len(rows),
        "scoredTicks": case.scored_seconds // INTERVAL_SECONDS,
        "measuredStartupSeconds": rows[-1].startup_seconds if rows else None,
        "atTheEnd": next((c["message"] for c in status["conditions"] if c["type"] == "ModelActive"), None),
    }


@contextmanager
def _first_in_line() -> Iterator[None]:
    """Where it is allowed, run ahead of the pods, since a dozen that start at once would hold up the load."""
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -10)  # Within a cgroup, real time is seldom allowed.
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        os.setpriority(os.PRIO_PROCESS, 0, niceness)


def _deploy(track: Track, case: Case, scenario: Scenario, contenders: Sequence[Contender]) -> None:
    initial = new_fleet(build_conditions(scenario, 0), np.zeros(len(case.loads), np.int64)).replicas.tolist()
    size = case.size
    options = [
        f"--workers={size.workers}",
        f"--service-time={size.cpu_milliseconds or size.service_milliseconds}ms",
        f"--service-cv={setting.SERVICE_CV}",
        f"--timeout={setting.TIMEOUT}",
        *(["--compute"] if size.cpu_milliseconds else []),
    ]
    documents = list(map(definition, KINDS))
    for name in (contender.name for contender in contenders):
        documents.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for app, replicas, startup in zip(case.loads, initial, size.startup_seconds, strict=True):
            container = web_container(options, startup) | {"resources": track.pod_resources[name]}
            if size.cpu_milliseconds:  # A probe in every second would take a real share of so small a limit.
                container["startupProbe"] = container.pop("readinessProbe") | {"failureThreshold": 120}
            documents.append(workload(name, app, replicas, container))
            documents[-1]["spec"]["template"]["spec"]["nodeSelector"] = track.node_selectors[name]
    track.apply(documents)
    track.kubectl("wait", "--for=condition=Available", "deploy", "--all", "-A", "--timeout=200s")


class _Watcher:
    """Follows every contender's pods with one request: where to send load, and what is being paid for."""

    def __init__(self, track: Track) -> None:
        self._track = track
        self.urls: dict[Key, list[str]] = {}
        self.samples: list[tuple[float, Counter[Key], Counter[Key]]] = []
        """Seconds into the run, pods on a node, and all pods. Terminating pods are in neither."""

    def look(self, seconds: float) -> None:
        urls: dict[Key, list[str]] = {}
        placed, asked = Counter[Key](), Counter[Key]()
        for pod in self._track.api.get("/api/v1/pods?resourceVersion=0")["items"]:
            if "deletionTimestamp" not in (metadata := pod["metadata"]) and "app" in metadata.get("labels", {}):
                key = (metadata["namespace"], metadata["labels"]["app"])
                asked[key] += 1
                placed[key] += "nodeName" in pod["spec"]
                if condition_holds(pod, "Ready"):
                    urls.setdefault(key, []).append(f"http://{pod['status']['podIP']}:{PORT}/")
        self.urls = urls
        self.samples.append((seconds, placed, asked))


def _machine_ticks() -> tuple[int, int]:
    """Idle and in all, over every core since the machine started."""
    columns = [int(column) for column in Path("/proc/stat").read_text().split()[1:9]]
    return columns[3] + columns[4], sum(columns)


class _Play:
    """Sends the load, brings the autoscalers in, and keeps what is measured meanwhile."""

    def __init__(self, track: Track, case: Case, contenders: Sequence[Contender]) -> None:
        self._track, self._case, self._contenders = track, case, contenders
        self.results = {(contender.name, app): LoadResults() for contender in contenders for app in case.loads}
        self.watcher, self.throttling, self._cpu = _Watcher(track), ThrottleMeter(), CpuMeter()
        self._machine_ticks: list[tuple[int, int]] = []
        self._missed_looks = 0

    async def run(self, seed: int) -> None:
        track = self._track
        async with cpu_metrics(track, self._cpu.use if track.real_nodes else busy_workers(track.prometheus_url)):
            await asyncio.to_thread(track.kubectl, "wait", "--for=condition=Available", "apiservice", "--all")
            self.watcher.look(0)
            gc.freeze()  # A full collection over all that is imported would stall the generator.
            self._started, self.scored_from = time.monotonic(), time.time() + LEAD_IN_SECONDS
            async with asyncio.TaskGroup() as tasks:
                for key in self.results:
                    tasks.create_task(self._send(key, seed))
                tasks.create_task(self._bring_in_autoscalers())
                tasks.create_task(self._every(POLL_SECONDS, self.watcher.look))
                tasks.create_task(self._every(INTERVAL_SECONDS, self._read_cpu))
                tasks.create_task(self._every(THROTTLE_POLL_SECONDS, self._read_throttling_and_machine))

    def machine(self) -> dict[str, float]:
        outcomes = (outcome for found in self.results.values() for outcome in found.outcomes)
        lags = [outcome.lag_seconds for outcome in outcomes if outcome.due_seconds >= LEAD_IN_SECONDS]
        idle, whole = np.diff(self._machine_ticks, axis=0).T
        figures = {
            "p99GeneratorLagSeconds": np.percentile(lags, 99),
            "meanBusyShare": 1 - idle.sum() / whole.sum(),
            "peakBusyShare": 1 - (idle / whole).min(),
            "missedLooks": self._missed_looks,
        }
        if self._track.real_nodes:
            figures["cpuWindowSeconds"] = self._cpu.usual_window_seconds
        return {name: round(float(value), 4) for name, value in figures.items()}

    async def _send(self, key: Key, seed: int) -> None:
        load, app_seed = self._case.loads[key[1]], 2 * seed + (key[1] == "first")
        await open_loop(load, lambda: self.watcher.urls.get(key, ()), self.results[key], app_seed)

    async def _every(self, period_seconds: float, look: Callable[[float], None]) -> None:
        end = LEAD_IN_SECONDS + self._case.scored_seconds
        for due in [*np.arange(0, end, period_seconds).tolist(), end]:
            if (wait := self._started + due - time.monotonic()) < -period_seconds and due < end:
                self._missed_looks += 1
                continue
            await asyncio.sleep(wait)
            try:
                await asyncio.to_thread(look, time.monotonic() - self._started)
            except requests.RequestException as error:
                say(f"Missed a look at the cluster: {error}")
                self._missed_looks += 1

    async def _bring_in_autoscalers(self) -> None:
        # They come in once there is load to see, so that none starts from an idle reading.
        await asyncio.sleep(4 * INTERVAL_SECONDS)
        track = self._track
        documents = [d for contender in self._contenders for d in contender.resources(self._case, track.prometheus_url)]
        await asyncio.to_thread(track.apply, documents)
        waiting = [(contender, app) for contender in self._contenders for app in contender.models]
        while waiting and time.time() < self.scored_from:
            await asyncio.sleep(INTERVAL_SECONDS)
            for contender, app in list(waiting):
                # The operator's first row tells the revision under which it would serve a model.
                if rows := await asyncio.to_thread(_logged, track, contender.name, app):
                    waiting.remove((contender, app))
                    if model := contender.scaling_model(app, rows[-1].revision):
                        await asyncio.to_thread(track.apply, [model])

    def _kubelet_page(self, node: str, name: str) -> str:
        api = self._track.api
        reply = api.session.get(f"{api.admin.server}/api/v1/nodes/{node}/proxy/metrics/{name}", timeout=10)
        reply.raise_for_status()
        return reply.text

    def _read_cpu(self, _: float) -> None:
        for node in self._track.real_nodes:
            self._cpu.note(node, self._kubelet_page(node, "resource"))

    def _read_throttling_and_machine(self, seconds: float) -> None:
        for node in self._track.real_nodes:
            self.throttling.note(self._kubelet_page(node, "cadvisor"), counts=bool(self._machine_ticks))
        if seconds > LEAD_IN_SECONDS - THROTTLE_POLL_SECONDS / 2:
            self._machine_ticks.append(_machine_ticks())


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
        prices_per_hour=np.full(len(scenario.apps), setting.POD_PRICE_PER_HOUR),
        interval_seconds=INTERVAL_SECONDS,
        latency_seconds=latency,
        failed_share=failed,
        pods=pods,
        replicas=replicas,
    )
