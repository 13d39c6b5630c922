"""Turn model servers' readings into the arrays that the token policy takes, for the operator and the trainer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.observation import App, DataQuality, startup_seconds
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.reading import TokenReading, token_reading
from apportion_models.specs.app import MAX_OBJECTIVES

_NO_TRAFFIC = TokenReading(
    started_per_second=0.0,
    prompt_tokens_per_second=0.0,
    generated_tokens_per_second=0.0,
    running=0.0,
    waiting=0.0,
    engines=1.0,
    reporting_pods=1.0,
)


class TokenRow(NamedTuple):
    """One app's entry in each of the measured fields of `TokenTraffic`, which explains them."""

    usable: bool
    complete: bool
    started_per_second: float
    prompt_tokens_per_second: float
    generated_tokens_per_second: float
    latest_prompt_tokens_per_second: float
    latest_generated_tokens_per_second: float
    failures_per_second: float
    running: float
    waiting: float
    waiting_growth_per_second: float
    engines: float
    serving_pods: float
    unseen_factor: float
    between_tokens_seconds: float
    kv_cache_share: float
    most_running: float
    running_while_queued: float
    pod_churn: float
    cold_share: float
    ready_pods: float
    startup_seconds: float
    now: float
    judged_seconds: tuple[float, ...]


@dataclass(frozen=True)
class TokenTraffic:
    """One tick's tokens and replicas. The first axis is the app. What the metrics do not show is 0.

    Fields without a note are as in `TokenReading` or in `Signals`.
    """

    usable: Flags
    complete: Flags
    started_per_second: Floats
    prompt_tokens_per_second: Floats
    generated_tokens_per_second: Floats
    latest_prompt_tokens_per_second: Floats
    latest_generated_tokens_per_second: Floats
    failures_per_second: Floats
    running: Floats
    waiting: Floats
    waiting_growth_per_second: Floats
    engines: Floats
    serving_pods: Floats
    unseen_factor: Floats
    """The whole app's load is this many times what the metrics show, since some replicas are silent."""
    between_tokens_seconds: Floats
    """The mean."""
    kv_cache_share: Floats
    most_running: Floats
    running_while_queued: Floats
    pod_churn: Floats
    cold_share: Floats
    ready_pods: Floats
    startup_seconds: Floats
    now: Floats
    judged_seconds: Floats
    """[app, MAX_OBJECTIVES]: each objective's signal, at its percentile or as a mean."""
    baseline_replicas: Ints
    price_per_hour: Floats


def token_row(app: App, quality: DataQuality, recent_ready: Sequence[int], timing: Timing, now: float) -> TokenRow:
    reading = (None if quality.problem else token_reading(app)) or _NO_TRAFFIC
    ready, serving = app.workload.ready, max(reading.reporting_pods, 1.0)
    prompt, generated = reading.prompt_tokens_per_second, reading.generated_tokens_per_second
    latest_prompt, latest_generated = (
        reading.latest_prompt_tokens_per_second,
        reading.latest_generated_tokens_per_second,
    )
    judged = [reading.judged_seconds(sla) or 0.0 for sla in app.objectives]
    return TokenRow(
        usable=quality.problem is None,
        complete=quality.problem is None and quality.partial is None,
        started_per_second=reading.started_per_second,
        prompt_tokens_per_second=prompt,
        generated_tokens_per_second=generated,
        latest_prompt_tokens_per_second=prompt if latest_prompt is None else latest_prompt,
        latest_generated_tokens_per_second=generated if latest_generated is None else latest_generated,
        failures_per_second=reading.failures_per_second or 0.0,
        running=reading.running,
        waiting=reading.waiting,
        waiting_growth_per_second=reading.waiting_growth_per_second,
        engines=max(reading.engines, 1.0),
        serving_pods=serving,
        unseen_factor=1 + reading.silent_pods / serving,
        between_tokens_seconds=_between_tokens_seconds(reading),
        kv_cache_share=reading.kv_cache_share or 0.0,
        most_running=reading.most_running or 0.0,
        running_while_queued=reading.running_while_queued or 0.0,
        pod_churn=(max(recent_ready, default=0) - min(recent_ready, default=0)) / (ready or 1),
        cold_share=sum(max(later - earlier, 0) for earlier, later in pairwise(recent_ready)) / (ready or 1),
        ready_pods=ready,
        startup_seconds=startup_seconds(app, timing),
        now=now,
        judged_seconds=(
            *(each if math.isfinite(each) else 0.0 for each in judged),
            *[0.0] * (MAX_OBJECTIVES - len(judged)),
        ),
    )


def _between_tokens_seconds(reading: TokenReading) -> float:
    if reading.between_tokens:
        return reading.between_tokens.mean_seconds
    # Each running request gains one token in a step.
    return reading.generated_tokens_per_second and reading.running / reading.generated_tokens_per_second


def token_table(rows: Sequence[TokenRow]) -> Floats:
    """[row, column]: the fields of `TokenRow`, of which the last takes MAX_OBJECTIVES columns."""
    return np.array([(*row[:-1], *row.judged_seconds) for row in rows], dtype=float)


def gather_traffic(table: Floats, baseline_replicas: Ints, prices_per_hour: Floats) -> TokenTraffic:
    """The last axis of `table` has the columns of `token_table`, and the others become those of each array."""
    single = np.moveaxis(table[..., :-MAX_OBJECTIVES], -1, 0)
    columns: dict[str, Any] = dict(zip(TokenRow._fields[:-1], single, strict=True))
    columns |= {flag: columns[flag] > 0 for flag in ("usable", "complete")}
    return TokenTraffic(
        **columns,
        judged_seconds=table[..., -MAX_OBJECTIVES:],
        baseline_replicas=baseline_replicas,
        price_per_hour=prices_per_hour,
    )
