"""Manifests for sample workloads. They run unchanged on the local cluster and on a real one."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from apportion_models.specs.routing import CLASS_LABEL, POOL_LABEL

Json = dict[str, Any]

IMAGE = "apportion:dev"
PORT = 8080
GRACE_SECONDS = 5
GPU = "nvidia.com/gpu"


def _pod(container: Json, cpu: str, grace_seconds: int = GRACE_SECONDS) -> Json:
    """It passes the restricted Pod Security level."""
    defaults = {
        "name": "main",
        "image": IMAGE,
        "resources": {"requests": {"cpu": cpu}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": grace_seconds,
        "containers": [defaults | container],
    }


def workload(
    namespace: str,
    name: str,
    replicas: int,
    container: Json,
    *,
    cpu: str = "1",
    kind: str = "Deployment",
    grace_seconds: int = GRACE_SECONDS,
) -> Json:
    """A Deployment or StatefulSet whose pods have the label app=NAME."""
    labels, pod = {"app": name}, _pod(container, cpu, grace_seconds)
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


def model_container(gpus: int, options: Sequence[str] = ()) -> Json:
    """The stand-in for vLLM. It holds its GPUs, and does not use them."""
    return web_container() | {
        "command": ["python", "-m", "apportion_loadgen.model_server", "--host=$(POD_IP)", *options],
        "resources": {"limits": {GPU: str(gpus)}},
        "readinessProbe": {"httpGet": {"path": "/health", "port": "metrics"}, "periodSeconds": 1},
    }


def worker_container(broker_url: str, queue: str) -> Json:
    """It needs pika, which the extra `demo` and the image have."""
    return {
        "command": ["python", "-m", "apportion_loadgen.messages.worker", queue],
        "env": [{"name": "AMQP_URL", "value": broker_url}],
    }


def batch_container() -> Json:
    # A container's first process ignores SIGTERM unless it asks for it.
    return {"command": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]}


def sample_job(
    namespace: str,
    name: str,
    pool: str,
    job_class: str,
    seconds: float,
    slowdowns: Mapping[str, float] | None = None,
    *,
    cpu: str = "10m",
) -> Json:
    """A Job that asks to be routed. It sleeps, and for longer on the nodes that `slowdowns` names."""
    cases = "".join(
        f"{shlex.quote(node)}) work={seconds * slower:.3f};; " for node, slower in (slowdowns or {}).items()
    )
    container = {
        "command": [
            "sh",
            "-c",
            f'trap exit TERM; case "$NODE" in {cases}*) work={seconds:.3f};; esac; sleep $work & wait',
        ],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace, "labels": {POOL_LABEL: pool, CLASS_LABEL: job_class}},
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            "template": {"spec": _pod(container, cpu) | {"restartPolicy": "Never"}},
        },
    }


def condition_holds(body: Json, condition: str) -> bool:
    return any(c["type"] == condition and c["status"] == "True" for c in body["status"].get("conditions", ()))
