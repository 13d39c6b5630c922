"""Serve metrics.k8s.io, so that the real HPA controller has CPU use to scale on.

Sample pods sleep instead of computing, so a pod's CPU use is the busy share of its workers times its request.
"""

import base64
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
import trustme
from aiohttp import web

from apportion_loadgen.cluster.local import LocalCluster
from apportion_loadgen.cluster.processes import reserve_port

GROUP, VERSION = "metrics.k8s.io", "v1beta1"
# Three samples, which span one compressed 15 s resolution of metrics-server.
WINDOW_SECONDS = 2


@asynccontextmanager
async def cpu_metrics(cluster: LocalCluster) -> AsyncIterator[None]:
    async def resources(_: web.Request) -> web.Response:
        pods = {"name": "pods", "singularName": "", "namespaced": True, "kind": "PodMetrics", "verbs": ["get", "list"]}
        return web.json_response({"kind": "APIResourceList", "groupVersion": f"{GROUP}/{VERSION}", "resources": [pods]})

    async def pod_metrics(request: web.Request) -> web.Response:
        namespace, app = request.match_info["namespace"], request.query["labelSelector"].removeprefix("app=")
        query = f'rate(worker_busy_seconds_total{{namespace="{namespace}", app="{app}"}}[{WINDOW_SECONDS + 1}s])'
        async with session.get(f"{cluster.prometheus.url}/api/v1/query", params={"query": query}) as reply:
            found = (await reply.json())["data"]["result"]
        items = [
            {
                "metadata": {"name": series["metric"]["pod"], "namespace": namespace},
                "timestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "window": f"{WINDOW_SECONDS}s",
                "containers": [{"name": "main", "usage": {"cpu": f"{round(1000 * float(series['value'][1]))}m"}}],
            }
            for series in found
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
    async with aiohttp.ClientSession() as session:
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
