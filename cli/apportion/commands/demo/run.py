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

from apportion.commands.demo import jobs, orders, plan
from apportion.commands.demo.view import picture
from apportion.terminal import console, print_json
from apportion_controller.kube.client import Json
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.store.log import Store
from apportion_loadgen.cluster.local import LocalCluster, local_cluster
from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.cluster.rabbitmq import RabbitMq, rabbitmq
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.endpoints import job_creator, ready_pods
from apportion_loadgen.generator import LoadResults, Targets, open_loop
from apportion_loadgen.jobs.submit import submit
from apportion_loadgen.messages.publisher import Publisher
from apportion_loadgen.workloads import PORT
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION
from apportion_models.specs.crds import KINDS, definition

# Without a terminal the picture cannot be redrawn, so it is printed this often.
REPRINT_SECONDS = 20


def run_demo(seconds: float, traces: Sequence[Path], columns: Sequence[str], with_queue: bool, as_json: bool) -> None:
    apps = plan.plan_web_apps(seconds, traces, columns, _cores())
    out = console(stderr=as_json)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        cluster_tools(out.print)  # First, since it says so if this machine cannot run the demo at all.
        with ExitStack() as stack:
            broker = _start_broker(stack, out) if with_queue else None
            summary = _Demo(stack.enter_context(local_cluster(out.print)), broker, apps, out).run()
    except KeyboardInterrupt:
        out.print("Interrupted. The cluster has been stopped and removed.")
        sys.exit(130)
    out.print(f"\n{orders.describe(summary['queue'])}" if summary["queue"] else "")
    out.print(
        f"{summary['requests']} requests ({summary['failed']} failed), {summary['scaleChanges']} scale changes, "
        f"{summary['transitions']} transitions logged, {summary['jobs']['routed']} Jobs routed. "
        "The cluster has been stopped and removed."
    )
    if as_json:
        print_json(summary)


def _start_broker(stack: ExitStack, out: Console) -> RabbitMq | None:
    """The rest of the demo can run without conda-forge, on the programs in $APPORTION_TOOLS."""
    try:
        return stack.enter_context(rabbitmq(out.print))
    except InputError as error:
        out.print(f"The demo goes on without its queue. {str(error).splitlines()[0]}")
        return None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1


@dataclass
class _Demo:
    """Holds the cluster, the operator and the traffic of one demo while it runs."""

    cluster: LocalCluster
    broker: RabbitMq | None
    apps: Sequence[plan.WebApp]
    out: Console
    results: dict[str, LoadResults] = field(default_factory=dict)
    moves: dict[str, Json] = field(default_factory=dict)
    publisher: Publisher | None = None

    @property
    def seconds(self) -> float:
        return self.apps[0].load.seconds

    def run(self) -> Json:
        cluster, store = self.cluster, f"sqlite:///{self.cluster.folder / 'apportion.db'}"
        command = [sys.executable, "-m", "apportion", "run", f"--kubeconfig={cluster.kubeconfig}"]
        operator = Server(
            [*command, f"--store={store}", f"--listen=127.0.0.1:{reserve_port()}"], cluster.folder / "operator.log"
        )
        with ExitStack() as stack:
            if self.broker:
                stack.enter_context(cluster.prometheus.scraping(self.broker.scrape_job()))
                self.broker.wait_until_ready()
                self.publisher = stack.enter_context(closing(Publisher(self.broker.url, orders.APP)))
            self._deploy()
            self._introduce(store)
            targets = {
                app.name: stack.enter_context(ready_pods(cluster.kubeconfig, plan.NAMESPACE, f"app={app.name}", PORT))
                for app in self.apps
            }
            stack.callback(operator.stop, grace_seconds=10)
            operator.start()
            asyncio.run(self._play(targets, operator))
            ended = time.time()
        self._print_new_moves(self.seconds)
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
            "queue": self.publisher and orders.summary(self.publisher.messages, self.seconds, ended),
        }

    def _deploy(self) -> None:
        self.out.print("Installing the CRDs and starting the apps.")
        self.cluster.apply(map(definition, KINDS))
        self.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        url = self.cluster.prometheus.url
        self.cluster.apply(plan.manifests(self.apps, self.broker is not None, url) + jobs.manifests(url))
        if self.broker:
            self.cluster.apply(orders.manifests(self.broker.url, self.seconds))
        self.cluster.kubectl(
            "wait", "--for=condition=Available", "deploy", "--all", "-n", plan.NAMESPACE, "--timeout=100s"
        )

    def _introduce(self, store: str) -> None:
        apps = f"{len(self.apps)} web apps{', a queue' if self.broker else ''} and a batch app"
        lines = ["", f"{apps} share a pool that cannot carry them all. Each pod is 1 core."]
        lines += [
            f"  {app.name}: {plan.PENALTIES_PER_HOUR[app.name]}/h while it misses its goal. Traffic: {app.source}."
            for app in self.apps
        ]
        if self.broker:
            lines.append(
                f"  {orders.APP}: {orders.PENALTY_PER_HOUR}/h while a message in RabbitMQ has waited over "
                f"{orders.deadline_seconds(self.seconds)}s. Until then, it lends its workers."
            )
        lines += [
            f"  {plan.BATCH_APP}: earns a little with {'each of two replicas' if self.broker else 'every replica'}.",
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
            submit(jobs.job_stream(self.seconds), jobs.job_manifest, job_creator(self.cluster.kubeconfig)),
            *([orders.publish(self.publisher, self.seconds)] if self.publisher else []),
        )
        started, printed = time.monotonic(), 0.0
        try:
            with Live(console=self.out, auto_refresh=False, redirect_stdout=False) as live:
                while not traffic.done():
                    await asyncio.wait([traffic], timeout=1)
                    if not operator.running:
                        raise operator.failure("stopped")
                    elapsed = min(time.monotonic() - started, self.seconds)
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
        parts = [picture(self.apps, self.results, deployments, pool, elapsed)]
        if self.publisher:
            queue = orders.queue_table(self.publisher.messages, deployments[orders.APP], self.seconds, time.time())
            parts.append(Group("", queue))
        live.update(Group(*parts, sites), refresh=True)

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
