"""Manifests for sample workloads. They run unchanged on the local cluster and on a real one."""

from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]

IMAGE = "apportion:dev"
PORT = 8080


def workload(
    namespace: str, name: str, replicas: int, container: Json, *, cpu: str = "1", kind: str = "Deployment"
) -> Json:
    """A Deployment or StatefulSet whose pods have the label app=NAME and pass the restricted Pod Security level."""
    labels = {"app": name}
    defaults = {
        "name": "main",
        "image": IMAGE,
        "resources": {"requests": {"cpu": cpu}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": 5,
        "containers": [defaults | container],
    }
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    if kind == "StatefulSet":
        spec |= {"serviceName": name, "podManagementPolicy": "Parallel"}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def web_container(options: Sequence[str] = (), startup_seconds: int = 2) -> Json:
    return {
        "command": ["python", "-m", "apportion_loadgen.sample_app", "--host=$(POD_IP)", *options],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [{"name": "metrics", "containerPort": PORT}],
        "readinessProbe": {
            "httpGet": {"path": "/healthz", "port": "metrics"},
            "initialDelaySeconds": startup_seconds,
            "periodSeconds": 1,
        },
    }


def batch_container() -> Json:
    # A container's first process ignores SIGTERM unless it asks for it.
    return {"command": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]}
