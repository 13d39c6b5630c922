"""List a cluster's autoscalers, and our own resources so that none is overwritten."""

from pathlib import Path

from apportion.commands.importing.notes import Notes, Topic
from apportion.inputs.manifests import Document, unwrap
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Kube
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION

_HPAS = "horizontalpodautoscalers"
_VERSIONS = {
    _HPAS: "autoscaling/v2",
    "scaledobjects": "keda.sh/v1alpha1",
    "managedapps": API_VERSION,
    "slacurves": API_VERSION,
}


def read_cluster(kubeconfig: Path | None, namespace: str | None, notes: Notes) -> list[Document]:
    kube = Kube(kubeconfig)
    documents: list[Document] = []
    for plural, version in _VERSIONS.items():
        try:
            for page in kube.pages(api_path(version, plural, namespace or "")):
                documents += [Document("the cluster", item.body) for item in unwrap(plural, page)]
        except ApiError as error:
            # KEDA and Apportion may not be installed. To a user with few rights, that too looks like a refusal.
            if plural == _HPAS or error.status not in (403, 404):
                raise InputError(
                    f"Cannot list {plural}: {error}. Check the kubeconfig and its permissions, or give -n or a FILE."
                ) from error
            if error.status == 403:
                risk = ", and applying this output may overwrite them" if version == API_VERSION else ""
                notes.add(Topic.SKIPPED, f"You may not list {plural}. If there are any, they were not seen{risk}.")
    return documents
