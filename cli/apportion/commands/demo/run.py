"""Start the cluster and the operator, send the traffic, and show what happens."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from apportion.commands.demo import jobs, plan
from apportion.commands.demo.view import picture
from apportion.terminal import console, print_json
from apportion_controller.kube.client import Json
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.store.log import Store
from apportion_loadgen.cluster.local import LocalCluster, local_cluster
from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.endpoints import job_creator, ready_pods
from apportion_loadgen.generator import LoadResults, Targets, open_loop
from apportion_loadgen.jobs.submit import submit
from apportion_loadgen.workloads import PORT
from apportion_models.specs import API_VERSION
from apportion_models.specs.crds import KINDS, definition

# Without a terminal the picture cannot be redrawn, so it is printed this often.
REPRINT_SECONDS = 20


def run_demo(seconds: float, traces: Sequence[Path], columns: Sequence[str], as_json: bool) -> None:
    apps = plan.plan_web_apps(seconds, traces, columns, _cores())
    out = console(stderr=as_json)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with local_cluster(out.print) as cluster:
            summary = _Demo(cluster, apps, out).run()
    except KeyboardInterrupt:
        out.print("Interrupted. The cluster has been stopped and removed.")
        sys.exit(130)
    out.print(
        f"\n{summary['requests']} requests ({summary['failed']} failed), {summary['scaleChanges']} scale changes, "
        f"{summary['transitions']} transitions logged, {summary['jobs']['routed']} Jobs routed. "
        "The cluster has been stopped and removed."
    )
    if as_json:
        print_json(summary)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1


@dataclass
class _Demo:
    """Holds the cluster, the operator and the traffic of one demo while it runs."""

    cluster: LocalCluster
    apps: Sequence[plan.WebApp]
    out: Console
    results: dict[str, LoadResults] = field(default_factory=dict)
    moves: dict[str, Json] = field(default_factory=dict)

    def run(self) -> Json:
        cluster, store = self.cluster, f"sqlite:///{self.cluster.folder / 'apportion.db'}"
        self._deploy()
        self._introduce(store)
        command = [sys.executable, "-m", "apportion", "run", f"--kubeconfig={cluster.kubeconfig}"]
        operator = Server(
            [*command, f"--store={store}", f"--listen=127.0.0.1:{reserve_port()}"], cluster.folder / "operator.log"
        )
        with ExitStack() as stack:
            targets = {
                app.name: stack.enter_context(ready_pods(cluster.kubeconfig, plan.NAMESPACE, f"app={app.name}", PORT))
                for app in self.apps
            }
            stack.callback(operator.stop, grace_seconds=10)
            operator.start()
            asyncio.run(self._play(targets, operator))
        self._print_new_moves(self.apps[0].load.seconds)
        with closing(Store(store, create=False)) as log:
            transitions = sum(1 for _ in log.read())
        outcomes = [outcome for results in self.results.values() for outcome in results.outcomes]
        return {
            "requests": len(outcomes),
            "failed": sum(not outcome.ok for outcome in outcomes),
            "scaleChanges": len(self.moves),
            "transitions": transitions,
            "apps": {app.name: {"traffic": app.source, **self.results[app.name].summary()} for app in self.apps},
            "moves": list(self.moves.values()),
            "jobs": jobs.summary(self._jobs()),
        }

    def _deploy(self) -> None:
        self.out.print("Installing the CRDs and starting the apps.")
        self.cluster.apply(map(definition, KINDS))
        self.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        self.cluster.apply(
            plan.manifests(self.apps, self.cluster.prometheus.url) + jobs.manifests(self.cluster.prometheus.url)
        )
        self.cluster.kubectl(
            "wait", "--for=condition=Available", "deploy", "--all", "-n", plan.NAMESPACE, "--timeout=100s"
        )

    def _introduce(self, store: str) -> None:
        lines = [
            "",
            f"{len(self.apps)} web apps and a batch app share a pool that cannot carry them all. Each pod is 1 core.",
        ]
        lines += [
            f"  {app.name}: {plan.PENALTIES_PER_HOUR[app.name]}/h while it misses its goal. Traffic: {app.source}."
            for app in self.apps
        ]
        lines += [
            f"  {plan.BATCH_APP}: earns a little with every replica that it can get.",
            "Jobs are routed between a fast and a slow site. Untrained, the router evens out their counts.",
            "",
            "Look from another terminal, until the demo ends or you press Ctrl-C:",
            f"  export KUBECONFIG={self.cluster.kubeconfig}",
            f"  export PATH={self.cluster.tools}:{Path(sys.executable).parent}:$PATH",
            "  kubectl get apportion -A",
            f"  apportion explain {self.apps[0].name}",
            f"  apportion explain --job {jobs.job_name(0)}",
            f"  apportion export --store {store}",
            "",
        ]
        self.out.print("\n".join(lines), soft_wrap=True)

    async def _play(self, targets: Mapping[str, Targets], operator: Server) -> None:
        self.results = {app.name: LoadResults() for app in self.apps}
        traffic = asyncio.gather(
            *(
                open_loop(app.load, targets[app.name], self.results[app.name], seed)
                for seed, app in enumerate(self.apps)
            ),
            submit(jobs.job_stream(self.apps[0].load.seconds), jobs.job_manifest, job_creator(self.cluster.kubeconfig)),
        )
        started, printed = time.monotonic(), 0.0
        try:
            with Live(console=self.out, auto_refresh=False, redirect_stdout=False) as live:
                while not traffic.done():
                    await asyncio.wait([traffic], timeout=1)
                    if not operator.running:
                        raise operator.failure("stopped")
                    elapsed = min(time.monotonic() - started, self.apps[0].load.seconds)
                    # In a thread, so that looking does not delay the requests that it reports on.
                    await asyncio.to_thread(self._refresh, live, elapsed)
                    if not self.out.is_terminal and elapsed - printed >= REPRINT_SECONDS:
                        self.out.print(live.renderable, "")
                        printed = elapsed
            traffic.result()
        finally:
            traffic.cancel()
            await asyncio.gather(traffic, return_exceptions=True)

    def _refresh(self, live: Live, elapsed: float) -> None:
        api = self.cluster.api
        self._print_new_moves(elapsed)
        found = api.get(f"/apis/apps/v1/namespaces/{plan.NAMESPACE}/deployments")["items"]
        deployments = {deployment["metadata"]["name"]: deployment for deployment in found}
        pool = api.get(f"/apis/{API_VERSION}/capacitypools/{plan.POOL}")
        seen = self._jobs()
        routed = sorted(((job.note.seconds, job.name, job.note.reason) for job in seen if job.note), reverse=True)
        latest = Text(f"{routed[0][1]}: {routed[0][2]}" if routed else "", style="dim")
        sites = Group("", jobs.sites_table(jobs.summary(seen)), latest)
        live.update(Group(picture(self.apps, self.results, deployments, pool, elapsed), sites), refresh=True)

    def _jobs(self) -> list[BatchJob]:
        found = self.cluster.api.get(f"/apis/batch/v1/namespaces/{plan.NAMESPACE}/jobs")["items"]
        return list(filter(None, map(BatchJob.parse, found)))

    def _print_new_moves(self, elapsed: float) -> None:
        path = f"/api/v1/namespaces/{plan.NAMESPACE}/events?fieldSelector=involvedObject.kind=ManagedApp"
        for event in sorted(self.cluster.api.get(path)["items"], key=lambda e: int(e["metadata"]["resourceVersion"])):
            if event["reason"] in ("ScaledUp", "ScaledDown") and event["metadata"]["uid"] not in self.moves:
                name = event["involvedObject"]["name"]
                self.moves[event["metadata"]["uid"]] = {
                    "seconds": round(elapsed),
                    "app": name,
                    "reason": event["message"],
                }
                style = "bold green" if event["reason"] == "ScaledUp" else "bold yellow"
                self.out.print(Text.assemble((f"{elapsed:4.0f}s ", "dim"), (f"{name:9}", style), event["message"]))
