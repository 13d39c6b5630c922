"""Draw every app's value curve with the model that the app asks for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints, map_arrays
from apportion_models.curves.interface import Appraisal, Signals, new_policy
from apportion_models.curves.learned.hybrid import Hybrid
from apportion_models.curves.queueing.hysteresis import Hysteresis
from apportion_models.domain.observation import App
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.policies import registered_policy

# A group's arrays are as wide as its largest app needs, so one with thousands of replicas must not share a group
# with the rest.
WIDTH_CLASSES = (128, 1024)


class ValueCurves(NamedTuple):
    queueing: Appraisal
    learned_rows: Ints
    """The apps whose trained model is ready to decide."""
    learned: Floats
    """Those models' curves."""


def queueing_model_of(app: App) -> str:
    if app.spec.metrics is None or (app.sla and app.sla.is_batch):
        return "Batch"
    return app.spec.queueing.model if app.spec.queueing else "Adaptive"


class _Group:
    """Apps that are valued together. It keeps its models' rows lined up with them as they come and go."""

    def __init__(self, name: str, timing: Timing) -> None:
        self._model, self._hybrid = new_policy(name, timing), Hybrid(timing)
        self._hysteresis = Hysteresis.unknown(0) if registered_policy(name).hysteresis else None
        self._members: list[tuple[str, Sla]] = []

    def appraise(self, apps: Sequence[App], signals: Signals, width: int, now: float) -> ValueCurves:
        members = [(app.identity, app.sla) for app in apps if app.sla]
        if members != self._members:
            was_at = {(identity, sla.statistic): row for row, (identity, sla) in enumerate(self._members)}
            old_rows = np.array([was_at.get((identity, sla.statistic), -1) for identity, sla in members])
            self._model.set_rows([sla for _, sla in members], old_rows)
            self._members = members
            self._hysteresis = self._hysteresis and self._hysteresis.for_rows(old_rows)
        appraisal = self._model.appraise(signals, width)
        if self._hysteresis:
            values = self._hysteresis.adjust(appraisal.values_per_hour, signals, self._model.timing)
            appraisal = replace(appraisal, values_per_hour=values)

        # Trained models build on Adaptive, which goes on refitting the knee beneath them.
        served = {row: app.model for row, app in enumerate(apps) if app.model}
        self._hybrid.set_models(list(served.values()))
        rows = np.array(list(served), dtype=np.int64)
        if not served or (basis := self._model.basis()) is None:
            return ValueCurves(appraisal, rows[:0], np.zeros((0, width)))
        if len(rows) < len(apps):
            signals, basis = signals.rows(rows), map_arrays(lambda array: array[rows], basis)
        ranges = np.array([members[row][1].range_per_hour for row in served])
        advice = self._hybrid.advise(signals, basis, appraisal.values_per_hour[rows], ranges, np.full(len(rows), now))
        return ValueCurves(appraisal, rows[advice.ready], advice.values_per_hour[advice.ready])


class Valuation:
    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._groups: dict[tuple[str, bool, int], _Group] = {}

    def appraise(self, apps: Sequence[App], signals: Signals, width: int, now: float) -> ValueCurves:
        values, knees = np.zeros((len(apps), width)), np.full(len(apps), np.nan)
        replicas_do_not_help = np.zeros(len(apps), dtype=bool)
        by_group: defaultdict[tuple[str, bool, int], list[int]] = defaultdict(list)
        for row, app in enumerate(apps):
            if app.sla is None:
                continue
            if app.sla.is_batch:
                values[row] = app.sla.at_replicas(np.arange(width))
            elif (name := queueing_model_of(app)) != "Batch":
                most = app.spec.max_replicas
                by_group[name, app.sla.is_step, (most > WIDTH_CLASSES[0]) + (most > WIDTH_CLASSES[1])].append(row)
        self._groups = {key: self._groups.get(key) or _Group(key[0], self._timing) for key in by_group}

        learned_rows, learned = [np.zeros(0, np.int64)], [np.zeros((0, width))]
        for key, members in by_group.items():
            rows, own = np.array(members), [apps[row] for row in members]
            own_width = min(max(app.spec.max_replicas for app in own) + 2, width)
            own_signals = signals if len(rows) == len(apps) else signals.rows(rows)
            appraisal, ready, curves = self._groups[key].appraise(own, own_signals, own_width, now)
            values[rows] = _widened(appraisal.values_per_hour, width)
            knees[rows], replicas_do_not_help[rows] = appraisal.knee_requests_per_second, appraisal.replicas_do_not_help
            learned_rows.append(rows[ready])
            learned.append(_widened(curves, width))
        return ValueCurves(
            Appraisal(values, knees, replicas_do_not_help), np.concatenate(learned_rows), np.concatenate(learned)
        )


def _widened(values: Floats, width: int) -> Floats:
    return values if values.shape[1] == width else np.pad(values, ((0, 0), (0, width - values.shape[1])), "edge")
