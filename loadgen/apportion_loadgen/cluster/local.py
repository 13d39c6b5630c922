"""The whole local cluster, started and stopped as one."""

import json
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from apportion_loadgen.cluster.containers import ENVIRONMENT_FILE, LOG_FILE, container_folder
from apportion_loadgen.cluster.controlplane import ControlPlane, control_plane
from apportion_loadgen.cluster.kubectl import Kubectl, output_of
from apportion_loadgen.cluster.pods import pod_folder
from apportion_loadgen.cluster.processes import Server
from apportion_loadgen.cluster.prometheus import Prometheus, pods_job
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.workloads import GPU

# Node name to labels.
NODES = {"worker-a": {"pool": "a"}, "worker-b": {"pool": "b"}}


@dataclass(frozen=True)
class LocalCluster(Kubectl):
    """The handles to a running local cluster."""

    api: ControlPlane
    prometheus: Prometheus
    kubelets: Server

    def exec(self, namespace: str, pod: str, *command: str, container: str | None = None) -> str:
        """Stands in for `kubectl exec`: runs a command in the pod's environment."""
        folder = container_folder(pod_folder(self.folder, namespace, pod), container)
        return output_of(command, env=json.loads((folder / ENVIRONMENT_FILE).read_text()))

    def logs(self, namespace: str, pod: str, container: str | None = None) -> str:
        """Stands in for `kubectl logs`."""
        folder = container_folder(pod_folder(self.folder, namespace, pod), container)
        return (folder / LOG_FILE).read_text(errors="replace")


@contextmanager
def local_cluster(
    say: Callable[[str], None] = print,
    *,
    node_labels: Mapping[str, Mapping[str, str]] = NODES,
    node_cores: int = 64,
    node_gpus: int = 0,
    controller_flags: Mapping[str, object] | None = None,
) -> Iterator[LocalCluster]:
    """An empty cluster. Leaving the block ends every process and removes every file."""
    tools = cluster_tools(say)
    offered = {"cpu": str(node_cores)} | ({GPU: str(node_gpus)} if node_gpus else {})
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apportion-")))
        say("Starting etcd, the Kubernetes control plane, nodes and Prometheus on loopback.")
        api = stack.enter_context(control_plane(tools, folder, controller_flags or {}))

        nodes = Server(
            [
                sys.executable,
                "-m",
                "apportion_loadgen.cluster.nodes",
                api.kubeconfig,
                json.dumps(node_labels),
                json.dumps(offered),
            ],
            folder / "nodes.log",
            ending=signal.SIGTERM,
        )
        stack.callback(nodes.stop, grace_seconds=10)  # Time to kill what the pods themselves started.
        nodes.start()
        prometheus = Prometheus(tools, folder, pods_job(api.admin))
        stack.callback(prometheus.stop)
        prometheus.start()

        def schedulable() -> bool:
            found = api.get("/api/v1/nodes")["items"]
            return sum(not node["spec"].get("taints") for node in found) == len(node_labels)

        nodes.wait_until(schedulable)
        yield LocalCluster(tools, api.kubeconfig, folder, api, prometheus, nodes)
