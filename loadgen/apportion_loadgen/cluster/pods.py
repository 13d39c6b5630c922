"""One pod as one local process: its first container's command, on a loopback address of its own."""

import asyncio
import contextlib
import json
import logging
import os
import re
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import aiohttp

from apportion_loadgen.cluster.api import Api, Json, timestamp
from apportion_loadgen.cluster.processes import signal_group, tethered
from apportion_loadgen.cluster.volumes import path_rewriter

log = logging.getLogger(__name__)

LOG_FILE, ENVIRONMENT_FILE = "log", "environment.json"
# Every pod runs as if from Apportion's image, whichever it names.
IMAGE_ENTRYPOINT = ["apportion"]


def pod_folder(cluster_folder: Path, namespace: str, name: str) -> Path:
    return cluster_folder / "pods" / namespace / name


class PodProcess:
    def __init__(self, api: Api, pod: Json, address: str, folder: Path) -> None:
        self._api, self._pod, self._address = api, pod, address
        self._container: Json = pod["spec"]["containers"][0]
        self._namespace, self._name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._path = f"/api/v1/namespaces/{self._namespace}/pods/{self._name}"
        self._folder = pod_folder(folder, self._namespace, self._name)
        self._deleted = asyncio.Event()
        self._grace_seconds = 0.0
        self._process: asyncio.subprocess.Process | None = None
        self._restarts = 0

    def delete(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._deleted.set()
        if not grace_seconds:
            self._signal(signal.SIGKILL)

    async def run(self) -> None:
        container = asyncio.create_task(self._run_container())
        try:
            await self._deleted.wait()
            container.cancel()
            if self._process is not None:
                self._signal(signal.SIGTERM)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._process.wait(), self._grace_seconds)
        finally:
            container.cancel()
            self._signal(signal.SIGKILL)
            if self._process is not None:
                await self._process.wait()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._pod["metadata"]["uid"]}}
        await self._api.call("DELETE", self._path, options)

    def _signal(self, number: int) -> None:
        if self._process is not None:
            signal_group(self._process.pid, number)

    async def _run_container(self) -> None:
        try:
            while not await self._run_once():
                self._restarts += 1
                await asyncio.sleep(min(self._restarts, 10))
        except Exception:
            log.exception("cannot run pod %s/%s", self._namespace, self._name)

    async def _run_once(self) -> bool:
        """Run the container to its end. True when the pod is finished, False when it must restart."""
        self._folder.mkdir(parents=True, exist_ok=True)
        rewrite = await path_rewriter(self._api, self._pod, self._container, self._folder)
        env = await self._environment(rewrite)
        (self._folder / ENVIRONMENT_FILE).write_text(json.dumps(env))
        words = [*self._container.get("command", IMAGE_ENTRYPOINT), *self._container.get("args", [])]
        with (self._folder / LOG_FILE).open("ab") as output:
            process = self._process = await asyncio.create_subprocess_exec(
                *tethered([_expand(rewrite(word), env) for word in words]),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._folder,
                env=env,
                start_new_session=True,
            )
        running = {"running": {"startedAt": timestamp()}}
        await self._report("Running", running, ready=False)
        await asyncio.sleep(self._container.get("readinessProbe", {}).get("initialDelaySeconds", 0))
        while process.returncode is None and not await self._probe():
            await asyncio.sleep(0.2)
        if process.returncode is None:
            await self._report("Running", running, ready=True)
        code = await process.wait()
        self._signal(signal.SIGKILL)  # As in a container, what it started ends with it.
        self._process = None

        policy = self._pod["spec"].get("restartPolicy", "Always")
        finished = policy == "Never" or (policy == "OnFailure" and code == 0)
        ended = {"terminated": {"exitCode": code if code >= 0 else 128 - code, "finishedAt": timestamp()}}
        await self._report(("Failed" if code else "Succeeded") if finished else "Running", ended, ready=False)
        return bool(finished)

    async def _environment(self, rewrite: Callable[[str], str]) -> dict[str, str]:
        # Commands resolve in this interpreter's environment, which stands in for the image.
        env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "HOME": str(self._folder)}
        if self._pod["spec"].get("automountServiceAccountToken", True):
            env["KUBECONFIG"] = str(await self._account_kubeconfig())
        fields = {
            "status.podIP": self._address,
            "metadata.name": self._name,
            "metadata.namespace": self._namespace,
            "spec.nodeName": self._pod["spec"]["nodeName"],
        }
        for entry in self._container.get("env", []):
            if "valueFrom" in entry:
                env[entry["name"]] = fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            else:
                env[entry["name"]] = _expand(rewrite(entry.get("value", "")), env)
        return env

    async def _account_kubeconfig(self) -> Path:
        """Stands in for the mounted token, so that the pod has exactly its ServiceAccount's rights."""
        account = self._pod["spec"]["serviceAccountName"]
        path = f"/api/v1/namespaces/{self._namespace}/serviceaccounts/{account}/token"
        reply = await self._api.call("POST", path, {"spec": {"expirationSeconds": 86400}})
        return replace(self._api.credentials, token=reply["status"]["token"]).write(self._folder / "kubeconfig")

    async def _probe(self) -> bool:
        """The HTTP readiness probe, always against the pod's own address. With none, a pod is ready at once."""
        probe = self._container.get("readinessProbe", {}).get("httpGet")
        if probe is None:
            return True
        named = {port.get("name"): port["containerPort"] for port in self._container.get("ports", [])}
        url = f"http://{self._address}:{named.get(probe['port'], probe['port'])}/{probe['path'].lstrip('/')}"
        try:
            async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(total=2)) as reply:
                return reply.ok
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def _report(self, phase: str, state: Json, *, ready: bool) -> None:
        now = timestamp()
        container = {key: self._container[key] for key in ("name", "image")}
        status = {
            "phase": phase,
            "podIP": self._address,
            "podIPs": [{"ip": self._address}],
            "hostIP": "127.0.0.1",
            "startTime": self._pod["metadata"]["creationTimestamp"],
            "conditions": [
                {"type": kind, "status": str(ready), "lastTransitionTime": now} for kind in ("ContainersReady", "Ready")
            ],
            "containerStatuses": [
                container | {"imageID": "", "ready": ready, "restartCount": self._restarts, "state": state}
            ],
        }
        await self._api.call("PATCH", f"{self._path}/status", {"status": status})


def _expand(text: str, env: dict[str, str]) -> str:
    """Kubernetes' $(NAME) substitution."""
    return re.sub(r"\$\((\w+)\)", lambda match: env.get(match[1], match[0]), text)
