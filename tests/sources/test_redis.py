"""The redis preset against a real Redis, and three versions of the real redis_exporter."""

from contextlib import ExitStack, contextmanager

import pytest

from support.real.queues import Redis, assert_counts, read_now, reads, scraped_again
from support.real.readings import around, job
from support.servers import query_server
from support.waiting import until

pytestmark = pytest.mark.slow

LIST = {"queue": {"preset": "redis", "name": "jobs"}}
STREAM = {"queue": {"preset": "redis", "name": "events", "group": "billing"}}


@contextmanager
def scraped_redis(folder, suite, *flags):
    """Gives Redis, Prometheus, and a function that stops Redis alone."""
    redis = Redis(folder)
    with (
        ExitStack() as broker,
        redis.exporter(suite, *flags) as port,
        query_server("prometheus-3", folder, [job(port, namespace="brokers")]) as server,
    ):
        broker.enter_context(redis.running())
        yield redis, server, broker.close


@pytest.mark.parametrize("suite", ["bookworm", "trixie", "forky"])
def test_an_emptied_list_reads_as_empty_and_a_stopped_server_does_not(tmp_path, suite):
    with scraped_redis(tmp_path, suite, "--check-single-keys=jobs") as (redis, server, stop_broker):
        redis("RPUSH jobs a b c")
        reads(server, LIST, backlog=3, in_flight=None, published_per_second=None)
        redis("LPOP jobs 3")
        reads(server, LIST, backlog=0, doubt=None)
        assert read_now(server, {"queue": LIST["queue"] | {"name": "job"}}).problem.reason == "NoData"
        stop_broker()
        assert (
            "cannot reach its broker" in until(lambda: read_now(server, LIST | {"whenEmpty": "Idle"}).problem).message
        )


@pytest.mark.parametrize("suite", ["trixie", "forky"])
def test_a_streams_group_is_read_and_an_unknown_lag_is_doubted(tmp_path, suite):
    def add(first, last):
        redis(*(f"XADD events {number}-0 body x" for number in range(first, last + 1)))

    def work(first, taken, finished):
        acknowledged = " ".join(f"{number}-0" for number in range(first, first + finished))
        redis(f"XREADGROUP GROUP billing a COUNT {taken} STREAMS events >", f"XACK events billing {acknowledged}")

    with scraped_redis(tmp_path, suite, "--check-single-streams=events") as (redis, server, stop_broker):
        redis("XGROUP CREATE events billing 0 MKSTREAM", "XGROUP CREATE events audit 0")
        reads(server, STREAM, backlog=0, in_flight=0, doubt=None)
        add(1, 10)
        work(1, taken=4, finished=4)
        _, (window,) = around(lambda: (add(11, 100), work(5, taken=35, finished=30)), [server])
        reading = window.reading(STREAM)
        assert (reading.backlog, reading.in_flight, reading.doubt) == (61, 5, None)
        assert_counts(reading.completions_per_second, 30, window)
        assert_counts(reading.published_per_second, 90, window)

        redis("XDEL events 70-0")
        scraped_again(server)
        assert "does not know" in reads(server, STREAM, backlog=1).doubt.message
        stop_broker()
        assert until(lambda: read_now(server, STREAM).problem).reason == "NoData"
