"""Samples that are old or far apart, on a real Prometheus."""

import time

import pytest

from apportion_controller.prometheus.client import PrometheusClient
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.specs.pool import CapacityPoolSpec
from support.members import member
from support.scraped import scraped
from support.specs import POOL
from support.waiting import until

STARTED = round(time.time())


def histogram(app, seconds):
    labels, count, at = f'namespace="shop",app="{app}",pod="{app}-1"', seconds - STARTED + 1000, seconds * 1000
    lines = [f'h_bucket{{{labels},le="{edge}"}} {count}' for edge in (1, "+Inf")]
    return "".join(
        f"{line} {at}\n" for line in [*lines, f"h_count{{{labels}}} {count}", f"h_sum{{{labels}}} {count / 9}"]
    )


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    def page():
        seldom = "".join(histogram("seldom", seconds) for seconds in range(STARTED - 900, STARTED + 1, 60))
        return seldom + histogram("stuck", STARTED - 200) + f"rule:rate 0 {(STARTED - 200) * 1000}\n"

    with scraped(page, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


def problem(prometheus, metrics, now):
    pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": prometheus.url, "window": "30s"}})
    reader, members = MetricsReader(PrometheusConnection()), [member("app", metrics)]
    until(lambda: PrometheusClient(prometheus.url).query("h_count", now, 30))
    return [reader.read(pool, members, now)[0].problem for _ in range(2)][-1]


@pytest.mark.parametrize("age", [5, 45])
def test_a_window_shorter_than_the_scrape_interval_is_named_with_a_value_that_works(prometheus, age):
    found = problem(prometheus, {"histogram": "h", "matchLabels": {"app": "seldom"}}, STARTED + age)
    assert (found.reason, found.message[-25:]) == ("WindowTooShort", "rometheus.window to 240s.")


@pytest.mark.parametrize(
    "metrics",
    [
        {"histogram": "h", "matchLabels": {"app": "stuck"}},
        {"queries": {"requestsPerSecond": "rule:rate", "meanLatency": "1", "percentileLatency": "1"}},
    ],
)
def test_an_old_sample_that_is_still_served_is_stale_and_never_idle(prometheus, metrics):
    assert problem(prometheus, metrics | {"whenEmpty": "Idle"}, STARTED).reason == "StaleData"
