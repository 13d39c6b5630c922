"""One container as one local process: its command, on its pod's loopback address."""

import asyncio
import base64
import contextlib
import json
import os
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import aiohttp

from apportion_loadgen.cluster.api import Api, Json, timestamp
from apportion_loadgen.cluster.processes import signal_group, tethered
from apportion_loadgen.cluster.volumes import path_rewriter

LOG_FILE, ENVIRONMENT_FILE = "log", "environment.json"
# Every container runs as if from Apportion's image, whichever it names. Only the code may differ: see `image_code`.
IMAGE_ENTRYPOINT = ["apportion"]


def container_folder(pod_folder: Path, name: str | None) -> Path:
    """The first container goes without a name, as it does for kubectl."""
    return pod_folder / "containers" / name if name else pod_folder


def image_code(cluster_folder: Path, image: str) -> Path:
    """If this folder exists, containers of that image import the packages in it before those that are installed."""
    return cluster_folder / "images" / quote(image, safe="")


class Container:
    """Starts, probes and restarts the process that stands for one container."""

    def __init__(self, api: Api, pod: Json, spec: Json, address: str, pod_folder: Path, cluster_folder: Path) -> None:
        self._api, self._pod, self._spec, self._address, self._pod_folder = api, pod, spec, address, pod_folder
        self._folder = container_folder(pod_folder, None if spec is pod["spec"]["containers"][0] else spec["name"])
        self._code = image_code(cluster_folder, spec["image"])
        self._process: asyncio.subprocess.Process | None = None
        self.status: Json = {key: spec[key] for key in ("name", "image")}
        self.status |= {"imageID": "", "ready": False, "restartCount": 0, "state": {"waiting": {}}}
        self.final_code: int | None = None
        """Set once it has ended and will not restart."""

    def signal(self, number: int) -> None:
        if self._process is not None:
            signal_group(self._process.pid, number)

    async def stop(self, grace_seconds: float) -> None:
        if (process := self._process) is None:
            return
        try:
            self.signal(signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), grace_seconds)
        finally:
            self.signal(signal.SIGKILL)
            await process.wait()
            self._process = None

    async def run(self, report: Callable[[], Awaitable[None]]) -> None:
        policy = self._pod["spec"].get("restartPolicy", "Always")
        while True:
            code = await self._run_once(report)
            if policy == "Never" or (policy == "OnFailure" and code == 0):
                self.final_code = code
            self.status |= {"ready": False, "state": {"terminated": {"exitCode": code, "finishedAt": timestamp()}}}
            await report()
            if self.final_code is not None:
                return
            self.status["restartCount"] += 1
            await asyncio.sleep(min(self.status["restartCount"], 10))

    async def _run_once(self, report: Callable[[], Awaitable[None]]) -> int:
        self._folder.mkdir(parents=True, exist_ok=True)
        rewrite = await path_rewriter(self._api, self._pod, self._spec, self._pod_folder)
        env = await self._environment(rewrite)
        (self._folder / ENVIRONMENT_FILE).write_text(json.dumps(env))
        words = [*self._spec.get("command", IMAGE_ENTRYPOINT), *self._spec.get("args", [])]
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
        self.status["state"] = {"running": {"startedAt": timestamp()}}
        await report()
        await asyncio.sleep(self._spec.get("readinessProbe", {}).get("initialDelaySeconds", 0))
        while process.returncode is None and not await self._probe():
            await asyncio.sleep(0.2)
        if process.returncode is None:
            self.status["ready"] = True
            await report()
        code = await process.wait()
        self.signal(signal.SIGKILL)  # As in a container, what it started ends with it.
        self._process = None
        return code if code >= 0 else 128 - code

    async def _environment(self, rewrite: Callable[[str], str]) -> dict[str, str]:
        # Commands resolve in this interpreter's environment, which stands in for the image.
        env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "HOME": str(self._folder)}
        if self._code.exists():
            env["PYTHONPATH"] = str(self._code)
        if self._pod["spec"].get("automountServiceAccountToken", True):
            env["KUBECONFIG"] = str(await self._account_kubeconfig())
        fields = {
            "status.podIP": self._address,
            "metadata.name": self._pod["metadata"]["name"],
            "metadata.namespace": self._pod["metadata"]["namespace"],
            "spec.nodeName": self._pod["spec"]["nodeName"],
        }
        for entry in self._spec.get("env", []):
            if source := entry.get("valueFrom", {}).get("secretKeyRef"):
                path = f"/api/v1/namespaces/{fields['metadata.namespace']}/secrets/{source['name']}"
                env[entry["name"]] = base64.b64decode(
                    (await self._api.call("GET", path))["data"][source["key"]]
                ).decode()
            elif "valueFrom" in entry:
                env[entry["name"]] = fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            else:
                env[entry["name"]] = _expand(rewrite(entry.get("value", "")), env)
        return env

    async def _account_kubeconfig(self) -> Path:
        """Stands in for the mounted token, so that the pod has exactly its ServiceAccount's rights."""
        namespace, account = self._pod["metadata"]["namespace"], self._pod["spec"]["serviceAccountName"]
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        reply = await self._api.call("POST", path, {"spec": {"expirationSeconds": 86400}})
        return replace(self._api.credentials, token=reply["status"]["token"]).write(self._folder / "kubeconfig")

    async def _probe(self) -> bool:
        """The HTTP readiness probe, always against the pod's own address. With none, a pod is ready at once."""
        probe = self._spec.get("readinessProbe", {}).get("httpGet")
        if probe is None:
            return True
        named = {port.get("name"): port["containerPort"] for port in self._spec.get("ports", [])}
        url = f"http://{self._address}:{named.get(probe['port'], probe['port'])}/{probe['path'].lstrip('/')}"
        try:
            async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(total=2)) as reply:
                return reply.ok
        except (aiohttp.ClientError, TimeoutError):
            return False


def _expand(text: str, env: dict[str, str]) -> str:
    """Kubernetes' $(NAME) substitution."""
    return re.sub(r"\$\((\w+)\)", lambda match: env.get(match[1], match[0]), text)
