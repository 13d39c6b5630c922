"""Each preset on a real Prometheus, which scrapes series that are named and labelled as that source does it."""

import math
import time
from dataclasses import replace

import pytest

from apportion_controller.prometheus.client import PrometheusClient
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.kinds.requests.presets import PRESETS
from apportion_models.kinds.requests.warnings import bucket_problem
from apportion_models.specs.app import ScaleTargetRef
from apportion_models.specs.pool import CapacityPoolSpec
from support.faulty import faulty_server
from support.members import member
from support.scraped import scraped
from support.sources import SOURCES, lines
from support.specs import POOL
from support.waiting import until

# Namespace, name, requests per second, and mean latency. The neighbours have names that a loose match would take in.
APPS = [("shop", "web", 100, 0.04), ("shop", "web-api", 5000, 0.4), ("shop-eu", "web", 3000, 0.2)]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    started = time.time()

    def page():
        now = time.time()
        found = [line for preset in SOURCES for app in APPS for line in lines(preset, *app, now - started)]
        found += lines("spring", "shop", "db", 70, 0.01, now - started, pod="db-0")
        return "".join(f"{line} {round(now * 1000)}\n" for line in found)

    with scraped(page, tmp_path_factory.mktemp("presets")) as prometheus:
        source = {"url": prometheus.url, "window": "4s", "timeout": "30s"}
        until(lambda: PrometheusClient(prometheus.url).query("count_over_time(up[1m]) > 6", time.time(), 30))
        yield CapacityPoolSpec.model_validate(POOL | {"interval": "1s", "prometheus": source})


def app_on(metrics, namespace="shop", name="web", kind="Deployment"):
    found = member(name, metrics, namespace)
    spec = found.app.spec.model_copy(update={"scale_target_ref": ScaleTargetRef(kind=kind, name=name)})
    return replace(found, app=replace(found.app, spec=spec))


def read(pool, *members):
    def readings():
        apps = MetricsReader(PrometheusConnection()).read(pool, members, time.time())
        return all(app.reading and app.reading.samples >= 4 for app in apps) and [app.reading for app in apps]

    return until(readings)


def test_every_preset_is_tested():
    assert set(SOURCES) == set(PRESETS)


@pytest.mark.parametrize("preset", SOURCES)
def test_an_app_is_read_in_seconds_and_without_its_neighbours_load_alone_and_in_a_batch(pool, preset):
    suffix = "-00001-deployment" * (preset == "knative")
    members = [app_on({"preset": preset}, namespace, name + suffix) for namespace, name, *_ in APPS]
    for reading, (*_, rate, mean) in zip(
        [*read(pool, members[0]), *read(pool, *members)], [APPS[0], *APPS], strict=True
    ):
        assert reading.requests_per_second == pytest.approx(rate, rel=0.1)
        assert reading.mean_latency_seconds == pytest.approx(mean, rel=0.01)
        assert reading.latency_seconds == pytest.approx(-mean * math.log(0.05), rel=0.1)
        assert (reading.failed_share if reading.failures_per_second is not None else None) == (
            None if preset in ("vllm", "sglang") else pytest.approx(0.02, rel=0.01)
        )


@pytest.mark.parametrize("preset", SOURCES)
def test_more_apps_need_no_more_queries(preset):
    with faulty_server() as server:
        server.reply = lambda _: (200, {"data": {"result": []}})
        pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": server.url}})
        members = [app_on({"preset": preset}, f"team{number % 7}", f"app{number}") for number in range(60)]
        MetricsReader(PrometheusConnection()).read(pool, members, 100)
        assert len(server.paths) == {"vllm": 8, "sglang": 8, "linkerd": 10}.get(preset, 9)


def test_a_stateful_set_and_an_app_under_another_name_are_found(pool):
    stateful = app_on({"preset": "spring"}, name="db", kind="StatefulSet")
    renamed = app_on({"preset": "ingress-nginx", "reportedAs": "web"}, name="storefront")
    rates = [reading.requests_per_second for reading in read(pool, stateful, renamed)]
    assert rates == pytest.approx([70, 100], rel=0.1)


@pytest.mark.parametrize("preset", ["istio", "traefik", "opentelemetry", "spring"])
def test_match_labels_cannot_reach_another_namespace(pool, preset):
    theirs = {key: value for key, value in SOURCES[preset].labels("shop-eu", "web", "").items() if value}
    (app,) = MetricsReader(PrometheusConnection()).read(
        pool, [app_on({"preset": preset, "matchLabels": theirs})], time.time()
    )
    assert app.reading is None or app.reading.requests_per_second < 200


def test_a_native_histogram_is_read_from_its_buckets():
    """The local Prometheus is too old to store one, so these replies are written out."""
    buckets = [[3, "-0.001", "0.001", "1"], [0, "0.125", "0.25", "89"], [0, "1", "2", "10"]]

    def reply(path):
        value = {"value": [100, "25" if "histogram_sum" in path else "4"]}
        if "histogram_" not in path:
            value = {"histogram": [100, {"count": "100", "sum": "25", "buckets": buckets}]}
        return 200, {"data": {"result": [{"metric": {"namespace": "shop"}} | value]}}

    with faulty_server() as server:
        server.reply = reply
        pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": server.url}})
        (app,) = MetricsReader(PrometheusConnection()).read(
            pool, [member("web", {"histogram": "h", "native": True})], 100
        )
        assert not any("h_bucket" in path or "h_count" in path for path in server.paths)
    assert (app.reading.requests_per_second, app.reading.mean_latency_seconds) == (100, 0.25)
    assert 1 < app.reading.latency_seconds < 2
    assert bucket_problem(app) is None
