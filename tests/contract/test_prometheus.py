"""Our queries against a real Prometheus, and against servers that misbehave."""

import itertools
import re
import threading
from collections import Counter, deque
from time import sleep, time

import pytest

from apportion_controller.prometheus.client import PrometheusClient, Query
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.kinds.promql import Matcher, quoted
from apportion_models.kinds.requests.family import HistogramFamily
from apportion_models.specs.pool import CapacityPoolSpec
from support.faulty import faulty_server
from support.members import member
from support.specs import POOL
from support.waiting import until

AWKWARD = ['a"} or vector(1) #', "back\\slash", "a|b", ".*", "{x}", "new\nline", "naïve ☃ 🙂", ""]


@pytest.mark.parametrize("text", AWKWARD[:-1])
def test_a_label_value_stays_text(local, text):
    answer = PrometheusClient(local.prometheus.url).query(f"absent(none{{app={quoted(text)}}})", time(), 30)
    assert [sample.labels for sample in answer] == [{"app": text}]


def test_a_batch_of_awkward_values_is_valid_promql(local):
    odd = (Matcher("code", '5..|"'),)
    family = HistogramFamily(histogram="h", labels=("app",), scrape_seconds=0.3, failures=odd, excluded=odd)
    queries = family.queries([{"app": text} for text in AWKWARD], 1.5)
    client = PrometheusClient(local.prometheus.url)
    assert [client.query(query, time(), 30) for query in queries.values()] == [[]] * 7
    assert r"\\.\\*" in queries["buckets"]


def test_a_range_instead_of_a_number_is_refused(local):
    assert PrometheusClient(local.prometheus.url).query("vector(1)[1m:1s]", time(), 30).reason == "QueryFailed"


# For a histogram without failures.
QUERIES = 6
EMPTY = (200, {"data": {"result": []}})


@pytest.fixture
def faulty():
    with faulty_server() as server:
        yield server


@pytest.mark.parametrize(
    ("code", "body", "words"),
    [
        (200, {"data": {"result": []}, "warnings": ["store 2 is down"]}, "partial result: store 2 is down"),
        (200, {"data": {"result": []}, "isPartial": True}, "partial result"),
        (200, {"data": {"result": []}, "warnings": ["PromQL warning: encountered a mix of histograms"]}, "partial"),
        (200, "<html>Sign in</html>", "not a Prometheus number"),
        (503, "<html>Busy</html>", "HTTP 503"),
    ],
)
def test_a_doubtful_reply_is_a_problem_and_is_not_retried(faulty, code, body, words):
    faulty.reply = lambda _: (code, body)
    assert words in PrometheusClient(faulty.url).query("up", 0, 30).message
    assert [path.partition("?")[0] for path in faulty.paths] == ["/prefix/api/v1/query"]


def test_servers_are_told_not_to_answer_in_part_and_a_remark_on_style_is_no_doubt(faulty):
    faulty.reply = lambda _: (200, EMPTY[1] | {"warnings": ["PromQL info: metric might not be a counter"]})
    assert PrometheusClient(faulty.url).query("up", 0, 30) == []
    assert "partial_response=false&deny_partial_response=1" in faulty.paths[0]


def test_a_server_that_refuses_unknown_parameters_is_asked_without_them_from_then_on(faulty):
    refusal = {"error": {"code": 400, "message": 'Invalid JSON payload received. Unknown name "partial_response"'}}
    faulty.reply = lambda path: (400, refusal) if "partial_response" in path else EMPTY
    client = PrometheusClient(faulty.url)
    assert [client.query("up", 0, 30), client.query("up", 0, 30)] == [[], []]
    assert len(faulty.paths) == 3


def test_a_long_query_goes_as_a_form_and_a_short_one_in_the_url(local, faulty):
    long = f'absent(none{{app="{"x" * 20_000}"}})'
    assert len(PrometheusClient(local.prometheus.url).query(long, time(), 30)) == 1
    faulty.reply = lambda _: EMPTY
    for query, method in ((long, "POST"), ("up", "GET")):
        PrometheusClient(faulty.url).query(query, 0, 30)
        assert faulty.method == method


@pytest.mark.parametrize(
    ("pause", "piece", "reason"),
    [(0, " " * 10**6, "ReplyTooLarge"), (0.05, " ", "QueryTimedOut")],
    ids=["huge", "slow"],
)
def test_a_reply_that_never_ends_is_cut_off(faulty, pause, piece, reason):
    faulty.reply = lambda _: (200, (sleep(pause) or piece for _ in itertools.count()))
    assert PrometheusClient(faulty.url).query("up", 0, 1 if pause else 60).reason == reason


def reader_of(faulty, names, **source):
    """Gives a function that reads one tick, and gives each app's problem."""
    members = [member(name, {"histogram": "h", "matchLabels": {"app": name}}) for name in names]
    pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": faulty.url} | source})
    reader = MetricsReader(PrometheusConnection())

    def tick():
        faulty.paths.clear()
        return [app.problem for app in reader.read(pool, members, 100)]

    return tick


def test_apps_are_read_in_one_batch_which_is_split_around_an_app_that_breaks_it(faulty):
    faulty.reply = lambda path: (422, {"error": "too many samples"}) if "poison" in path else EMPTY
    tick = reader_of(faulty, [*(f"app{number}" for number in range(99)), "poison"])
    first = tick()
    assert Counter(problem.reason for problem in first) == {"NoData": 90, "QueryFailed": 10}
    assert not any("poison" in problem.message for problem in first[:-1])
    assert all("time=100.000" in path for path in faulty.paths)
    for _ in range(3):
        assert [problem.reason for problem in tick()] == ["NoData"] * 99 + ["QueryFailed"]
    assert len(faulty.paths) == 1 + 2 * QUERIES


@pytest.mark.parametrize("most_apps", [30, 4])
def test_a_split_that_worked_is_remembered_and_a_whole_batch_is_tried_ever_more_seldom(faulty, most_apps):
    faulty.reply = lambda path: (414, "") if len(set(re.findall(r"app\d+", path))) > most_apps else EMPTY
    tick, whole = reader_of(faulty, [f"app{number}" for number in range(31 if most_apps > 10 else 11)]), []
    for number in range(12):
        assert {problem.reason for problem in tick()} == {"NoData"} or (number, most_apps) == (0, 4)
        whole.append(any(faulty.reply(path) != EMPTY for path in faulty.paths))
    assert sum(whole[6:]) <= 1


@pytest.mark.parametrize("code", [401, 503])
def test_a_server_that_refuses_everything_is_not_sent_more_queries(faulty, code):
    faulty.reply = lambda _: (code, "")
    tick = reader_of(faulty, "abcdef")
    for _ in range(3):
        tick()
        assert len(faulty.paths) == 1 + QUERIES


def test_a_query_that_hangs_is_not_waited_for_again_until_it_answers(faulty):
    released, connection = threading.Event(), PrometheusConnection()
    faulty.reply = lambda path: ("stuck" not in path or released.wait()) and EMPTY

    def ask(timeout):
        pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": faulty.url, "timeout": timeout}})
        return {
            query.promql: answer for query, answer in connection.stream(pool, deque(map(Query, ["stuck", "sound"])), 0)
        }

    try:
        assert ask("1s")["stuck"].reason == "QueryTimedOut"
        # Were it waited for, this would last until it is released.
        timer = threading.Timer(15, released.set)
        timer.start()
        answers = ask("20s")
        timer.cancel()
        assert (answers["stuck"].reason, answers["sound"]) == ("QueryTimedOut", [])
    finally:
        released.set()
    until(lambda: ask("20s")["stuck"] == [])
