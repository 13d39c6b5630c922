"""Series in the shapes that real installations give them, on a real Prometheus."""

import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from apportion.inputs.prometheus_history import Grid, HistoryReader
from apportion_controller.prometheus.client import PrometheusClient
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.kinds.requests.kind import RequestKind
from apportion_models.specs.app import ScaleTargetRef
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_testing.backfill import write
from support.members import member
from support.servers import query_server
from support.sources import SOURCES, growing, histogram, lines, series
from support.specs import POOL

STEP, STEPS = 15, 60
END = int(time.time()) // 60 * 60
POD = "7d9f8b6c5d-x2x4z"


def own(preset, name, rate, **labels):
    source = SOURCES[preset]
    labels = source.labels("shop", name, f"{name}-{POD}") | labels
    return histogram(source.histogram, labels, rate, 0.04, source.per_second)


def exported(found):
    """As after a scrape that has labels of its own by each of these names."""
    return found._replace(
        labels={k if k == "le" else f"exported_{k}": v for k, v in found.labels.items()}
        | {k: "scraper" for k in found.labels if k != "le"}
    )


def flipping(found):
    return found._replace(values=found.values * np.resize([1, 0.7, 0.4], STEPS))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    linkerd = SOURCES["linkerd"].labels("shop", "refusing", "")
    exposition = [
        *own("istio", "refusing", 20, response_code="200", grpc_response_status="0"),
        *own("istio", "refusing", 10, response_code="200", grpc_response_status="5"),
        *own("istio", "refusing", 60, response_code="200", grpc_response_status="14"),
        *own("istio", "refusing", 10, response_code="503", grpc_response_status="14"),
        *own("traefik", "refusing", 30, code="2"),
        *own("traefik", "refusing", 70, code="14"),
        *own("linkerd", "refusing", 100, status_code="200"),
        series("response_total", linkerd | {"classification": "success"}, 30),
        series("response_total", linkerd | {"classification": "failure"}, 70),
        *own("envoy", "zoned", 60),
        *own("envoy", "zoned", 40, envoy_cluster_name="httproute/shop/zoned/rule/1/backend/0"),
        *own("fastapi", "probed", 2, handler="/healthz"),
        *own("fastapi", "kept", 100),
        *(series("up", {"namespace": "shop", "pod": f"kept-7d9f8b6c5d-x2x4{letter}"}, 0) for letter in "zbc"),
        *own("ingress-nginx", "imitated", 100, status="200"),
        *own("ingress-nginx", "imitated", 900, status="200", namespace="rival", exported_namespace="shop"),
    ]
    found = [
        each._replace(values=np.ones(STEPS)) if each.name == "up" else each for each in growing(exposition, STEPS, STEP)
    ]
    for preset in SOURCES:
        found += map(exported, growing(lines(preset, "shop", "renamed", 100, 0.04, 1), STEPS, STEP))
    found += map(flipping, growing(own("fastapi", "workers", 100), STEPS, STEP))
    with query_server("prometheus-2.34", tmp_path_factory.mktemp("shapes")) as server:
        write(server.url, found, END - (STEPS - 1) * STEP, STEP, ended=False)
        yield server.url


def pool_at(url, **more):
    return CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": url, "timeout": "60s"} | more})


def app_on(name, metrics, pods=()):
    found = member(name, metrics)
    spec = found.app.spec.model_copy(update={"scale_target_ref": ScaleTargetRef(kind="Deployment", name=name)})
    return replace(found, app=replace(found.app, spec=spec), pods=pods)


def read(url, name, metrics, *, pods=(), seconds_later=1, **settings):
    reader = MetricsReader(PrometheusConnection())
    return reader.read(pool_at(url, **settings), [app_on(name, metrics, pods)], END + seconds_later)[0]


def rate_query(name):
    rate = f'sum(rate(http_request_duration_seconds_count{{pod=~"{name}-.*"}}[1m]))'
    return {"queries": {"requestsPerSecond": rate, "meanLatency": "0.1", "percentileLatency": "0.2"}}


