"""The requests that model servers hold in the course of a run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.tokens import columns
from apportion_models.arrays import Floats, Ints

NOBODY = -1
_SENT = np.dtype([("arrived_at", np.float64), ("prompt", np.int32), ("reply", np.int32), ("next", np.int64)])
_ADMITTED = np.dtype([("arrived_at", np.float64), ("prompt", np.int32), ("reply", np.int32), ("progress", np.int64)])
_REPLICA = np.dtype(
    [
        # When its next step begins, or the one that runs past the end of the last interval began.
        ("clock", np.float64),
        # The ends of its line of requests that are not admitted yet, as places in `sent`.
        ("first", np.int64),
        ("last", np.int64),
        ("running", np.int64),
        ("kv_tokens", np.int64),
        # Only the jumping engine keeps these: its steps so far, the requests past their prompts, and their tokens.
        ("steps", np.int64),
        ("replying", np.int64),
        ("context_tokens", np.int64),
    ]
)


class Servers(NamedTuple):
    """Every app's engines, and what they hold."""

    engines: Any
    """[app]: a record of the fields of `EngineSpec`, with the length of its table and its number of objectives."""
    tables: Any
    """[app, row, 2]: prompts and replies."""
    signals: Ints
    """[app, objective], as in `columns`."""
    quantiles: Floats
    """[app, objective], where 0 stands for the mean."""
    sent: Any
    """[app, place]: a ring of the latest requests. Those that wait at one replica are linked by `next`."""
    replicas: Any
    """[app, pod]"""
    batches: Any
    """[app, pod, place]: admitted requests. Each engine has its own order, and its own meaning of `progress`."""
    latencies: Floats
    """[signal, sample]: room for one app's interval."""
    gaps: Floats
    """[sample]: how many gaps between tokens each of that signal's samples stands for."""
    samples: Ints
    """[signal]: how many there are so far."""


def new_servers(apps: Sequence[SimulatedApp], conditions: Conditions) -> Servers:
    tables = [app.tokens for app in apps if app.tokens is not None]
    specs = [app.workload.engine for app in apps if app.workload.engine]
    rows = [
        spec.model_dump() | {"table_rows": len(table), "objectives": len(app.objectives)}
        for app, spec, table in zip(apps, specs, tables, strict=True)
    ]
    engines = np.array([tuple(row.values()) for row in rows], [(name, type(value)) for name, value in rows[0].items()])
    padded = np.zeros((len(apps), max(map(len, tables)), 2), np.int32)
    signals, quantiles = (np.zeros((len(apps), columns.MOST_OBJECTIVES), kind) for kind in (np.int64, float))
    for index, (app, table) in enumerate(zip(apps, tables, strict=True)):
        padded[index, : len(table)] = table
        for place, sla in enumerate(app.objectives):
            signals[index, place], quantiles[index, place] = columns.SIGNALS.index(sla.spec.signal), sla.quantile or 0

    interval, pods, batch = conditions.interval_seconds, conditions.apps.max_replicas.max(), engines["max_batch"].max()
    # A request leaves its line within its timeout, so the ring need hold no more than arrive in that time.
    ticks = min(math.ceil(engines["timeout_seconds"].max() / interval) + 2, len(conditions.rate))
    ring = int((conditions.arrived[ticks:] - conditions.arrived[:-ticks]).max()) + 1
    samples = max(ring + pods * batch, pods * (math.ceil(interval / engines["step_seconds"].min()) + 2))
    replicas = np.zeros((len(apps), pods), _REPLICA)
    replicas["first"] = NOBODY
    return Servers(
        engines=engines,
        tables=padded,
        signals=signals,
        quantiles=quantiles,
        sent=np.zeros((len(apps), ring), _SENT),
        replicas=replicas,
        batches=np.zeros((len(apps), pods, batch), _ADMITTED),
        latencies=np.zeros((len(columns.SIGNALS), samples)),
        gaps=np.zeros(samples),
        samples=np.zeros(len(columns.SIGNALS), np.int64),
    )
