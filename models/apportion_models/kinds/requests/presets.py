"""Where meshes, proxies and frameworks put their request latency, and how each names a workload."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from apportion_models.kinds.promql import POD_LABEL, FailureCounter, Matcher
from apportion_models.specs.app import Metrics, PresetName

# Kubernetes makes up names from these letters, which spell no words. So web does not match the pods of web-api.
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"

_PART_OF_A_REQUEST = re.compile(
    "first_?(token|byte|chunk)|ttf[tb]|(inter|per_output)_?token|(queue|prefill|decode)_(time|duration|wait)|header_duration",
    re.IGNORECASE,
)

HTTP_FAILURES = "5.."
# The gRPC codes that blame the server: Unknown, DeadlineExceeded, ResourceExhausted, Unimplemented, Internal,
# Unavailable and DataLoss. Go's libraries spell them like that, and Python's and Java's as DEADLINE_EXCEEDED.
GRPC_FAILURE_NUMBERS = "2|4|8|12|13|14|15"
GRPC_FAILURE_NAMES = "(?i:unknown|deadline_?exceeded|resource_?exhausted|unimplemented|internal|unavailable|data_?loss)"


def pod_name_tail(kind: str) -> str:
    """A regular expression for what follows a workload's name in the names of its pods."""
    if kind in ("StatefulSet", "LeaderWorkerSet"):  # The latter's workers have a second number, and are left out.
        return "-[0-9]+"
    template_hash = "" if kind in ("ReplicaSet", "ReplicationController") else f"-{_GENERATED}{{1,10}}"
    return f"{template_hash}-{_GENERATED}{{5}}"


@dataclass(frozen=True)
class Preset:
    """How one known source of metrics names its histogram, its workloads and its failures."""

    histogram: str
    label: str
    """The label that names the workload. {kind} stands for its kind, in lower case."""
    failures: tuple[Matcher, ...] = ()
    """A series of the histogram that matches any of these holds failed requests."""
    unit: Literal["seconds", "milliseconds"] = "seconds"
    value: str = "{name}"
    tail: str = ""
    """A regular expression for what follows the value."""
    namespace_label: str | None = None
    """None for the pool's, and "" when the namespace is part of the value."""
    always: tuple[Matcher, ...] = ()
    """Series that do not match these say nothing about the app."""
    excluded: tuple[Matcher, ...] = ()
    """Requests that are no load. They still show that the app is scraped, so it is idle if it has no others."""
    failure_counter: FailureCounter | None = None
    """For the failures that the histogram does not tell apart."""
    drops_suffix: str = ""
    pushed_by_each_pod: bool = False


def _http_status(label: str) -> tuple[Matcher]:
    return (Matcher(label, HTTP_FAILURES),)


PRESETS: dict[PresetName, Preset] = {
    "istio": Preset(
        "istio_request_duration_milliseconds",
        "destination_workload",
        # A gRPC call that fails has the HTTP status 200.
        (*_http_status("response_code"), Matcher("grpc_response_status", GRPC_FAILURE_NUMBERS)),
        "milliseconds",
        namespace_label="destination_workload_namespace",
        always=(Matcher("reporter", "destination", "="),),  # The caller's proxy reports each request too.
    ),
    "linkerd": Preset(
        "response_latency_ms",
        "{kind}",
        _http_status("status_code"),
        "milliseconds",
        # 4191 is the proxy's own port, for probes and scrapes.
        always=(Matcher("direction", "inbound", "="), Matcher("target_port", "4191", "!=")),
        failure_counter=FailureCounter("response_total", Matcher("classification", "failure")),
    ),
    "envoy": Preset(
        "envoy_cluster_upstream_rq_time",
        "envoy_cluster_name",
        unit="milliseconds",
        value="httproute/{namespace}/{name}",
        tail="/rule/[^/]+(?:/backend/[^/]+)?",
        namespace_label="",
        failure_counter=FailureCounter("envoy_cluster_upstream_rq_xx", Matcher("envoy_response_code_class", "5")),
    ),
    "ingress-nginx": Preset("nginx_ingress_controller_request_duration_seconds", "service", _http_status("status")),
    "traefik": Preset(
        "traefik_service_request_duration_seconds",
        "service",
        # Traefik does not read trailers, and so reports every gRPC call that succeeds as 2, Unknown.
        (Matcher("code", f"{HTTP_FAILURES}|{GRPC_FAILURE_NUMBERS.removeprefix('2|')}"),),
        value="{namespace}-{name}",
        tail="-[^-]+@kubernetes(?:crd|gateway)?",
        namespace_label="",
    ),
    "opentelemetry": Preset(
        "http_server_request_duration_seconds",
        "job",
        _http_status("http_response_status_code"),
        value="{namespace}/{name}",
        namespace_label="",
        pushed_by_each_pod=True,
    ),
    "spring": Preset(
        "http_server_requests_seconds", POD_LABEL, _http_status("status"), excluded=(Matcher("uri", "/actuator(/.*)?"),)
    ),
    "vllm": Preset("vllm:e2e_request_latency_seconds", POD_LABEL),
    "sglang": Preset("sglang:e2e_request_latency_seconds", POD_LABEL),
    "knative": Preset(
        "kn_serving_invocation_duration_seconds",
        "kn_revision_name",
        _http_status("http_response_status_code"),
        namespace_label="k8s_namespace_name",
        drops_suffix="-deployment",
    ),
    "fastapi": Preset(
        "http_request_duration_seconds",
        POD_LABEL,
        excluded=(Matcher("handler", "/metrics"),),
        failure_counter=FailureCounter("http_requests_total", Matcher("status", HTTP_FAILURES)),
    ),
    "grpc": Preset(
        "grpc_server_handling_seconds",
        POD_LABEL,
        excluded=(Matcher("grpc_service", "grpc[.](health|reflection)[.].*"),),
        failure_counter=FailureCounter("grpc_server_handled_total", Matcher("grpc_code", GRPC_FAILURE_NAMES)),
    ),
}


def preset_of(metrics: Metrics) -> Preset:
    """Its preset, or one that adds nothing to its own histogram."""
    return PRESETS[metrics.preset] if metrics.preset else Preset(metrics.histogram or "", "", unit=metrics.unit)


def failure_rules(metrics: Metrics) -> tuple[tuple[Matcher, ...], FailureCounter | None]:
    """How failures show in the histogram, and in a counter. The app's own `failures` replaces its preset's."""
    preset, own = preset_of(metrics), metrics.failures
    if own is None:
        return preset.failures, preset.failure_counter
    failed = Matcher(own.label, own.regex)
    return ((), FailureCounter(own.counter, failed)) if own.counter else ((failed,), None)


def counts_failures(metrics: Metrics) -> bool:
    return bool((metrics.queries and metrics.queries.failures_per_second) or any(failure_rules(metrics)))


def times_only_a_part(metrics: Metrics | None) -> bool:
    """Whether the latency is of a part of a request, such as the time to its first token. Only its name can tell."""
    if metrics is None:
        return False
    return _names_a_part(metrics.histogram or (metrics.queries.mean_latency if metrics.queries else None) or "")


@lru_cache(maxsize=4096)
def _names_a_part(name: str) -> bool:
    return _PART_OF_A_REQUEST.search(name) is not None
