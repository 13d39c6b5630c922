"""Turn apps' readings into the arrays that policies take. The operator and the trainer both use this."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints
from apportion_models.curves.interface import Signals
from apportion_models.domain.observation import App, DataQuality, startup_seconds
from apportion_models.domain.timing import Timing
from apportion_models.kinds.requests.presets import times_only_a_part
from apportion_models.kinds.requests.reading import RequestReading, request_reading
from apportion_models.kinds.requests.real_load import without_outliers, without_probes

_NO_TRAFFIC = RequestReading(0.0)


class TrafficRow(NamedTuple):
    """One app's entry in each of the measured fields of `Signals`, which explains them."""

    usable: bool
    complete: bool
    requests_per_second: float
    latest_requests_per_second: float
    failed_share: float
    successes_per_pod: float
    mean_latency_seconds: float
    latency_seconds: float
    customers: float
    serving_pods: float
    pod_churn: float
    cold_share: float
    ready_pods: float
    startup_seconds: float
    partial_latency: bool
    now: float


def traffic_row(app: App, quality: DataQuality, recent_ready: Sequence[int], timing: Timing, now: float) -> TrafficRow:
    reading = (None if quality.problem else request_reading(app)) or _NO_TRAFFIC
    ready, serving = app.workload.ready, reading.reporting_pods
    if serving is None:
        until_then = recent_ready[: max(len(recent_ready) - round(reading.delay_seconds / timing.interval_seconds), 1)]
        in_window = until_then[-round(timing.ticks_per_window) - 1 :]
        serving = sum(in_window) / len(in_window)
    serving = max(serving, 1.0)
    if reading.histogram and app.objectives:
        sla = app.objectives[0]
        reading = without_outliers(without_probes(reading, sla, serving), sla, timing.window_seconds)
    # Pods that Prometheus does not see are taken to carry as much as those that it does, idle ones included.
    unseen = 1 + reading.silent_pods / (serving + reading.idle_pods)
    latest = reading.latest_requests_per_second
    change = added = 0
    if recent_ready.count(ready) < len(recent_ready):
        change = max(recent_ready) - min(recent_ready)
        added = sum([later - earlier for earlier, later in pairwise(recent_ready) if later > earlier])
    return TrafficRow(
        usable=quality.problem is None,
        complete=quality.problem is None and quality.partial is None,
        requests_per_second=reading.requests_per_second * unseen,
        latest_requests_per_second=(reading.requests_per_second if latest is None else latest) * unseen,
        failed_share=reading.failed_share,
        successes_per_pod=reading.successes_per_second / serving,
        mean_latency_seconds=reading.mean_latency_seconds or 0.0,
        latency_seconds=reading.latency_seconds or 0.0,
        customers=reading.customers or 0.0,
        serving_pods=serving,
        pod_churn=change / (ready or 1),
        cold_share=added / (ready or 1),
        ready_pods=ready,
        startup_seconds=startup_seconds(app, timing),
        partial_latency=times_only_a_part(app.spec.metrics),
        now=now,
    )


def gather_signals(table: Floats, baseline_replicas: Ints, prices_per_hour: Floats) -> Signals:
    """The last axis of `table` has the fields of `TrafficRow`."""
    columns: dict[str, Any] = dict(zip(TrafficRow._fields, np.array(table, dtype=float).T, strict=True))
    columns |= {flag: columns[flag] > 0 for flag in ("usable", "complete", "partial_latency")}
    return Signals(**columns, baseline_replicas=baseline_replicas, price_per_hour=prices_per_hour)


def table_of(rows: Sequence[TrafficRow]) -> Floats:
    # NumPy reads a flat run of numbers several times faster than a list of named tuples.
    return np.fromiter(chain.from_iterable(rows), float).reshape(len(rows), len(TrafficRow._fields))
