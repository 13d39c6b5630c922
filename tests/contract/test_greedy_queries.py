"""Replies that are huge, and queries that are slow or many, cost only the team that wrote them."""

import gzip
import json
import threading
import tracemalloc

import pytest

from apportion_controller.prometheus import budget, client
from apportion_controller.prometheus.budget import ReplyBudget
from apportion_controller.prometheus.client import PrometheusClient
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.specs.pool import CapacityPoolSpec
from support.faulty import faulty_server
from support.members import member
from support.specs import POOL

PROMETHEUS_CONCURRENCY = 20


def vector(count):
    return {"data": {"result": [{"metric": {"job": "j", "pod": f"p{n}"}, "value": [0, "1"]} for n in range(count)]}}


@pytest.fixture
def server():
    with faulty_server() as running:
        yield running


def raw_apps(namespace, count):
    roles = ("requestsPerSecond", "meanLatency", "percentileLatency")
    return [
        member(f"app{n}", {"queries": {role: f"sum({namespace}_{role}_{n})" for role in roles}}, namespace)
        for n in range(count)
    ]


def read(server, members, timeout="60s", reader=None):
    pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": server.url, "timeout": timeout}})
    return (reader or MetricsReader(PrometheusConnection())).read(pool, members, 100)


@pytest.mark.parametrize(("code", "reason"), [(200, "ReplyTooLarge"), (500, "QueryFailed")])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_huge_reply_to_a_raw_query_is_never_held(server, code, reason, zipped):
    body = json.dumps(vector(40_000)).encode()
    huge = (code, [gzip.compress(body)], {"Content-Encoding": "gzip"}) if zipped else (code, [body])
    server.reply = lambda path: huge if "greedy" in path else (200, vector(1))
    tracemalloc.start()
    try:
        *greedy, modest = read(server, raw_apps("greedy", 2) + raw_apps("modest", 1))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [app.problem.reason for app in greedy] == [reason] * 2
    assert modest.reading
    assert peak_bytes < 2 * len(body)


def test_a_raw_query_that_lacks_its_sum_is_told_in_what_its_series_differ(server):
    server.reply = lambda _: (200, vector(200))
    assert "which differ in pod. Aggregate" in read(server, raw_apps("shop", 1))[0].problem.message


def test_answers_that_are_held_share_one_budget_in_which_small_ones_still_fit(server, monkeypatch):
    monkeypatch.setattr(client, "_BUDGET", ReplyBudget(400_000))
    monkeypatch.setattr(budget, "PATIENCE_SECONDS", 0)
    server.reply = lambda path: (200, vector(1000 if "large" in path else 1))
    held = [PrometheusClient(server.url).query("large", 0, 30) for _ in range(6)]
    assert (len(held[0]), held[-1].reason) == (1000, "ReplyTooLarge")
    assert len(PrometheusClient(server.url).query("small", 0, 30)) == 1
    held.clear()
    assert all(len(PrometheusClient(server.url).query("large", 0, 30)) == 1000 for _ in range(10))


def test_a_native_histogram_cannot_swell_into_more_samples_than_its_limit_allows(server):
    buckets = [[0, n, n + 1, 1] for n in range(2000)]
    server.reply = lambda _: (
        200,
        {"data": {"result": [{"metric": {}, "histogram": [0, {"count": 1, "buckets": buckets}]}]}},
    )
    assert read(server, raw_apps("shop", 1))[0].problem.reason == "ReplyTooLarge"


def test_a_teams_many_hanging_queries_leave_room_in_prometheus_for_a_neighbours(server):
    released, slots = threading.Event(), threading.Semaphore(PROMETHEUS_CONCURRENCY)

    def reply(path):
        with slots:
            if "greedy" in path:
                released.wait()
            return 200, vector(1)

    server.reply, reader = reply, MetricsReader(PrometheusConnection())
    try:
        apps = read(server, raw_apps("greedy", 100) + raw_apps("modest", 3), "2s", reader)
    finally:
        released.set()
    assert {app.problem.reason for app in apps[:100]} == {"QueryTimedOut"}
    assert all(app.reading for app in apps[100:])


def test_a_team_that_has_the_server_to_itself_is_not_held_to_a_few_queries_at_once(server):
    together = threading.Barrier(24, timeout=30)

    def reply(path):
        if int(path.partition(")")[0].rpartition("_")[2]) >= 12:
            together.wait()
        return 200, vector(1)

    server.reply = reply
    assert all(app.reading for app in read(server, raw_apps("shop", 20)))
