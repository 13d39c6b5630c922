"""Pods as the operator keeps them, and the kubelet's series of their CPU use."""

from dataclasses import replace

import numpy as np

from apportion_controller.kube.pods import Pod
from apportion_models.units import timestamp
from apportion_testing.backfill import Series

CPU_SECONDS = "container_cpu_usage_seconds_total"


def pod(name, now, *, age=3600, ready_for=3000, unready_for=None, requests=None, **spec):
    """`requests` is by container. With `unready_for`, the pod is not Ready."""
    containers = [
        {"name": container, "resources": {"requests": {"cpu": cpu} if cpu else {}}}
        for container, cpu in (requests or {"main": "1"}).items()
    ]
    state, seconds = ("True", ready_for) if unready_for is None else ("False", unready_for)
    ready = {"type": "Ready", "status": state, "lastTransitionTime": timestamp(now - seconds)}
    return Pod.parse(
        {
            "metadata": {"name": name, "creationTimestamp": timestamp(now - age)},
            "spec": {"nodeName": "node", "containers": containers, **spec},
            "status": {"conditions": [ready]},
        }
    )


def terminating(running):
    return replace(running, terminating=True)


def cpu_series(namespace, pod_name, cores, first, last, step_seconds, container="main", **labels):
    """A container that uses `cores`, which may be one figure for each step, from step `first` to step `last`."""
    labels = {"namespace": namespace, "pod": pod_name, "job": "kubelet"} | labels
    used = np.cumsum(np.broadcast_to(cores, last - first + 1) * float(step_seconds))
    return Series(CPU_SECONDS, labels | ({"container": container} if container else {}), first, used)
