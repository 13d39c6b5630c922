"""Serve delay-aware models: forecast the load, value each replica, and let the advantage network correct the count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, copy_surviving_rows, map_arrays, rows_of
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.load_features import LoadHistory
from apportion_models.curves.learned.model import DelayAware, Tuning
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


class Seen(NamedTuple):
    """This is what models have seen while serving. The first axis is the app."""

    history: LoadHistory
    recent_hold: Floats
    """[app, replica]: what holding each replica has lately been worth."""
    has_hold: Flags
    """That has been set, for curves of the present width."""
    started: Flags


class DelayAwareServer:
    """This runs several apps' delay-aware models as one, with a row for each, and keeps what they see while serving."""

    def __init__(self, models: Sequence[DelayAware], timing: Timing) -> None:
        self._timing, apps = timing, len(models)
        self._model = map_arrays(lambda *rows: np.concatenate(rows), *models)
        self.seen = Seen(self._model.history, np.zeros((apps, 0)), np.zeros(apps, bool), np.zeros(apps, bool))

    def inherit(self, old: Seen, old_rows: Ints) -> None:
        """Go on from what another server has seen. `old_rows` is -1 for a model that it did not serve."""
        self.set_width(old.recent_hold.shape[1] + 1)
        map_arrays(lambda theirs, mine: copy_surviving_rows(theirs, mine, old_rows), old, self.seen)
        self.seen.has_hold[:] = True

    def set_width(self, width: int) -> None:
        """Get ready to value the counts from 0 to `width` - 1."""
        apps, replicas = self.seen.recent_hold.shape
        if replicas != width - 1:
            self.seen = self.seen._replace(recent_hold=np.zeros((apps, width - 1)), has_hold=np.zeros(apps, bool))

    def worth(self, rows: slice, signals: Signals, basis: Basis, range_in_prices: Floats, now: Floats) -> Floats:
        """Learn from this tick, and give what each further replica adds, in prices, as [app, replica].

        The arrays are those of `rows`. This changes memory, so call it once in a tick for each row.
        """
        model, seen = rows_of(self._model, rows), rows_of(self.seen, rows)
        losses = _learn_load(model, seen, signals, basis, now, self._timing)
        costs = marginal_value.blended_costs(losses, basis, range_in_prices, model.tuning.queueing_share)
        return _corrected(model, _learn_base_worth(model.tuning, seen, signals, costs), signals, costs)


def _learn_load(model: DelayAware, seen: Seen, signals: Signals, basis: Basis, now: Floats, timing: Timing) -> Floats:
    """Add the load to the history, and give the losses that its forecast implies, as [app, horizon, count]."""
    log_load = np.maximum(basis.log_load, model.log_floor)
    if not seen.started.all():
        seen.history.resume(log_load, signals.complete & ~seen.started)
        seen.started[:] |= signals.complete
    inputs = forecast_inputs(seen.history, model.twin, log_load, signals.complete, now, timing)
    outputs = model.forecast.outputs(inputs[:, None])[:, :, 0]
    return marginal_value.expected_losses(outputs, log_load, basis, model.twin, timing.interval_seconds)


def _learn_base_worth(tuning: Tuning, seen: Seen, signals: Signals, costs: Floats) -> Floats:
    """Update what holding each replica has lately been worth, and give the base policy's worth."""
    start, hold = marginal_value.worth_to_start_and_hold(costs)
    if not seen.has_hold.all():
        seen.recent_hold[:], seen.has_hold[:] = hold, True
    seen.recent_hold[:] += (signals.usable / tuning.memory_ticks)[:, None] * (hold - seen.recent_hold)
    return marginal_value.base_worth(start, np.maximum(hold, seen.recent_hold), signals.baseline_replicas, tuning)


def _corrected(model: DelayAware, base: Floats, signals: Signals, costs: Floats) -> Floats:
    """Steer the base policy's worth to the count that the advantage network prefers, where that is another."""
    actions = marginal_value.actions_around(marginal_value.best_count(base), costs.shape[2])
    pods = marginal_value.PodCounts(signals.baseline_replicas, signals.ready_pods, signals.cold_share)
    values = model.advantage.outputs(marginal_value.action_features(actions, pods, costs, base, model.twin))
    chosen = marginal_value.chosen_action(actions, values[..., 0])
    return np.where((chosen == actions[:, 0])[:, None], base, marginal_value.steered(base, chosen, chosen))
