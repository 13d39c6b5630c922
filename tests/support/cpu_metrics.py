"""Serve metrics.k8s.io, so that the real HPA controller has CPU use to scale on."""

import base64
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import aiohttp
import trustme
from aiohttp import web

from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.processes import reserve_port

GROUP, VERSION = "metrics.k8s.io", "v1beta1"
# Three samples, which span one compressed 15 s resolution of metrics-server.
WINDOW_SECONDS = 2


class CpuUse(NamedTuple):
    pod: str
    cores: float
    until: datetime
    window_seconds: float


# From a namespace and an app's name to the use of its pods.
CpuSource = Callable[[str, str], Awaitable[list[CpuUse]]]


def busy_workers(prometheus_url: str) -> CpuSource:
    """For sample pods that sleep instead of computing: the busy share of the workers, as a share of one core."""

    async def use(namespace: str, app: str) -> list[CpuUse]:
        query = f'rate(worker_busy_seconds_total{{namespace="{namespace}", app="{app}"}}[{WINDOW_SECONDS + 1}s])'
        async with aiohttp.request("GET", f"{prometheus_url}/api/v1/query", params={"query": query}) as reply:
            found = (await reply.json())["data"]["result"]
        return [CpuUse(s["metric"]["pod"], float(s["value"][1]), datetime.now(UTC), WINDOW_SECONDS) for s in found]

    return use


@asynccontextmanager
async def cpu_metrics(cluster: Kubectl, source: CpuSource) -> AsyncIterator[None]:
    async def resources(_: web.Request) -> web.Response:
        pods = {"name": "pods", "singularName": "", "namespaced": True, "kind": "PodMetrics", "verbs": ["get", "list"]}
        return web.json_response({"kind": "APIResourceList", "groupVersion": f"{GROUP}/{VERSION}", "resources": [pods]})

    async def pod_metrics(request: web.Request) -> web.Response:
        namespace, app = request.match_info["namespace"], request.query["labelSelector"].removeprefix("app=")
        items = [
            {
                "metadata": {"name": use.pod, "namespace": namespace},
                "timestamp": use.until.strftime("%Y-%m-%dT%H:%M:%SZ"),
                "window": f"{use.window_seconds:.3f}s",
                "containers": [{"name": "main", "usage": {"cpu": f"{round(1e9 * use.cores)}n"}}],
            }
            for use in await source(namespace, app)
        ]
        return web.json_response({"kind": "PodMetricsList", "apiVersion": f"{GROUP}/{VERSION}", "items": items})

    application = web.Application()
    application.router.add_get(f"/apis/{GROUP}/{VERSION}", resources)
    application.router.add_get(f"/apis/{GROUP}/{VERSION}/namespaces/{{namespace}}/pods", pod_metrics)
    authority, context, port = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), reserve_port()
    authority.issue_cert("cpu-metrics.default.svc").configure_cert(context)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    service = {"name": "cpu-metrics", "namespace": "default"}
    registration = {
        "group": GROUP,
        "version": VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": service | {"port": port},
        "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
    }
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
        cluster.apply(
            [
                {
                    "apiVersion": "v1",
                    "kind": "Service",
                    "metadata": service,
                    "spec": {"type": "ExternalName", "externalName": "localhost"},
                },
                {
                    "apiVersion": "apiregistration.k8s.io/v1",
                    "kind": "APIService",
                    "metadata": {"name": f"{VERSION}.{GROUP}"},
                    "spec": registration,
                },
            ]
        )
        yield
    finally:
        await runner.cleanup()
