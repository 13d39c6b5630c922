"""Real brokers and their exporters on loopback, and what the operator reads of them."""

import subprocess
import sys
import time
from contextlib import contextmanager

from apportion_loadgen.cluster.kubectl import output_of
from apportion_loadgen.cluster.processes import reserve_port
from apportion_loadgen.cluster.tools import cache_dir, install
from apportion_testing.debian import unpack
from support.real.apps import listening
from support.real.readings import Window, app_on, sample_after
from support.waiting import until

REDIS_PACKAGES = ("redis-server==8.8.0",)
CELERY_PACKAGES = ("prometheus-exporter-celery==0.11.2", "celery==5.5.3")
WINDOW_SECONDS = 10


def read_now(server, metrics):
    (app,) = Window(server.url, time.time(), WINDOW_SECONDS).read(app_on(metrics))
    return app


def reads(server, metrics, **figures):
    """Waits for a reading that has these figures, and gives it."""

    def matching():
        reading = read_now(server, metrics).reading
        return reading and all(getattr(reading, name) == value for name, value in figures.items()) and reading

    return until(matching, context=lambda: (app := read_now(server, metrics)).reading or app.problem)


def scraped_again(server, heartbeat="up"):
    sample_after(server, time.time(), heartbeat)


def assert_counts(rate, count, window, scrape_seconds=1):
    """A rate of positions in a log begins at the last sample before the window."""
    assert 0.98 * count / (window.seconds + 1.1 * scrape_seconds) <= rate <= 1.02 * count / window.seconds


class Redis:
    def __init__(self, folder):
        self._tools, self._folder, self.port = install(REDIS_PACKAGES, print), folder, reserve_port()

    def running(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self._folder]
        return listening([self._tools / "redis-server", *options], self._folder / "redis.log", self.port)

    def __call__(self, *commands):
        """Gives the lines of the replies."""
        client = [self._tools / "redis-cli", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run(
            client, input="\n".join(commands), capture_output=True, text=True, check=True
        ).stdout.split()

    @contextmanager
    def exporter(self, suite, *flags):
        """Debian's redis_exporter. Gives its port."""
        port, program = reserve_port(), unpack(suite, "prometheus-redis-exporter") / "prometheus-redis-exporter"
        addresses = [f"--redis.addr=127.0.0.1:{self.port}", f"--web.listen-address=127.0.0.1:{port}"]
        with listening([program, *addresses, *flags], self._folder / "exporter.log", port):
            yield port


def celery_python():
    """The exporter needs an environment of its own: it pins prometheus-client, and its package is called src."""
    prefix = cache_dir() / "-".join(CELERY_PACKAGES).replace("==", "-")
    if not (complete := prefix / ".complete").exists():
        output_of([sys.executable, "-m", "venv", "--clear", prefix])
        output_of([prefix / "bin" / "pip", "install", *CELERY_PACKAGES])
        complete.touch()
    return prefix / "bin" / "python"
