"""Each queue preset on a real Prometheus, which holds series that are named and labelled as its exporter does it."""

import re
from dataclasses import replace
from types import SimpleNamespace
from typing import get_args
from urllib.parse import urlencode

import pytest

from apportion_controller.prometheus.client import MAX_URL_BYTES, PrometheusClient
from apportion_models.kinds.queue.presets import PRESETS
from apportion_models.kinds.queue.source import source_of
from apportion_models.specs.queue import QueuePresetName
from support.queue_cases import CASES, CONFINED, END, READINGS, WINDOW_SECONDS, assert_reads, fill, member_of
from support.queue_sources import BACKLOG, PUBLISHED, STEP_SECONDS
from support.real.readings import Window, app_on, pool_on
from support.servers import query_server

PROMETHEUS = pool_on("http://127.0.0.1:9090", WINDOW_SECONDS).prometheus


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with query_server("prometheus-2.34", tmp_path_factory.mktemp("queues")) as server:
        fill(server.url)
        yield server.url


def test_every_preset_is_tested():
    assert {queue["preset"] for queue, *_ in READINGS.values()} == set(PRESETS) == set(get_args(QueuePresetName))


@pytest.mark.parametrize("title", CASES)
def test_a_queue_is_read_or_its_app_is_held(url, title):
    assert_reads(url, title)


@pytest.mark.parametrize("preset", READINGS)
def test_the_past_is_read_by_range_queries(url, preset):
    source, steps = source_of(member_of(f"{preset}: it is read without its neighbour").app, PROMETHEUS), 10
    client, start = PrometheusClient(url), END - (steps - 1) * STEP_SECONDS
    past = {role: client.query_range(query, start, STEP_SECONDS, steps, 60) for role, query in source.queries.items()}
    readings = [source.read({role: past[role][step] for role in past}, (), END) for step in range(steps)]
    assert [reading.backlog for reading in readings] == pytest.approx(BACKLOG[-steps:])
    published = None if preset == "redis list" else pytest.approx(PUBLISHED)
    assert [reading.published_per_second for reading in readings] == [published] * steps


@pytest.mark.parametrize("preset", READINGS)
def test_an_app_needs_at_most_two_get_requests(preset):
    queue = READINGS[preset][0] | {"name": "order-confirmations"}
    source = source_of(app_on({"queue": queue, "namespaceLabel": "namespace"}).app, PROMETHEUS)
    assert len(source.queries) <= 2
    assert max(len(urlencode({"query": query, "time": END})) for query in source.queries.values()) < MAX_URL_BYTES


@pytest.mark.parametrize("preset", READINGS)
def test_every_selector_of_a_confined_tenant_names_its_namespace(preset):
    app = app_on({"queue": READINGS[preset][0] | {"name": "orders"}}).app
    queries = source_of(replace(app, tenant=CONFINED), PROMETHEUS).queries
    selectors = re.findall(r'(\{\w+=.*?")\}', " ".join(queries.values()))
    assert selectors
    assert all(selector.endswith('namespace="shop"') for selector in selectors)


@pytest.mark.parametrize(
    "metrics",
    [
        {"matchLabels": {"namespace": "brokers"}},
        {"matchLabels": {"exported_namespace": "shop-eu"}},
        {"namespaceLabel": "vhost"},
        {"namespaceLabel": "vhost", "matchLabels": {"namespace": "brokers"}},
    ],
)
def test_a_confined_tenant_is_refused_other_namespaces(url, metrics):
    found = app_on({"queue": {"preset": "rabbitmq", "name": "orders"}} | metrics)
    (app,) = Window(url, END, WINDOW_SECONDS).read(replace(found, app=replace(found.app, tenant=CONFINED)))
    assert app.problem.reason == "RawQueriesForbidden"


@pytest.mark.parametrize(("ready_since", "doubted"), [(100.0, True), (None, False)])
def test_no_series_for_the_messages_in_flight_are_doubted_only_while_workers_run(url, ready_since, doubted):
    found = app_on({"queue": {"backlog": "vector(0)", "inFlight": "no_such_metric"}})
    (app,) = Window(url, END, WINDOW_SECONDS).read(replace(found, pods=[SimpleNamespace(ready_since=ready_since)]))
    assert (app.reading.in_flight, bool(app.reading.doubt)) == (None, doubted)
