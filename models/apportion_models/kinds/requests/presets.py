"""Where meshes, proxies and frameworks put their request latency, and how each names a workload."""

from dataclasses import dataclass
from typing import Literal

from apportion_models.specs.app import Failures, Metrics, PresetName

# Kubernetes makes up names from these letters, which spell no words. So web does not match the pods of web-api.
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"


def pod_name_tail(kind: str) -> str:
    """A regular expression for what follows a workload's name in the names of its pods."""
    if kind == "StatefulSet":
        return "-[0-9]+"
    template_hash = "" if kind in ("ReplicaSet", "ReplicationController") else f"-{_GENERATED}{{1,10}}"
    return f"{template_hash}-{_GENERATED}{{5}}"


@dataclass(frozen=True)
class Preset:
    """How one known source of metrics names its histogram, its workloads and its failures."""

    histogram: str
    label: str
    """The label that names the workload. {kind} stands for its kind, in lower case."""
    failure_label: str | None
    """It holds the HTTP status."""
    unit: Literal["seconds", "milliseconds"] = "seconds"
    value: str = "{name}"
    tail: str = ""
    """A regular expression for what follows the value."""
    namespace_label: str | None = None
    """None for the pool's, and "" when the namespace is part of the value."""
    always: str = ""
    """Matchers that every query has."""
    failure_counter: str = ""
    """With its matchers, where the histogram does not tell failures apart."""
    drops_suffix: str = ""


PRESETS: dict[PresetName, Preset] = {
    "istio": Preset(
        "istio_request_duration_milliseconds",
        "destination_workload",
        "response_code",
        "milliseconds",
        namespace_label="destination_workload_namespace",
        always='reporter="destination"',  # The caller's proxy reports each request too.
    ),
    "linkerd": Preset(
        "response_latency_ms",
        "{kind}",
        "status_code",
        "milliseconds",
        always='direction="inbound", target_port!="4191"',  # The proxy's own port, for probes and scrapes.
    ),
    "envoy": Preset(
        "envoy_cluster_upstream_rq_time",
        "envoy_cluster_name",
        None,
        "milliseconds",
        value="httproute/{namespace}/{name}",
        tail="/rule/[^/]+",
        namespace_label="",
        failure_counter='envoy_cluster_upstream_rq_xx{envoy_response_code_class="5"}',
    ),
    "ingress-nginx": Preset("nginx_ingress_controller_request_duration_seconds", "service", "status"),
    "traefik": Preset(
        "traefik_service_request_duration_seconds",
        "service",
        "code",
        value="{namespace}-{name}",
        tail="-[^-]+@kubernetes(?:crd)?",
        namespace_label="",
    ),
    "opentelemetry": Preset(
        "http_server_request_duration_seconds",
        "job",
        "http_response_status_code",
        value="{namespace}/{name}",
        namespace_label="",
    ),
    "spring": Preset("http_server_requests_seconds", "pod", "status", always='uri!~"/actuator(/.*)?"'),
    "vllm": Preset("vllm:e2e_request_latency_seconds", "pod", None),
    "knative": Preset(
        "kn_serving_invocation_duration_seconds",
        "kn_revision_name",
        "http_response_status_code",
        namespace_label="k8s_namespace_name",
        drops_suffix="-deployment",
    ),
}


def expanded(metrics: Metrics) -> Metrics:
    """With its preset's histogram, unit and failures filled in."""
    if metrics.preset is None:
        return metrics
    preset = PRESETS[metrics.preset]
    failures = Failures(label=preset.failure_label, regex="5..") if preset.failure_label else None
    filled = {"histogram": preset.histogram, "unit": preset.unit, "failures": metrics.failures or failures}
    return metrics.model_copy(update=filled)


def failure_counter(metrics: Metrics) -> str:
    return PRESETS[metrics.preset].failure_counter if metrics.preset and not metrics.failures else ""


def counts_failures(metrics: Metrics) -> bool:
    by_query = metrics.queries and metrics.queries.failures_per_second
    return bool(by_query or expanded(metrics).failures or failure_counter(metrics))
