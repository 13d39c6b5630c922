"""Tune HPAs on the training period, with hindsight and the true simulator, which no real engineer has."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from apportion_loadgen.simulator.policies.hpa import AutoscalerRules, Hpa, trial
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import Conditions, alone
from apportion_models.arrays import Floats, Ints, rows_of

TARGETS = np.arange(0.10, 0.91, 0.05)
NUDGES = (0.1, 0.05, 0.02)
# A small change to the rules, or None if it cannot be made.
Move = Callable[[AutoscalerRules], AutoscalerRules | None]
_ROUNDS = 3


def tuned_hpa(conditions: Conditions, ticks: int) -> Hpa:
    return Hpa(conditions, with_nudged_targets(conditions, ticks, _best_alone(conditions, ticks)).targets)


def tuned_hpa_with_quotas(conditions: Conditions, ticks: int) -> Hpa:
    """Each app may borrow what is idle, and takes its own quota back from the borrowers when it needs it."""
    alone_best = _best_alone(conditions, ticks)
    rules = cheapest(conditions, ticks, with_each_quota(conditions, ticks, alone_best))
    return Hpa(conditions, with_nudged_targets(conditions, ticks, rules).targets, rules.quota)


def cheapest(conditions: Conditions, ticks: int, choices: Iterable[AutoscalerRules]) -> AutoscalerRules:
    best, lowest = None, np.inf
    for rules in choices:
        if (cost := trial(conditions, ticks, rules, lowest)[0]) < lowest:
            best, lowest = rules, cost
    assert best is not None
    return best


def descended(conditions: Conditions, ticks: int, rules: AutoscalerRules, moves: Sequence[Move]) -> AutoscalerRules:
    """Make each move for as long as it lowers the cost, and go round a few times while any does."""
    cost, failures = trial(conditions, ticks, rules, np.inf)[0], 0
    for move in list(moves) * _ROUNDS:
        while (moved := move(rules)) and (moved_cost := trial(conditions, ticks, moved, cost)[0]) < cost:
            rules, cost, failures = moved, moved_cost, 0
        if (failures := failures + 1) >= len(moves):
            break
    return rules


def replicas_alone(conditions: Conditions, ticks: int, rules: AutoscalerRules) -> Floats:
    """[tick, app]: what each app would ask for with the pool to itself."""
    apps = range(len(conditions.apps))
    records = [trial(alone(conditions, app), ticks, rows_of(rules, slice(app, app + 1)), np.inf)[1] for app in apps]
    return np.column_stack([rows[:, 0, record.REPLICAS] for rows in records])


def with_each_quota(conditions: Conditions, ticks: int, rules: AutoscalerRules) -> list[AutoscalerRules]:
    return [rules._replace(quota=quota) for quota in quota_splits(conditions, replicas_alone(conditions, ticks, rules))]


def quota_splits(conditions: Conditions, asked: Floats) -> list[Ints]:
    """`asked` is [tick, app]: the replicas that each would ask for with the pool to itself."""
    weights = [asked.mean(axis=0), *np.percentile(asked, [50, 80, 95, 100], axis=0), conditions.apps.range_per_hour]
    if (is_queue := conditions.apps.is_queue).any() and not is_queue.all():
        # Queues get only their mean use, or nothing but what they can borrow.
        weights += [np.where(is_queue, share * weights[0], weight) for weight in weights[2:5] for share in (0, 1)]
    return [split_pool(conditions, weight) for weight in weights]


def _best_alone(conditions: Conditions, ticks: int) -> AutoscalerRules:
    choices = [AutoscalerRules.on_cpu(np.array([target])) for target in TARGETS]
    best = [cheapest(alone(conditions, app), ticks, choices) for app in range(len(conditions.apps))]
    return AutoscalerRules.on_cpu(np.concatenate([rules.targets for rules in best]))


def with_nudged_targets(
    conditions: Conditions, ticks: int, rules: AutoscalerRules, nudges: Sequence[float] = NUDGES
) -> AutoscalerRules:
    """Targets that are best alone are cautious, and starve each other in a short pool. Adjust them together."""
    cost, apps = trial(conditions, ticks, rules, np.inf)[0], len(rules.targets)
    for nudge in nudges:
        for direction in np.vstack([np.ones(apps), np.eye(apps)[~conditions.apps.is_queue]]):
            for sign in (1, -1):
                moved = False
                while True:
                    nudged = rules._replace(targets=np.clip(rules.targets + sign * nudge * direction, 0.05, 0.95))
                    if (nudged_cost := trial(conditions, ticks, nudged, cost)[0]) >= cost:
                        break
                    rules, cost, moved = nudged, nudged_cost, True
                if moved:
                    break
    return rules


def split_pool(conditions: Conditions, weights: Floats) -> Ints:
    """The whole pool, in proportion to the weights, on top of each app's minimum."""
    apps = conditions.apps
    spare = conditions.millicores - apps.min_replicas @ apps.millicores
    above_minimum = np.maximum(
        weights / max(weights.sum(), 1e-12) * conditions.millicores - apps.min_replicas * apps.millicores, 1
    )
    extra = above_minimum / above_minimum.sum() * spare // apps.millicores
    return np.asarray(apps.min_replicas + extra, dtype=np.int64)
