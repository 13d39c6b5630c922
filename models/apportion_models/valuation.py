"""Draw every app's value curve with the model that the app asks for."""

from collections.abc import Sequence

import numpy as np

from apportion_models.observation import App
from apportion_models.queueing.adaptive import Adaptive
from apportion_models.queueing.classic import MeanValueAnalysis, ParallelMM1
from apportion_models.queueing.signals import Appraisal, CurveModel, Signals, Timing
from apportion_models.sla import Curve


def model_name(app: App) -> str:
    if app.spec.metrics is None or (app.curve and app.curve.is_batch):
        return "Batch"
    return app.spec.queueing.model if app.spec.queueing else "Adaptive"


class Valuation:
    """Keeps each model's rows lined up with the apps as they come and go."""

    def __init__(self, timing: Timing) -> None:
        self._models: dict[str, CurveModel] = {
            "Adaptive": Adaptive(timing),
            "MM1": ParallelMM1(),
            "MVA": MeanValueAnalysis(),
        }
        self._members: dict[str, list[tuple[str, Curve]]] = {name: [] for name in self._models}

    def appraise(self, apps: Sequence[App], signals: Signals, width: int) -> Appraisal:
        values, knees = np.zeros((len(apps), width)), np.full(len(apps), np.nan)
        rows: dict[str, list[int]] = {name: [] for name in self._models}
        members: dict[str, list[tuple[str, Curve]]] = {name: [] for name in self._models}
        for row, app in enumerate(apps):
            if app.curve is None:
                continue
            if app.curve.is_batch:
                values[row] = app.curve.at_replicas(np.arange(width))
            elif (name := model_name(app)) in rows:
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
        return Appraisal(values, knees)
