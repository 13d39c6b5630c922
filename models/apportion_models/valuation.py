"""Draw every app's value curve with the model that the app asks for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints, map_arrays
from apportion_models.learned.hybrid import Hybrid
from apportion_models.observation import App
from apportion_models.queueing.adaptive import Adaptive
from apportion_models.queueing.classic import MeanValueAnalysis, ParallelMM1
from apportion_models.queueing.signals import Appraisal, CurveModel, Signals, Timing
from apportion_models.sla import Curve


class Curves(NamedTuple):
    queueing: Appraisal
    learned: dict[int, Floats]
    """By row: the curve of each trained model that is ready to decide."""


def queueing_model_of(app: App) -> str:
    if app.spec.metrics is None or (app.curve and app.curve.is_batch):
        return "Batch"
    return app.spec.queueing.model if app.spec.queueing else "Adaptive"


class Valuation:
    """Keeps each model's rows lined up with the apps as they come and go."""

    def __init__(self, timing: Timing) -> None:
        self._adaptive, self._hybrid = Adaptive(timing), Hybrid(timing)
        self._models: dict[str, CurveModel] = {
            "Adaptive": self._adaptive,
            "MM1": ParallelMM1(),
            "MVA": MeanValueAnalysis(),
        }
        self._members: dict[str, list[tuple[str, Curve]]] = {name: [] for name in self._models}

    def appraise(self, apps: Sequence[App], signals: Signals, width: int, now: float) -> Curves:
        values, knees = np.zeros((len(apps), width)), np.full(len(apps), np.nan)
        futile = np.zeros(len(apps), dtype=bool)
        rows: dict[str, list[int]] = {name: [] for name in self._models}
        members: dict[str, list[tuple[str, Curve]]] = {name: [] for name in self._models}
        for row, app in enumerate(apps):
            if app.curve is None:
                continue
            if app.curve.is_batch:
                values[row] = app.curve.at_replicas(np.arange(width))
            elif (name := queueing_model_of(app)) in rows:
                rows[name].append(row)
                members[name].append((f"{app.identity} {app.curve.statistic}", app.curve))

        for name, model in self._models.items():
            if members[name] != self._members[name]:
                was_at = {identity: row for row, (identity, _) in enumerate(self._members[name])}
                old_rows = np.array([was_at.get(identity, -1) for identity, _ in members[name]], dtype=np.int64)
                model.set_apps([curve for _, curve in members[name]], old_rows)
                self._members[name] = members[name]
            if rows[name]:
                chosen = np.array(rows[name])
                appraisal = model.appraise(signals if len(chosen) == len(apps) else signals.rows(chosen), width)
                values[chosen], knees[chosen] = appraisal.values_per_hour, appraisal.knee_requests_per_second
                futile[chosen] = appraisal.futile
        return Curves(Appraisal(values, knees, futile), self._learned(apps, rows["Adaptive"], signals, values, now))

    def _learned(
        self, apps: Sequence[App], adaptive_rows: list[int], signals: Signals, values: Floats, now: float
    ) -> dict[int, Floats]:
        """Trained models build on Adaptive, which goes on refitting the knee beneath them."""
        served = [(place, row, model) for place, row in enumerate(adaptive_rows) if (model := apps[row].model)]
        self._hybrid.set_models([model for *_, model in served])
        if not served:
            return {}
        places: Ints
        places, rows = np.array([entry[:2] for entry in served]).T
        basis = self._adaptive.basis()
        if len(rows) < len(apps):
            signals, basis = signals.rows(rows), map_arrays(lambda array: array[places], basis)
        ranges = np.array([self._members["Adaptive"][place][1].range_per_hour for place in places.tolist()])
        advice = self._hybrid.advise(signals, basis, values[rows], ranges, np.full(len(rows), now))
        return dict(zip(rows[advice.ready].tolist(), advice.values_per_hour[advice.ready], strict=True))
