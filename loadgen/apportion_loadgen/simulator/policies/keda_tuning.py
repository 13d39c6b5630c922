"""Tune what a careful engineer has with KEDA, Kueue and priority classes, on the training period, with hindsight."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import TypeVar

import numpy as np

from apportion_loadgen.simulator.policies.hpa import AutoscalerRules, Keda, trial
from apportion_loadgen.simulator.policies.hpa_tuning import (
    TARGETS,
    cheapest,
    descended,
    replicas_alone,
    split_pool,
    with_each_quota,
    with_nudged_targets,
)
from apportion_loadgen.simulator.policies.queue_tuning import best_of_each_rule, queue_moves
from apportion_loadgen.simulator.policies.server_rules import ServerRules
from apportion_loadgen.simulator.world.conditions import Conditions, alone
from apportion_models.arrays import Floats, Ints, map_arrays

Rules = TypeVar("Rules", AutoscalerRules, ServerRules)
WINDOW_TICKS = np.array([4, 10, 20, 40, 80, 240])
QUOTA_FACTORS = (1.5, 1 / 1.5)


def tuned_keda(conditions: Conditions, ticks: int) -> Keda:
    """Each way of sharing the pool gets the targets and windows that suit it, and the cheapest is kept."""
    owns = [alone(conditions, app) for app in range(len(conditions.apps))]
    queues = {app: best_of_each_rule(own, ticks) for app, own in enumerate(owns) if own.apps[0].is_queue}
    each_alone = [
        cheapest(own, ticks, queues[app]) if app in queues else _best_alone(own, ticks) for app, own in enumerate(owns)
    ]
    rules = map_arrays(lambda *rows: np.concatenate(rows), *each_alone)
    ways = [[rules]]
    if len(each_alone) > 1:
        ways += [with_each_quota(conditions, ticks, rules), _with_each_priority(conditions, ticks, rules)]
    refined = [cheapest(conditions, ticks, choices) for choices in ways]
    if queues:
        moves = [*sharing_moves(conditions), *queue_moves(conditions, queues)]
        refined = [descended(conditions, ticks, rules, moves) for rules in refined]
    refined = [_refined(conditions, ticks, rules) for rules in refined]
    if queues:
        refined = [descended(conditions, ticks, cheapest(conditions, ticks, refined), moves)]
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
    asked = replicas_alone(conditions, ticks, rules)
    return [rules._replace(priority=priority) for priority in priority_orders(conditions, asked)]


def priority_orders(conditions: Conditions, asked: Floats) -> list[Ints]:
    """Apps are ranked by their penalty, by their penalty for each core that they use, or with the smallest first."""
    millicores = asked * conditions.apps.millicores
    penalty, usual, peak = conditions.apps.range_per_hour, millicores.mean(axis=0) + 1, millicores.max(axis=0) + 1
    merits = [penalty, penalty / usual, penalty / peak, -peak]
    if (is_queue := conditions.apps.is_queue).any():
        # Or queues come last, and the longer one may wait, the lower it stands.
        merits += [
            np.where(is_queue, -np.median(conditions.steps, axis=1), merit.argsort().argsort()) for merit in merits
        ]
    return [np.argsort(np.argsort(merit)) for merit in merits]


def sharing_moves(conditions: Conditions) -> list[Callable[[Rules], Rules | None]]:
    """Two apps that are next in priority change places, or one app's quota changes at the cost of the others'."""

    def swapped(rank: int, rules: Rules) -> Rules | None:
        priority = rules.priority + (rules.priority == rank) - (rules.priority == rank + 1)
        return rules._replace(priority=priority) if rules.priority.any() else None

    def resized(app: int, factor: float, rules: Rules) -> Rules | None:
        weights = (rules.quota + 0.5) * conditions.apps.millicores
        weights[app] *= factor
        return rules._replace(quota=split_pool(conditions, weights)) if rules.quota.any() else None

    apps = range(len(conditions.apps))
    swaps = [partial(swapped, rank) for rank in apps[:-1]]
    return [*swaps, *(partial(resized, app, factor) for app, factor in product(apps, QUOTA_FACTORS))]


def _refined(conditions: Conditions, ticks: int, rules: AutoscalerRules) -> AutoscalerRules:
    rules = _with_nudged_windows(conditions, ticks, with_nudged_targets(conditions, ticks, rules, (0.1, 0.05)))
    return with_nudged_targets(conditions, ticks, rules, (0.02,))


def _with_nudged_windows(conditions: Conditions, ticks: int, rules: AutoscalerRules) -> AutoscalerRules:
    cost = trial(conditions, ticks, rules, np.inf)[0]
    for app, step in product(np.flatnonzero(~conditions.apps.is_queue), (-1, 1)):
        while 0 <= (place := WINDOW_TICKS.searchsorted(rules.window_ticks[app]) + step) < len(WINDOW_TICKS):
            nudged = rules._replace(window_ticks=rules.window_ticks.copy())
            nudged.window_ticks[app] = WINDOW_TICKS[place]
            if (nudged_cost := trial(conditions, ticks, nudged, cost)[0]) >= cost:
                break
            rules, cost = nudged, nudged_cost
    return rules
