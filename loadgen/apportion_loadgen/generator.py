"""Open-loop and closed-loop HTTP load.

Latency is measured from when a request was due, not from when it left. A generator that falls behind, or
waits for a slow server, would otherwise leave the worst moments out of its own figures.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

import aiohttp
import numpy as np

from apportion_loadgen.prompts import COMPLETIONS_PATH, Prompts
from apportion_loadgen.traces.trace import Trace

REQUEST_TIMEOUT_SECONDS = 10
COMPLETION_TIMEOUT_SECONDS = 120
# Returns the URLs that can take a request now.
Targets = Callable[[], Sequence[str]]


@dataclass(frozen=True, slots=True)
class RequestOutcome:
    due_seconds: float
    """Since the start of the run."""
    lag_seconds: float
    """How late the generator itself was."""
    latency_seconds: float
    ok: bool


@dataclass
class LoadResults:
    """What a run of the load generator measured."""

    outcomes: list[RequestOutcome] = field(default_factory=list)
    """In the order in which they finished."""

    def summary(self) -> dict[str, float | None]:
        served = [outcome.latency_seconds for outcome in self.outcomes if outcome.ok]
        return {
            "requests": len(self.outcomes),
            "failed": len(self.outcomes) - len(served),
            "meanSeconds": round(float(np.mean(served)), 6) if served else None,
            "p50Seconds": _percentile(served, 50),
            "p95Seconds": _percentile(served, 95),
            "p99Seconds": _percentile(served, 99),
            "p99LagSeconds": _percentile([outcome.lag_seconds for outcome in self.outcomes], 99),
        }


def _percentile(values: Sequence[float], percentile: float) -> float | None:
    return round(float(np.percentile(values, percentile)), 6) if values else None


def poisson_times(rates: Trace, seed: int) -> Iterator[float]:
    random = np.random.default_rng(seed)
    for step, rate in enumerate(rates.held()):
        within = np.sort(random.random(random.poisson(rate * rates.step_seconds)))
        yield from ((step + within) * rates.step_seconds).tolist()


class _Sender:
    def __init__(self, targets: Targets, results: LoadResults, seed: int, prompts: Prompts | None) -> None:
        self._targets, self._results, self._prompts = targets, results, prompts
        self._random = np.random.default_rng([seed, 1])
        self._clock = asyncio.get_running_loop().time
        self._start = self._clock()
        timeout = aiohttp.ClientTimeout(COMPLETION_TIMEOUT_SECONDS if prompts else REQUEST_TIMEOUT_SECONDS)
        # No limit on connections: waiting for one would turn an open loop into a closed one.
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)

    def elapsed(self) -> float:
        return self._clock() - self._start

    async def wait_until(self, seconds: float) -> None:
        await asyncio.sleep(seconds - self.elapsed())

    async def send(self, due_seconds: float) -> None:
        lag_seconds, ok = self.elapsed() - due_seconds, False
        if urls := self._targets():
            try:  # At random, as a Service balances.
                async with self._request(urls[int(self._random.integers(len(urls)))]) as reply:
                    await reply.read()
                    ok = reply.ok
            except (aiohttp.ClientError, TimeoutError):
                pass
        self._results.outcomes.append(RequestOutcome(due_seconds, lag_seconds, self.elapsed() - due_seconds, ok))

    def _request(self, url: str) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        if self._prompts is None:
            return self.session.get(url)
        return self.session.post(f"{url.rstrip('/')}/{COMPLETIONS_PATH}", json=self._prompts.body(self._random))


async def open_loop(
    rates: Trace, targets: Targets, results: LoadResults, seed: int, prompts: Prompts | None = None
) -> None:
    """Poisson arrivals at the trace's requests per second, however slowly the server answers."""
    sender = _Sender(targets, results, seed, prompts)
    async with sender.session, asyncio.TaskGroup() as requests:
        for due in poisson_times(rates, seed):
            await sender.wait_until(due)
            requests.create_task(sender.send(due))
        await sender.wait_until(rates.seconds)


async def closed_loop(
    customers: Trace,
    think_seconds: float,
    targets: Targets,
    results: LoadResults,
    seed: int,
    prompts: Prompts | None = None,
) -> None:
    """The trace's number of customers, each of whom thinks, asks, and waits for the answer."""
    sender = _Sender(targets, results, seed, prompts)
    present = customers.held().round()

    async def customer(number: int) -> None:
        random = np.random.default_rng([seed, 2, number])
        due = random.exponential(think_seconds)
        while due < customers.seconds:
            step = min(math.floor(due / customers.step_seconds), len(present) - 1)
            if number < present[step]:
                await sender.wait_until(due)
                await sender.send(due)
                due = sender.elapsed() + random.exponential(think_seconds)
            else:
                due = (step + 1) * customers.step_seconds + random.exponential(think_seconds)

    async with sender.session, asyncio.TaskGroup() as crowd:
        for number in range(int(present.max())):
            crowd.create_task(customer(number))
        await sender.wait_until(customers.seconds)
