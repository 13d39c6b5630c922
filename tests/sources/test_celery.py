"""The celery preset against a real Celery on Redis, and the real celery-exporter."""

import signal
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from apportion_loadgen.cluster.kubectl import output_of
from apportion_loadgen.cluster.processes import Server, reserve_port
from support.real.apps import PROGRAMS, listening
from support.real.queues import Redis, celery_python, read_now, reads, scraped_again
from support.real.readings import POD, around, job
from support.servers import query_server
from support.waiting import until

pytestmark = pytest.mark.slow

# The exporter asks the workers twice in each scrape, and waits a second for their replies.
SCRAPE = {"scrape_interval": "4s", "scrape_timeout": "4s"}


def metrics(name):
    return {"queue": {"preset": "celery", "name": name}}


@pytest.fixture
def celery(tmp_path):
    python, redis, port = celery_python(), Redis(tmp_path), reserve_port()
    url, release = f"redis://127.0.0.1:{redis.port}", tmp_path / "release"
    environment = ["env", f"BROKER_URL={url}", f"RELEASE_FILE={release}", f"PYTHONPATH={PROGRAMS}"]

    def send(queue, task, count, events=True):
        output_of(
            [*environment, f"SENT_EVENTS={events:d}", python, "-B", "-m", "celery_tasks", queue, task, str(count)]
        )

    @contextmanager
    def worker(queue):
        options = ["--concurrency=2", f"--queues={queue}", f"--hostname=celery@web-{POD}"]
        command = [*environment, python, "-B", "-m", "celery", "--app=celery_tasks", "worker", *options]
        server = Server(command, tmp_path / "worker.log", ending=signal.SIGKILL)
        try:
            server.start()
            yield
        finally:
            server.stop()

    options = [
        f"--broker-url={url}",
        "--host=127.0.0.1",
        f"--port={port}",
        "--queues=mail,celery",
        "--retry-interval=1",
    ]
    exporter = [python, "-c", "from src.cli import cli; cli()", *options]
    with (
        ExitStack() as broker,
        query_server("prometheus-3", tmp_path, [job(port, namespace="monitoring") | SCRAPE]) as server,
    ):
        broker.enter_context(redis.running())
        with listening(exporter, tmp_path / "exporter.log", port):
            yield SimpleNamespace(server=server, send=send, worker=worker, release=release, stop_broker=broker.close)


def test_tasks_are_counted_from_before_the_first_worker_until_the_broker_goes(celery):
    server, mail = celery.server, metrics("mail")
    reads(server, mail, backlog=0)
    celery.send("mail", "wait", 30)
    reads(server, mail, backlog=30, in_flight=None)
    with celery.worker("mail"):
        # It also reserves four tasks for each process, which are neither in the queue nor active.
        assert reads(server, mail, in_flight=2).backlog < 30
        celery.release.touch()
        for task in ("succeed", "fail"):
            celery.send("mail", task, 1)
        reads(server, mail, backlog=0, in_flight=0)

        def work():
            celery.send("mail", "succeed", 40)
            celery.send("mail", "fail", 10)
            until(lambda: server.query("sum(celery_task_failed_total) == 11"))

        _, (window,) = around(work, [server])
        reading = window.reading(mail)
    assert reading.published_per_second * window.seconds == pytest.approx(50, rel=0.03)
    assert reading.completions_per_second * window.seconds == pytest.approx(50, rel=0.03)

    celery.stop_broker()
    assert until(lambda: read_now(server, mail).problem).reason == "NoData"


def test_without_the_events_of_sending_no_queue_is_given_anothers_tasks(celery):
    with celery.worker("mail"):
        celery.send("mail", "succeed", 20, events=False)
        until(lambda: celery.server.query('celery_task_succeeded_total{queue_name="celery"} > 0'))
        scraped_again(celery.server)
    for name in ("mail", "celery"):
        reading = reads(celery.server, metrics(name), backlog=0)
        assert (reading.published_per_second, reading.completions_per_second) == (None, None)
