"""Whether the installed operator may scale a workload."""

from collections.abc import Sequence

from apportion.inputs.cluster_view import ClusterView
from apportion_controller.kube.client import ApiError, Json
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


def missing_permission(cluster: ClusterView, operators: Sequence[Json], app: App) -> Problem | None:
    """A review is a question to the API server, and stores nothing."""
    ref = app.spec.scale_target_ref
    scale = {"group": ref.api_version.rpartition("/")[0], "subresource": "scale", "verb": "patch"}
    scale |= {"namespace": app.namespace, "name": ref.name}
    try:
        scale["resource"] = cluster.targets.plural(ref)
        for operator in operators:
            namespace, pod = operator["metadata"]["namespace"], operator["spec"]["template"]["spec"]
            account = {
                "user": f"system:serviceaccount:{namespace}:{pod.get('serviceAccountName', 'default')}",
                "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
            }
            if cluster.kube.create(_REVIEWS, {"spec": account | {"resourceAttributes": scale}})["status"]["allowed"]:
                return None
    except ApiError as error:
        return Problem(Reason.PERMISSIONS_UNKNOWN, f"Cannot tell whether the operator may scale {ref}: {error}.")
    return Problem(
        Reason.MISSING_PERMISSION,
        f"The operator may not scale {ref}. Check the chart's rbac.readOnly and scaleTargets.",
    )
