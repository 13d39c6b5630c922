"""Value a group of apps that share a policy, as one set of arrays."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints, NamedArrays, carry_over, copy_row, rows_of, set_row
from apportion_models.curves.interface import Appraisal, LossPerHour, Signals, Strain, new_policy
from apportion_models.curves.learned.hybrid import Hybrid
from apportion_models.curves.queueing.hysteresis import Hysteresis
from apportion_models.domain.observation import App
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp, Learned, ValueCurves
from apportion_models.kinds.requests.reading import request_reading
from apportion_models.kinds.requests.signals import gather_signals, table_of, traffic_row
from apportion_models.policies import registered_policy

_HYSTERESIS = "hysteresis."


class _Row(NamedTuple):
    """Says what one of the policy's rows is about. What was learned stays with the row for as long as this does."""

    identity: str
    objective: int
    statistic: str


class PolicyGroup:
    """Apps that are valued together. It keeps its policy's rows lined up with them as they come and go.

    The policy has a row for each objective of each app. An app's rows are added up, and only then does hysteresis
    apply, since it counts the price of a replica, which is paid once.
    """

    def __init__(self, policy: str, timing: Timing) -> None:
        self._policy_name, self._timing = policy, timing
        self._policy, self._hybrid = new_policy(policy, timing), Hybrid(timing)
        self._hysteresis = Hysteresis.unknown(0) if registered_policy(policy).hysteresis else None
        self._rows: dict[_Row, int] = {}
        self._rows_by_app: dict[str, list[_Row]] = {}
        self._places: dict[str, int] = {}
        self._width = 0

    def set_apps(self, apps: Sequence[App], learned: Learned, most_replicas: int) -> None:
        """Take a new list of apps. Those that are new to the group start from what `learned` has for them."""
        old_rows, old_apps = self._rows, self._places
        self._rows_by_app = {
            app.identity: [_Row(app.identity, place, sla.statistic) for place, sla in enumerate(app.objectives)]
            for app in apps
        }
        self._rows = {row: place for place, row in enumerate(chain.from_iterable(self._rows_by_app.values()))}
        slas = [sla for app in apps for sla in app.objectives]
        self._policy.set_rows(slas, np.array([old_rows.get(row, -1) for row in self._rows]))
        new_rows = [row for row in self._rows if row not in old_rows and row.identity in learned]
        if saved := {self._rows[row]: own for row in new_rows if (own := self._part_of(learned, row))}:
            self._policy.restore(saved)
        if self._hysteresis:
            kept = [old_apps[identity] if rows[0] in old_rows else -1 for identity, rows in self._rows_by_app.items()]
            self._hysteresis = carry_over(self._hysteresis, Hysteresis.unknown(len(apps)), np.array(kept))
            for place, (first, *_) in enumerate(self._rows_by_app.values()):
                if self._rows[first] in saved:
                    set_row(self._hysteresis, place, _HYSTERESIS, saved[self._rows[first]])
        self._places = {identity: place for place, identity in enumerate(self._rows_by_app)}
        self._ranges_per_hour = np.array([sla.range_per_hour for sla in slas])
        # One past the largest maximum shows whether that maximum binds.
        self._width = most_replicas + 2

    def save(self, identity: str) -> NamedArrays:
        saved = {
            self._prefix(row) + name: array
            for row in self._rows_by_app[identity]
            for name, array in self._policy.save(self._rows[row]).items()
        }
        if not self._hysteresis:
            return saved
        prefix = self._prefix(self._rows_by_app[identity][0]) + _HYSTERESIS
        return {**saved, **copy_row(self._hysteresis, self._places[identity], prefix)}

    def _prefix(self, row: _Row) -> str:
        """What was learned by another policy, at another pace or of another percentile must not be restored."""
        pace = f"{self._timing.interval_seconds:g}s/{self._timing.window_seconds:g}s"
        return f"{self._policy_name}/{pace}/{row.objective}/{row.statistic}/"

    def _part_of(self, learned: Learned, row: _Row) -> NamedArrays:
        prefix, arrays = self._prefix(row), learned[row.identity]
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    def appraise(self, apps: Sequence[AssessedApp], signals: Signals) -> ValueCurves:
        """`apps` are those of `set_apps`, and `signals` has a row for each."""
        by_objective: dict[int, Floats] = {}
        if len(self._rows) == len(apps):
            appraisal = self._policy.appraise(signals, self._width)
        else:
            rows = self._policy.appraise(self._signals_by_objective(apps, signals), self._width)
            parts = np.split(rows.values_per_hour, self._first_rows()[1:])
            appraisal, by_objective = self._by_app(rows), {app: own for app, own in enumerate(parts) if len(own) > 1}
        if self._hysteresis:
            self._hysteresis.forget_costs(appraisal.replicas_do_not_help)
            loss = appraisal.strain and self._loss_per_hour(appraisal.strain)
            adjusted = self._hysteresis.adjust(appraisal.values_per_hour, signals, self._timing, loss)
            appraisal = replace(appraisal, values_per_hour=adjusted)
        values = appraisal.values_per_hour
        learned_rows, learned = self._ask_trained_models(apps, signals, values)
        knees, do_not_help = appraisal.knee_requests_per_second, appraisal.replicas_do_not_help
        return ValueCurves(values, knees, do_not_help, learned_rows, learned, by_objective=by_objective)

    def _signals_by_objective(self, apps: Sequence[AssessedApp], signals: Signals) -> Signals:
        """What counts as a probe or as an outlier depends on the objective, so each has a reading of its own."""
        owners = np.repeat(np.arange(len(apps)), [len(each.app.objectives) for each in apps])
        rows = [
            traffic_row(alone, each.quality, each.recent_ready, self._timing, now)
            for each, now in zip(apps, signals.now.tolist(), strict=True)
            for alone in _with_each_objective(each)
        ]
        return gather_signals(table_of(rows), signals.baseline_replicas[owners], signals.price_per_hour[owners])

    def _by_app(self, rows: Appraisal) -> Appraisal:
        first = self._first_rows()
        return Appraisal(
            values_per_hour=np.add.reduceat(rows.values_per_hour, first),
            knee_requests_per_second=np.fmin.reduceat(rows.knee_requests_per_second, first),
            replicas_do_not_help=np.logical_or.reduceat(rows.replicas_do_not_help, first),
            strain=rows.strain,
        )

    def _loss_per_hour(self, strain: Strain) -> LossPerHour:
        """`strain` has a row for each objective, and the result works on a row for each app."""
        by_objective = strain.loss_per_hour(self._ranges_per_hour)
        if len(self._rows) == len(self._places):
            return by_objective
        apps, first = [self._places[row.identity] for row in self._rows], self._first_rows()
        return lambda ready, new_share: np.add.reduceat(by_objective(ready[apps], new_share[apps]), first)

    def _first_rows(self) -> Ints:
        return np.array([self._rows[rows[0]] for rows in self._rows_by_app.values()])

    def _ask_trained_models(self, apps: Sequence[AssessedApp], signals: Signals, values: Floats) -> tuple[Ints, Floats]:
        """The apps whose model is ready, and its curves. A model is trained for one objective."""
        models = {row: each.model for row, each in enumerate(apps) if each.model and len(each.app.objectives) == 1}
        self._hybrid.set_models(list(models.values()))
        # Trained models build on the policy, which goes on refitting the knee beneath them.
        if not models or (basis := self._policy.basis()) is None:
            return np.zeros(0, np.int64), np.zeros((0, self._width))
        rows = np.array(list(models))
        if len(rows) < len(apps):
            signals, basis, values = signals.rows(rows), rows_of(basis, self._first_rows()[rows]), values[rows]
        ranges = np.array([apps[row].app.range_per_hour for row in models])
        advice = self._hybrid.advise(signals, basis, values, ranges)
        if advice.ready.all():
            return rows, advice.values_per_hour
        return rows[advice.ready], advice.values_per_hour[advice.ready]


def _with_each_objective(assessed: AssessedApp) -> list[App]:
    """The app once for each of its objectives, as if it had only that one."""
    app = assessed.app
    if len(app.objectives) == 1 or assessed.quality.problem or (reading := request_reading(app)) is None:
        return [app] * len(app.objectives)
    pairs = zip(app.objectives, reading.for_objectives(app.objectives), strict=True)
    return [replace(app, objectives=(sla,), reading=judged) for sla, judged in pairs]
