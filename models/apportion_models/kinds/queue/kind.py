"""Queue workers as a kind of work."""

from collections.abc import Sequence

import numpy as np

from apportion_models.domain.observation import App
from apportion_models.domain.sla import Sla
from apportion_models.kinds.batch.kind import BatchKind
from apportion_models.kinds.interface import MetricSource, ValueCurves, Valuer
from apportion_models.kinds.queue.source import source_of


class QueueKind(BatchKind):
    name = "Queue"

    def claims(self, spec, objectives):
        return spec.metrics is not None and spec.metrics.queue is not None

    def misfit(self, spec, objectives):
        return None

    def source(self, app, prometheus):
        return source_of(app, prometheus)

    def earned_per_hour(self, objectives, seen):
        return sum(float(sla.at_latency(seen.reading.wait_seconds or 0.0)) for sla in objectives)
