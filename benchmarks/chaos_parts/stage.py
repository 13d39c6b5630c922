"""A full pool under load, with a leader and a standby that have the chart's rights and share a PostgreSQL."""

import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests

from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.local import LocalCluster
from apportion_loadgen.cluster.processes import Server
from apportion_loadgen.workloads import Json, batch_container, web_container, workload
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION
from apportion_testing.postgres import Postgres
from chaos_parts.tenant import TERMS, SelfishTenant
from support.api import Api
from support.operator_process import Operator
from support.specs import resource
from support.waiting import until

CHART = Path(__file__).parents[2] / "charts" / "apportion"
NAMESPACE, SYSTEM = "shop", "apportion-system"
NODES, NODE_CORES = {name: {"pool": "shared"} for name in ("worker-a", "worker-b", "worker-c")}, 7
WINDOW_SECONDS, INTERVAL_SECONDS = 6, 2
MAX_REPLICAS = 10
# A pod serves 25 at most, so fewer than three cannot keep up.
REQUESTS_PER_SECOND, NEEDED_REPLICAS = 60, 3
SWAP_SECONDS = 8


class Stage:
    def __init__(self, cluster: LocalCluster, postgres: Postgres, stack: ExitStack) -> None:
        self.cluster, self.postgres, self._numbers = cluster, postgres, itertools.count()
        self.disk = stack.enter_context(_small_disk(postgres))
        self.database = postgres.new_database("TABLESPACE small" if self.disk else "")
        cluster.helm("install", "apportion", CHART, "-n", SYSTEM, "--create-namespace", "--set=replicas=0")
        self.prometheus_token = ""
        self.rotate_prometheus_token()
        self.token_secret = self.issue_api_token()
        self._deploy(stack.enter_context(self._login_proxy()))
        flags = [
            f"--kubeconfig={cluster.folder / 'account'}",
            f"--namespace={SYSTEM}",
            f"--store={postgres.url(self.database)}",
        ]
        self.operators = [stack.enter_context(Operator(cluster, *flags)) for _ in range(2)]
        load = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={NAMESPACE}", "--pods=app=web", "--duration=2h"]
        traffic = Server(
            [sys.executable, "-m", "apportion_loadgen", *load, f"--rate={REQUESTS_PER_SECOND}"],
            cluster.folder / "load.log",
        )
        stack.callback(traffic.stop)
        traffic.start()
        stop = threading.Event()
        stack.callback(stop.set)
        threading.Thread(target=self._swap_values, args=[stop], daemon=True).start()
        self.tenant = SelfishTenant(Api(cluster.kubeconfig), "shared")
        threading.Thread(target=self.tenant.edit_until, args=[stop], daemon=True).start()

    def leader(self) -> Operator:
        return until(lambda: next((o for o in self.operators if o.running and o.metric("apportion_leader")), None))

    def issue_api_token(self) -> str:
        """Returns the Secret that it is bound to. Deleting that ends the token, as its expiry would."""
        name = f"token-{next(self._numbers)}"
        self.cluster.kubectl("-n", SYSTEM, "create", "secret", "generic", name)
        bound = "--bound-object-kind=Secret", f"--bound-object-name={name}"
        token = self.cluster.kubectl("-n", SYSTEM, "create", "token", "apportion", *bound).strip()
        replace(self.cluster.api.admin, token=token).write(self.cluster.folder / "account")
        return name

    def rotate_prometheus_token(self) -> None:
        self.prometheus_token = f"token-{next(self._numbers)}"
        metadata = {"name": "prometheus", "namespace": SYSTEM}
        self.cluster.apply(
            [
                {
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "metadata": metadata,
                    "stringData": {"token": self.prometheus_token},
                }
            ]
        )

    def row_ids(self) -> set[int]:
        return {row for (row,) in self.postgres.execute("SELECT id FROM transitions", self.database)}

    def logs_web_since(self, time: float) -> bool:
        """A row needs a whole window of good data, a leader and the store."""
        return bool(
            self.postgres.execute(f"SELECT 1 FROM transitions WHERE app = 'web' AND time > {time}", self.database)
        )

    def _deploy(self, prometheus_url: str) -> None:
        source = {"url": prometheus_url, "window": f"{WINDOW_SECONDS}s", "secretRef": {"name": "prometheus"}}
        pool = {"nodeSelector": {"matchLabels": {"pool": "shared"}}, "prometheus": source}
        pool |= {"interval": f"{INTERVAL_SECONDS}s", "tenants": [TERMS, {"namespaceSelector": {}}]}
        metrics = {"histogram": "http_request_duration_seconds", "matchLabels": {"app": "web"}}
        metrics["failures"] = {"label": "code", "regex": "5.."}
        objective = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 20}}
        documents = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            resource("CapacityPool", "shared", pool),
        ]
        for name, replicas, container, sla, own in (
            ("web", 5, web_container(), objective, {"metrics": metrics}),
            ("left", 2, batch_container(), _worth(0.1), {}),
            ("right", 2, batch_container(), _worth(0.2), {}),
        ):
            spec = {
                "poolRef": {"name": "shared"},
                "slaRef": {"name": name},
                "mode": "Active",
                "maxReplicas": MAX_REPLICAS,
            }
            spec |= {"scaleTargetRef": {"kind": "Deployment", "name": name}, **own}
            documents += [workload(NAMESPACE, name, replicas, container), resource("SLACurve", name, sla, NAMESPACE)]
            documents.append(resource("ManagedApp", name, spec, NAMESPACE))
        self.cluster.apply(documents)
        self.cluster.kubectl("-n", NAMESPACE, "wait", "--for=condition=Available", "deploy", "--all", "--timeout=100s")

    def _swap_values(self, stop: threading.Event) -> None:
        """The two batch apps outbid each other in turns, so that capacity is changing hands when a fault strikes."""
        api = self.cluster.api
        url = f"{api.admin.server}/apis/{API_VERSION}/namespaces/{NAMESPACE}/slacurves/left"
        for worth in itertools.cycle((0.3, 0.1)):
            if stop.wait(SWAP_SECONDS):
                return
            with suppress(requests.RequestException):
                api.session.patch(
                    url, json={"spec": _worth(worth)}, headers={"Content-Type": "application/merge-patch+json"}
                )

    @contextmanager
    def _login_proxy(self) -> Iterator[str]:
        """Prometheus itself takes no bearer tokens. This passes on its refusals to connect, and its silences."""
        stage = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(OSError), direct_session() as session:
                    code, body = 401, b""
                    if self.headers["Authorization"] == f"Bearer {stage.prometheus_token}":
                        reply = session.get(stage.cluster.prometheus.url + self.path, timeout=60)
                        code, body = reply.status_code, reply.content
                    self.send_response(code)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()


def _worth(per_replica: float) -> Json:
    return {"batch": [{"replicas": 0, "valuePerHour": 0}, {"replicas": 10, "valuePerHour": 10 * per_replica}]}


@contextmanager
def _small_disk(postgres: Postgres) -> Iterator[Path | None]:
    """A file system that can really be filled. Mounting one needs root."""
    (disk := postgres.folder / "small").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], capture_output=True, check=False
    ).returncode:
        yield None
        return
    try:
        os.chown(disk, postgres.user, postgres.user)
        postgres.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
        yield disk
    finally:
        postgres.stop()
        if subprocess.run(["umount", disk], check=False).returncode:
            raise InputError(f"Cannot unmount {disk}.")
