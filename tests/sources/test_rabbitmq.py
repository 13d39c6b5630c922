"""The rabbitmq preset against a real RabbitMQ, which is scraped in each of the ways that the preset takes."""

import time
from contextlib import contextmanager

import pika
import pytest

from apportion_loadgen.cluster.rabbitmq import rabbitmq
from support.real.queues import WINDOW_SECONDS, read_now, reads, scraped_again
from support.real.readings import Window, app_on, around
from support.servers import query_server
from support.waiting import until

pytestmark = pytest.mark.slow

# All that RabbitMQ 3 has.
CHANNEL_FAMILIES = ("queue_coarse_metrics", "queue_metrics", "channel_queue_metrics", "channel_queue_exchange_metrics")
HEARTBEAT = 'up{job="detailed"}'


def metrics(name, job=None):
    """Without a job, it reads what all of them scrape."""
    return {
        "queue": {"preset": "rabbitmq", "name": name},
        "matchLabels": {"vhost": "/"} | ({"job": job} if job else {}),
    }


@pytest.fixture(scope="module")
def broker():
    with rabbitmq() as started:
        started.wait_until_ready()
        yield started


@pytest.fixture(scope="module")
def server(broker, tmp_path_factory):
    jobs = {
        "detailed": broker.scrape_job(),
        "channels": broker.scrape_job(CHANNEL_FAMILIES),
        "per-object": broker.scrape_job() | {"metrics_path": "/metrics/per-object", "params": {}},
        "summed": broker.scrape_job() | {"metrics_path": "/metrics", "params": {}},
    }
    named = [job | {"job_name": name} for name, job in jobs.items()]
    with query_server("prometheus-3", tmp_path_factory.mktemp("rabbitmq"), named) as started:
        yield started


@contextmanager
def channel_to(broker, name, kind="classic"):
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind})
        yield channel


def publish(channel, name, count, timestamp=None):
    for _ in range(count):
        channel.basic_publish("", name, b"", pika.BasicProperties(delivery_mode=2, timestamp=timestamp))


def take(channel, name, count, *, finish=True):
    for _ in range(count):
        method, *_ = channel.basic_get(name)
        if finish:
            channel.basic_ack(method.delivery_tag)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_counts_and_rates_agree_with_what_was_sent_however_the_broker_is_scraped(broker, server, kind):
    with channel_to(broker, kind, kind) as channel:
        reads(server, metrics(kind), backlog=0, in_flight=0, doubt=None)
        publish(channel, kind, 1)
        take(channel, kind, 1)

        def work():
            scraped_again(server, HEARTBEAT)  # So that every job has a sample from before.
            publish(channel, kind, 100)
            take(channel, kind, 60)
            take(channel, kind, 5, finish=False)
            reads(server, metrics(kind, "detailed"), backlog=35, in_flight=5)
            scraped_again(server, HEARTBEAT)

        _, (window,) = around(work, [server], HEARTBEAT)
    for job in (None, "detailed", "channels", "per-object"):
        reading = window.reading(metrics(kind, job))
        assert (reading.backlog, reading.in_flight, reading.wait_seconds) == (35, 5, None)
        # The other jobs scrape at other moments, so their samples cover up to a second less of the window.
        for rate, count in ((reading.published_per_second, 100), (reading.completions_per_second, 60)):
            assert 0.98 * count / window.seconds <= rate <= 1.02 * count / (window.seconds - 1.1), job
    assert window.read(app_on(metrics(kind, "summed")))[0].problem.reason == "NoData"


def test_workers_that_leave_and_publishers_that_no_scrape_sees_are_counted(broker, server):
    name = "passing"

    def work():
        with channel_to(broker, name) as publisher:
            publish(publisher, name, 100)
        for _ in range(2):
            with channel_to(broker, name) as worker:
                take(worker, name, 1, finish=False)
                scraped_again(server, HEARTBEAT)
                take(worker, name, 30)
                scraped_again(server, HEARTBEAT)
                scraped_again(server, HEARTBEAT)
        reads(server, metrics(name), backlog=40, in_flight=0)

    with channel_to(broker, name):
        reads(server, metrics(name), backlog=0)
    _, (window,) = around(work, [server], HEARTBEAT)
    for job in ("detailed", "channels"):
        reading = window.reading(metrics(name, job))
        # Prometheus stretches a series that ends by half a scrape.
        assert reading.completions_per_second * window.seconds == pytest.approx(60, rel=0.2)
        assert reading.published_per_second * window.seconds == pytest.approx(100, rel=0.2)


def test_the_age_of_the_oldest_message_is_read_from_timestamps_in_seconds(broker, server):
    sent = int(time.time()) - 100
    for name, timestamp in (("seconds", sent), ("milliseconds", 1000 * sent)):
        with channel_to(broker, name) as channel:
            publish(channel, name, 2, timestamp)
    assert 100 <= reads(server, metrics("seconds"), backlog=2).wait_seconds <= time.time() - sent
    assert reads(server, metrics("milliseconds"), backlog=2).wait_seconds is None
    with channel_to(broker, "seconds") as channel:
        take(channel, "seconds", 2, finish=False)
        reads(server, metrics("seconds"), backlog=0, in_flight=2, wait_seconds=0)


def test_a_broker_that_restarts_is_never_read_as_empty(broker, server):
    kinds = {"kept-classic": "classic", "kept-quorum": "quorum"}
    for name, kind in kinds.items():
        with channel_to(broker, name, kind) as channel:
            publish(channel, name, 7)
        reads(server, metrics(name), backlog=7)
    stopped = int(time.time()) + 1
    broker.server.stop(grace_seconds=60)
    broker.stop()
    assert until(lambda: read_now(server, metrics("kept-classic")).problem).reason == "NoData"
    broker.start()
    broker.wait_until_ready()
    for name in kinds:
        reads(server, metrics(name), backlog=7)
        for moment in range(stopped, int(time.time())):
            (app,) = Window(server.url, moment, WINDOW_SECONDS).read(app_on(metrics(name)))
            assert app.problem or app.reading.backlog == 7 or app.reading.doubt, (name, moment - stopped)
