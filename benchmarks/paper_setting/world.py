"""Two web apps and Batch on eight servers, simulated request by request.

The paper gives the servers, the service time, the think time, the interval and the delay. It leaves the rest open.
"""

from dataclasses import dataclass
from typing import Literal

import numba
import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

from apportion_models.arrays import Floats, Ints

Loop = Literal["open", "closed"]

SERVERS = 8
WEB_APPS = 2
INTERVAL_SECONDS = 5
SERVICE_SECONDS = 0.0083
THINK_SECONDS = 0.17
COLLECTION_SHARE = 0.0025
"""This share of requests meets garbage collection, and takes the next constant's time on average."""
COLLECTION_SECONDS = 0.1
TIMEOUT_SECONDS = 1.0
DEMAND_MEMORY_SECONDS = 100
MAX_CUSTOMERS = 90


@dataclass(frozen=True)
class Cell:
    loop: Loop
    delay_seconds: float
    """How long a server that changes hands serves nobody."""


@dataclass(frozen=True)
class Reading:
    """One interval as a policy sees it, with an entry per web app."""

    requests_per_second: Floats
    successes_per_second: Floats
    mean_latency_seconds: Floats
    customers: Floats
    """At the end of the interval, or 0 in an open loop."""
    serving_servers: Floats
    """The mean over the interval, so a server that is being switched counts in part."""
    demand: Floats
    """The value network's input: the arrival rate in an open loop, and the customers in a closed one."""


def draw_demand(loop: Loop, intervals: int, random: np.random.Generator) -> Floats:
    """[interval, app, second]: the arrival rate in an open loop, and the customers in a closed one."""
    kept = np.exp(-1 / DEMAND_MEMORY_SECONDS)
    # Student's t with four degrees of freedom has variance 2.
    shocks = random.standard_t(4, (intervals * INTERVAL_SECONDS, WEB_APPS)) * np.sqrt((1 - kept**2) / 2)
    shocks[0] = random.standard_normal(WEB_APPS)
    intensity = ndtr(lfilter([1], [1, -kept], shocks, axis=0)) ** 2.2
    demand = 10 + 390 * intensity if loop == "open" else np.rint(5 + (MAX_CUSTOMERS - 5) * intensity)
    return np.ascontiguousarray(demand.reshape(intervals, INTERVAL_SECONDS, WEB_APPS).transpose(0, 2, 1))


class World:
    """The web apps' queues. Every interval starts at time 0."""

    def __init__(self, cell: Cell, counts: Ints, random: np.random.Generator) -> None:
        self._cell, self._counts, self._random = cell, counts, random
        self._free_at = np.zeros((WEB_APPS, SERVERS))
        self._asks_at = np.full((WEB_APPS, MAX_CUSTOMERS), -1.0)
        self._turn = np.zeros(WEB_APPS, dtype=np.int64)

    def step(self, counts: Ints, demand: Floats) -> Reading:
        """Run one interval of `demand[app, second]` on `counts[app]` servers."""
        closed, delay_seconds = self._cell.loop == "closed", self._cell.delay_seconds
        kept, self._counts = np.minimum(self._counts, counts), counts
        requests, successes, latency_seconds = _run_interval(
            closed, demand, kept, counts, delay_seconds, self._free_at, self._asks_at, self._turn, self._random
        )
        rate = requests / INTERVAL_SECONDS
        customers = demand[:, -1] if closed else np.zeros(WEB_APPS)
        return Reading(
            requests_per_second=rate,
            successes_per_second=successes / INTERVAL_SECONDS,
            mean_latency_seconds=latency_seconds / np.maximum(requests, 1),
            customers=customers,
            serving_servers=counts - (counts - kept) * (delay_seconds / INTERVAL_SECONDS),
            demand=customers if closed else rate,
        )


@numba.njit
def _run_interval(
    closed: bool,
    demand: Floats,
    kept: Ints,
    counts: Ints,
    delay_seconds: float,
    free_at: Floats,
    asks_at: Floats,
    turn: Ints,
    random: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """Each app's requests, successes and summed latency. A request belongs to the interval in which it arrives."""
    requests, successes, latency_seconds = np.zeros(WEB_APPS), np.zeros(WEB_APPS), np.zeros(WEB_APPS)
    for app in range(WEB_APPS):
        free_at[app, kept[app] :] = 0.0  # A server that leaves finishes its queue, and one that joins has none.
        for second in range(INTERVAL_SECONDS):
            level, now, customer = demand[app, second], float(second), 0
            if closed:
                for customer in range(int(level)):
                    if asks_at[app, customer] < second:  # Was away, and starts by thinking.
                        asks_at[app, customer] = second + random.exponential(THINK_SECONDS)
            while True:
                if closed:
                    customer = 0
                    for other in range(1, int(level)):
                        if asks_at[app, other] < asks_at[app, customer]:
                            customer = other
                    now = asks_at[app, customer]
                else:
                    now += random.exponential(1 / level)
                if now >= second + 1:
                    break
                # Drawn for dropped requests too, so that every policy meets the same open-loop requests.
                work = random.exponential(COLLECTION_SECONDS if random.random() < COLLECTION_SHARE else SERVICE_SECONDS)
                server = turn[app] = (turn[app] + 1) % (counts[app] if now >= delay_seconds else kept[app])
                wait = max(free_at[app, server] - now, 0.0)
                latency = TIMEOUT_SECONDS
                if wait <= TIMEOUT_SECONDS:
                    latency = wait + work
                    free_at[app, server] = now + latency
                    successes[app] += 1
                requests[app] += 1
                latency_seconds[app] += latency
                if closed:
                    asks_at[app, customer] = now + latency + random.exponential(THINK_SECONDS)
    free_at -= INTERVAL_SECONDS
    asks_at -= INTERVAL_SECONDS
    return requests, successes, latency_seconds
