"""Run a model server's recorded demand on its twin's engines, as a fluid. This gives each tick's means."""

import math
from typing import NamedTuple

import numpy as np

from apportion_models.backtest.token_history import TokenHistory
from apportion_models.backtest.token_replica import FittedEngine


class TokenFlow(NamedTuple):
    """The means of a tick or a window, over all engines. Rates are per second."""

    engines: float
    started: float
    failures: float
    prompt_tokens: float
    cached_tokens: float
    generated_tokens: float
    running: float
    kv_tokens: float
    utilisation: float
    """The share of time that goes on requests and prompts, and not on the fixed part of a step."""
    waiting: float
    """At its end."""
    waiting_growth: float
    first_seconds: float
    """The time to first token, without the wait in a backlog."""
    backlog_seconds: float
    between_seconds: float
    whole_seconds: float
    """The time of a whole request, also without that wait."""


class Batches:
    """The requests in all engines, which share them evenly, with a record of each tick."""

    def __init__(self, history: TokenHistory, engine: FittedEngine) -> None:
        self._history, self._engine, demand = history, engine, history.demand
        inputs = *demand, engine.room.places_for(demand.context_tokens), engine.slowness
        self._inputs = np.nan_to_num(np.column_stack(inputs)).tolist()
        self._ready, self._running, self._waiting = -1.0, 0.0, 0.0
        self._ticks: list[TokenFlow] = []

    def advance(self, tick: int, ready: float) -> TokenFlow:
        """Replicas go at the start of an interval, and come within it. Those that go finish what they have."""
        before, self._ready = ready if self._ready < 0 else self._ready, ready
        if ready < before:
            self._running *= ready / before
        engines = (min(before, ready) + ready) / 2 * self._history.engines_per_replica
        self._ticks.append(self._serve(tick, engines) if engines else self._refuse(tick))
        return self._ticks[-1]

    def _refuse(self, tick: int) -> TokenFlow:
        arrivals, _, _, _, failing, _, _ = self._inputs[tick]
        self._waiting = 0.0
        return TokenFlow._make([0.0] * len(TokenFlow._fields))._replace(failures=arrivals + failing)

    def _serve(self, tick: int, engines: float) -> TokenFlow:
        arrivals, prompt, reply, cached, failing, places, slowness = self._inputs[tick]
        costs, seconds = self._engine.costs, self._history.timing.interval_seconds
        # With n requests in its batch, an engine finishes n / (alone + n * work) of them each second.
        alone, work = slowness * costs.step_seconds * reply, slowness * float(costs.work_seconds(prompt, reply))
        capacity = places / (alone + places * work)
        held, waited = self._running / engines, self._waiting / engines
        offered = held + waited + arrivals / engines * seconds
        # What is left is what was offered, less what a batch of that size finishes in the interval.
        middle = alone + seconds - offered * work
        batch = min(2 * offered * alone / (middle + math.sqrt(middle**2 + 4 * work * offered * alone)), places)
        finished = batch / (alone + batch * work)
        left = max(offered - batch - finished * seconds, 0.0) if batch == places else 0.0
        waiting = min(left, self._engine.patience_seconds * capacity)
        admitted = max(finished + (batch - held) / seconds, 0.0)
        self._running, self._waiting = batch * engines, waiting * engines

        first, between = map(float, costs.latencies(slowness * admitted, slowness * finished, prompt, reply))
        first, between, started = slowness * first, slowness * between, admitted * engines
        running = min(finished * (reply * between + first), places) * engines
        first += slowness * float(costs.wait_seconds(slowness * finished, prompt, reply, places))
        return TokenFlow(
            engines=engines,
            started=started,
            failures=(left - waiting) * engines / seconds + failing,
            prompt_tokens=started * prompt,
            cached_tokens=started * cached,
            generated_tokens=finished * reply * engines,
            running=running,
            kv_tokens=running * (prompt + cached + reply),
            utilisation=finished * work,
            waiting=waiting * engines,
            waiting_growth=(waiting - waited) * engines / seconds,
            first_seconds=first,
            backlog_seconds=(waited + waiting) / 2 / capacity,
            between_seconds=between,
            whole_seconds=first + reply * between,
        )

    def window(self) -> TokenFlow:
        """The one that ends with the last tick. Each latency is a mean over what its histogram would count."""
        ticks = np.array(self._ticks[-self._history.stride :])
        each, mean = TokenFlow._make(ticks.T), TokenFlow._make(ticks.mean(axis=0).tolist())
        started, generated = each.started + 1e-12, each.generated_tokens + 1e-12
        return mean._replace(
            waiting=self._waiting,
            first_seconds=float(np.dot(each.first_seconds, started) / np.sum(started)),
            backlog_seconds=float(np.dot(each.backlog_seconds, started) / np.sum(started)),
            between_seconds=float(np.dot(each.between_seconds, generated) / np.sum(generated)),
            whole_seconds=float(np.dot(each.whole_seconds, generated) / np.sum(generated)),
        )
