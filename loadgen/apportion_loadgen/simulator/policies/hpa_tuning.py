"""Tune HPAs on the training period, with hindsight and the true simulator, which no real engineer has."""

import numpy as np

from apportion_loadgen.simulator.policies.hpa import Hpa, trial
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import Conditions, alone
from apportion_models.arrays import Floats, Ints

TARGETS = np.arange(0.10, 0.91, 0.05)
NUDGES = (0.1, 0.05, 0.02)


def tuned_hpa(conditions: Conditions, ticks: int) -> Hpa:
    no_quota = np.zeros(len(conditions.apps), dtype=np.int64)
    return Hpa(conditions, _refined(conditions, ticks, _best_alone(conditions, ticks), no_quota))


def tuned_hpa_with_quotas(conditions: Conditions, ticks: int) -> Hpa:
    """Each app may borrow what is idle, and takes its own quota back from the borrowers when it needs it."""
    targets = _best_alone(conditions, ticks)
    no_quota = np.zeros(1, dtype=np.int64)
    asked = np.column_stack(
        [
            trial(alone(conditions, app), ticks, targets[app : app + 1], no_quota)[1][:, 0, record.REPLICAS]
            for app in range(len(targets))
        ]
    )
    weights = [asked.mean(axis=0), *np.percentile(asked, [50, 80, 95, 100], axis=0), conditions.apps.range_per_hour]
    quotas = [_split(conditions, weight) for weight in weights]
    quota = min(quotas, key=lambda split: trial(conditions, ticks, targets, split)[0])
    return Hpa(conditions, _refined(conditions, ticks, targets, quota), quota)


def _best_alone(conditions: Conditions, ticks: int) -> Floats:
    no_quota, best = np.zeros(1, dtype=np.int64), []
    for app in range(len(conditions.apps)):
        own = alone(conditions, app)
        best.append(TARGETS[np.argmin([trial(own, ticks, np.array([target]), no_quota)[0] for target in TARGETS])])
    return np.array(best)


def _refined(conditions: Conditions, ticks: int, targets: Floats, quota: Ints) -> Floats:
    """Targets that are best alone are cautious, and starve each other in a short pool. Adjust them together."""
    cost = trial(conditions, ticks, targets, quota)[0]
    for nudge in NUDGES:
        for direction in np.vstack([np.ones(len(targets)), np.eye(len(targets))]):
            for sign in (1, -1):
                moved = False
                while True:
                    nudged = np.clip(targets + sign * nudge * direction, 0.05, 0.95)
                    if (nudged_cost := trial(conditions, ticks, nudged, quota)[0]) >= cost:
                        break
                    targets, cost, moved = nudged, nudged_cost, True
                if moved:
                    break
    return targets


def _split(conditions: Conditions, weights: Floats) -> Ints:
    """The whole pool, in proportion to the weights, on top of each app's minimum."""
    apps = conditions.apps
    spare = conditions.millicores - apps.min_replicas @ apps.millicores
    above_minimum = np.maximum(weights / weights.sum() * conditions.millicores - apps.min_replicas * apps.millicores, 1)
    extra = above_minimum / above_minimum.sum() * spare // apps.millicores
    return np.asarray(apps.min_replicas + extra, dtype=np.int64)
