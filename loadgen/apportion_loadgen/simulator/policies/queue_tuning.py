"""Tune the rule of each queue on the training period: first with the pool to itself, and then among its neighbours."""

from functools import partial
from itertools import product

import numpy as np

from apportion_loadgen.simulator.policies import queue_rules as columns
from apportion_loadgen.simulator.policies.hpa import AutoscalerRules
from apportion_loadgen.simulator.policies.hpa_tuning import Move, cheapest, descended
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_models.arrays import Floats

# The scale-down window is one more column, after those of the rule.
_WINDOW = columns.SETTINGS
_GRIDS = {
    columns.UTILISATION: np.array([0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1.0]),
    _WINDOW: np.array([1, 4, 10, 20, 40, 80, 160, 240, 480]),
    columns.RATE_TICKS: np.array([1, 2, 4, 10, 20, 60, 120, 240]),
    columns.TOLERANCE: np.array([0.02, 0.1, 0.2, 0.3, 0.5]),
    columns.COOLDOWN_TICKS: np.array([1, 20, 240, 5760]),
    columns.EVEN_SHARES: np.array([0, 1]),
}
# Backlog seconds, as multiples of the deadline.
_BACKLOG_FACTORS = 2.0 ** (np.arange(-36, 17) / 4)


def best_of_each_rule(own: Conditions, ticks: int) -> list[AutoscalerRules]:
    """For a queue that is alone in its pool: the best settings of KEDA's rule, and of Flink's."""
    seconds, windows = _BACKLOG_FACTORS * np.median(own.steps[0]), (4, 20, 80, 240)
    by_backlog = product([0], seconds[::2], [1], [1], windows)
    by_rate = product([1], seconds[16::6], (0.3, 0.5, 0.7, 0.85, 1), (1, 4, 60), windows)
    blank, best = AutoscalerRules.on_cpu(np.ones(1)), []
    for grid in (by_backlog, by_rate):
        choices = (_with_settings(blank, 0, np.array([*main, 0.1, 20, 0, window])) for *main, window in grid)
        best.append(descended(own, ticks, cheapest(own, ticks, choices), queue_moves(own, {})))
    return best


def queue_moves(conditions: Conditions, best_alone: dict[int, list[AutoscalerRules]]) -> list[Move]:
    """A step up or down in each setting of each queue, or a change to its other rule as that was best alone."""
    moves: list[Move] = []
    for index in np.flatnonzero(conditions.apps.is_queue).tolist():
        moves += [partial(_switched, index, _settings_of(rules, 0)) for rules in best_alone.get(index, ())]
        backlog = _BACKLOG_FACTORS * np.median(conditions.steps[index])
        moves += [partial(_stepped, index, columns.BACKLOG_SECONDS, backlog, step) for step in (4, -4, 1, -1)]
        for column, grid in _GRIDS.items():
            if column != columns.EVEN_SHARES or conditions.apps[index].partitions:
                moves += [partial(_stepped, index, column, grid, step) for step in (1, -1)]
    return moves


def _switched(index: int, settings: Floats, rules: AutoscalerRules) -> AutoscalerRules | None:
    same_rule = rules.queues[index, columns.BY_RATE] == settings[columns.BY_RATE]
    return None if same_rule else _with_settings(rules, index, settings)


def _stepped(index: int, column: int, grid: Floats, step: int, rules: AutoscalerRules) -> AutoscalerRules | None:
    settings = _settings_of(rules, index)
    place = grid.searchsorted(settings[column]) + step
    unused = column in (columns.UTILISATION, columns.RATE_TICKS) and not settings[columns.BY_RATE]
    if unused or not 0 <= place < len(grid):
        return None
    settings[column] = grid[place]
    return _with_settings(rules, index, settings)


def _settings_of(rules: AutoscalerRules, index: int) -> Floats:
    return np.append(rules.queues[index], rules.window_ticks[index])


def _with_settings(rules: AutoscalerRules, index: int, settings: Floats) -> AutoscalerRules:
    rules = rules._replace(queues=rules.queues.copy(), window_ticks=rules.window_ticks.copy())
    rules.queues[index], rules.window_ticks[index] = settings[:_WINDOW], settings[_WINDOW]
    return rules
