"""A past, as the rows that the operator would have logged of it in Shadow mode."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apportion_models.backtest.history import History
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.kinds.registry import kind_of
from apportion_models.scaling.transitions import Transition


def transitions_of(history: History | TokenHistory, price_per_hour: float) -> Iterator[Transition]:
    """The history must have a reading for every tick."""
    app, timing, known = history.app, history.timing, history.known
    kind = kind_of(app.spec, app.objectives)
    assert app.sla is not None
    for tick in np.flatnonzero(known[:-1] & known[1:]).tolist():
        reading, after = history.readings[tick], history.readings[tick + 1]
        assert reading is not None
        shown = reading.published()
        replicas, ready, action = int(history.replicas[tick]), int(history.ready[tick]), int(history.replicas[tick + 1])
        yield Transition(
            time=history.start + tick * timing.interval_seconds,
            pool=app.spec.pool_ref.name,
            namespace=app.namespace,
            app=app.name,
            boundary=None if tick and known[tick - 1] else "gap",
            interval_seconds=timing.interval_seconds,
            window_seconds=timing.window_seconds,
            revision=app.workload.revision,
            requests_per_second=shown.requests_per_second,
            latest_requests_per_second=float(history.load[tick]) if isinstance(history, History) else None,
            failures_per_second=shown.failures_per_second,
            mean_latency_seconds=shown.mean_latency_seconds,
            latency_seconds=shown.latency_seconds,
            percentile=app.sla.spec.percentile,
            histogram=shown.histogram,
            customers=None,
            replicas=replicas,
            ready_pods=ready,
            reporting_pods=None,
            starting_pods=max(replicas - ready, 0),
            terminating_pods=0,
            startup_seconds=history.startup_seconds,
            price_per_replica_hour=price_per_hour,
            controlled=False,
            policy="",
            model="",
            recommended_replicas=action,
            desired_replicas=action,
            action_replicas=action,
            limit=None,
            reward_per_hour=kind.earned_per_hour(app.objectives, replace(app, reading=after)) - price_per_hour * action,
            kind=kind.name,
            figures=reading.figures(),
        )
