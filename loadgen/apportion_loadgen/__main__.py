"""Send HTTP load and print what it measured, as JSON."""

import argparse
import asyncio
import json
import signal
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import numpy as np

from apportion_loadgen.arguments import amount, count, duration
from apportion_loadgen.generator import LoadResults, Targets, closed_loop, open_loop
from apportion_loadgen.prompts import Prompts
from apportion_loadgen.traces.bursty import bursty_trace
from apportion_loadgen.traces.load import read_load
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m apportion_loadgen",
        description=__doc__,
        epilog="Example: python -m apportion_loadgen --url http://127.0.0.1:8080/ --rate 50 --duration 1m --bursty",
    )
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--url", action="append", help="where to send requests; repeat it to spread them")
    where.add_argument("--pods", metavar="SELECTOR", help="or to the Ready pods with these labels, such as app=web")
    parser.add_argument("--namespace", default="default", help="of the pods")
    parser.add_argument("--port", type=count, default=8080, help="of the pods")
    parser.add_argument("--kubeconfig", type=Path)
    loop = parser.add_mutually_exclusive_group(required=True)
    loop.add_argument("--rate", type=amount, help="open loop: requests per second at the peak")
    loop.add_argument("--customers", type=count, help="closed loop: customers at the peak")
    parser.add_argument("--think", type=duration, default="1s", help="a customer's mean time between requests")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--trace", type=Path, help="follow this file's shape, fitted to the duration and the peak")
    shape.add_argument("--bursty", action="store_true", help="follow a random bursty shape; the default is constant")
    parser.add_argument("--column", help="of the trace, if it holds several")
    parser.add_argument("--duration", type=duration, default="1m")
    parser.add_argument("--seed", type=count, default=1)
    tokens = parser.add_argument_group("model servers")
    tokens.add_argument("--prompt-tokens", type=count, help="ask for completions, of prompts this long on average")
    tokens.add_argument("--reply-tokens", type=count, default=200, help="the mean length of a reply")
    tokens.add_argument("--model", default="stand-in", help="the name under which the model is served")
    return parser


def shape_of(options: argparse.Namespace) -> Trace:
    steps = max(round(options.duration), 1)
    if options.trace:
        trace = read_load(options.trace, options.column)
        if trace.gaps:
            print(f"{options.trace} has {trace.gaps} gaps; each holds the value before it.", file=sys.stderr)
        return trace.squeezed_into(options.duration, steps)
    if options.bursty:
        return bursty_trace(options.duration, 1.0, options.seed)
    return Trace(options.duration / steps, np.ones(steps))


def targets_of(options: argparse.Namespace) -> AbstractContextManager[Targets]:
    if options.pods:
        from apportion_loadgen.endpoints import ready_pods  # The Kubernetes client takes a second to load.

        return ready_pods(options.kubeconfig, options.namespace, options.pods, options.port)
    for url in options.url:
        if not url.startswith(("http://", "https://")):
            raise InputError(f"--url {url} must start with http:// or https://.")
    return nullcontext(lambda: options.url)


def main() -> None:
    parser = build_parser()
    options, results = parser.parse_args(), LoadResults()
    prompts = options.prompt_tokens and Prompts(options.prompt_tokens, options.reply_tokens, model=options.model)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        load = shape_of(options).scaled_to(options.customers or options.rate)
        with targets_of(options) as targets, suppress(KeyboardInterrupt):
            if options.customers:
                asyncio.run(closed_loop(load, options.think, targets, results, options.seed, prompts))
            else:
                asyncio.run(open_loop(load, targets, results, options.seed, prompts))
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    print(json.dumps(results.summary()))


if __name__ == "__main__":
    main()
