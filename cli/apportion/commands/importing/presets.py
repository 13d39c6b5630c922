"""Guess what measures an app's latency from the metrics that its autoscaler reads."""

import re

from apportion.commands.importing.notes import Notes, Topic
from apportion_models.specs.app import PresetName

FALLBACK: PresetName = "opentelemetry"

_PREFIXES: dict[PresetName, tuple[str, ...]] = {
    "istio": ("istio_request",),
    "linkerd": ("response_latency_ms",),
    "envoy": ("envoy_cluster_upstream_rq",),
    "ingress-nginx": ("nginx_ingress_controller_",),
    "traefik": ("traefik_",),
    "opentelemetry": ("http_server_request_duration", "http_server_active_requests"),
    "spring": ("http_server_requests",),
    "vllm": ("vllm_",),
    "sglang": ("sglang_",),
    "knative": ("kn_serving_",),
    "fastapi": ("http_request_duration_highr_seconds",),
    "grpc": ("grpc_server_handling_seconds", "grpc_server_handled", "grpc_server_started"),
}
# Linkerd's counters have names that any app might use, but not together with its direction label.
_LINKERD_COUNTER = re.compile(r"\b(request|response)_total\s*\{[^}]*\bdirection\s*=")
# Every framework has these names. FastAPI's go with a handler label, which Go's have too, but beside one called code.
_FASTAPI_HISTOGRAM = re.compile(
    r"(?s)(?=.*\bhttp_request_duration_seconds)(?=.*[{(,]\s*handler\s*[=!,)])(?!.*\bcode\b)"
)
_FASTAPI_COUNTER = re.compile(r"""\bhttp_requests_total\s*\{(?=[^}]*\bhandler\s*[=!])[^}]*\bstatus\W+[1-5]xx""")


def metric_names(signal: str) -> list[str]:
    """The words of a query or of an adapter's metric name. Selectors are left out: a label may say anything."""
    return re.findall(r"[a-zA-Z_][\w:.-]*", re.sub(r"\{[^}]*\}", " ", signal))


def histogram_in(signal: str) -> str | None:
    return next((name.removesuffix("_bucket") for name in metric_names(signal) if name.endswith("_bucket")), None)


def latency_advice(signal: str) -> str:
    """What to do about a signal that an app of requests has no use for."""
    if histogram_in(signal):
        return "If its histogram is of request latency, give that as --histogram, and the threshold as --latency."
    if any(("latency" in name or "duration" in name) and not name.endswith("_count") for name in metric_names(signal)):
        return "If it is a request latency, give the threshold as --latency."
    return "The app will be scaled on the latency of its requests instead."


def preset_for(signals: list[str], notes: Notes) -> PresetName:
    advice = "`apportion check` finds the right one; give it with --preset, or give --histogram."
    for signal in signals:
        if preset := preset_in(signal):
            notes.add(Topic.ASSUMED, f"The preset is {preset}, going by the autoscaler's metrics. If not, {advice}")
            return preset
    notes.add(Topic.ASSUMED, f"The preset is {FALLBACK}, as nothing shows what measures latency. {advice}")
    return FALLBACK


def preset_in(signal: str) -> PresetName | None:
    for name in metric_names(signal):
        for preset, prefixes in _PREFIXES.items():
            if re.sub(r"[:.-]", "_", name).startswith(prefixes):  # Metrics adapters respell the separators.
                return preset
    if _FASTAPI_HISTOGRAM.match(signal) or _FASTAPI_COUNTER.search(signal):
        return "fastapi"
    return "linkerd" if _LINKERD_COUNTER.search(signal) else None
