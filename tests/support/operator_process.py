"""An operator in a process of its own, without the chart."""

import re
import sys
from pathlib import Path
from typing import Self

from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.processes import Server, reserve_port


def metric_sum(page: str, name: str, **labels: str) -> float:
    lines = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", page, re.MULTILINE)
    return sum(float(value) for found, value in lines if all(f'{k}="{v}"' in found for k, v in labels.items()))


def resident_mib(pid: int | str, *, peak: bool = False) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)[0]) / 1024, 1)


class Operator(Server):
    """Later flags override the defaults."""

    def __init__(self, cluster: Kubectl, *flags: str) -> None:
        port = reserve_port()
        self._url = f"http://127.0.0.1:{port}"
        files = cluster.folder / f"operator-{port}"
        defaults = [f"--kubeconfig={cluster.kubeconfig}", f"--store=sqlite:///{files}.db"]
        command = [sys.executable, "-m", "apportion", "run", *defaults, f"--listen=127.0.0.1:{port}", *flags]
        super().__init__(["env", "OPENBLAS_NUM_THREADS=1", *command], files.with_suffix(".log"))

    def __enter__(self) -> Self:
        self.start()
        self.wait_until_ready()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(grace_seconds=15)

    def wait_until_ready(self) -> None:
        self.wait_until(lambda: self.page("/readyz") == "ok\n")

    def page(self, path: str = "/metrics") -> str:
        with direct_session() as session:
            return session.get(self._url + path, timeout=30).text

    def metric(self, name: str, **labels: str) -> float:
        return metric_sum(self.page(), name, **labels)
