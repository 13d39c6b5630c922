"""Read and write the replica count of a workload, of any kind that has a scale subresource."""

from dataclasses import dataclass, replace

from apportion_controller.kube.cache import Cache, api_path
from apportion_controller.kube.client import ApiError, Kube
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.selectors import parse_selector
from apportion_controller.kube.workloads import replicas_writer
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.specs.app import ScaleTargetRef
from apportion_models.specs.base import LabelSelector

# The workload's own controller keeps writing its status, and each write changes the resourceVersion.
CONFLICT_ATTEMPTS = 4


@dataclass(frozen=True, slots=True)
class Target:
    """A workload that an app names, as it stands now."""

    replicas: int
    template: Pod | None
    writer: str
    refusal: str | None = None
    knative_revision: str | None = None
    selector: LabelSelector | None = None
    """For a kind that is not watched, its scale subresource says which of its pods stand for a replica."""
    count_is_ours: bool = False
    unreadable: Problem | None = None
    """Why this is only what was last known of it."""


class Targets:
    """Finds workloads in the cache or through their scale subresource, and writes their counts."""

    def __init__(self, kube: Kube, cache: Cache) -> None:
        self._kube, self._cache = kube, cache
        self._plurals = {kind: table.plural for kind, table in cache.workloads.items()}

    def is_watched(self, ref: ScaleTargetRef) -> bool:
        """Reading any other kind asks the API server."""
        return (ref.api_version, ref.kind) in self._cache.workloads

    def read(self, namespace: str, ref: ScaleTargetRef) -> Target | Problem:
        if table := self._cache.workloads.get((ref.api_version, ref.kind)):
            if (found := table.get(namespace, ref.name)) is None:
                return _missing(namespace, ref)
            return Target(
                found.replicas,
                found.template,
                found.writer,
                found.refusal,
                found.knative_revision,
                count_is_ours=found.count_is_ours,
            )
        try:
            scale = self._kube.get(self._scale_path(namespace, ref))
            selector = parse_selector(scale.get("status", {}).get("selector", ""))
        except LookupError:
            return Problem(
                Reason.TARGET_NOT_SCALABLE, f"{ref.api_version} has no kind {ref.kind} with a scale subresource."
            )
        except ValueError:
            return Problem(
                Reason.TARGET_NOT_SCALABLE, f"The scale subresource of {ref} gives no selector for its pods."
            )
        except ApiError as error:
            mend = " Add the kind to the chart's scaleTargets." if error.status == 403 else ""
            return (
                _missing(namespace, ref)
                if error.status == 404
                else Problem(Reason.TARGET_UNREADABLE, f"Cannot read {ref}: {error}.{mend}")
            )
        # At zero, the field is left out.
        return Target(scale["spec"].get("replicas", 0), None, replicas_writer(scale), selector=selector)

    def scale(
        self, namespace: str, ref: ScaleTargetRef, expected: int, replicas: int, *, dry_run: bool = False
    ) -> bool:
        """Write the count, unless it is no longer the one that the decision started from."""
        path = self._scale_path(namespace, ref)
        for _ in range(CONFLICT_ATTEMPTS):
            scale = self._kube.get(path)
            if scale["spec"].get("replicas", 0) != expected:
                return False
            change = {
                "metadata": {"resourceVersion": scale["metadata"]["resourceVersion"]},
                "spec": {"replicas": replicas},
            }
            try:
                if replicas == 0 and self.is_watched(ref) and not dry_run:
                    # A patch to zero leaves the field with no owner. An apply records on the workload that the zero
                    # is ours, which outlasts the ManagedApp's status. Custom kinds may not take one.
                    change["metadata"] |= {"namespace": namespace, "name": ref.name}
                    written = self._kube.apply(path, {"apiVersion": "autoscaling/v1", "kind": "Scale", **change})
                else:
                    written = self._kube.patch(path, change, dry_run=dry_run)
            except ApiError as error:
                if error.status == 409:
                    continue
                raise
            # The next tick must count these replicas even if the watch has not shown them yet.
            table = self._cache.workloads.get((ref.api_version, ref.kind))
            if table and not dry_run and (cached := table.get(namespace, ref.name)):
                version = int(written["metadata"]["resourceVersion"])
                table.put((namespace, ref.name), version, replace(cached, replicas=replicas, count_is_ours=True))
            return True
        return False

    def _scale_path(self, namespace: str, ref: ScaleTargetRef) -> str:
        return api_path(ref.api_version, self.plural(ref), namespace, ref.name) + "/scale"

    def plural(self, ref: ScaleTargetRef) -> str:
        if (ref.api_version, ref.kind) not in self._plurals:
            resources = self._kube.get(api_path(ref.api_version, ""))["resources"]
            names = {resource["name"] for resource in resources}
            for resource in resources:
                if f"{resource['name']}/scale" in names:
                    self._plurals[ref.api_version, resource["kind"]] = resource["name"]
        return self._plurals[ref.api_version, ref.kind]


def _missing(namespace: str, ref: ScaleTargetRef) -> Problem:
    return Problem(Reason.TARGET_NOT_FOUND, f"{ref} ({ref.api_version}) does not exist in namespace {namespace}.")
