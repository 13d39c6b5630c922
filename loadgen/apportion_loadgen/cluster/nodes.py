"""Stands in for the kubelets: registers Nodes, keeps them alive, and runs the pods bound to them."""

import asyncio
import json
import logging
import secrets
import signal
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from apportion_loadgen.cluster.api import Api, Json, timestamp
from apportion_loadgen.cluster.kubeconfig import ClusterCredentials
from apportion_loadgen.cluster.pods import PodProcess
from apportion_loadgen.cluster.volumes import provision
from apportion_loadgen.workloads import condition_holds

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


async def keep_alive(api: Api, name: str, labels: dict[str, str], offered: Json) -> None:
    # Only the scheduler heeds this. Nothing limits what a pod's process really uses.
    allocatable = {"memory": "256Gi", "pods": "250", **offered}
    status = {"capacity": allocatable, "allocatable": allocatable, "conditions": [_ready()]}
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **labels}
    await api.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
    lease = {"holderIdentity": name, "leaseDurationSeconds": 40}
    await api.call("POST", _LEASES, {"metadata": {"name": name}, "spec": lease})
    while True:
        await api.call("PATCH", f"{_LEASES}/{name}", {"spec": {"renewTime": timestamp()}})
        # The controller manager gives up on a node that it has not heard from, and only the node can undo that.
        node = await api.call("GET", f"/api/v1/nodes/{name}")
        if node and not condition_holds(node, "Ready"):
            await api.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [_ready()]}})
        await asyncio.sleep(10)


def _ready() -> Json:
    return {"type": "Ready", "status": "True", "reason": None, "message": None, "lastHeartbeatTime": timestamp()}


def pod_addresses() -> Iterator[str]:
    """Loopback addresses, in a random block so that two clusters on one machine do not collide."""
    first = (100 + secrets.randbelow(150)) * 256 + secrets.randbelow(256)
    for index in count():
        block = first + index // 250
        yield f"127.{block // 256}.{block % 256}.{1 + index % 250}"


async def run_pods(api: Api, nodes: Json, folder: Path, tasks: asyncio.TaskGroup) -> None:
    addresses = pod_addresses()
    pods: dict[str, PodProcess] = {}
    async for change, pod in api.watch("/api/v1/pods"):
        if pod["spec"].get("nodeName") not in nodes:
            continue
        uid = pod["metadata"]["uid"]
        if uid not in pods:
            pods[uid] = PodProcess(api, pod, next(addresses), folder)
            tasks.create_task(pods[uid].run())
        if change == "DELETED":
            pods.pop(uid).delete(grace_seconds=0)
        elif "deletionTimestamp" in pod["metadata"]:
            pods[uid].delete(pod["metadata"].get("deletionGracePeriodSeconds", 0))
        elif condition_holds(pod, "ContainersReady") and not condition_holds(pod, "Ready"):
            tasks.create_task(pods[uid].report())  # It was given up with its node.


async def serve(kubeconfig: Path, nodes: Json, offered: Json) -> None:
    api = Api(ClusterCredentials.read(kubeconfig))
    # asyncio cancels every task on SIGINT, and each pod's task then kills its processes.
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGINT))
    async with api.session, asyncio.TaskGroup() as tasks:
        for name, labels in nodes.items():
            tasks.create_task(keep_alive(api, name, labels, offered))
        tasks.create_task(provision(api, kubeconfig.parent))
        await run_pods(api, nodes, kubeconfig.parent, tasks)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    # A shell that starts us in the background leaves SIGINT ignored, and asyncio would not take it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    asyncio.run(serve(Path(sys.argv[1]), json.loads(sys.argv[2]), json.loads(sys.argv[3])))
