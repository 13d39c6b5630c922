"""Serve delay-aware models: forecast the load, value each replica, and let the advantage network correct the count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, copy_surviving_rows, map_arrays, rows_of
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.load_features import LoadHistory
from apportion_models.curves.learned.model import DelayAware
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.scaling_rule import RuleMemory, worth_for_count
from apportion_models.domain.timing import Timing


def horizon_ticks(twin: CostTwin) -> Floats:
    """Give the ticks from the newest reading to the first interval that a replica asked for now would carry."""
    return np.asarray(np.ceil(twin.lead_factor * twin.startup_ticks) + twin.lag_ticks + 1)


def forecast_inputs(
    history: LoadHistory, twin: CostTwin, log_load: Floats, valid: Flags, now: Floats, timing: Timing
) -> Floats:
    """Add this tick to `history`, which changes it, and give the forecast's inputs, as [app, feature]."""
    interval = timing.interval_seconds
    return history.observe(log_load, valid, now, horizon_ticks(twin) * interval, interval)


class Seen(NamedTuple):
    """This is what models have seen while serving. The first axis is the app."""

    history: LoadHistory
    rule: RuleMemory
    started: Flags


class DelayAwareServer:
    """This runs several apps' delay-aware models as one, with a row for each, and keeps what they see while serving."""

    def __init__(self, models: Sequence[DelayAware], timing: Timing) -> None:
        self._timing, apps = timing, len(models)
        self._model = map_arrays(lambda *rows: np.concatenate(rows), *models)
        self._trained_startup_ticks = self._model.twin.startup_ticks.copy()
        self.seen = Seen(self._model.history, RuleMemory.blank(apps), np.zeros(apps, bool))

    def inherit(self, old: Seen, old_rows: Ints) -> None:
        """Go on from what another server has seen. `old_rows` is -1 for a model that it did not serve."""
        map_arrays(lambda theirs, mine: copy_surviving_rows(theirs, mine, old_rows), old, self.seen)

    def follow_startup(self, chosen: Flags, startup_seconds: Floats) -> None:
        """Let these rows look as far ahead as their pods take to start now, and the others as in their training."""
        live_ticks = startup_seconds / self._timing.interval_seconds
        self._model.twin.startup_ticks[:] = np.where(chosen, live_ticks, self._trained_startup_ticks)

    def worth(self, rows: slice, signals: Signals, basis: Basis, range_in_prices: Floats) -> Floats:
        """Learn from this tick, and give what each further replica adds, in prices, as [app, replica].

        The arrays are those of `rows`. This changes memory, so call it once in a tick for each row.
        """
        model, seen = rows_of(self._model, rows), rows_of(self.seen, rows)
        losses = _learn_load(model, seen, signals, basis, self._timing)
        costs = marginal_value.blended_costs(losses, basis, range_in_prices, model.tuning.queueing_share)
        return _worth_of_count(model, seen.rule, signals, costs)


def _learn_load(model: DelayAware, seen: Seen, signals: Signals, basis: Basis, timing: Timing) -> Floats:
    """Add the load to the history, and give the losses that its forecast implies, as [app, horizon, count]."""
    log_load = np.maximum(basis.log_load, model.log_floor)
    if not seen.started.all():
        seen.history.resume(log_load, signals.complete & ~seen.started)
        seen.started[:] |= signals.complete
    inputs = forecast_inputs(seen.history, model.twin, log_load, signals.complete, signals.now, timing)
    outputs = model.forecast.outputs(inputs[:, None])[:, :, 0]
    return marginal_value.expected_losses(outputs, log_load, basis, model.twin, timing.interval_seconds)


def _worth_of_count(model: DelayAware, memory: RuleMemory, signals: Signals, costs: Floats) -> Floats:
    """Let the base policy choose a count and the advantage network correct it, and give worth that asks for that."""
    tuning, baseline = model.tuning, signals.baseline_replicas
    start, hold = marginal_value.worth_to_start_and_hold(costs)
    best = marginal_value.candidates(start, hold, tuning)
    wanted = memory.wanted(baseline.astype(float), best, tuning.memory_ticks, signals.usable).astype(np.int64)
    if model.advantage.answers():
        actions = marginal_value.actions_around(wanted, baseline, tuning, costs.shape[2])
        pods = marginal_value.PodCounts(baseline, signals.ready_pods, signals.cold_share)
        base = marginal_value.base_worth(start, hold, baseline, tuning)
        values = model.advantage.outputs(marginal_value.action_features(actions, pods, costs, base, model.twin))
        wanted = marginal_value.chosen_action(actions, baseline, values[..., 0])
    return worth_for_count(start, hold, baseline, wanted)
