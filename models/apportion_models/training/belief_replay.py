"""Run the operator's own code over logs, to learn what it would have believed at each tick."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from apportion_models.arrays import Floats, map_arrays
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.learned.delay_aware import forecast_inputs
from apportion_models.curves.learned.load_features import FEATURES, LoadHistory
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.queueing.adaptive import Adaptive
from apportion_models.kinds.requests.signals import gather_signals
from apportion_models.training.logs import AppLog


@dataclass(frozen=True)
class BeliefReplay:
    """One app's log, with what Adaptive would have believed in each of its ticks."""

    log: AppLog
    basis: Basis
    """With a row for each tick."""

    @property
    def price_per_hour(self) -> float:
        """A replica that costs nothing is still charged a trace, as the operator does."""
        return max(float(self.log.prices[-1]), 1e-6 * self.log.subject.sla.range_per_hour)

    @property
    def range_in_prices(self) -> float:
        return self.log.subject.sla.range_per_hour / self.price_per_hour


def width_of(log: AppLog) -> int:
    """How many counts are worth valuing."""
    return min(log.subject.spec.max_replicas, 2 * int(log.actions.max()) + 10) + 2


def side_by_side(series: Sequence[Floats]) -> Floats:
    """[tick, app, ...], all starting together. One that ends early is followed by zeros."""
    joined = np.zeros((max(map(len, series)), len(series), *series[0].shape[1:]), series[0].dtype)
    for app, own in enumerate(series):
        joined[: len(own), app] = own
    return joined


def signals_by_tick(logs: Sequence[AppLog], starts: Sequence[int]) -> Signals:
    """Each field is [tick, app], from each log's own start on. `rows(tick)` then gives one tick."""
    parts = list(zip(logs, starts, strict=True))
    table = side_by_side([log.table[start:] for log, start in parts])
    replicas = side_by_side([log.replicas[start:] for log, start in parts]).astype(np.int64)
    signals = gather_signals(table.swapaxes(0, 1), replicas, side_by_side([log.prices[at:] for log, at in parts]))
    np.maximum(signals.serving_pods, 1, out=signals.serving_pods)
    return signals


def replay_beliefs(logs: Sequence[AppLog]) -> list[BeliefReplay]:
    """The logs share one timing."""
    model, signals = Adaptive(logs[0].subject.timing), signals_by_tick(logs, [0] * len(logs))
    model.set_rows([log.subject.sla for log in logs], np.full(len(logs), -1))
    ticks, width, bases = len(signals.usable), max(map(width_of, logs)), None
    for tick in range(ticks):
        model.expect(signals.rows(tick), width)
        basis = model.basis()
        bases = bases or map_arrays(lambda like: np.zeros((len(logs), ticks, *like.shape[1:]), like.dtype), basis)
        for series, now in zip(bases, basis, strict=True):
            series[:, tick] = now
    assert bases is not None
    return [BeliefReplay(log, map_arrays(itemgetter((app, slice(len(log)))), bases)) for app, log in enumerate(logs)]


@dataclass(frozen=True)
class Inputs:
    log_load: Floats
    features: Floats
    """[tick, feature]"""
    at_split: LoadHistory
    at_end: LoadHistory


def replay_forecast_inputs(
    all_beliefs: Sequence[BeliefReplay], twins: Sequence[CostTwin], log_floors: Sequence[float]
) -> list[Inputs]:
    logs, timing = [beliefs.log for beliefs in all_beliefs], all_beliefs[0].log.subject.timing
    loads = [np.maximum(beliefs.basis.log_load, floor) for beliefs, floor in zip(all_beliefs, log_floors, strict=True)]
    log_load, time = side_by_side(loads), side_by_side([log.time for log in logs])
    valid = side_by_side([log.valid.astype(float) for log in logs]) > 0
    twin, history = map_arrays(lambda *rows: np.concatenate(rows), *twins), LoadHistory.at(log_load[0])
    features = np.zeros((len(logs), len(time), FEATURES))
    moments = {ticks for beliefs in all_beliefs for ticks in (beliefs.log.split, len(beliefs.log))}
    snapshots = {}
    for tick in range(len(time)):
        features[:, tick] = forecast_inputs(history, twin, log_load[tick], valid[tick], time[tick], timing)
        if tick + 1 in moments:
            snapshots[tick + 1] = copy.deepcopy(history)

    def own(app: int, ticks: int) -> LoadHistory:
        return LoadHistory(*(array[app : app + 1].copy() for array in snapshots[ticks]))

    return [
        Inputs(loads[app], features[app, : len(log)], own(app, beliefs.log.split), own(app, len(log)))
        for app, (beliefs, log) in enumerate(zip(all_beliefs, logs, strict=True))
    ]
