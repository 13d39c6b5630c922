"""What a workload's manifest says of the size of its pods."""

from typing import Any

from apportion_models.units import Resources


def template_size(pod_template: Any) -> Resources:
    """Empty if it does not show. Such manifests are only looked at and not validated, so may have any shape."""
    from apportion_controller.kube.pod_specs import pod_size  # The Kubernetes client is slow to load.

    try:
        return pod_size(pod_template["spec"])
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
        return {}
