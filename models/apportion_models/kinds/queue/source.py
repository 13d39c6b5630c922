"""What to ask Prometheus about a queue, and how to read the answers."""

from apportion_models.domain.observation import App
from apportion_models.kinds.interface import MetricSource
from apportion_models.specs.pool import PrometheusSpec


def source_of(app: App, prometheus: PrometheusSpec) -> MetricSource:
    raise NotImplementedError
