"""What the labels of an SLO's selector usually stand for."""

import re

from apportion.commands.importing.slos.indicator import HistogramSeries
from apportion_models.kinds.promql import EXPORTED, Matcher
from apportion_models.kinds.requests.confinement import NAMESPACE_LABELS

# An exporter's own label comes first, since the plain one beside it then holds the exporter's namespace.
_NAMESPACES = (
    *(EXPORTED + label for label in NAMESPACE_LABELS),
    "destination_workload_namespace",
    "destination_service_namespace",
    "service_namespace",
    *NAMESPACE_LABELS,
)
# From the surest sign of a workload to the least sure. A job may be that of the proxy in front of it.
WORKLOAD_LABELS = (
    "destination_workload",
    "deployment",
    "statefulset",
    "k8s_deployment_name",
    "workload",
    "destination_app",
    "destination_canonical_service",
    "destination_service_name",
    "destination_service",
    "exported_service",
    "app",
    "app_kubernetes_io_name",
    "application",
    "service",
    "service_name",
    "ingress",
    "pod",
    "exported_job",
    "job",
    "container",
)
STATUS_LABEL = re.compile(r"(\w+_)?(code|status)")


def plain_values(matcher: Matcher) -> list[str]:
    """What it matches, if that is a list of names and not a pattern."""
    if matcher.operator == "=":
        return [matcher.value]
    is_list = matcher.operator == "=~" and re.fullmatch(r"[-\w/|]+|\([-\w/|]+\)", matcher.value)
    return matcher.value.strip("()").split("|") if is_list else []


def namespace_matcher(series: HistogramSeries) -> Matcher | None:
    single = {matcher.label: matcher for matcher in series.matchers if len(plain_values(matcher)) == 1}
    return next((single[label] for label in _NAMESPACES if label in single), None)


def namespace_in(series: HistogramSeries) -> str | None:
    if matcher := namespace_matcher(series):
        return plain_values(matcher)[0]
    # OpenTelemetry and the Prometheus Operator's PodMonitors call a job NAMESPACE/NAME.
    jobs = [matcher.value for matcher in series.matchers if matcher.label == "job" and matcher.operator == "="]
    return next((job.partition("/")[0] for job in sorted(jobs) if job.count("/") == 1), None)


def names_in(matcher: Matcher) -> dict[str, str]:
    """The workloads that it may name, each with the label's value for that one, or "" if it has no single value."""
    if values := plain_values(matcher):
        return {re.sub(r"^[^/]*/|\.[^.]+\.svc\b.*", "", value): value for value in values}
    prefix = re.fullmatch(r"\^?([-\w]*\w)-?\.[*+]\$?", matcher.value) if matcher.operator == "=~" else None
    return {prefix[1]: ""} if prefix else {}
