"""A pool and its apps as the operator last reported them, so that the trainer needs no right to read pods or nodes."""

from collections.abc import Callable, Iterable

from apportion.inputs.resources import items_of, list_resources
from apportion_controller.kube.client import Kube
from apportion_controller.kube.objects import Custom
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.sla import Sla
from apportion_models.scaling.transitions import Transition
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from apportion_models.training.shared_pool import SharedPool
from apportion_models.units import read_resources


class Neighbours:
    """Every app that may be seen, whichever of them are trained."""

    def __init__(self, kube: Kube, namespace: str | None) -> None:
        """`namespace` is where to look if the whole cluster may not be listed."""
        apps, curves = (
            list_resources(kube, plural, optional=True) or list_resources(kube, plural, namespace)
            for plural in ("managedapps", "slacurves")
        )
        self._apps = [Custom.parse(ManagedAppSpec, body) for body in apps]
        parsed = (Custom.parse(SLACurveSpec, body) for body in curves)
        self._slas = {curve.key: Sla(curve.spec) for curve in parsed if curve.spec}
        self._labels = {
            body["metadata"]["name"]: body["metadata"].get("labels") or {}
            for body in items_of(kube, "v1", "namespaces", "", optional=True)
        }

    def in_pool(self, pool: Custom[CapacityPoolSpec], read: Callable[[str], Iterable[Transition]]) -> SharedPool:
        """A pool or an app whose size is neither declared nor reported sets no limit, or takes no room."""
        assert pool.spec is not None
        members = []
        for app in self._apps:
            if app.spec is None or app.pool != pool.name:
                continue
            size = read_resources(app.status.get("replicaSize")) or app.spec.replica_resources or {}
            replicas = app.status.get("currentReplicas", 0)
            tenant = pool.spec.tenant_for(self._labels[app.namespace]) if app.namespace in self._labels else None
            found = (self._slas.get(f"{app.namespace}/{name}") for name in app.spec.sla_names)
            workload = Workload(replicas, replicas, replicas, 0, size, {})
            members.append(App(app.key, app.uid, app.spec, tenant or UNCAPPED, workload, tuple(filter(None, found))))
        return SharedPool(pool.spec, pool.spec.capacity or read_resources(pool.status.get("capacity")), members, read)
