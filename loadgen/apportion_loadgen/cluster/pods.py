"""One pod: its containers' processes, and its status as a kubelet would report it."""

import asyncio
import logging
import signal
from pathlib import Path

from apportion_loadgen.cluster.api import Api, Json, timestamp
from apportion_loadgen.cluster.containers import Container

log = logging.getLogger(__name__)


def pod_folder(cluster_folder: Path, namespace: str, name: str) -> Path:
    return cluster_folder / "pods" / namespace / name


class PodProcess:
    """Runs one pod's containers, and reports their state to the API server."""

    def __init__(self, api: Api, pod: Json, address: str, folder: Path) -> None:
        self._api, self._pod, self._address = api, pod, address
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        own_folder = pod_folder(folder, namespace, name)
        self._containers = [
            Container(api, pod, spec, address, own_folder, folder) for spec in pod["spec"]["containers"]
        ]
        self._deleted, self._reporting = asyncio.Event(), asyncio.Lock()
        self._grace_seconds = 0.0

    def delete(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._deleted.set()
        for container in self._containers if not grace_seconds else ():
            container.signal(signal.SIGKILL)

    async def run(self) -> None:
        tasks = [asyncio.create_task(self._run_container(container)) for container in self._containers]
        try:
            await self._deleted.wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*(container.stop(self._grace_seconds) for container in self._containers))
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._pod["metadata"]["uid"]}}
        await self._api.call("DELETE", self._path, options)

    async def _run_container(self, container: Container) -> None:
        try:
            await container.run(self.report)
        except Exception:
            log.exception("cannot run container %s of %s", container.status["name"], self._path)

    async def report(self) -> None:
        async with self._reporting:  # So that an older report cannot land last.
            codes = [container.final_code for container in self._containers]
            ready, now = all(container.status["ready"] for container in self._containers), timestamp()
            status = {
                "phase": "Running" if None in codes else "Failed" if any(codes) else "Succeeded",
                "podIP": self._address,
                "podIPs": [{"ip": self._address}],
                "hostIP": "127.0.0.1",
                "startTime": self._pod["metadata"]["creationTimestamp"],
                "conditions": [
                    {"type": kind, "status": str(ready), "lastTransitionTime": now}
                    for kind in ("ContainersReady", "Ready")
                ],
                "containerStatuses": [container.status for container in self._containers],
            }
            await self._api.call("PATCH", f"{self._path}/status", {"status": status})
