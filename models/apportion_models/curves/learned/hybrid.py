"""Ask each app's model for a curve, and hold it near the queueing model's answer and near what its log covered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, map_arrays
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.learned.delay_aware import DelayAwareServer
from apportion_models.curves.learned.marginal_value import best_count, steered
from apportion_models.curves.learned.model import DelayAware, ServedModel
from apportion_models.curves.learned.sarsa import ValueNetwork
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
        if list(models) == self._models:
            return
        seen = dict(zip(self._models, self._ticks_seen.tolist(), strict=True))
        was_at = {self._models[row]: position for position, row in enumerate(self._delay_aware.tolist())}
        weights = {row: model.weights for row, model in enumerate(models) if isinstance(model.weights, DelayAware)}
        server = DelayAwareServer(list(weights.values()), self._timing) if weights else None
        if server and self._server:
            server.inherit(self._server, np.array([was_at.get(models[row], -1) for row in weights]))
        self._models, self._server, self._delay_aware = list(models), server, np.array(list(weights), np.int64)
        self._ticks_seen = np.array([seen.get(model, 0.0) for model in models])
        self._covered_load = np.array([model.covered_load for model in models])
        self._bounded = np.array([model.bounded for model in models], dtype=bool)

    def advise(self, signals: Signals, basis: Basis, queueing_values: Floats, ranges: Floats, now: Floats) -> Advice:
        price = np.maximum(signals.price_per_hour, 1e-12)
        queueing = np.diff(queueing_values, axis=1) / price[:, None]
        worth = self._worth(signals, basis, ranges / price, now)
        self._ticks_seen = (self._ticks_seen + signals.complete) * basis.known
        ready = self._ticks_seen > WARMUP_WINDOWS * self._timing.ticks_per_window
        ready &= np.isfinite(worth).all(axis=1)
        worth = np.where(ready[:, None], worth, queueing)
        worth = np.where(self._bounded[:, None], steered(worth, *self._bounds(best_count(queueing), basis)), worth)

        values = np.zeros(queueing_values.shape)
        np.cumsum(worth * price[:, None], axis=1, out=values[:, 1:])
        # Only differences are learned. The level is the queueing model's, at the baseline count.
        anchor = np.arange(len(values)), np.minimum(signals.baseline_replicas, worth.shape[1])
        return Advice(values + (queueing_values[anchor] - values[anchor])[:, None], ready)

    def _worth(self, signals: Signals, basis: Basis, range_in_prices: Floats, now: Floats) -> Floats:
        rows, (apps, width) = self._delay_aware, basis.lost.shape
        if self._server and len(rows) == apps:
            return self._server.worth(signals, basis, range_in_prices, now)
        worth = np.zeros((apps, width - 1))
        if self._server:
            own = map_arrays(lambda array: array[rows], basis)
            worth[rows] = self._server.worth(signals.rows(rows), own, range_in_prices[rows], now[rows])
        for row, model in enumerate(self._models):
            if isinstance(model.weights, ValueNetwork):
                demand, previous = signals.requests_per_second[row], signals.baseline_replicas[row]
                net_values = model.weights.values(demand, previous, np.arange(width, dtype=float))
                # Its rewards had already paid the price.
                worth[row] = np.diff(net_values) / max(signals.price_per_hour[row], 1e-12) + 1
        return worth

    def _bounds(self, queueing: Ints, basis: Basis) -> tuple[Ints, Ints]:
        """The load bound never asks for more than the queueing model does, which has live evidence of its own."""
        safe_load = np.minimum(COVERED_LOAD_FACTOR * self._covered_load, np.exp(basis.log_capacity))
        carrying = np.minimum(np.ceil(np.exp(basis.log_load) / np.maximum(safe_load, 1e-9)), queueing)
        fewest = np.maximum(np.ceil(FEWEST_SHARE * queueing), carrying).astype(np.int64)
        return fewest, np.maximum(MOST_FACTOR * queueing, queueing + MOST_EXTRA_REPLICAS)
