"""What an app's recent past says about its curve."""

import math

import numpy as np

from apportion_models.backtest.history import History
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.units import format_duration

# An objective this far above the usual latency leaves room for a queue, without which pods cannot be kept busy.
OBJECTIVE_FACTOR = 2
# A bucket edge this much further still is not worth moving the objective to.
MAX_EDGE_FACTOR = 2.5
# Below this many times the price of its peak, an app is better off late some of the time than provided for.
MIN_PENALTY_FACTOR = 2
SUGGESTED_PENALTY_FACTOR = 20


def low_penalty(history: History, price_per_hour: float) -> Problem | None:
    app = history.app
    assert app.sla is not None
    peak = int(np.nanmax([*history.ready, app.workload.replicas]))
    if peak <= app.spec.min_replicas or app.sla.range_per_hour >= MIN_PENALTY_FACTOR * peak * price_per_hour:
        return None
    return Problem(
        Reason.PENALTY_TOO_LOW,
        f"Its peak of {peak} replicas costs {peak * price_per_hour:.3g}/h, and being slow only "
        f"{app.sla.range_per_hour:.3g}/h, so at the peak it would be left slow. Raise the penalty to about "
        f"{SUGGESTED_PENALTY_FACTOR * peak * price_per_hour:.3g}.",
    )


def suggested_objective(history: History) -> tuple[Problem, bool] | None:
    """And whether the present objective is usually missed."""
    sla, latencies = history.app.sla, history.windows.latency_seconds
    if sla is None or not np.isfinite(latencies).any():
        return None
    usual = float(np.nanmedian(latencies))
    newest = next(reading for reading in reversed(history.readings) if reading and reading.latency_seconds)
    wanted, edges = OBJECTIVE_FACTOR * usual, newest.histogram.edges_seconds if newest.histogram else ()
    unit = 10 ** (math.floor(math.log10(wanted)) - 1)
    rounded = math.ceil(wanted / unit) * unit
    objective = next((edge for edge in edges if wanted <= edge <= MAX_EDGE_FACTOR * wanted), rounded)
    missed = usual > float(np.median(sla.step_seconds))
    message = f"Its {sla.statistic} is usually {format_duration(usual)}{', which misses its objective' * missed}."
    reason = Reason.OBJECTIVE_MISSED if missed else Reason.SUGGESTED_OBJECTIVE
    return Problem(reason, f"{message} An objective of {format_duration(objective)} would suit it."), missed
