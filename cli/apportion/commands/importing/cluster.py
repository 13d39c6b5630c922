"""List a cluster's autoscalers, their workloads and SLOs, and our own resources so that none is overwritten."""

from collections.abc import Iterator
from pathlib import Path

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.workloads import part
from apportion.inputs.manifests import CLUSTER, Document, unwrap
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Kube
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION

_HPAS = "horizontalpodautoscalers"
_POOLS = "capacitypools"
_VERSIONS = {
    _HPAS: "autoscaling/v2",
    "scaledobjects": "keda.sh/v1alpha1",
    "canaries": "flagger.app/v1beta1",
    "managedapps": API_VERSION,
    "slacurves": API_VERSION,
}
_SLO_VERSIONS = {"servicelevelobjectives": "pyrra.dev/v1alpha1", "prometheusservicelevels": "sloth.slok.dev/v1"}
_WRITTEN = ("managedapps", "slacurves")
_WORKLOAD_VERSIONS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "ReplicationController": "v1",
    "Rollout": "argoproj.io/v1alpha1",
}


def read_cluster(kubeconfig: Path | None, choices: Choices, notes: Notes) -> list[Document]:
    kube, namespace = Kube(kubeconfig), choices.namespace
    documents = [
        document
        for plural, version in _VERSIONS.items()
        for document in _listed(kube, version, plural, namespace, notes)
    ]
    targets = {
        (body["metadata"]["namespace"], target.get("kind") or "Deployment", target.get("name"))
        for body in (document.body for document in documents)
        if body["kind"] != "ManagedApp" and (target := part(body, "spec", "scaleTargetRef"))
    }
    for kind in sorted({kind for _, kind, _ in targets} & _WORKLOAD_VERSIONS.keys()):
        for workload in _listed(kube, _WORKLOAD_VERSIONS[kind], f"{kind.lower()}s", namespace, notes):
            if (workload.body["metadata"]["namespace"], kind, workload.body["metadata"]["name"]) in targets:
                documents.append(workload)
    for plural, version in _SLO_VERSIONS.items():
        documents += _slos(kube, version, plural, namespace, notes)
    if choices.tier:
        documents += _listed(kube, API_VERSION, _POOLS, None, notes)
    return documents


def _slos(kube: Kube, version: str, plural: str, namespace: str | None, notes: Notes) -> list[Document]:
    """An app's SLO is often kept in another namespace, such as monitoring, which the user may not be able to see."""
    everywhere = list(_listed(kube, version, plural, None, Notes())) if namespace else []
    return everywhere or list(_listed(kube, version, plural, namespace, notes))


def _listed(kube: Kube, version: str, plural: str, namespace: str | None, notes: Notes) -> Iterator[Document]:
    try:
        for page in kube.pages(api_path(version, plural, namespace or "")):
            yield from (Document(CLUSTER, item.body) for item in unwrap(plural, page))
    except ApiError as error:
        # Only HPAs are sure to be installed. To a user with few rights, a missing kind too looks like a refusal.
        if plural == _HPAS or error.status not in (403, 404):
            raise InputError(
                f"Cannot list {plural}: {error}. Check the kubeconfig and its permissions, or give -n or a FILE."
            ) from error
        if error.status == 403:
            risk = ", and applying this output may overwrite them" if plural in _WRITTEN else ""
            notes.add(Topic.SKIPPED, f"You may not list {plural}. If there are any, they were not seen{risk}.")
