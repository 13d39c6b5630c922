"""The engine of a model server's twin: its mean latencies under any load, and how they are fitted to history.

It shares nothing with the policy's own model of a replica, which is what a backtest is to judge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.backtest.history import drifting_median
from apportion_models.backtest.pods import TOP_UTILISATION, Numbers
from apportion_models.backtest.token_history import TokenDemand, TokenHistory

# A running request costs a step as much as this many prompt tokens, unless history can tell the two apart.
TYPICAL_REQUEST_OVER_TOKEN = 3.0
# However well they fit, the logs of the mean times to and between tokens are taken to have this much noise.
LEAST_NOISE = (0.05, 0.015)
# Half of all normal errors are within this many standard deviations.
MEDIAN_DEVIATIONS = 0.674
FIT_ROUNDS = 40
# A batch that history never saw full is taken to have this many places, which is the least of vLLM's usual limits.
USUAL_PLACES = 128
# A limit, on a batch or on a wait, must have been met in this many windows.
FULL_WINDOWS = 3
# Unless history shows otherwise, a request is given up after waiting this long.
USUAL_PATIENCE_SECONDS = 120.0
SHEDDING_SHARE = 0.05


class EngineCosts(NamedTuple):
    """A step takes the first, plus the second for each running request, plus the third for each prompt token."""

    step_seconds: float
    request_seconds: float
    prompt_token_seconds: float
    first_steps: float = 1.5
    """The steps that pass before a first token, besides the reading of prompts."""
    own_prompt: float = 1.0
    """The time to first token that each second of reading the request's own prompt brings."""
    variability: float = 1.0
    """The factor on the wait behind other prompts. It is higher where their lengths differ much."""
    crowding: float = 1.0
    """The factor on the wait for a place in the batch."""

    def work_seconds(self, prompt_tokens: Numbers, reply_tokens: Numbers) -> Numbers:
        """What one request adds to the steps that it is part of."""
        return self.prompt_token_seconds * prompt_tokens + self.request_seconds * reply_tokens

    def latencies(self, admitted: Numbers, finished: Numbers, prompt: Numbers, reply: Numbers) -> tuple[Floats, Floats]:
        """The mean times to the first token and between tokens. The rates are one engine's requests per second."""
        reading_seconds = self.prompt_token_seconds * prompt
        reading = np.minimum(admitted * reading_seconds, TOP_UTILISATION)
        idle = 1 - np.minimum(finished * self.work_seconds(prompt, reply), TOP_UTILISATION)
        step = self.step_seconds + self.request_seconds
        # A step that reads no prompt still carries the running requests.
        plain_step = step * (1 + finished * self.request_seconds * reply / idle)
        first = self.first_steps * plain_step
        first = first + reading_seconds * (self.own_prompt + self.variability * reading / (1 - reading))
        # The prompts that come while a request awaits its first token are read between its later ones.
        return first, (step + finished * reading_seconds * first / reply) / idle

    def wait_seconds(self, finished: Numbers, prompt: Numbers, reply: Numbers, places: Numbers) -> Floats:
        """By chance, a batch is full now and then below its capacity. This is the mean wait for a place."""
        alone = self.step_seconds * reply
        crowded = alone + places * self.work_seconds(prompt, reply)
        busy = np.minimum(finished * crowded / places, TOP_UTILISATION)
        # The room that is left, in standard deviations. A curve through Halfin and Whitt's gives the chance of a wait.
        room = 2 * (1 - np.sqrt(busy)) * np.sqrt(places * crowded / alone)
        chance = np.exp(-1.2 * room - 0.31 * room**2)
        return np.asarray(self.crowding * chance * crowded / (places * (1 - busy)))


class BatchRoom(NamedTuple):
    """What limits the requests that one engine runs at once."""

    places: float
    seen_full: bool
    kv_tokens: float | None

    def places_for(self, context_tokens: Numbers) -> Floats:
        return np.clip((self.kv_tokens or np.inf) / np.maximum(context_tokens, 1), 1, self.places)


class FittedEngine(NamedTuple):
    """One engine as a history shows it."""

    costs: EngineCosts
    doubt_of_work: float
    """The standard error of a typical request's work, as a share of it."""
    slowness: Floats
    """The factor on all of its times, at each tick. It drifts from hour to hour."""
    room: BatchRoom
    patience_seconds: float


