"""An app as the metrics reader takes it."""

from apportion_controller.scaling.observe import Member
from apportion_models.domain.observation import App, Workload
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import UNCAPPED
from support.specs import APP
from support.world import objective


def member(name, metrics, namespace="shop"):
    spec, workload = ManagedAppSpec.model_validate(APP | {"metrics": metrics}), Workload(1, 1, 1, 0, {}, {})
    return Member(None, App(f"{namespace}/{name}", name, spec, UNCAPPED, workload, (objective(),)), ())
