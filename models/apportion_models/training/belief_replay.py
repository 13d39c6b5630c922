"""Run the operator's own code over logs, to learn what it would have believed at each tick."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, NamedArrays, copy_row, map_arrays
from apportion_models.curves.interface import Basis
from apportion_models.curves.learned.delay_aware import forecast_inputs
from apportion_models.curves.learned.load_features import FEATURES, LoadHistory
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.queueing.hysteresis import Hysteresis
from apportion_models.kinds.requests.signals import TrafficRow
from apportion_models.scaling.bids import MIN_PRICE_SHARE
from apportion_models.training.logs import AppLog

# Most apps need fewer counts than this, and so share a replay.
LEAST_WIDTH = 128


@dataclass(frozen=True)
class BeliefReplay:
    """One app's log, with what the queueing policy would have believed in each of its ticks."""

    log: AppLog
    basis: Basis
    """With a row for each tick."""
    hysteresis_at_split: NamedArrays
    """It takes hours to find an app's best rule, so without this the queueing model would be too easy to beat."""

    @property
    def price_per_hour(self) -> float:
        return float(_charged_prices(self.log)[-1])

    @property
    def range_in_prices(self) -> float:
        return self.log.subject.range_per_hour / self.price_per_hour

    @property
    def usual_log_knee(self) -> float:
        """For the pods of the log's reference revision."""
        return float(np.median(self.basis.log_knee[self.log.reference_ticks]))


def _charged_prices(log: AppLog) -> Floats:
    """A replica that costs nothing is still charged a trace, as the operator does."""
    return np.maximum(log.prices, MIN_PRICE_SHARE * log.subject.range_per_hour)


def width_of(log: AppLog) -> int:
    """How many counts are worth valuing."""
    return min(log.subject.spec.max_replicas, 2 * int(log.actions.max()) + 10) + 2


class Shape(NamedTuple):
    """Only apps of one shape are replayed side by side, so that no app's arithmetic depends on its company."""

    kind: str
    steps: int
    width: int


def shape_of(log: AppLog) -> Shape:
    steps = sum(len(sla.step_seconds) for sla in log.subject.objectives)
    return Shape(log.subject.kind.work.name, steps, max(LEAST_WIDTH, 1 << (width_of(log) - 1).bit_length()))


def side_by_side(series: Sequence[Floats]) -> Floats:
    """[tick, app, ...], all starting together. One that ends early is followed by zeros."""
    joined = np.zeros((max(map(len, series)), len(series), *series[0].shape[1:]), series[0].dtype)
    for app, own in enumerate(series):
        joined[: len(own), app] = own
    return joined


def _drawn_out(series: Sequence[Floats]) -> Floats:
    """As `side_by_side`, but one that ends early repeats its last entry, since a policy cannot divide by zeros."""
    ticks = np.arange(max(map(len, series)))
    return np.stack([own.take(ticks, axis=0, mode="clip") for own in series], axis=1)


def replay_beliefs(logs: Sequence[AppLog]) -> list[BeliefReplay]:
    """The logs share one timing and one `shape_of`."""
    kind, timing = logs[0].subject.kind, logs[0].subject.timing
    believe = kind.believer([log.subject.objectives for log in logs], timing, shape_of(logs[0]).width)
    traffic, prices = _drawn_out([log.traffic for log in logs]), _drawn_out([_charged_prices(log) for log in logs])
    replicas = _drawn_out([log.replicas for log in logs]).astype(np.int64)
    ticks, bases, hysteresis = len(traffic), None, Hysteresis.unknown(len(logs))
    tables = np.zeros((len(logs), ticks, len(TrafficRow._fields)))
    kept, splits = max(map(width_of, logs)), np.array([log.split for log in logs])
    at_splits: dict[int, NamedArrays] = {}
    ranges_per_hour = np.array([log.subject.range_per_hour for log in logs])
    for tick in range(ticks):
        signals, basis, values, replicas_do_not_help = believe(traffic[tick], replicas[tick], prices[tick])
        if kind.batches:
            tables[:, tick] = np.array([getattr(signals, name) for name in TrafficRow._fields]).T
        at_splits |= {app: copy_row(hysteresis, app, "") for app in np.flatnonzero(splits == tick).tolist()}
        if tick < splits.max():
            hysteresis.forget_costs(replicas_do_not_help)
            hysteresis.adjust(values, signals, timing, basis.strain.loss_per_hour(ranges_per_hour), kind.hysteresis)
        basis = basis._replace(lost=basis.lost[:, :kept])
        bases = bases or map_arrays(lambda like: np.zeros((len(logs), ticks, *like.shape[1:]), like.dtype), basis)
        map_arrays(lambda series, own, at=tick: np.copyto(series[:, at], own), bases, basis)
    assert bases is not None
    if kind.batches:
        logs = [replace(log, table=table[: len(log)]) for log, table in zip(logs, tables, strict=True)]
    own_bases = [map_arrays(itemgetter((app, slice(len(log)))), bases) for app, log in enumerate(logs)]
    return [
        BeliefReplay(log, own._replace(lost=own.lost[:, : width_of(log)]), at_splits[app])
        for app, (log, own) in enumerate(zip(logs, own_bases, strict=True))
    ]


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
