"""/metrics, /healthz and /readyz."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import hdrs, web
from prometheus_client.exposition import choose_encoder

from apportion_controller.supervisor import Supervisor
from apportion_controller.telemetry import Telemetry
from apportion_models.errors import InputError


@asynccontextmanager
async def serving(host: str, port: int, supervisor: Supervisor, telemetry: Telemetry) -> AsyncIterator[None]:
    async def metrics(request: web.Request) -> web.Response:
        # The library's make_aiohttp_handler collects on the event loop, so a large pool would hold up the watches
        # and the probes at every scrape.
        encode, content_type = choose_encoder(request.headers.get(hdrs.ACCEPT, ""))
        body = await asyncio.to_thread(encode, telemetry.registry)
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: content_type})

    async def alive(_: web.Request) -> web.Response:
        if dead := supervisor.dead():
            return web.Response(status=503, text=f"dead: {', '.join(dead)}\n")
        if supervisor.is_alive() and (stuck := supervisor.stuck()):
            return web.Response(status=503, text=f"stuck: {', '.join(stuck)}\n")
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        if not supervisor.is_alive():
            return web.Response(status=503, text="the cluster has not been read yet\n")
        return web.Response(text="ok\n")

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen."
            ) from error
        yield
    finally:
        await runner.cleanup()
