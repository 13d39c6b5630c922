"""A web app with a fixed number of workers, and a latency histogram on /metrics.

Work is a sleep, so that dozens of pods can each be saturated on a small machine.
"""

import argparse
import asyncio
import math
import random
import signal
import time

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from apportion_loadgen.arguments import amount, count, duration

# After SIGTERM, clients need a moment to learn that the pod is going.
DRAIN_SECONDS = 1.0


def build_app(options: argparse.Namespace) -> web.Application:
    registry = CollectorRegistry()
    histogram = Histogram("http_request_duration_seconds", "Time to answer.", ["code"], registry=registry)
    # Made now, so that an idle pod reports a real 0 instead of nothing.
    by_code = {code: histogram.labels(code) for code in (200, 500, 503)}
    workers = asyncio.Semaphore(options.workers)
    chance = random.Random(f"{options.seed} {options.host}")
    sigma = math.sqrt(math.log1p(options.service_cv**2))

    # Stands in for CPU time, which sleeping workers do not use.
    busy_seconds = Counter("worker_busy_seconds", "Time that workers were busy, over their number.", registry=registry)
    busy, counted_until = 0, time.monotonic()

    def count_busy(change: int) -> None:
        nonlocal busy, counted_until
        now = time.monotonic()
        busy_seconds.inc((now - counted_until) * busy / options.workers)
        busy, counted_until = busy + change, now

    async def work() -> int:
        if chance.random() < options.error_share:
            return 500
        try:
            async with asyncio.timeout(options.timeout):
                await workers.acquire()
        except TimeoutError:
            return 503
        count_busy(+1)
        try:
            await asyncio.sleep(options.service_time * chance.lognormvariate(-(sigma**2) / 2, sigma))
        finally:
            count_busy(-1)
            workers.release()
        return 200

    async def handle(_: web.Request) -> web.Response:
        started = time.monotonic()
        code = await work()
        by_code[code].observe(time.monotonic() - started)
        return web.Response(status=code)

    async def metrics(_: web.Request) -> web.Response:
        count_busy(0)
        return web.Response(body=generate_latest(registry), headers={"Content-Type": "text/plain; version=0.0.4"})

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes([web.get("/", handle), web.get("/metrics", metrics), web.get("/healthz", healthy)])
    return app


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m apportion_loadgen.sample_app", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=count, default=8080)
    parser.add_argument("--workers", type=count, default=2, help="requests served at once; the rest wait in line")
    parser.add_argument("--service-time", type=duration, default="80ms", help="the mean; it is lognormal")
    parser.add_argument("--service-cv", type=amount, default=0.5, help="its standard deviation over its mean")
    parser.add_argument("--timeout", type=duration, default="2s", help="a request that waits this long gets 503")
    parser.add_argument("--error-share", type=amount, default=0.0, help="the share that gets 500 at once")
    parser.add_argument("--seed", type=count, default=1)
    return parser


async def serve(options: argparse.Namespace) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    runner = web.AppRunner(build_app(options), access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, options.host, options.port).start()
        await stop.wait()
        await asyncio.sleep(DRAIN_SECONDS)
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(serve(build_parser().parse_args()))
