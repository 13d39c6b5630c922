"""What an app's recent past says about its curve."""

import math
from collections.abc import Sequence

import numpy as np

from apportion.commands.check.browser import Browser
from apportion.commands.check.findings import Finding
from apportion.inputs.prometheus_history import Grid, HistoryReader
from apportion_models.backtest.history import History
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import App
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.units import format_duration

LOOK_BACK_SECONDS, LOOK_BACK_STEPS = 24 * 3600, 288
# An objective this far above the usual latency leaves room for a queue, without which pods cannot be kept busy.
OBJECTIVE_FACTOR = 2
# A bucket edge this much further still is not worth moving the objective to.
MAX_EDGE_FACTOR = 2.5
# Fewer requests do not show the usual percentile.
MIN_OBJECTIVE_REQUESTS = 200


def last_day(browser: Browser, app: App) -> History:
    """Raises `Unusable` if Prometheus does not give it."""
    return HistoryReader(browser.client, browser.pool).history(app, grid_of_last_day(browser), 1)


def grid_of_last_day(browser: Browser) -> Grid:
    return Grid.until(browser.now, LOOK_BACK_SECONDS, LOOK_BACK_SECONDS / LOOK_BACK_STEPS)


def too_few_sampled(requests: float, window_seconds: float, which: str = "requests") -> Finding:
    """A busy app whose metrics are new gets this too, so it must not say that the app has had few requests."""
    message = (
        f"No objective is suggested yet. The check samples {format_duration(window_seconds)} of traffic for every "
        f"{LOOK_BACK_SECONDS / LOOK_BACK_STEPS / 60:g} minutes of the last day. It needs {MIN_OBJECTIVE_REQUESTS} "
        f"{which} in those samples, and found {math.floor(requests)}."
    )
    return Finding("note", Reason.TOO_LITTLE_TRAFFIC, message)


def suggested_objective(app: App, sla: Sla, latencies_seconds: Sequence[float], newest: Histogram | None) -> Finding:
    """From what the curve judged in each window. It names no figure that the histogram cannot vouch for."""
    usual = float(np.median(latencies_seconds))
    # A mean is exact, and a native histogram has edges wherever it has requests.
    estimated = sla.quantile is not None and not (app.spec.metrics and app.spec.metrics.native)
    edges = newest.edges_seconds if newest and estimated else ()
    wanted = OBJECTIVE_FACTOR * usual
    unit = 10 ** (math.floor(math.log10(wanted)) - 1)
    objective = next(
        (edge for edge in edges if wanted <= edge <= MAX_EDGE_FACTOR * wanted), math.ceil(wanted / unit) * unit
    )
    seen, missed = format_duration(usual), usual > sla.middle_seconds
    advice = f"An objective of {format_duration(objective)} would suit it."
    if edges and not edges[0] < usual <= edges[-1]:
        below = usual <= edges[0]
        seen = f"under {format_duration(edges[0])}" if below else f"over {format_duration(edges[-1])}"
        missed = not below and sla.middle_seconds <= edges[-1]
        advice = "The histogram has no bucket there, so it cannot show which objective would suit it."
    measure = sla.measure if any(each.judges_tokens for each in app.objectives) else sla.statistic
    message = f"Its {measure} is usually {seen}{', which misses its objective' * missed}. {advice}"
    return (
        Finding("warning", Reason.OBJECTIVE_MISSED, message)
        if missed
        else Finding("note", Reason.SUGGESTED_OBJECTIVE, message)
    )
