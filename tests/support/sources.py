"""Request metrics as meshes, proxies and frameworks expose them. Nothing here is taken from the presets."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from apportion_testing.backfill import Series

EDGES_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, math.inf)
FAILED_SHARE = 0.02


class Source(NamedTuple):
    histogram: str
    labels: Callable[[str, str, str], dict]
    status_label: str | None
    per_second: int = 1
    noise: tuple[dict, ...] = ()
    """Labels of other series about the same workload, which must not be counted."""
    counter: tuple[str, str, str, str] | None = None
    """Where the histogram has no status: a counter, its label, and the label's values for a success and a failure."""


SOURCES = {
    "istio": Source(
        "istio_request_duration_milliseconds",
        lambda ns, name, _: {
            "reporter": "destination",
            "destination_workload": name,
            "destination_workload_namespace": ns,
        },
        "response_code",
        1000,
        ({"reporter": "source"},),
    ),
    "linkerd": Source(
        "response_latency_ms",
        lambda ns, name, _: {"direction": "inbound", "namespace": ns, "deployment": name, "target_port": "8080"},
        "status_code",
        1000,
        ({"direction": "outbound"}, {"target_port": "4191"}),
    ),
    "envoy": Source(
        "envoy_cluster_upstream_rq_time",
        lambda ns, name, _: {"namespace": "gateway", "envoy_cluster_name": f"httproute/{ns}/{name}/rule/0"},
        None,
        1000,
        counter=("envoy_cluster_upstream_rq_xx", "envoy_response_code_class", "2", "5"),
    ),
    "ingress-nginx": Source(
        "nginx_ingress_controller_request_duration_seconds",
        lambda ns, name, _: {"namespace": ns, "ingress": "all", "service": name},
        "status",
    ),
    "traefik": Source(
        "traefik_service_request_duration_seconds",
        lambda ns, name, _: {"namespace": "traefik", "service": f"{ns}-{name}-80@kubernetes"},
        "code",
    ),
    "opentelemetry": Source(
        "http_server_request_duration_seconds", lambda ns, name, _: {"job": f"{ns}/{name}"}, "http_response_status_code"
    ),
    "spring": Source(
        "http_server_requests_seconds",
        lambda ns, _, pod: {"namespace": ns, "pod": pod, "uri": "/cart"},
        "status",
        noise=({"uri": "/actuator/health"},),
    ),
    "vllm": Source(
        "vllm:e2e_request_latency_seconds", lambda ns, _, pod: {"namespace": ns, "pod": pod, "model_name": "m"}, None
    ),
    "sglang": Source(
        "sglang:e2e_request_latency_seconds",
        lambda ns, _, pod: {"namespace": ns, "pod": pod, "model_name": "m", "is_streaming": "true"},
        None,
    ),
    "knative": Source(
        "kn_serving_invocation_duration_seconds",
        lambda ns, name, _: {"k8s_namespace_name": ns, "kn_service_name": name, "kn_revision_name": f"{name}-00001"},
        "http_response_status_code",
    ),
    "fastapi": Source(
        "http_request_duration_seconds",
        lambda ns, _, pod: {"namespace": ns, "pod": pod, "handler": "/cart", "method": "GET"},
        None,
        noise=({"handler": "/metrics"},),
        counter=("http_requests_total", "status", "2xx", "5xx"),
    ),
    "grpc": Source(
        "grpc_server_handling_seconds",
        lambda ns, _, pod: {"namespace": ns, "pod": pod, "grpc_service": "shop.Cart", "grpc_method": "Get"},
        None,
        noise=({"grpc_service": "grpc.health.v1.Health"},),
        counter=("grpc_server_handled_total", "grpc_code", "NotFound", "DeadlineExceeded"),
    ),
}


def series(name, labels, value):
    pairs = ",".join(f'{key}="{text}"' for key, text in labels.items())
    return f"{name}{{{pairs}}} {value}"


def histogram(name, labels, count, mean_seconds, per_second=1, edges=EDGES_SECONDS):
    """Of exponential latencies."""
    for edge in edges:
        le = "+Inf" if edge == math.inf else f"{edge * per_second:g}"
        yield series(f"{name}_bucket", labels | {"le": le}, count * -math.expm1(-edge / mean_seconds))
    yield series(f"{name}_count", labels, count)
    yield series(f"{name}_sum", labels, count * mean_seconds * per_second)


def lines(preset, namespace, name, rate, mean_seconds, seconds, pod=None):
    source, count = SOURCES[preset], rate * seconds
    own = source.labels(namespace, name, pod or f"{name}-7d9f8b6c5d-x2x4z")
    outcomes = [({}, 1)]
    if source.status_label:
        outcomes = [({source.status_label: "200"}, 1 - FAILED_SHARE), ({source.status_label: "503"}, FAILED_SHARE)]
    for other in ({}, *source.noise):
        for status, share in outcomes:
            yield from histogram(source.histogram, own | other | status, count * share, mean_seconds, source.per_second)
        if source.counter:
            counter, label, success, failure = source.counter
            for value, share in ((success, 1 - FAILED_SHARE), (failure, FAILED_SHARE)):
                yield series(counter, own | other | {label: value}, count * share)


def growing(exposition, steps, step_seconds):
    """Counters that grow by each line's value in every second."""
    for line in exposition:
        name, _, rest = line.partition("{")
        pairs, _, value = rest.rpartition("} ")
        labels = dict(re.findall(r'(\w+)="([^"]*)"', pairs))
        yield Series(name, labels, 0, float(value) * step_seconds * np.arange(steps))
