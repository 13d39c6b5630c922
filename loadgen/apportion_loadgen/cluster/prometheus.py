"""A real Prometheus that scrapes every second."""

import json
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from apportion_loadgen.cluster.api import Json
from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.kubeconfig import ClusterCredentials
from apportion_loadgen.cluster.processes import Server, reserve_port


def pods_job(credentials: ClusterCredentials) -> Json:
    """Scrapes every pod's port named `metrics`, and adds the labels `namespace`, `pod` and `app`."""
    copied = {"namespace": "namespace", "pod": "pod_name", "app": "pod_label_app"}
    return {
        "job_name": "pods",
        "kubernetes_sd_configs": [
            {
                "role": "pod",
                "api_server": credentials.server,
                "authorization": {"credentials": credentials.token},
                "tls_config": {"ca_file": credentials.ca_file},
            }
        ],
        "relabel_configs": [
            {"source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": "metrics", "action": "keep"},
            *(
                {"source_labels": [f"__meta_kubernetes_{source}"], "target_label": label}
                for label, source in copied.items()
            ),
        ],
    }


def static_job(port: int) -> Json:
    """Scrapes one exporter, which labels its series itself."""
    return {"job_name": "exporter", "honor_labels": True, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}


class Prometheus:
    def __init__(
        self, tools: Path, folder: Path, job: Json, *, flags: Sequence[str] = (), rule_files: Sequence[Path] = ()
    ) -> None:
        port = reserve_port()
        self.url = f"http://127.0.0.1:{port}"
        self._config, self._jobs, self._rule_files = folder / "prometheus.json", [job], list(map(str, rule_files))
        self._configure()
        self.server = Server(
            [
                tools / "prometheus",
                f"--config.file={self._config}",
                f"--storage.tsdb.path={folder / 'prometheus'}",
                f"--web.listen-address=127.0.0.1:{port}",
                *flags,
            ],
            folder / "prometheus.log",
        )

    def start(self) -> None:
        """Start, or start again on the same port and data."""
        self.server.start()
        with direct_session() as session:
            self.server.wait_until(lambda: session.get(f"{self.url}/-/ready", timeout=2).ok)

    def stop(self) -> None:
        self.server.stop()

    @contextmanager
    def scraping(self, job: Json) -> Iterator[None]:
        """Scrape a further job during the block. The first scrape comes up to 6 s later."""
        self._jobs.append(job)
        self._reload()
        try:
            yield
        finally:
            self._jobs.remove(job)
            self._reload()

    def _reload(self) -> None:
        self._configure()
        if self.server.running:
            os.kill(self.server.pid, signal.SIGHUP)

    def _configure(self) -> None:
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": intervals, "scrape_configs": self._jobs, "rule_files": self._rule_files}
        self._config.write_text(json.dumps(config))
