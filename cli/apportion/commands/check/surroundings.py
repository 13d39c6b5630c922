"""What the cluster says about a workload's traffic: its probes, and the names that proxies know it by."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from apportion.inputs.cluster_view import ClusterView
from apportion.inputs.probes import probe_paths
from apportion.inputs.resources import items_of
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Json
from apportion_models.domain.observation import App

# The kubelet's, for a probe or a pod that names none.
DEFAULT_PROBE_SECONDS = 10
DEFAULT_GRACE_SECONDS = 30
# For each kind of route: where its rules are, and where a rule names its Services.
_ROUTES = {
    ("traefik.io/v1alpha1", "ingressroutes"): ("routes", "services"),
    ("gateway.networking.k8s.io/v1", "httproutes"): ("rules", "backendRefs"),
}


@dataclass(frozen=True)
class Surroundings:
    """One workload's pod template, Services and routes. Whatever the user may not read counts as absent."""

    cluster: ClusterView
    app: App

    @cached_property
    def _template(self) -> Json:
        ref = self.app.spec.scale_target_ref
        with suppress(ApiError):
            path = api_path(ref.api_version, self.cluster.targets.plural(ref), self.app.namespace, ref.name)
            return dict(self.cluster.kube.get(path)["spec"].get("template") or {})
        return {}

    @property
    def probe_paths(self) -> list[str]:
        return probe_paths(self._template)

    @property
    def grace_seconds(self) -> float | None:
        """How long a pod may take to end. None for a workload without a template."""
        spec = self._template.get("spec")
        return spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE_SECONDS) if spec else None

    @property
    def probes_per_second(self) -> float:
        """Of one pod."""
        containers = self._template.get("spec", {}).get("containers", ())
        probes = [container.get(kind) or {} for container in containers for kind in ("livenessProbe", "readinessProbe")]
        return sum(1 / (probe.get("periodSeconds") or DEFAULT_PROBE_SECONDS) for probe in probes if "httpGet" in probe)

    @cached_property
    def other_names(self) -> list[str]:
        """What `reportedAs` could be: the name of a Service for its pods, or of a route to such a Service."""
        labels = self._template.get("metadata", {}).get("labels") or {}
        services = {
            service["metadata"]["name"]: service["spec"].get("ports") or ()
            for service in self._items("v1", "services")
            if (wanted := service["spec"].get("selector")) and wanted.items() <= labels.items()
        }
        # Traefik puts the port after the Service's name, and the preset takes only the last word for the port.
        ports = [
            f"{name}-{port['name'].rpartition('-')[0]}"
            for name, listed in services.items()
            for port in listed
            if "-" in port.get("name", "")
        ]
        routes = [
            route["metadata"]["name"]
            for (version, plural), (rules, backends) in _ROUTES.items()
            for route in self._items(version, plural)
            # A route that leads elsewhere too has other apps' requests.
            if (names := {to.get("name") for rule in route["spec"].get(rules, ()) for to in rule.get(backends, ())})
            and names <= services.keys()
        ]
        return list(dict.fromkeys([*services, *ports, *routes]))

    def _items(self, api_version: str, plural: str) -> Iterator[Json]:
        return items_of(self.cluster.kube, api_version, plural, self.app.namespace, optional=True)
