"""A real RabbitMQ on loopback, with its own Prometheus plugin."""

import secrets
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from apportion_loadgen.cluster.api import Json
from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.cluster.tools import install

RABBITMQ_PACKAGES = ("erlang==27.3.4", "rabbitmq-server==4.2.5")
# The groups of /metrics/detailed that hold a queue's depth, its first message's time, and its counters.
FAMILIES = ("queue_coarse_metrics", "queue_metrics", "queue_delivery_metrics", "queue_exchange_metrics")
# RabbitMQ starts further Erlang programs now and then, and they get these flags too.
_ERLANG_FLAGS = (
    "-start_epmd false",  # Erlang's own would run as a daemon, and outlive us.
    "-kernel inet_dist_use_interface {127,0,0,1}",
    "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",  # One scheduler, which never spins while it waits.
)


class RabbitMq:
    """One node, whose files are all in `folder`. It can be stopped and started again, and keeps durable messages."""

    def __init__(self, tools: Path, folder: Path) -> None:
        self._port, self._metrics_port, self._epmd_port = reserve_port(), reserve_port(), reserve_port()
        password = secrets.token_hex(16)
        self.url = f"amqp://apportion:{password}@127.0.0.1:{self._port}"
        self.metrics_url = f"http://127.0.0.1:{self._metrics_port}/metrics"
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self._port}",
            "prometheus.tcp.ip": "127.0.0.1",
            "prometheus.tcp.port": self._metrics_port,
            "default_user": "apportion",
            "default_pass": password,
            # The metrics are renewed this often. The default of 5 s suits a scrape every 15 s, and ours is every 1 s.
            "collect_statistics_interval": 500,
        }
        (folder / "rabbitmq.conf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        (folder / "enabled_plugins").write_text("[rabbitmq_prometheus].\n")
        environment = {
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "PATH": f"{tools}:/usr/bin:/bin",
            "ERL_AFLAGS": " ".join(_ERLANG_FLAGS),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_ALLOW_INPUT": "1",  # The script then becomes the server, which so ends with our process.
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        }
        # Unless it is named from the start, it tries its port for other nodes on every interface.
        script = tools.parent / "lib" / "rabbitmq" / "sbin" / "rabbitmq-server"
        self.server = Server(
            [script, "-noinput", "-sname", "rabbit@localhost"], folder / "rabbitmq.log", environment=environment
        )
        self._epmd = Server(
            [tools / "epmd", "-address", "127.0.0.1", "-port", str(self._epmd_port)],
            folder / "epmd.log",
            environment=environment,
        )

    def start(self) -> None:
        """It takes seconds to become ready, which the caller may spend on something else."""
        self._epmd.start()
        self._epmd.wait_until(lambda: _listens(self._epmd_port))
        self.server.start()

    def stop(self) -> None:
        self.server.stop()
        self._epmd.stop()

    def scrape_job(self, families: Sequence[str] = FAMILIES) -> Json:
        """For `Prometheus`, or its `scraping`."""
        return {
            "job_name": f"rabbitmq-{self._metrics_port}",
            "metrics_path": "/metrics/detailed",
            "params": {"family": list(families)},
            "static_configs": [{"targets": [f"127.0.0.1:{self._metrics_port}"]}],
        }

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            with direct_session() as session:
                return _listens(self._port) and session.get(f"{self.metrics_url}/detailed", timeout=2).ok

        self.server.wait_until(ready)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def rabbitmq(say: Callable[[str], None] = print) -> Iterator[RabbitMq]:
    """A broker that is starting, so call its `wait_until_ready`. Leaving the block ends it and removes its files."""
    tools = install(RABBITMQ_PACKAGES, say)
    with tempfile.TemporaryDirectory(prefix="apportion-rabbitmq-") as folder:
        broker = RabbitMq(tools, Path(folder))
        try:
            broker.start()
            yield broker
        finally:
            broker.stop()
