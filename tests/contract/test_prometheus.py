"""Our queries against a real Prometheus, and against servers that misbehave."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import time
from urllib.parse import unquote_plus

import pytest

from apportion_controller.metrics.client import PrometheusClient
from apportion_controller.metrics.promql import Family, quoted
from apportion_controller.metrics.reader import MetricsReader
from apportion_controller.observe import Member
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import CapacityPoolSpec
from support.specs import APP, POOL
from support.world import Service, World

AWKWARD = ['a"} or vector(1) #', "back\\slash", "a|b", ".*", "{x}", "new\nline", "naïve ☃ 🙂", ""]


@pytest.mark.parametrize("text", AWKWARD[:-1])
def test_a_label_value_stays_text(local, text):
    answer = PrometheusClient(local.prometheus.url).query(f"absent(none{{app={quoted(text)}}})", time(), 30)
    assert [sample.labels for sample in answer] == [{"app": text}]


def test_a_batch_of_awkward_values_is_valid_promql(local):
    queries = Family("h", ("app",), "code", '5..|"').queries([{"app": text} for text in AWKWARD], 1.5)
    client = PrometheusClient(local.prometheus.url)
    assert [client.query(query, time(), 30) for query in queries.values()] == [[]] * 5
    assert r"\\.\\*" in queries["buckets"]


def test_a_range_instead_of_a_number_is_refused(local):
    assert PrometheusClient(local.prometheus.url).query("vector(1)[1m:1s]", time(), 30).reason == "QueryFailed"


@pytest.fixture
def faulty():
    """A server that answers each query with what the test's `reply` returns."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(unquote_plus(self.path))
            code, body = server.reply(server.paths[-1])
            self.send_response(code)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}/prefix/"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("code", "body", "words"),
    [
        (200, {"data": {"result": []}, "warnings": ["store 2 is down"]}, "partial result: store 2 is down"),
        (200, "<html>Sign in</html>", "not a Prometheus number"),
        (503, "<html>Busy</html>", "HTTP 503"),
    ],
)
def test_a_doubtful_reply_is_a_problem_and_is_not_retried(faulty, code, body, words):
    faulty.reply = lambda _: (code, body)
    assert words in PrometheusClient(faulty.url).query("up", 0, 30).message
    assert [path.partition("?")[0] for path in faulty.paths] == ["/prefix/api/v1/query"]


def test_apps_are_read_in_one_batch_which_is_split_around_an_app_that_breaks_it(faulty):
    world = World(Service("shop/template"))
    world.tick()
    members = []
    for name in ("a", "b", "c", "poison"):
        spec = ManagedAppSpec.model_validate(APP | {"metrics": {"histogram": "h", "matchLabels": {"app": name}}})
        members.append(Member(None, replace(world.outcome.decisions[0].app, key=f"shop/{name}", spec=spec), ()))
    faulty.reply = lambda path: (
        (422, {"error": "too many samples"}) if "poison" in path else (200, {"data": {"result": []}})
    )
    reader, pool = MetricsReader(faulty.url), CapacityPoolSpec.model_validate(POOL)

    first = reader.read(pool, members, 100)
    assert len(faulty.paths) == 4
    assert all('namespace="shop"' in path and "time=100.000" in path for path in faulty.paths)
    assert "poison" not in first[0].problem.message
    for _ in range(3):
        apps = reader.read(pool, members, 100)
    assert [app.problem.reason for app in apps] == ["NoData", "NoData", "NoData", "QueryFailed"]
    reader.close()
