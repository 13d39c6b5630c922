"""Ask each app's model for a curve, and hold it near the queueing model's answer and near what its log covered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, in_row_chunks, rows_of
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.learned.delay_aware import DelayAwareServer
from apportion_models.curves.learned.model import COMPONENTS, HORIZONS, DelayAware, ServedModel
from apportion_models.curves.learned.network import MEMBERS
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.curves.worth import best_count, curves_through, steered
from apportion_models.domain.timing import Timing

# The stated distance. Too few replicas cost the objective and too many only money, so it reaches further up,
# where a model must also be free to start replicas for a surge that has not begun.
FEWEST_SHARE = 0.5
MOST_FACTOR = 3
MOST_EXTRA_REPLICAS = 10
# A model may load a pod this far beyond the most that its log showed to be safe.
COVERED_LOAD_FACTOR = 1.1
# A model that has just been loaded watches for this long before it decides.
WARMUP_WINDOWS = 5
# A model's largest array has this many entries for each count. They are in single precision, so they count half.
_ENTRIES_PER_COUNT = HORIZONS * MEMBERS * COMPONENTS // 2


class Advice(NamedTuple):
    values_per_hour: Floats
    """[app, replicas], before the price of the replicas."""
    ready: Flags
    """The model has seen enough to decide."""


class Hybrid:
    """Asks the trained models of a group of apps for their curves. It has one row for each app that has a model."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._models: list[ServedModel] = []
        self._server: DelayAwareServer | None = None
        self._delay_aware = np.zeros(0, np.int64)
        self._ticks_seen = np.zeros(0)

    def set_models(self, models: Sequence[ServedModel]) -> None:
        self._other_images = np.array([model.other_images for model in models], dtype=bool)
        if list(models) == self._models:
            return
        seen = dict(zip(self._models, self._ticks_seen.tolist(), strict=True))
        was_at = {self._models[row]: position for position, row in enumerate(self._delay_aware.tolist())}
        weights = {row: model.weights for row, model in enumerate(models) if isinstance(model.weights, DelayAware)}
        # The old server's copy of the weights is let go before the new one makes its own.
        old, self._server = self._server.seen if self._server else None, None
        if weights:
            self._server = DelayAwareServer(list(weights.values()), self._timing)
            if old:
                self._server.inherit(old, np.array([was_at.get(models[row], -1) for row in weights]))
        self._models, self._delay_aware = list(models), np.array(list(weights), np.int64)
        self._ticks_seen = np.array([seen.get(model, 0.0) for model in models])
        self._covered_load = np.array([model.covered_load for model in models])
        self._covered_share = np.array([_covered_share(model) for model in models])
        self._bounded = np.array([model.bounded for model in models], dtype=bool)

    def advise(self, signals: Signals, basis: Basis, queueing_values: Floats, ranges: Floats) -> Advice:
        apps, width = queueing_values.shape
        if self._server:
            self._server.follow_startup(
                self._other_images[self._delay_aware], signals.startup_seconds[self._delay_aware]
            )
        covered_load = np.where(self._other_images, self._covered_share * np.exp(basis.log_knee), self._covered_load)
        self._ticks_seen = (self._ticks_seen + signals.complete) * basis.known
        ready = self._ticks_seen > WARMUP_WINDOWS * self._timing.ticks_per_window

        def values(rows: slice) -> Floats:
            own_signals, own_basis = signals.rows(rows), rows_of(basis, rows)
            price = np.maximum(own_signals.price_per_hour, 1e-12)
            queueing = np.diff(queueing_values[rows], axis=1) / price[:, None]
            worth = self._worth(rows, own_signals, own_basis, ranges[rows] / price)
            ready[rows] &= np.isfinite(worth).all(axis=1)
            worth = np.where(ready[rows, None], worth, queueing)
            bounds = _bounds(best_count(queueing), own_signals.baseline_replicas, own_basis, covered_load[rows])
            worth = np.where(self._bounded[rows, None], steered(worth, *bounds), worth)
            # Only differences are learned. The level is the queueing model's, at the baseline count.
            return curves_through(queueing_values[rows], own_signals.baseline_replicas, worth * price[:, None])

        return Advice(in_row_chunks(values, apps, _ENTRIES_PER_COUNT * width), ready)

    def _worth(self, rows: slice, signals: Signals, basis: Basis, range_in_prices: Floats) -> Floats:
        """The arrays are those of `rows`."""
        if self._server and len(self._delay_aware) == len(self._models):
            return self._server.worth(rows, signals, basis, range_in_prices)
        (apps, width), first = basis.lost.shape, rows.start or 0
        worth = np.zeros((apps, width - 1))
        served = slice(*self._delay_aware.searchsorted([first, first + apps]))
        if self._server and len(own := self._delay_aware[served] - first):
            arrays = signals.rows(own), rows_of(basis, own), range_in_prices[own]
            worth[own] = self._server.worth(served, *arrays)
        for row, model in enumerate(self._models[rows]):
            if isinstance(model.weights, ValueNetwork):
                demand, previous = signals.requests_per_second[row], signals.baseline_replicas[row]
                net_values = model.weights.values(demand, previous, np.arange(width, dtype=float))
                # Its rewards had already paid the price.
                worth[row] = np.diff(net_values) / max(signals.price_per_hour[row], 1e-12) + 1
        return worth


def _covered_share(model: ServedModel) -> float:
    """The covered load as a share of the queueing model's knee, which is what stays true of other pods."""
    if not isinstance(model.weights, DelayAware) or model.usual_knee <= 0:
        return 0.0
    return float(model.covered_load / model.usual_knee * np.exp(model.weights.twin.knee_offset.item()))


def _bounds(queueing: Ints, baseline: Ints, basis: Basis, covered_load: Floats) -> tuple[Ints, Ints]:
    """Give the fewest and the most replicas that a model may ask for.

    The load bound never asks for more than the queueing model does, which has live evidence of its own. The share of
    queueing's count only limits a cut: as a reason to grow, it would start cold pods for every surge that has passed.
    """
    safe_load = np.minimum(COVERED_LOAD_FACTOR * covered_load, np.exp(basis.log_capacity))
    carrying = np.minimum(np.ceil(np.exp(basis.log_load) / np.maximum(safe_load, 1e-9)), queueing)
    fewest = np.maximum(np.minimum(np.ceil(FEWEST_SHARE * queueing), baseline), carrying).astype(np.int64)
    return fewest, np.maximum(MOST_FACTOR * queueing, queueing + MOST_EXTRA_REPLICAS)
