"""A stand-in for vLLM, which needs no GPU. It batches in real time, and exposes vLLM's metrics."""

import argparse
import asyncio
import signal
from contextlib import suppress
from dataclasses import fields

from aiohttp import web

from apportion_loadgen.arguments import count, duration, share
from apportion_loadgen.model_server.engine import EngineSettings
from apportion_loadgen.model_server.server import StandInServer
from apportion_loadgen.sample_app import DRAIN_SECONDS


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m apportion_loadgen.model_server",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--host", default="127.0.0.1", help="where to listen")
    parser.add_argument("--port", type=count, default=8080, help="for requests, /health and /metrics")
    parser.add_argument("--model", default="stand-in", help="the label model_name")
    parser.add_argument("--startup", type=duration, default=0.0, help="how long it loads before it listens")
    parser.add_argument("--engines", type=count, default=1, help="batches in this pod; the least busy gets a request")
    parser.add_argument("--old-metric-names", action="store_true", help="use the names of vLLM 0.8")
    defaults = EngineSettings()
    for flag, field, kind, text in (
        ("--step-time", "step_seconds", duration, "what every step takes"),
        ("--per-request", "per_request_seconds", duration, "what each running request adds to a step"),
        ("--per-prompt-token", "per_prompt_token_seconds", duration, "what each prompt token read in it adds"),
        ("--max-batch", "max_batch", count, "requests that an engine runs at once"),
        ("--max-step-tokens", "max_step_tokens", count, "prompt tokens read in one step"),
        ("--kv-tokens", "kv_tokens", count, "room for the prompts and replies of an engine's running requests"),
        ("--cached-share", "cached_share", share, "the share of each prompt that is cached, and takes no time"),
    ):
        parser.add_argument(flag, dest=field, type=kind, default=getattr(defaults, field), help=text)
    return parser


async def serve(options: argparse.Namespace) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with suppress(TimeoutError):  # Like vLLM, it does not listen until its model is loaded.
        await asyncio.wait_for(stop.wait(), options.startup)
        return
    settings = EngineSettings(**{field.name: getattr(options, field.name) for field in fields(EngineSettings)})
    server = StandInServer(settings, options.engines, options.model, options.old_metric_names)
    runner = web.AppRunner(server.app, access_log=None, handler_cancellation=True)
    await runner.setup()
    try:
        site = web.TCPSite(runner, options.host, options.port, backlog=1024)
        await site.start()
        await stop.wait()
        await asyncio.sleep(DRAIN_SECONDS)
        await site.stop()
        await server.drain()
    finally:
        await runner.cleanup()


def main() -> None:
    parser = build_parser()
    options = parser.parse_args()
    try:
        asyncio.run(serve(options))
    except (OSError, OverflowError) as error:
        parser.exit(2, f"Error: Cannot listen on {options.host}, port {options.port}: {error}\n")


if __name__ == "__main__":
    main()
