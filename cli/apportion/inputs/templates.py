"""What a workload's manifest says of the size of its pods."""

from collections.abc import Sequence
from typing import Any

from apportion.inputs.manifests import Document
from apportion_models.units import Resources


def template_size(pod_template: Any) -> Resources:
    """Empty if it does not show. Such manifests are only looked at and not validated, so may have any shape."""
    from apportion_controller.kube.pod_specs import pod_size  # The Kubernetes client is slow to load.

    try:
        return pod_size(pod_template["spec"])
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
        return {}


def pod_sizes(documents: Sequence[Document], default_namespace: str) -> dict[str, Resources]:
    """By NAMESPACE/KIND/NAME, for whatever has a pod template."""
    sizes = {}
    for body in (document.body for document in documents):
        if isinstance(spec := body.get("spec"), dict) and isinstance(metadata := body.get("metadata"), dict):
            key = f"{metadata.get('namespace') or default_namespace}/{body.get('kind')}/{metadata.get('name')}"
            sizes[key] = template_size(spec.get("template"))
    return sizes
