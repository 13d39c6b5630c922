"""Where a race is run: on the local cluster, or on real nodes. Either way each contender has room for one pool."""

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from apportion_loadgen.cluster.controlplane import ControlPlane, direct_session
from apportion_loadgen.cluster.kubeconfig import ClusterCredentials
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.local import local_cluster
from apportion_loadgen.cluster.prometheus import Prometheus, pods_job
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_models.errors import InputError
from apportion_models.specs import GROUP
from live_race.case import COMPRESSION, Json, Size
from support import cpu_metrics

# Kubernetes' defaults, compressed like everything else.
_HPA_FLAGS = {
    f"horizontal-pod-autoscaler-{name}": f"{seconds / COMPRESSION:g}s"
    for name, seconds in (("sync-period", 15), ("cpu-initialization-period", 300), ("initial-readiness-delay", 30))
}


@dataclass(frozen=True)
class Track(Kubectl):
    """A cluster that is ready for a race."""

    api: ControlPlane
    prometheus_url: str
    node_selectors: Mapping[str, Json]
    """For each contender's pods, like the next."""
    pod_resources: Mapping[str, Json]
    real_nodes: Sequence[str] = ()


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def local_track(names: Sequence[str], size: Size) -> Iterator[Track]:
    """Each contender has a node of its own that is the size of the pool."""
    nodes = {name: {"contender": name} for name in names}
    resources = {name: {"requests": {"cpu": f"{size.millicores}m"}} for name in names}
    cores = size.pool_pods * size.millicores // 1000
    with local_cluster(say, node_labels=nodes, node_cores=cores, controller_flags=_HPA_FLAGS) as local:
        yield Track(local.tools, local.kubeconfig, local.folder, local.api, local.prometheus.url, nodes, resources)


@contextmanager
def real_track(kubeconfig: Path, names: Sequence[str], size: Size) -> Iterator[Track]:
    """Each contender has an extended resource of its own, one for each pod, so that pods beyond its pool stay Pending.

    A ResourceQuota would refuse those pods instead, and their ReplicaSet would be slow to try again.
    """
    try:
        credentials = ClusterCredentials.read(kubeconfig)
    except (OSError, LookupError, TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{kubeconfig} must be a kubeconfig with a token and a certificate-authority file.") from error
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apportion-")))
        session = stack.enter_context(direct_session())
        session.verify, session.headers["Authorization"] = credentials.ca_file, f"Bearer {credentials.token}"
        session.headers["Accept-Encoding"] = "identity"  # Packing every list of pods costs CPU that the pods need.
        api, tools = ControlPlane(credentials, kubeconfig, session), cluster_tools(say)
        if taken := {group["name"] for group in api.get("/apis")["groups"]} & {GROUP, cpu_metrics.GROUP}:
            raise InputError(f"The cluster already serves {' and '.join(sorted(taken))}. The race needs a new one.")

        nodes = [node["metadata"]["name"] for node in api.get("/api/v1/nodes?labelSelector=pool")["items"]]
        if not nodes:
            raise InputError("No node has the label pool. Give it to those that the race may use.")
        resources = {}
        for index, name in enumerate(names):
            room = f"race.{GROUP}/{name}"
            status = {part: {room: str(size.pool_pods)} for part in ("capacity", "allocatable")}
            change = ["--subresource=status", "--patch", json.dumps({"status": status})]
            Kubectl(tools, kubeconfig, folder).kubectl("patch", "node", nodes[index % len(nodes)], *change)
            resources[name] = {part: {"cpu": f"{size.millicores}m", room: 1} for part in ("requests", "limits")}

        prometheus = Prometheus(tools, folder, pods_job(credentials))
        stack.callback(prometheus.stop)
        prometheus.start()
        yield Track(tools, kubeconfig, folder, api, prometheus.url, {name: {} for name in names}, resources, nodes)