def fit_engine(history: TokenHistory, steady: Flags) -> FittedEngine:
    """`steady` are the windows with no backlog and an unchanged count of replicas."""
    demand = TokenDemand(*(series[steady] for series in history.demand_by_window))
    engines = history.by_window(history.ready)[steady, -1] * history.engines_per_replica
    rate, prompt, reply = demand.requests_per_second / engines, demand.prompt_tokens, demand.reply_tokens
    first, between = history.mean_seconds("TimeToFirstToken")[steady], history.mean_seconds("InterTokenLatency")[steady]
    room = BatchRoom(*_places(history), _kv_tokens(history))
    places = room.places_for(demand.context_tokens)

    def misfits(logs: Floats) -> Floats:
        costs = EngineCosts(*np.exp(logs))
        own_first, own_between = costs.latencies(rate, rate, prompt, reply)
        return np.log([first / (own_first + costs.wait_seconds(rate, prompt, reply, places)), between / own_between])

    # The guess has the engine a third busy when it is busiest, so that no window starts out beyond its capacity.
    token = 1 / (3 * np.percentile(rate * (prompt + TYPICAL_REQUEST_OVER_TOKEN * reply), 95) + 1e-9)
    guess = np.log(EngineCosts(np.percentile(between, 10), TYPICAL_REQUEST_OVER_TOKEN * token, token))
    logs, covariance = _least_squares(misfits, guess)
    costs = EngineCosts(*np.exp(logs).tolist())

    parts = np.array([costs.request_seconds * np.median(reply), costs.prompt_token_seconds * np.median(prompt)])
    doubt = float(np.sqrt(parts @ covariance[1:3, 1:3] @ parts) / parts.sum())
    # The factor on every time that would have given each window its real time between tokens.
    busy = np.minimum(rate * costs.work_seconds(prompt, reply), TOP_UTILISATION)
    slowness = between / (costs.latencies(rate, rate, prompt, reply)[1] * (1 - busy) + between * busy)
    positions = (np.flatnonzero(steady) + 0.5) * history.stride
    by_tick = np.interp(np.arange(len(history.ready)), positions, drifting_median(slowness, positions))
    return FittedEngine(costs, doubt, by_tick, room, _patience_seconds(history))


def _least_squares(misfits: Callable[[Floats], Floats], guess: Floats) -> tuple[Floats, Floats]:
    """Gauss and Newton's method on the logs of `EngineCosts`, with outliers weighed down, and their covariance.

    `misfits` has a row for each of the two latencies.
    """
    # Each row is a belief, as a count of standard deviations: loose for the three costs, and firmer for the rest.
    beliefs = np.diag([0.2, 0.2, 0.2, 1.0, 3.0, 1.0, 1.0])
    beliefs[1, 1:3] = 1, -1  # Of a request's cost, only its ratio to a token's is believed.
    logs, nudges = guess, 1e-5 * np.eye(len(guess))
    for _ in range(FIT_ROUNDS):
        found = misfits(logs)
        noise = np.maximum(np.median(np.abs(found), axis=1) / MEDIAN_DEVIATIONS, LEAST_NOISE)[:, None]
        errors = (found / noise).ravel()
        weights = (1 + errors**2 / 4) ** -0.5
        slopes = np.column_stack([((found - misfits(logs + nudge)) / noise).ravel() / 1e-5 for nudge in nudges])
        rows = np.vstack([slopes * weights[:, None], beliefs])
        change = np.linalg.lstsq(rows, np.append(errors * weights, beliefs @ (guess - logs)), rcond=None)[0]
        logs = logs + change / max(2 * np.abs(change).max(), 1)
    return logs, np.linalg.inv(rows.T @ rows)


def _places(history: TokenHistory) -> tuple[float, bool]:
    largest = float(np.nan_to_num(history.figure("most_running")).max())
    full = (history.figure("waiting") > 0) & (history.figure("most_running") == largest)
    return (largest, True) if largest and full.sum() >= FULL_WINDOWS else (max(largest, USUAL_PLACES), False)


def _kv_tokens(history: TokenHistory) -> float | None:
    """As a count of whole requests' tokens, since that is how the twin fills the cache."""
    shares = history.figure("kv_cache_share")
    if not (shown := history.busy & (shares > 0)).any():
        return None
    running = history.figure("running")[shown] / history.figure("engines")[shown]
    return float((running * history.demand_by_window.context_tokens[shown]).sum() / shares[shown].sum()) or None


def _patience_seconds(history: TokenHistory) -> float:
    """The longest wait that was seen. Unless backlogs made requests fail, they might have waited longer."""
    longest = float(history.mean_seconds("TimeToFirstToken")[history.busy].max())
    shedding = history.busy & history.backlogged & (history.figure("failed_share") > SHEDDING_SHARE)
    return longest if shedding.sum() >= FULL_WINDOWS else max(longest, USUAL_PATIENCE_SECONDS)
