import asyncio
import json
import socket
import sys
import time

import numpy as np
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

from apportion.commands.demo.plan import plan_web_apps
from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.generator import LoadResults, closed_loop, open_loop, poisson_times
from apportion_loadgen.traces.bursty import bursty_trace
from apportion_loadgen.traces.trace import Trace
from support.command import apportion


@pytest.fixture
def start_app(tmp_path):
    servers = []

    def start(*options):
        port = reserve_port()
        command = [sys.executable, "-m", "apportion_loadgen.sample_app", f"--port={port}", *options]
        servers.append(Server(command, tmp_path / "app.log"))
        servers[-1].start()
        servers[-1].wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/healthz").ok)
        return f"http://127.0.0.1:{port}/"

    yield start
    for server in servers:
        server.stop()


def counted(url):
    families = text_string_to_metric_families(requests.get(f"{url}metrics").text)
    return {s.labels["code"]: s.value for family in families for s in family.samples if s.name.endswith("_count")}


def test_a_reserved_port_stays_taken_while_its_server_starts_and_restarts():
    address = ("127.0.0.1", reserve_port())
    for _ in range(2):
        with socket.socket() as stranger, pytest.raises(OSError, match="already in use"):
            stranger.bind(address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        with socket.create_server(address):
            socket.create_connection(address).close()


def test_arrivals_are_poisson_follow_the_trace_and_repeat_with_the_seed():
    rates = Trace(100, np.array([50, 0, 200.0]))
    times = np.array(list(poisson_times(rates, 1)))
    assert np.histogram(times, [0, 100, 200, 300])[0] == pytest.approx([5000, 0, 20_000], rel=0.04)
    assert stats.kstest(np.diff(times[times > 200]), stats.expon(scale=1 / 200).cdf).pvalue > 0.01
    assert times.tolist() == list(poisson_times(rates, 1)) != list(poisson_times(rates, 2))


def test_the_bursty_model_is_seeded_and_bursts():
    first, again, other = (bursty_trace(3600, 5, seed, bursts=6).values for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert first.max() > 2 * np.median(first) > 0


def test_an_open_loop_keeps_sending_to_a_full_server_and_the_histogram_agrees(start_app):
    url = start_app("--workers=1", "--service-time=100ms", "--timeout=200ms")
    rates, results = Trace(1, np.array([100.0])), LoadResults()
    asyncio.run(open_loop(rates, lambda: [url], results, seed=1))
    assert sorted(outcome.due_seconds for outcome in results.outcomes) == list(poisson_times(rates, 1))
    summary = results.summary()
    assert summary["failed"] > 0
    assert counted(url) == {"200": summary["requests"] - summary["failed"], "500": 0, "503": summary["failed"]}


def test_a_stalled_generator_shows_in_its_latency(start_app):
    url, stalls, results = start_app("--service-time=1ms"), [0.5], LoadResults()

    def stalling_targets():
        time.sleep(stalls.pop() if stalls else 0)
        return [url]

    asyncio.run(open_loop(Trace(0.25, np.array([100.0])), stalling_targets, results, seed=1))
    assert min(outcome.latency_seconds for outcome in results.outcomes) >= 0.25


def test_a_closed_loop_never_has_more_requests_open_than_customers(start_app):
    url, results = start_app("--workers=1", "--service-time=50ms"), LoadResults()
    asyncio.run(closed_loop(Trace(1, np.array([4.0, 0.0])), 0.001, lambda: [url], results, seed=1))
    spans = [(outcome.due_seconds, outcome.due_seconds + outcome.latency_seconds) for outcome in results.outcomes]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 4
    assert max(start for start, _ in spans) < 1


def test_requests_with_nowhere_to_go_fail():
    results = LoadResults()
    asyncio.run(open_loop(Trace(0.1, np.array([200.0])), list, results, seed=1))
    assert results.summary()["failed"] == len(results.outcomes) > 0


@pytest.mark.parametrize("load", [["--rate=40", "--bursty"], ["--customers=5", "--think=50ms", "--trace={}"]])
def test_the_command_line_reports_what_the_server_saw(start_app, tmp_path, load):
    url = start_app("--service-time=5ms", "--error-share=0.3")
    (tmp_path / "t.csv").write_text("0,1\n60,2\n")
    options = [option.format(tmp_path / "t.csv") for option in load]
    summary = json.loads(apportion(f"--url={url}", "--duration=1s", *options, module="apportion_loadgen").stdout)
    assert (summary["requests"], summary["failed"]) == (sum(counted(url).values()), counted(url)["500"])
    assert summary["failed"] > 0


@pytest.mark.parametrize(("points", "level"), [(2, 1e-4), (50, 3), (30_000, 1e6)])
def test_the_demo_fits_any_trace_to_its_duration_and_to_the_machine(tmp_path, points, level):
    values = np.full(points, level)
    values[points // 2 : points // 2 + 30] *= 10
    (tmp_path / "t.csv").write_text("".join(f"{60 * step},{value}\n" for step, value in enumerate(values)))
    for cores, peak in ((1, 55), (64, 110)):
        load = plan_web_apps(180, [tmp_path / "t.csv"], [], cores)[0].load
        assert (load.seconds, load.values.max(), load.values.min()) == pytest.approx((180, peak, peak / 10))
