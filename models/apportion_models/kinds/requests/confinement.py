"""Whether the queries that are built for an app can match only series of its own namespace."""

from collections.abc import Mapping

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.requests.presets import Preset
from apportion_models.specs.pool import PrometheusSpec

# Labels in which scrape configurations and collectors put the namespace that a series belongs to.
NAMESPACE_LABELS = ("namespace", "kubernetes_namespace", "k8s_namespace_name")


def foreign_series(
    app: App, labels: Mapping[str, str], prometheus: PrometheusSpec, preset: Preset | None = None
) -> Problem | None:
    """Refuse `labels` that could select another namespace's series, unless the app's tenant may write PromQL anyway."""
    if app.tenant.allow_raw_queries or not (mend := _way_out(app, labels, prometheus, preset)):
        return None
    return Problem(
        Reason.RAW_QUERIES_FORBIDDEN,
        f"CapacityPool {app.spec.pool_ref.name} allows namespace {app.namespace} only its own series. {mend}",
    )


def _way_out(app: App, labels: Mapping[str, str], prometheus: PrometheusSpec, preset: Preset | None) -> str | None:
    """How the labels could reach beyond the namespace, and what to do about it."""
    plain = filter(None, [prometheus.namespace_label, preset.namespace_label if preset else None, *NAMESPACE_LABELS])
    # Prometheus adds the prefix to an exporter's label that clashes with one of its own.
    trusted = {prefix + label for label in plain for prefix in ("", "exported_")}
    metrics = app.spec.metrics
    chosen = metrics and metrics.namespace_label
    if preset and "{namespace}" in preset.value and (not chosen or chosen in trusted):
        return None
    named = {label: labels[label] for label in sorted(trusted & labels.keys())}
    if other := next((label for label, value in named.items() if value != app.namespace), None):
        return f"Remove {other} from spec.metrics.matchLabels."
    # A pool with no namespace label has chosen not to keep namespaces apart.
    if not named and prometheus.namespace_label:
        usual = prometheus.namespace_label
        return f"Set spec.metrics.namespaceLabel to a label that holds it, such as {usual} or exported_namespace."
    return None
