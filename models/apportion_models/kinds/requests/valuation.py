"""Draw the value curve of each app that serves requests, with the policy that the app asks for."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Floats, NamedArrays
from apportion_models.curves.interface import Signals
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
APPS_TRIED_AT_ONCE = 64
# What arithmetic on the wrong arrays raises.
_MISFIT = (ArithmeticError, LookupError, TypeError, ValueError)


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
        self._ungrouped: dict[str, NamedArrays] = {}
        """What was learned about apps that are in no group, as while their SLACurve is missing."""
        self._replacements: dict[str, NamedArrays] = {}
        """What these apps start from when they are next grouped. With no arrays, an app learns afresh."""
        self._restored: set[str] = set()
        """The apps whose state came from outside, and so may be to blame when their group fails."""
        self._refusals: dict[str, str] = {}
        self.restore(learned)

    def appraise(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        self._regroup([each.app for each in apps])
        table = table_of([traffic_row(each.app, each.quality, each.recent_ready, self._timing, now) for each in apps])
        signals = gather_signals(table, np.array([each.baseline_replicas for each in apps]), prices_per_hour)
        parts = [(rows, self._appraise_group(key, apps, signals)) for key, rows in self._rows.items()]
        return ValueCurves.joined(parts, len(apps), width)

    def save(self, identities: Collection[str] | None = None) -> Learned:
        wanted = [*self._ungrouped, *self._keys] if identities is None else identities
        return {identity: arrays for identity in wanted if (arrays := self._saved(identity))}

    def restore(self, learned: Learned) -> None:
        self._replacements |= learned
        self._restored |= learned.keys()

    def take_refusals(self) -> Mapping[str, str]:
        refusals, self._refusals = self._refusals, {}
        return refusals

    def _saved(self, identity: str) -> NamedArrays:
        if (key := self._keys.get(identity)) is None:
            return self._ungrouped.get(identity, {})
        return self._groups[key].save(identity)

    def _appraise_group(self, key: _GroupKey, apps: Sequence[AssessedApp], signals: Signals) -> ValueCurves:
        """Restored numbers that look plausible can still break the arithmetic. Their app then learns afresh."""
        rows = self._rows[key]
        own_signals = signals if len(rows) == len(apps) else signals.rows(np.array(rows))
        try:
            curves = self._groups[key].appraise([apps[row] for row in rows], own_signals)
        except _MISFIT:
            if not (suspects := [row for row in rows if apps[row].app.identity in self._restored]):
                raise
            broken = [row for row in suspects if self._fails_alone(key, apps[row], signals.rows(np.array([row])))]
            broken = broken or suspects
        else:
            unreal = np.flatnonzero(~np.isfinite(curves.values_per_hour).all(axis=1)) if self._restored else ()
            if not (broken := [rows[place] for place in unreal if apps[rows[place]].app.identity in self._restored]):
                return curves
        for row in broken:
            self._refuse(apps[row].app.identity, "no value curve can be drawn from it")
            self._replacements[apps[row].app.identity] = {}
        self._regroup([each.app for each in apps])
        return self._appraise_group(key, apps, signals)

    def _fails_alone(self, key: _GroupKey, assessed: AssessedApp, signals: Signals) -> bool:
        app, spare = assessed.app, PolicyGroup(key.policy, self._timing)
        try:
            saved = {app.identity: self._saved(app.identity)}
            spare.set_apps([app], saved, self._most_replicas.get(app.identity, app.spec.max_replicas))
            spare.appraise([assessed], signals)
        except _MISFIT:
            return True
        return False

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
        if declared == self._declared and not self._replacements:
            return
        keys = {app.identity: _GroupKey.of(app, end) for app, end in zip(apps, ends, strict=True) if app.objectives}
        learned = {}
        rows: defaultdict[_GroupKey, list[int]] = defaultdict(list)
        for row, app in enumerate(apps):
            old, new = self._keys.get(app.identity), keys.get(app.identity)
            if app.identity in self._replacements:
                learned[app.identity] = self._replacements[app.identity]
            elif old and old != new:
                learned[app.identity] = self._saved(app.identity)
            elif app.identity in self._ungrouped:
                learned[app.identity] = self._ungrouped[app.identity]
            if new:
                rows[new].append(row)
        self._groups = {
            key: self._filled(key, [apps[row] for row in own], learned, max(ends[row] for row in own))
            for key, own in rows.items()
        }
        self._ungrouped = {identity: arrays for identity, arrays in learned.items() if identity not in keys}
        self._declared, self._rows, self._keys, self._replacements = declared, dict(rows), keys, {}
        self._restored &= {app.identity for app in apps}

    def _filled(self, key: _GroupKey, apps: Sequence[App], learned: Learned, most_replicas: int) -> PolicyGroup:
        """The group of this key, with these apps. Those in `learned` start from that, if it fits."""
        members = [app for app in apps if self._keys.get(app.identity) == key]
        staying = [app for app in members if app.identity not in learned]
        group = self._groups[key] if staying else PolicyGroup(key.policy, self._timing)
        if 0 < len(staying) < len(members):  # A group restores only the apps that are new to it.
            group.set_apps(staying, {}, most_replicas)
        arriving = [app for app in apps if learned.get(app.identity)]
        fitting: dict[str, NamedArrays] = {}
        for start in range(0, len(arriving), APPS_TRIED_AT_ONCE):
            fitting |= self._fitting(key, arriving[start : start + APPS_TRIED_AT_ONCE], learned, most_replicas)
        group.set_apps(apps, fitting, most_replicas)
        return group

    def _fitting(
        self, key: _GroupKey, apps: Sequence[App], learned: Learned, most_replicas: int
    ) -> dict[str, NamedArrays]:
        """Only a policy knows its arrays, so they are tried on a spare group, where a failure does no harm."""
        own = {app.identity: learned[app.identity] for app in apps}
        try:
            PolicyGroup(key.policy, self._timing).set_apps(apps, own, most_replicas)
        except _MISFIT as error:
            if len(apps) > 1:
                return {k: v for app in apps for k, v in self._fitting(key, [app], learned, most_replicas).items()}
            self._refuse(apps[0].identity, f"it does not fit the policy ({error})")
            return {}
        return own

    def _refuse(self, identity: str, cause: str) -> None:
        self._restored.discard(identity)
        self._refusals[identity] = cause
