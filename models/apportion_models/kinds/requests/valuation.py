"""Draw the value curve of each app that serves requests, with the policy that the app asks for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.domain.observation import App
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp, Learned, ValueCurves, Valuer
from apportion_models.kinds.requests.group import PolicyGroup
from apportion_models.kinds.requests.signals import gather_signals, table_of, traffic_row
from apportion_models.policies import DEFAULT_POLICY
from apportion_models.specs.app import ManagedAppSpec

# A group's arrays are as wide as its largest app needs, so one with thousands of replicas must not share a group
# with the rest.
WIDTH_CLASSES = (128, 1024)
# Where the apps' maxReplicas add up to more, memory would not hold a whole curve for each. A curve then ends at the
# first class that lets its app double, and is drawn further once the app has grown.
MAX_WHOLE_CURVE_VALUES = 1_000_000


def policy_of(spec: ManagedAppSpec) -> str:
    return spec.queueing.model if spec.queueing else DEFAULT_POLICY


class _GroupKey(NamedTuple):
    policy: str
    only_steps: bool
    """A step objective needs a twelfth of the arithmetic of a smooth one, unless it shares a group with one."""
    width_class: int

    @classmethod
    def of(cls, app: App, most_replicas: int) -> Self:
        width_class = sum(most_replicas > most for most in WIDTH_CLASSES)
        return cls(policy_of(app.spec), all(sla.is_step for sla in app.objectives), width_class)


class RequestValuer(Valuer):
    """Sorts a pool's apps into groups that can be valued together, and carries what was learned between groups."""

    def __init__(self, timing: Timing, learned: Learned) -> None:
        self._timing = timing
        self._declared: list[object] = []
        """All that the grouping depends on, so that it is worked out only when this changes."""
        self._groups: dict[_GroupKey, PolicyGroup] = {}
        self._rows: dict[_GroupKey, list[int]] = {}
        self._keys: dict[str, _GroupKey] = {}
        self._most_replicas: dict[str, int] = {}
        self._ungrouped = dict(learned)
        """What was learned about apps that are in no group, as while their SLACurve is missing."""

    def appraise(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        self._regroup([each.app for each in apps])
        table = table_of([traffic_row(each.app, each.quality, each.recent_ready, self._timing) for each in apps])
        signals = gather_signals(table, np.array([each.baseline_replicas for each in apps]), prices_per_hour)
        parts = []
        for key, rows in self._rows.items():
            own_signals = signals if len(rows) == len(apps) else signals.rows(np.array(rows))
            parts.append((rows, self._groups[key].appraise([apps[row] for row in rows], own_signals, now)))
        return ValueCurves.joined(parts, len(apps), width)

    def save(self) -> Learned:
        return self._ungrouped | {identity: self._groups[key].save(identity) for identity, key in self._keys.items()}

    def _curve_ends(self, apps: Sequence[App]) -> list[int]:
        """The most replicas that each app's curve covers. An end never moves back, so no app flaps between groups."""
        maxima = [app.spec.max_replicas for app in apps]
        if sum(maxima) <= MAX_WHOLE_CURVE_VALUES:
            return maxima
        before, self._most_replicas = self._most_replicas, {}
        for app, maximum in zip(apps, maxima, strict=True):
            reach = max(2 * app.workload.holding(app.workload.replicas), before.get(app.identity, 0))
            self._most_replicas[app.identity] = min(maximum, next((n for n in WIDTH_CLASSES if n >= reach), maximum))
        return list(self._most_replicas.values())

    def _regroup(self, apps: Sequence[App]) -> None:
        ends = self._curve_ends(apps)
        declared: list[object] = [
            (app.identity, app.objectives, app.spec.queueing, end) for app, end in zip(apps, ends, strict=True)
        ]
        if declared == self._declared:
            return
        keys = {app.identity: _GroupKey.of(app, end) for app, end in zip(apps, ends, strict=True) if app.objectives}
        learned = {}
        rows: defaultdict[_GroupKey, list[int]] = defaultdict(list)
        for row, app in enumerate(apps):
            old, new = self._keys.get(app.identity), keys.get(app.identity)
            if old and old != new:
                learned[app.identity] = self._groups[old].save(app.identity)
            elif app.identity in self._ungrouped:
                learned[app.identity] = self._ungrouped[app.identity]
            if new:
                rows[new].append(row)
        self._groups = {key: self._groups.get(key) or PolicyGroup(key.policy, self._timing) for key in rows}
        for key, group in self._groups.items():
            group.set_apps([apps[row] for row in rows[key]], learned, max(ends[row] for row in rows[key]))
        self._ungrouped = {identity: arrays for identity, arrays in learned.items() if identity not in keys}
        self._declared, self._rows, self._keys = declared, dict(rows), keys
