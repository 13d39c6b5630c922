"""Tune what a careful engineer has with KEDA, Kueue and priority classes, on the training period, with hindsight."""

from itertools import product

import numpy as np

from apportion_loadgen.simulator.policies.hpa import AutoscalerRules, Keda, trial
from apportion_loadgen.simulator.policies.hpa_tuning import (
    TARGETS,
    cheapest,
    replicas_alone,
    with_each_quota,
    with_nudged_targets,
)
from apportion_loadgen.simulator.world.conditions import Conditions, alone
from apportion_models.arrays import map_arrays

WINDOW_TICKS = np.array([4, 10, 20, 40, 80, 240])


def tuned_keda(conditions: Conditions, ticks: int) -> Keda:
    """Each way of sharing the pool gets the targets and windows that suit it, and the cheapest is kept."""
    each_alone = [_best_alone(alone(conditions, app), ticks) for app in range(len(conditions.apps))]
    rules = map_arrays(lambda *rows: np.concatenate(rows), *each_alone)
    ways = [[rules]]
    if len(each_alone) > 1:
        ways += [with_each_quota(conditions, ticks, rules), _with_each_priority(conditions, ticks, rules)]
    refined = [_refined(conditions, ticks, cheapest(conditions, ticks, choices)) for choices in ways]
    return Keda(conditions, cheapest(conditions, ticks, refined))


def _best_alone(own: Conditions, ticks: int) -> AutoscalerRules:
    choices = (
        AutoscalerRules.on_cpu(np.array([target]))._replace(
            by_rate=np.array([by_rate]), window_ticks=np.array([window])
        )
        for by_rate, target, window in product((False, True), TARGETS, WINDOW_TICKS)
    )
    return cheapest(own, ticks, choices)


def _with_each_priority(conditions: Conditions, ticks: int, rules: AutoscalerRules) -> list[AutoscalerRules]:
    """Apps are ranked by their penalty, by their penalty for each core that they use, or with the smallest first."""
    millicores = replicas_alone(conditions, ticks, rules) * conditions.apps.millicores
    penalty, usual, peak = conditions.apps.range_per_hour, millicores.mean(axis=0) + 1, millicores.max(axis=0) + 1
    merits = (penalty, penalty / usual, penalty / peak, -peak)
    return [rules._replace(priority=np.argsort(np.argsort(merit))) for merit in merits]


def _refined(conditions: Conditions, ticks: int, rules: AutoscalerRules) -> AutoscalerRules:
    rules = _with_nudged_windows(conditions, ticks, with_nudged_targets(conditions, ticks, rules, (0.1, 0.05)))
    return with_nudged_targets(conditions, ticks, rules, (0.02,))


def _with_nudged_windows(conditions: Conditions, ticks: int, rules: AutoscalerRules) -> AutoscalerRules:
    cost = trial(conditions, ticks, rules)[0]
    for app, step in product(range(len(conditions.apps)), (-1, 1)):
        while 0 <= (place := WINDOW_TICKS.searchsorted(rules.window_ticks[app]) + step) < len(WINDOW_TICKS):
            nudged = rules._replace(window_ticks=rules.window_ticks.copy())
            nudged.window_ticks[app] = WINDOW_TICKS[place]
            if (nudged_cost := trial(conditions, ticks, nudged)[0]) >= cost:
                break
            rules, cost = nudged, nudged_cost
    return rules
