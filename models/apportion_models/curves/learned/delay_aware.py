"""Serve delay-aware models: forecast the load, value each replica, and let the advantage network correct the count."""

from collections.abc import Sequence

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, map_arrays
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.load_features import LoadHistory
from apportion_models.curves.learned.model import DelayAware
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.domain.timing import Timing


def horizon_ticks(twin: CostTwin) -> Floats:
    """From the newest reading to the first interval that a replica asked for now would carry."""
    return np.asarray(np.ceil(twin.startup_ticks) + twin.lag_ticks + 1)


def forecast_inputs(
    history: LoadHistory, twin: CostTwin, log_load: Floats, valid: Flags, now: Floats, timing: Timing
) -> Floats:
    interval = timing.interval_seconds
    return history.observe(log_load, valid, now, horizon_ticks(twin) * interval, interval)


class DelayAwareServer:
    def __init__(self, models: Sequence[DelayAware], timing: Timing) -> None:
        self._timing = timing
        self._model = map_arrays(lambda *rows: np.concatenate(rows), *models)
        self._recent = np.zeros((len(models), 0))
        self._started = np.zeros(len(models), dtype=bool)

    def inherit(self, old: "DelayAwareServer", old_rows: Ints) -> None:
        """Go on from what `old` has seen. `old_rows` is -1 for a model that it did not serve."""
        kept = old_rows >= 0
        for mine, theirs in zip(self._model.history, old._model.history, strict=True):
            mine[kept] = theirs[old_rows[kept]]
        self._recent = old._recent[old_rows] * kept[:, None]
        self._started = old._started[old_rows] & kept

    def worth(self, signals: Signals, basis: Basis, range_in_prices: Floats, now: Floats) -> Floats:
        """[app, replica]: what each further replica adds, in prices."""
        model, width = self._model, basis.lost.shape[1]
        log_load = np.maximum(basis.log_load, model.log_floor)
        if not self._started.all():
            model.history.resume(log_load, signals.complete & ~self._started)
            self._started |= signals.complete
        inputs = forecast_inputs(model.history, model.twin, log_load, signals.complete, now, self._timing)
        outputs = model.forecast.outputs(inputs[:, None])[:, :, 0]
        losses = marginal_value.expected_losses(outputs, log_load, basis, model.twin, self._timing.interval_seconds)
        costs = marginal_value.blended_costs(losses, basis, range_in_prices, model.tuning.queueing_share)

        start, hold = marginal_value.worth_to_start_and_hold(costs)
        if self._recent.shape != hold.shape:
            self._recent = hold.copy()
        self._recent += (signals.usable / model.tuning.memory_ticks)[:, None] * (hold - self._recent)
        base = marginal_value.base_worth(start, np.maximum(hold, self._recent), signals.baseline_replicas, model.tuning)

        actions = marginal_value.actions_around(marginal_value.best_count(base), width)
        pods = marginal_value.PodCounts(signals.baseline_replicas, signals.ready_pods, signals.cold_share)
        values = model.advantage.outputs(marginal_value.action_features(actions, pods, costs, base, model.twin))
        chosen = marginal_value.chosen_action(actions, values[..., 0])
        return np.where((chosen == actions[:, 0])[:, None], base, marginal_value.steered(base, chosen, chosen))
