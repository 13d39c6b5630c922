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
    """Give the ticks from the newest reading to the first interval that a replica asked for now would carry."""
    return np.asarray(np.ceil(twin.startup_ticks) + twin.lag_ticks + 1)


def forecast_inputs(
    history: LoadHistory, twin: CostTwin, log_load: Floats, valid: Flags, now: Floats, timing: Timing
) -> Floats:
    """Add this tick to `history`, which changes it, and give the forecast's inputs, as [app, feature]."""
    interval = timing.interval_seconds
    return history.observe(log_load, valid, now, horizon_ticks(twin) * interval, interval)


class DelayAwareServer:
    """This runs several apps' delay-aware models as one, with a row for each, and keeps what they see while serving."""

    def __init__(self, models: Sequence[DelayAware], timing: Timing) -> None:
        self._timing = timing
        self._model = map_arrays(lambda *rows: np.concatenate(rows), *models)
        self._recent_hold = np.zeros((len(models), 0))
        self._started = np.zeros(len(models), dtype=bool)

    def inherit(self, old: "DelayAwareServer", old_rows: Ints) -> None:
        """Go on from what `old` has seen. `old_rows` is -1 for a model that it did not serve."""
        kept = old_rows >= 0
        for mine, theirs in zip(self._model.history, old._model.history, strict=True):
            mine[kept] = theirs[old_rows[kept]]
        self._recent_hold = old._recent_hold[old_rows] * kept[:, None]
        self._started = old._started[old_rows] & kept

    def worth(self, signals: Signals, basis: Basis, range_in_prices: Floats, now: Floats) -> Floats:
        """Learn from this tick, and give what each further replica adds, in prices, as [app, replica].

        This changes memory, so call it once in a tick.
        """
        losses = self._learn_load(signals, basis, now)
        costs = marginal_value.blended_costs(losses, basis, range_in_prices, self._model.tuning.queueing_share)
        return self._corrected(self._learn_base_worth(signals, costs), signals, costs)

    def _learn_load(self, signals: Signals, basis: Basis, now: Floats) -> Floats:
        """Add the load to the history, and give the losses that its forecast implies, as [app, horizon, count]."""
        model = self._model
        log_load = np.maximum(basis.log_load, model.log_floor)
        if not self._started.all():
            model.history.resume(log_load, signals.complete & ~self._started)
            self._started |= signals.complete
        inputs = forecast_inputs(model.history, model.twin, log_load, signals.complete, now, self._timing)
        outputs = model.forecast.outputs(inputs[:, None])[:, :, 0]
        return marginal_value.expected_losses(outputs, log_load, basis, model.twin, self._timing.interval_seconds)

    def _learn_base_worth(self, signals: Signals, costs: Floats) -> Floats:
        """Update what holding each replica has lately been worth, and give the base policy's worth."""
        tuning = self._model.tuning
        start, hold = marginal_value.worth_to_start_and_hold(costs)
        if self._recent_hold.shape != hold.shape:
            self._recent_hold = hold.copy()
        self._recent_hold += (signals.usable / tuning.memory_ticks)[:, None] * (hold - self._recent_hold)
        return marginal_value.base_worth(start, np.maximum(hold, self._recent_hold), signals.baseline_replicas, tuning)

    def _corrected(self, base: Floats, signals: Signals, costs: Floats) -> Floats:
        """Steer the base policy's worth to the count that the advantage network prefers, where that is another."""
        model, width = self._model, costs.shape[2]
        actions = marginal_value.actions_around(marginal_value.best_count(base), width)
        pods = marginal_value.PodCounts(signals.baseline_replicas, signals.ready_pods, signals.cold_share)
        values = model.advantage.outputs(marginal_value.action_features(actions, pods, costs, base, model.twin))
        chosen = marginal_value.chosen_action(actions, values[..., 0])
        return np.where((chosen == actions[:, 0])[:, None], base, marginal_value.steered(base, chosen, chosen))
