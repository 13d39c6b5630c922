"""The same series give the same readings on every server that answers PromQL."""

import math

import numpy as np
import pytest

from apportion.inputs.prometheus_history import Grid, HistoryReader
from apportion_controller.prometheus.client import PrometheusClient
from apportion_testing.backfill import NativeSeries, Series, write, write_native
from support.real.past import STEP_SECONDS, STEPS, past_start, write_growing
from support.real.readings import POD, Window, app_on, pool_on
from support.servers import KINDS, query_server
from support.sources import FAILED_SHARE, SOURCES, lines

pytestmark = pytest.mark.slow

# Namespace, name, requests per second, and mean latency. The neighbours have names that a loose match would take in.
APPS = [("shop", "web", 100, 0.04), ("shop", "web-api", 5000, 0.4), ("shop-eu", "web", 3000, 0.2)]
NATIVE_KINDS = ["prometheus-2.42", "prometheus-2.53", "prometheus-3"]
WINDOW_SECONDS = 60


def last_window(server, start):
    return Window(server.url, start + (STEPS - 1) * STEP_SECONDS + 4, WINDOW_SECONDS)


def read_alone_and_together(window, metrics):
    suffix = "-00001-deployment" * (metrics["preset"] == "knative")
    members = [app_on(metrics, name + suffix, namespace) for namespace, name, *_ in APPS]
    apps = [*window.read(members[0]), *window.read(*members)]
    assert all(app.reading for app in apps), [app.problem for app in apps]
    return zip([app.reading for app in apps], [APPS[0], *APPS], strict=True)


@pytest.fixture(scope="module", params=KINDS)
def classic(request, tmp_path_factory):
    with query_server(request.param, tmp_path_factory.mktemp("classic")) as server:
        start = past_start()
        write_growing(server, [line for preset in SOURCES for app in APPS for line in lines(preset, *app, 1)], start)
        yield last_window(server, start)


@pytest.mark.parametrize("preset", SOURCES)
def test_every_preset_is_read(classic, preset):
    for reading, (*_, rate, mean) in read_alone_and_together(classic, {"preset": preset}):
        assert reading.requests_per_second == pytest.approx(rate, rel=0.001)
        assert reading.latest_requests_per_second == pytest.approx(rate, rel=0.001)
        assert reading.mean_latency_seconds == pytest.approx(mean, rel=0.001)
        assert reading.latency_seconds == pytest.approx(-mean * math.log(0.05), rel=0.1)
        assert reading.failed_share == pytest.approx(0 if preset in ("vllm", "sglang") else FAILED_SHARE, rel=0.001)


def exponential(count, mean):
    return -mean * np.log1p(-(np.arange(count) + 0.5) / count)


@pytest.mark.parametrize("kind", NATIVE_KINDS)
@pytest.mark.parametrize("preset", ["istio", "opentelemetry", "traefik", "spring"])
def test_a_native_histogram_is_read(tmp_path, kind, preset):
    source, series = SOURCES[preset], []
    for namespace, name, rate, mean in APPS:
        for status, share in (("200", 1 - FAILED_SHARE), ("503", FAILED_SHARE)):
            labels = source.labels(namespace, name, f"{name}-{POD}") | {source.status_label: status}
            latencies = exponential(round(share * rate * STEP_SECONDS), mean * source.per_second)
            series += [NativeSeries(source.histogram, labels | other, latencies) for other in ({}, *source.noise)]
    with query_server(kind, tmp_path) as server:
        write_native(server.url, series, start := past_start(), STEP_SECONDS, STEPS)
        window = last_window(server, start)
        assert "histogram" in server.query(source.histogram, window.end)[0]
        readings = read_alone_and_together(window, {"preset": preset, "native": True})
    for reading, (*_, rate, mean) in readings:
        assert reading.requests_per_second == pytest.approx(rate, rel=0.001)
        # Prometheus 2 has no irate for native histograms.
        assert reading.latest_requests_per_second == (pytest.approx(rate) if kind == "prometheus-3" else None)
        assert reading.mean_latency_seconds == pytest.approx(mean, rel=0.01)
        assert reading.latency_seconds == pytest.approx(-mean * math.log(0.05), rel=0.02)
        assert reading.failed_share == pytest.approx(FAILED_SHARE, rel=0.001)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("off_the_grid_seconds", [0, 4, 11])
def test_history_has_each_load_at_its_own_time(tmp_path, kind, off_the_grid_seconds):
    """VictoriaMetrics moves a long range to multiples of its step. The load grows, so no point can pass for another."""
    steps, start = 1400, past_start() - 86400
    rates = 100.0 + np.arange(steps)
    series = [
        Series(name, {"namespace": "shop", "pod": f"web-{POD}"} | edge, 0, share * STEP_SECONDS * rates.cumsum())
        for name, edge, share in [
            ("request_seconds_bucket", {"le": "0.1"}, 1),
            ("request_seconds_bucket", {"le": "+Inf"}, 1),
            ("request_seconds_count", {}, 1),
            ("request_seconds_sum", {}, 0.05),
        ]
    ]
    grid = Grid.until(start + (steps - 10) * STEP_SECONDS + off_the_grid_seconds, 1300 * STEP_SECONDS, STEP_SECONDS)
    with query_server(kind, tmp_path) as server:
        write(server.url, series, start, STEP_SECONDS, ended=False)
        server.flush()
        reader = HistoryReader(PrometheusClient(server.url), pool_on(server.url, WINDOW_SECONDS))
        history = reader.history(app_on({"histogram": "request_seconds"}).app, grid, 1)
    newest = rates[int((history.start - start) // STEP_SECONDS) :][: grid.steps]
    assert history.requests_per_second == pytest.approx(newest, abs=0.01)
    assert [reading.requests_per_second for reading in history.readings] == pytest.approx(newest - 1.25, abs=0.3)
