"""A tenant that may not write PromQL cannot aim a histogram or a preset at another namespace either."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from apportion.inputs.prometheus_history import Grid, HistoryReader
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.domain.samples import Unusable
from apportion_models.kinds.registry import metric_source
from apportion_models.kinds.requests.presets import PRESETS
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from support.members import member
from support.specs import POOL

STRICT = UNCAPPED.model_copy(update={"allow_raw_queries": False})
AIMED = {"histogram": "h", "matchLabels": {"namespace": "payments"}, "namespaceLabel": "container"}


def pool(label="namespace"):
    return CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": "http://127.0.0.1", "namespaceLabel": label}})


def strict(metrics):
    found = member("web", metrics)
    return replace(found, app=replace(found.app, tenant=STRICT))


@pytest.mark.parametrize(
    ("metrics", "pool_label"),
    [
        (AIMED, "namespace"),
        (AIMED | {"namespaceLabel": "exported_namespace"}, "namespace"),
        ({"histogram": "h", "namespaceLabel": "container"}, "namespace"),
        ({"histogram": "h", "matchLabels": {"namespace": "payments"}}, ""),
        ({"preset": "istio", "reportedAs": "ledger", "namespaceLabel": "source_workload_namespace"}, "namespace"),
        ({"preset": "opentelemetry", "namespaceLabel": "job"}, "namespace"),
    ],
)
def test_labels_that_could_match_another_namespace_are_refused_only_where_raw_queries_are(metrics, pool_label):
    prometheus = pool(pool_label).prometheus
    assert metric_source(strict(metrics).app, prometheus).refusal.reason == "RawQueriesForbidden"
    assert metric_source(member("web", metrics).app, prometheus).refusal is None


@pytest.mark.parametrize(
    ("metrics", "pool_label"),
    [
        *(({"preset": preset, "reportedAs": "web"}, "namespace") for preset in PRESETS),
        ({"preset": "ingress-nginx", "namespaceLabel": "exported_namespace"}, "namespace"),
        ({"preset": "envoy", "reportedAs": "eu-web", "matchLabels": {"namespace": "gateway"}}, ""),
        ({"histogram": "h", "matchLabels": {"namespace": "payments"}}, "namespace"),  # It is replaced by the app's.
        ({"histogram": "h", "matchLabels": {"namespace": "shop"}}, ""),
        ({"histogram": "h"}, "team"),
        ({"histogram": "h", "matchLabels": {"app": "web"}}, ""),
        ({"preset": "traefik", "reportedAs": "checkout-api"}, "namespace"),
    ],
)
def test_labels_that_hold_the_apps_own_namespace_are_allowed(metrics, pool_label):
    assert metric_source(strict(metrics).app, pool(pool_label).prometheus).refusal is None


def test_a_refused_app_is_held_and_not_asked_about_from_the_tick_in_which_its_tenant_changes():
    asked = []

    def stream(pool, queries, now):
        asked[:] = queries
        return [(query, []) for query in queries]

    reader, allowed = MetricsReader(SimpleNamespace(stream=stream)), member("web", AIMED)
    assert reader.read(pool(), [allowed], 0)[0].problem.reason == "NoData"
    refused = replace(allowed, app=replace(allowed.app, tenant=STRICT))
    assert reader.read(pool(), [refused], 0)[0].problem.reason == "RawQueriesForbidden"
    assert asked == []


def test_a_refused_apps_history_is_not_read():
    with pytest.raises(Unusable, match="only its own series"):
        HistoryReader(None, pool()).history(strict(AIMED).app, Grid.until(1000, 60, 15), 1)
