"""A web app with a fixed number of workers, and a latency histogram on /metrics.

Unless it is told to compute, work is a sleep, so that dozens of pods can each be saturated on a small machine. For the
same reason it speaks just enough HTTP itself: a web framework would make each pod several times dearer to start and
to run.
"""

import argparse
import asyncio
import math
import random
import signal
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from apportion_loadgen.arguments import amount, count, duration

# After SIGTERM, clients need a moment to learn that the pod is going.
DRAIN_SECONDS = 1.0
_SLICE_SECONDS = 0.0005


async def compute(cpu_seconds: float) -> None:
    """In slices, so that probes are answered meanwhile, and the histogram sees the whole wait of those in line."""
    while cpu_seconds > 0:
        started = time.thread_time()
        while (used := time.thread_time() - started) < min(cpu_seconds, _SLICE_SECONDS):
            sum(range(500))
        cpu_seconds -= used
        await asyncio.sleep(0)


def build_handler(
    options: argparse.Namespace, in_flight: set[object]
) -> Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]:
    registry = CollectorRegistry()
    histogram = Histogram("http_request_duration_seconds", "Time to answer.", ["code"], registry=registry)
    # Made now, so that an idle pod reports a real 0 instead of nothing.
    by_code = {code: histogram.labels(code) for code in (200, 500, 503)}
    workers = asyncio.Semaphore(options.workers)
    chance = random.Random(f"{options.seed} {options.host}")
    sigma = math.sqrt(math.log1p(options.service_cv**2))
    spend = compute if options.compute else asyncio.sleep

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
            await spend(options.service_time * chance.lognormvariate(-(sigma**2) / 2, sigma))
        finally:
            count_busy(-1)
            workers.release()
        return 200

    async def answer(path: bytes) -> tuple[int, bytes]:
        if path == b"/metrics":
            count_busy(0)
            return 200, generate_latest(registry)
        if path == b"/healthz":
            return 200, b"ok\n"
        started = time.monotonic()
        in_flight.add(ticket := object())
        code = await work()
        in_flight.remove(ticket)
        by_code[code].observe(time.monotonic() - started)
        return code, b""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while (request := await reader.readuntil(b"\r\n\r\n")).startswith(b"GET "):
                code, body = await answer(request.split(b" ", 2)[1])
                headers = f"Content-Type: text/plain; version=0.0.4\r\nContent-Length: {len(body)}"
                writer.write(f"HTTP/1.1 {code} {HTTPStatus(code).phrase}\r\n{headers}\r\n\r\n".encode() + body)
        except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError, asyncio.CancelledError):
            pass  # The client has gone, or we are going.
        finally:
            writer.close()

    return handle


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m apportion_loadgen.sample_app", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=count, default=8080)
    parser.add_argument("--workers", type=count, default=2, help="requests served at once; the rest wait in line")
    parser.add_argument("--service-time", type=duration, default="80ms", help="the mean; it is lognormal")
    parser.add_argument("--service-cv", type=amount, default=0.5, help="its standard deviation over its mean")
    parser.add_argument("--compute", action="store_true", help="spend the service time as CPU time, not asleep")
    parser.add_argument("--timeout", type=duration, default="2s", help="a request that waits this long gets 503")
    parser.add_argument("--error-share", type=amount, default=0.0, help="the share that gets 500 at once")
    parser.add_argument("--seed", type=count, default=1)
    return parser


async def serve(options: argparse.Namespace) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    in_flight: set[object] = set()
    server = await asyncio.start_server(build_handler(options, in_flight), options.host, options.port, backlog=1024)
    await stop.wait()
    await asyncio.sleep(DRAIN_SECONDS)
    server.close()
    # Requests in line are finished, not dropped.
    while in_flight:
        await asyncio.sleep(0.05)


if __name__ == "__main__":
    asyncio.run(serve(build_parser().parse_args()))
