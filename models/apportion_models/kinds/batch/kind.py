"""Batch work, which is the smallest example of a kind."""

from collections.abc import Sequence

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp, Learned, ValueCurves, Valuer, WorkKind
from apportion_models.specs.app import ManagedAppSpec


class BatchKind(WorkKind):
    """Work whose value depends only on how many of its pods are Ready."""

    name = "Batch"

    def claims(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> bool:
        return spec.metrics is None or (len(objectives) > 0 and all(sla.is_batch for sla in objectives))

    def misfit(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> Problem | None:
        for name, sla in zip(spec.sla_names, objectives, strict=True):
            if not sla.is_batch:
                return Problem(Reason.CURVE_MISMATCH, f"SLACurve {name} judges latency, so spec.metrics must be set.")
        return None

    def new_valuer(self, timing: Timing, learned: Learned) -> Valuer:
        return BatchValuer()

    def earned_per_hour(self, objectives: Sequence[Sla], seen: App) -> float:
        return sum(float(sla.at_replicas(seen.workload.ready)) for sla in objectives)

    def describe_need(self, app: App, wanted: int) -> str:
        return f"its batch curve could use {wanted}"


class BatchValuer(Valuer):
    """Reads each value curve straight from the app's objectives."""

    def appraise(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        values, counts = np.zeros((len(apps), width)), np.arange(width)
        for row, assessed in enumerate(apps):
            for sla in assessed.app.objectives:
                if sla.is_batch:
                    values[row] += sla.at_replicas(counts)
        return ValueCurves.of(values)
