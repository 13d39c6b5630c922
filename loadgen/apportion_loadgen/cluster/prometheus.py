"""A real Prometheus that scrapes every second."""

import json
from collections.abc import Sequence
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
        config = folder / "prometheus.json"
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        rules = [str(path) for path in rule_files]
        config.write_text(json.dumps({"global": intervals, "scrape_configs": [job], "rule_files": rules}))
        self.server = Server(
            [
                tools / "prometheus",
                f"--config.file={config}",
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
