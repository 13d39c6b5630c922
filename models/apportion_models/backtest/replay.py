"""Run the operator's own Decider against the twins, under the load that really came."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from apportion_models.backtest.demand import DemandTwin, DemandWorld
from apportion_models.backtest.fitting import LatencyTwin
from apportion_models.backtest.history import PodHistory
from apportion_models.backtest.queue_twin import QueueTwin, QueueWorld
from apportion_models.backtest.request_world import RequestWorld
from apportion_models.backtest.token_twin import TokenTwin, TokenWorld
from apportion_models.backtest.twin import AppTwin, Glimpse, Replayed, ReplayWorld
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import timing_of
from apportion_models.scaling.decider import Decider
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources

_GAP = Problem(Reason.NO_DATA, "The history has a gap here.")
_PROGRESS_TICKS = 500


def replay(
    pool: CapacityPoolSpec,
    capacity: Resources,
    twins: Sequence[AppTwin],
    others: Sequence[PodHistory],
    ticks: range,
    progress: Callable[[float], None] = lambda _: None,
) -> list[Replayed]:
    """`twins` are in order of key. The `others` keep the replicas that they really had, out of the same pool.

    The results span the whole history, and mean something only within `ticks`.
    """
    pool, worlds = pool.model_copy(update={"suspend": False}), _worlds(twins, ticks.start)
    apps = [_active(twin.history) for twin in twins]
    left = {name: np.full(len(twins[0].history.ready), float(amount)) for name, amount in capacity.items()}
    for history in others:
        held = np.nan_to_num(history.paid_pods, nan=history.app.workload.replicas)
        for name in left:
            left[name] = np.maximum(left[name] - held * history.app.workload.size.get(name, 0), 0)

    decider = Decider(timing_of(pool))
    for tick in ticks:
        seen = [
            _seen(apps[row], glimpse)
            for world, rows in worlds
            for row, glimpse in zip(rows, world.advance(tick), strict=True)
        ]
        room = {name: int(amounts[tick]) for name, amounts in left.items()}
        # Schedules go by the clock, so it is that of the history.
        decisions = decider.decide(pool, room, seen, twins[0].history.start + tick * pool.interval_seconds).decisions
        for world, rows in worlds:
            world.scale(tick, [decisions[row].granted for row in rows])
        if tick % _PROGRESS_TICKS == 0:
            progress((tick - ticks.start) / len(ticks))
    results = {row: result for world, rows in worlds for row, result in zip(rows, world.results(), strict=True)}
    return [results[row] for row in range(len(twins))]


def _worlds(twins: Sequence[AppTwin], first_tick: int) -> list[tuple[ReplayWorld, list[int]]]:
    """Each with the places of its apps among the twins."""
    worlds: list[tuple[ReplayWorld, list[int]]] = []
    if serving := {row: twin for row, twin in enumerate(twins) if isinstance(twin, LatencyTwin)}:
        worlds.append((RequestWorld(list(serving.values()), first_tick), list(serving)))
    for row, twin in enumerate(twins):
        if isinstance(twin, QueueTwin):
            worlds.append((QueueWorld(twin, first_tick), [row]))
        elif isinstance(twin, TokenTwin):
            worlds.append((TokenWorld(twin, first_tick), [row]))
        elif isinstance(twin, DemandTwin):
            worlds.append((DemandWorld(twin.history, first_tick), [row]))
    return worlds


def _active(history: PodHistory) -> App:
    """Nobody knows how many customers there would have been, so MVA gives way to the default."""
    app = history.app
    queueing = None if app.spec.queueing and app.spec.queueing.model == "MVA" else app.spec.queueing
    spec = app.spec.model_copy(update={"mode": "Active", "queueing": queueing})
    return replace(app, spec=spec, workload=replace(app.workload, startup_seconds=history.startup_seconds))


def _seen(app: App, glimpse: Glimpse) -> App:
    (count, ready, reading), today = glimpse, app.workload
    occupied = {name: count * amount for name, amount in today.size.items()}
    workload = Workload(
        count, ready, count, 0, today.size, occupied, today.startup_seconds, grace_seconds=today.grace_seconds
    )
    return App(app.key, app.key, app.spec, app.tenant, workload, app.objectives, reading, None if reading else _GAP)
