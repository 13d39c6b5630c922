"""A model server's past: the requests that came, how long they were, and what its replicas made of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.backtest.history import PodHistory, Windows, around
from apportion_models.domain.observation import startup_seconds
from apportion_models.domain.sla import Sla
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.specs.curve import Signal

# A model server's requests are few and long, so fewer make a window's latency mean something than for a web app.
MIN_STARTED = 5
# A reply ends in a later window than it began in, so its length is taken from this many windows on either side.
REPLY_REACH_WINDOWS = 5
# With this many waiting at each engine, there is a backlog. Fewer may just be waiting for the next step.
BACKLOG_PER_ENGINE = 2.0
# No start is taken to have lasted longer.
LONGEST_START_TICKS = 240


class TokenDemand(NamedTuple):
    """What was asked of a model server. Each has an entry for each tick, or for each window."""

    requests_per_second: Floats
    prompt_tokens: Floats
    """Those of a request that have to be read."""
    reply_tokens: Floats
    cached_tokens: Floats
    failures_per_second: Floats
    """Further requests, which failed for another reason than a backlog."""

    @property
    def context_tokens(self) -> Floats:
        return self.prompt_tokens + self.cached_tokens + self.reply_tokens


@dataclass(frozen=True)
class TokenHistory(PodHistory):
    """The past of a model server."""

    prompt_tokens_per_second: Floats
    """Over the interval that ends at the tick. It only shows how a window's requests were spread."""
    readings: Sequence[TokenReading | None]
    """One at the last of every `stride` ticks."""

    def since(self, window: int) -> Self:
        return replace(super().since(window), readings=self.readings[window:])

    def figure(self, name: str) -> Floats:
        """One figure of each window's reading."""
        return np.array([reading and getattr(reading, name) for reading in self.readings], dtype=float)

    def mean_seconds(self, signal: Signal) -> Floats:
        histograms = (reading and reading.histogram_of(signal) for reading in self.readings)
        return np.array([histogram and histogram.mean_seconds for histogram in histograms], dtype=float)

    @cached_property
    def windows(self) -> Windows:
        assert self.app.sla is not None
        return windows_of(self.readings, self.app.sla)

    @cached_property
    def busy(self) -> Flags:
        """The known windows with enough requests for both of their latencies to mean something."""
        timed = (self.mean_seconds("TimeToFirstToken") > 0) & (self.mean_seconds("InterTokenLatency") > 0)
        started = self.figure("started_per_second") * self.timing.window_seconds
        return np.asarray(self.known & timed & (started >= MIN_STARTED) & (self.figure("engines") > 0))

    @cached_property
    def backlogged(self) -> Flags:
        """The windows that began or ended with a backlog."""
        at_end = self.figure("waiting") > BACKLOG_PER_ENGINE * self.figure("engines")
        return np.asarray(at_end | np.append(False, at_end[:-1]))

    @cached_property
    def startup_ticks(self) -> int:
        """The median over the replicas that turned Ready. So slow a start is often called off before it ends."""
        asked, ready, ticks = np.nan_to_num(self.replicas), self.ready, list[int]()
        for tick in np.flatnonzero(np.diff(ready) > 0) + 1:
            recent = asked[max(tick - LONGEST_START_TICKS, 0) : tick + 1][::-1]
            ticks += [int(np.cumprod(recent > fewer).sum()) for fewer in range(int(ready[tick - 1]), int(ready[tick]))]
        # A count that was taken from the replicas' own metrics shows no start.
        if self.app.spec.startup_seconds or not ticks or not (ready < self.replicas).any():
            return max(round(startup_seconds(self.app, self.timing) / self.timing.interval_seconds), 1)
        return max(round(float(np.median(ticks))), 1)

    @cached_property
    def startup_seconds(self) -> float:
        return self.startup_ticks * self.timing.interval_seconds

    @cached_property
    def engines_per_replica(self) -> int:
        shown = [each.engines / each.reporting_pods for each in self.readings if each and each.reporting_pods]
        return max(round(float(np.median(shown or [1]))), 1)

    @cached_property
    def demand_by_window(self) -> TokenDemand:
        started, arrivals = self.figure("started_per_second"), self.figure("arrivals_per_second")
        failures = np.where(self.backlogged, 0, np.nan_to_num(self.figure("failures_per_second")))
        return TokenDemand(
            # A server that has hung shows nothing of its demand.
            np.where(self.figure("is_stalled") > 0, np.nan, np.maximum(arrivals - failures, 0)),
            _per_request(self.figure("prompt_tokens_per_second"), started, 0),
            np.maximum(_per_request(self.figure("generated_tokens_per_second"), started, REPLY_REACH_WINDOWS), 1),
            _per_request(self.figure("cached_tokens_per_second"), started, 0),
            failures,
        )

    def per_request(self, by_window: Floats) -> float:
        """The mean over all requests."""
        return float(np.average(by_window[self.busy], weights=self.figure("started_per_second")[self.busy]))

    @cached_property
    def demand(self) -> TokenDemand:
        """By tick. During a backlog, what was served says nothing of when within the window it came."""
        rates = self.by_window(self.prompt_tokens_per_second)
        usual = rates.mean(axis=1, keepdims=True)
        spread = np.divide(rates, usual, out=np.ones_like(rates), where=(usual > 0) & ~self.backlogged[:, None])
        even = TokenDemand(*(np.repeat(series, self.stride) for series in self.demand_by_window))
        return even._replace(requests_per_second=even.requests_per_second * spread.ravel())

    @property
    def load(self) -> Floats:
        return self.demand.requests_per_second


def windows_of(readings: Sequence[TokenReading | None], sla: Sla) -> Windows:
    """As this objective judges them."""

    def row(reading: TokenReading | None) -> tuple[float | None, ...]:
        if reading is None:
            return (math.nan,) * 3
        histogram = reading.histogram_of(sla.spec.signal)
        return histogram.mean_seconds if histogram else None, reading.judged_seconds(sla), reading.failed_share

    return Windows(*np.array(list(map(row, readings)), dtype=float).reshape(-1, 3).T)


def _per_request(tokens_per_second: Floats, started_per_second: Floats, reach: int) -> Floats:
    """Where no request started, it is taken from the nearest windows in which some did."""
    tokens, started = (around(np.nan_to_num(each), reach) for each in (tokens_per_second, started_per_second))
    if not len(shown := np.flatnonzero(started > 1e-9)):
        return np.zeros(len(started))
    return np.asarray(np.interp(np.arange(len(started)), shown, tokens[shown] / started[shown]))
