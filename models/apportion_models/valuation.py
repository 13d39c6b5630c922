"""Draw every app's value curve with the model that the app asks for."""

from collections.abc import Mapping, Sequence

import numpy as np

from apportion_models.observation import App
from apportion_models.queueing.adaptive import Adaptive
from apportion_models.queueing.classic import MeanValueAnalysis, ParallelMM1
from apportion_models.queueing.signals import Appraisal, CurveModel, Signals, Timing
from apportion_models.sla import Curve
from apportion_models.value_network import ValueNetwork


class Valuation:
    """Keeps each model's rows lined up with the apps as they come and go."""

    def __init__(self, timing: Timing, networks: Mapping[str, ValueNetwork]) -> None:
        self._networks = networks
        self._models: dict[str, CurveModel] = {
            "Adaptive": Adaptive(timing),
            "MM1": ParallelMM1(),
            "MVA": MeanValueAnalysis(),
        }
        self._members: dict[str, list[tuple[str, Curve]]] = {name: [] for name in self._models}

    def model_name(self, app: App) -> str:
        if app.spec.metrics is None or (app.curve and app.curve.is_batch):
            return "Batch"
        if app.key in self._networks:
            return "Sarsa"
        return app.spec.queueing.model if app.spec.queueing else "Adaptive"

    def appraise(self, apps: Sequence[App], signals: Signals, width: int) -> Appraisal:
        values, knees = np.zeros((len(apps), width)), np.full(len(apps), np.nan)
        futile = np.zeros(len(apps), dtype=bool)
        rows: dict[str, list[int]] = {name: [] for name in self._models}
        members: dict[str, list[tuple[str, Curve]]] = {name: [] for name in self._models}
        for row, app in enumerate(apps):
            if app.curve is None:
                continue
            if app.curve.is_batch:
                values[row] = app.curve.at_replicas(np.arange(width))
            elif network := self._networks.get(app.key):
                counts = np.arange(width, dtype=float)
                net_values = network.values(signals.requests_per_second[row], app.workload.replicas, counts)
                values[row] = net_values + signals.price_per_hour[row] * counts  # Its rewards had paid the price.
            elif (name := self.model_name(app)) in rows:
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
        return Appraisal(values, knees, futile)
