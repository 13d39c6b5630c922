"""The stand-in for vLLM: its engine in virtual time, and the server in real time."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.generator import poisson_times
from apportion_loadgen.model_server.engine import BatchingEngine, Completion, EngineSettings
from apportion_loadgen.model_server.metrics import VllmPage
from apportion_loadgen.model_server.server import token_counts
from apportion_loadgen.prompts import Prompts
from apportion_loadgen.traces.trace import Trace
from support.command import apportion
from support.waiting import until

ROUND_FIGURES = {"step_seconds": 1, "per_request_seconds": 0.1, "per_prompt_token_seconds": 0.01}


def engine_with(*lengths, **settings):
    """The first request starts a step at 0, and the others arrive during it."""
    engine = BatchingEngine(EngineSettings(**ROUND_FIGURES | settings))
    for prompt_tokens, reply_tokens in lengths:
        engine.submit(Completion(0, prompt_tokens, reply_tokens))
    return engine


def step(engine, count=1):
    for _ in range(count):
        engine.advance(engine.step_ends_at)
    return engine.metrics


def total(families, name, **labels):
    samples = (sample for family in families for sample in family.samples if sample.name == f"vllm:{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.mark.parametrize(("prompt_tokens", "busy_share"), [(300, 0.2), (300, 0.6), (900, 0.4)])
def test_the_time_between_tokens_is_a_step_over_the_share_that_is_not_busy(prompt_tokens, busy_share):
    settings, prompts, random = EngineSettings(), Prompts(prompt_tokens, 200), np.random.default_rng(1)
    rate = busy_share / (settings.per_prompt_token_seconds * prompt_tokens + settings.per_request_seconds * 200)
    engine = BatchingEngine(settings)
    for time in poisson_times(Trace(1500 / rate, np.array([rate])), 1):
        engine.submit(Completion(time, *prompts.lengths(random)))
    gaps = engine.metrics.between_tokens
    mean_seconds = gaps.total_seconds / gaps.cumulative()[-1][1]
    assert mean_seconds == pytest.approx(settings.step_seconds / (1 - busy_share), rel=0.06)


def test_a_long_prompt_is_read_in_chunks_slows_its_batch_and_counts_at_its_first_token():
    engine = engine_with((10, 5), (150, 2), max_step_tokens=100)
    assert step(engine, 2).prompt_tokens == 10
    metrics = step(engine)
    assert (metrics.prompt_tokens, metrics.generated_tokens, metrics.finished) == (160, 4, 0)
    assert metrics.first_token.total_seconds == pytest.approx(1.2 + (1.2 + 2.2 + 1.7))
    assert metrics.between_tokens.total_seconds == pytest.approx(2.2 + 1.7)


@pytest.mark.parametrize("limit", [{"max_batch": 3}, {"kv_tokens": 399}, {"max_step_tokens": 100}], ids=str)
def test_requests_wait_at_each_limit_and_are_served_later(limit):
    engine = engine_with(*[(50, 50)] * 5, **limit)
    metrics = step(engine, 2)
    assert (metrics.running, metrics.waiting) == (3, 2)
    engine.advance(1000)
    assert (metrics.finished, metrics.running, metrics.waiting, metrics.kv_cache_share) == (5, 0, 0, 0)


def test_cached_tokens_count_as_prompt_tokens_and_take_no_time():
    metrics = step(engine_with((100, 1), cached_share=0.75))
    assert (metrics.prompt_tokens, metrics.cached_tokens) == (100, 75)
    assert metrics.first_token.total_seconds == pytest.approx(1.1 + 0.25)


def test_a_request_whose_client_has_gone_is_counted_neither_as_finished_nor_as_aborted():
    engine, request = engine_with(), Completion(0, 10, 50)
    engine.submit(request)
    step(engine, 2)
    request.abandoned = True
    page = list(VllmPage([step(engine)], "m").collect())
    names = ("prompt_tokens_total", "request_success_total", "e2e_request_latency_seconds_count")
    assert [total(page, name) for name in (*names, "num_requests_running")] == [10, 0, 0, 0]


def test_older_names_replace_the_present_ones():
    metrics = step(engine_with((10, 5)), 3)
    present, older = (list(VllmPage([metrics], "m", old).collect()) for old in (False, True))
    for name, counts in (("inter_token_latency", [2, 0]), ("time_per_output_token", [0, 2])):
        assert [total(page, f"{name}_seconds_bucket", le="2.5") for page in (present, older)] == counts
    assert total(older, "gpu_cache_usage_perc") == total(present, "kv_cache_usage_perc") > 0


@pytest.mark.parametrize(
    "body",
    [[], {}, {"prompt": " "}, {"prompt": ["a"]}, {"prompt": "a", "stream": True}]
    + [{"prompt": "a", "max_tokens": tokens} for tokens in (0, "1", 100)],
    ids=str,
)
def test_a_request_that_could_not_be_served_is_refused(body):
    with pytest.raises(ValueError, match=r"must be|stream|KV cache"):
        token_counts(body, kv_tokens=100)


@pytest.mark.slow
def test_the_server_takes_load_drops_what_is_given_up_and_finishes_its_requests_before_it_ends(tmp_path):
    port = reserve_port()
    url, options = f"http://127.0.0.1:{port}", [f"--port={port}", "--engines=2", "--step-time=5ms"]
    server = Server([sys.executable, "-m", "apportion_loadgen.model_server", *options], tmp_path / "server.log")

    def shown(name, **labels):
        return total(text_string_to_metric_families(requests.get(f"{url}/metrics").text), name, **labels)

    def complete(tokens, **options):
        return requests.post(f"{url}/v1/completions", json={"prompt": "a b", "max_tokens": tokens}, **options)

    server.start()
    try:
        server.wait_until(lambda: requests.get(f"{url}/health").ok)
        load = [f"--url={url}", "--rate=60", "--duration=1s", "--prompt-tokens=100", "--reply-tokens=20"]
        summary = json.loads(apportion(*load, module="apportion_loadgen").stdout)
        assert (summary["failed"], summary["requests"]) == (0, shown("request_success_total"))
        assert shown("prompt_tokens_total") / summary["requests"] == pytest.approx(100, rel=0.25)
        assert all(shown("generation_tokens_total", engine=engine) for engine in "01")
        assert complete(0).status_code == 400

        with pytest.raises(requests.Timeout):
            complete(400_000, timeout=1)
        until(lambda: not shown("num_requests_running"))

        with ThreadPoolExecutor(1) as thread:
            reply = thread.submit(complete, 600)
            until(lambda: shown("num_requests_running"))
            server.stop(grace_seconds=60)
            assert reply.result().json()["usage"]["completion_tokens"] == 600
    finally:
        server.stop()
    assert "Traceback" not in (tmp_path / "server.log").read_text()