@pytest.mark.parametrize("preset", ["istio", "traefik", "linkerd"])
def test_grpc_errors_of_the_server_are_failures_and_those_of_the_caller_are_not(url, preset):
    reading = read(url, "refusing", {"preset": preset}).reading
    assert (reading.requests_per_second, reading.failures_per_second) == pytest.approx((100, 70))


def test_envoys_clusters_for_single_backends_count(url):
    assert read(url, "zoned", {"preset": "envoy"}).reading.requests_per_second == pytest.approx(100)


@pytest.mark.parametrize("preset", SOURCES)
def test_every_label_of_a_preset_is_found_under_its_exported_name_live_and_in_history(url, preset):
    metrics = {"preset": preset, "whenEmpty": "Idle"} | ({"reportedAs": "renamed-00001"} if preset == "knative" else {})
    history = HistoryReader(PrometheusClient(url), pool_at(url)).history(
        app_on("renamed", metrics).app, Grid.until(END, 300, STEP, 4), 4
    )
    for reading in (read(url, "renamed", metrics).reading, *history.readings):
        assert reading.requests_per_second == pytest.approx(100)
        assert reading.failures_per_second == (None if preset in ("vllm", "sglang") else pytest.approx(2))


def test_another_namespaces_exporter_cannot_stand_in_for_series_that_are_there(url):
    assert read(url, "imitated", {"preset": "ingress-nginx"}).reading.requests_per_second == pytest.approx(100)


def test_an_app_whose_requests_are_all_excluded_is_idle(url):
    metrics = {"preset": "fastapi", "exclude": [{"label": "handler", "regex": "/healthz"}]}
    assert read(url, "probed", metrics).reading.requests_per_second == 0


def test_a_failure_counter_that_is_missing_is_named(url):
    failures = {"counter": "calls_total", "label": "result", "regex": "error"}
    app = read(url, "kept", {"preset": "fastapi", "failures": failures})
    assert app.reading.failures_per_second is None
    assert "calls_total" in RequestKind().warnings(app)["FailuresVisible"].message


def test_status_says_that_scraped_pods_without_series_get_no_traffic(url):
    pods = [
        SimpleNamespace(name=f"kept-7d9f8b6c5d-x2x4{letter}", ready_since=1, terminating=False, revision="")
        for letter in "zbc"
    ]
    app = read(url, "kept", {"preset": "fastapi"}, pods=pods)
    assert (app.reading.reporting_pods, app.reading.silent_pods, app.reading.idle_pods) == (1, 0, 2)
    assert RequestKind().warnings(app)["TrafficSpread"].reason == "PodsWithoutTraffic"


@pytest.mark.parametrize("metrics", [{"preset": "fastapi"}, rate_query("kept")], ids=["preset", "queries"])
@pytest.mark.parametrize(
    ("age", "settings"), [(20, {}), (30, {}), (55, {}), (150, {"queryDelay": "2m"}), (30, {"queryDelay": "0s"})]
)
def test_late_samples_give_the_true_rate(url, metrics, age, settings):
    assert read(url, "kept", metrics, seconds_later=age, **settings).reading.requests_per_second == pytest.approx(100)


@pytest.mark.parametrize("metrics", [{"preset": "fastapi"}, rate_query("kept")], ids=["preset", "queries"])
def test_samples_that_are_later_than_a_window_are_stale_and_the_setting_is_named(url, metrics):
    problem = read(url, "kept", metrics | {"whenEmpty": "Idle"}, seconds_later=150).problem
    assert problem.reason == "StaleData"
    assert "queryDelay" in problem.message


@pytest.mark.parametrize("metrics", [{"preset": "fastapi"}, rate_query("workers")], ids=["preset", "queries"])
def test_counters_of_changing_workers_are_held_and_are_no_history(url, metrics):
    problem = read(url, "workers", metrics).problem
    assert (problem.reason, "resets" in problem.message) == ("InvalidData", True)
    history = HistoryReader(PrometheusClient(url), pool_at(url)).history(
        app_on("workers", metrics).app, Grid.until(END, 300, STEP, 4), 4
    )
    assert not history.known.any()
