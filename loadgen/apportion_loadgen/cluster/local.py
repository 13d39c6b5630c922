"""The whole local cluster, started and stopped as one."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apportion_loadgen.cluster.controlplane import ControlPlane, control_plane
from apportion_loadgen.cluster.processes import Server
from apportion_loadgen.cluster.prometheus import Prometheus
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_models.errors import InputError

# Node name to labels.
NODES = {"worker-a": {"pool": "a"}, "worker-b": {"pool": "b"}}


@dataclass(frozen=True)
class LocalCluster:
    tools: Path
    folder: Path
    api: ControlPlane
    prometheus: Prometheus

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        flags = [f"--kubeconfig={self.api.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        done = subprocess.run(
            [self.tools / "kubectl", *flags, *arguments], input=stdin, capture_output=True, text=True, timeout=120
        )
        if done.returncode:
            raise InputError(f"kubectl {' '.join(arguments)} failed: {done.stderr.strip()}")
        return done.stdout

    def apply(self, documents: Iterable[Mapping[str, Any]]) -> None:
        self.kubectl("apply", "--server-side", "-f", "-", stdin="\n".join(map(json.dumps, documents)))


@contextmanager
def local_cluster(say: Callable[[str], None] = print) -> Iterator[LocalCluster]:
    """An empty cluster. Leaving the block ends every process and removes every file."""
    tools = cluster_tools(say)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apportion-")))
        say("Starting etcd, the Kubernetes control plane, two nodes and Prometheus on loopback.")
        api = stack.enter_context(control_plane(tools, folder))

        nodes = Server(
            [sys.executable, "-m", "apportion_loadgen.cluster.nodes", api.kubeconfig, json.dumps(NODES)],
            folder / "nodes.log",
        )
        stack.callback(nodes.stop, grace_seconds=10)  # Time to kill what the pods themselves started.
        nodes.start()
        prometheus = Prometheus(tools, folder, api.admin)
        stack.callback(prometheus.stop)
        prometheus.start()

        def schedulable() -> bool:
            found = api.get("/api/v1/nodes")["items"]
            return sum(not node["spec"].get("taints") for node in found) == len(NODES)

        nodes.wait_until(schedulable)
        yield LocalCluster(tools, folder, api, prometheus)
