"""The default load queries on a real Prometheus, which scrapes nodes that report as node-exporter does."""

import math
import re
import time

import pytest

from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.routing.site_load import MonitoredSite, read_loads
from apportion_loadgen.jobs.recording import record
from apportion_models.errors import InputError
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import PlacementSiteSpec
from support.nodes import node_page
from support.scraped import scraped
from support.specs import POOL, SITE
from support.waiting import until


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    def page():
        now = time.time()
        return (
            node_page({"instance": "10.0.0.1:9100"}, 0.2, 2.5e8, now)
            + node_page({"instance": "second"}, 1.4, 2.5e8, now)
            + node_page({"instance": "10.9.9.9:9100", "node": "cloud"}, None, -125_000, now)
        )

    with scraped(page, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


def loads(prometheus, *sites, later=0):
    pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": prometheus.url, "window": "20s"}})
    monitored = [MonitoredSite(PlacementSiteSpec.model_validate(SITE | {"load": load}), nodes) for nodes, load in sites]
    return read_loads(PrometheusConnection(), pool, monitored, time.time() + later)


METAL, CLOUD = ([("first", "10.0.0.1"), ("second",)], None), ([("cloud",)], {"gpu": "vector(0.7)"})


def test_nodes_are_found_by_name_or_address_and_averaged(prometheus):
    expected = [pytest.approx([0.8, 0.25, 0.3, 0.5, math.nan], rel=0.1, nan_ok=True)]
    expected += [pytest.approx([0.5, 0.25, 0.3, 0.1, 0.7], rel=0.1)]
    until(
        lambda: [site.loads for site in loads(prometheus, METAL, CLOUD)] == expected,
        60,
        lambda: loads(prometheus, METAL, CLOUD),
    )


def test_samples_that_lookback_still_serves_are_stale(prometheus):
    until(lambda: loads(prometheus, METAL)[0].problem is None)
    (site,) = loads(prometheus, METAL, later=120)
    assert site.problem.reason == "StaleData"
    assert all(map(math.isnan, site.loads))


@pytest.mark.parametrize(
    ("query", "reason"),
    [("none", "NoData"), ("rate(", "QueryFailed"), ("vector(80)", "InvalidData"), ("node_load1", "AmbiguousData")],
)
def test_one_sites_bad_query_is_named_and_harms_no_other(prometheus, query, reason):
    until(lambda: loads(prometheus, METAL)[0].problem is None)
    good, bad = loads(prometheus, METAL, (METAL[0], {"cpu": query}))
    assert (good.problem, bad.problem.reason, math.isnan(bad.loads[0])) == (None, reason, True)
    assert query in bad.problem.message


def test_background_load_is_recorded_from_the_history(prometheus):
    until(lambda: loads(prometheus, METAL)[0].problem is None)
    background = record(prometheus.url, {"metal": re.compile(r"10\.0\..*|second")}, time.time(), 12_000, 1)
    assert background.loads[-1, 0, :2] == pytest.approx([0.8, 0.25])
    assert math.isnan(background.loads[0, 0, 0])
    with pytest.raises(InputError, match=r"reports for: 10\.0\.0\.1, .*second"):
        record(prometheus.url, {"metal": re.compile("third")}, time.time(), 60, 1)
