"""An operator in a process of its own, without the chart."""

import os
import re
import sys
from pathlib import Path
from typing import Self

from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.processes import Server, reserve_port

THIS_CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGE_FOLDERS = ("cli", "controller", "loadgen", "models")


def metric_sum(page: str, name: str, **labels: str) -> float:
    lines = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", page, re.MULTILINE)
    return sum(float(value) for found, value in lines if all(f'{k}="{v}"' in found for k, v in labels.items()))


def resident_mib(pid: int | str, *, peak: bool = False) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)[0]) / 1024, 1)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Operator(Server):
    """Runs the code of `checkout`, whichever is installed. Later flags override the defaults."""

    def __init__(self, cluster: Kubectl, *flags: str, checkout: Path = THIS_CHECKOUT) -> None:
        port = reserve_port()
        self._url = f"http://127.0.0.1:{port}"
        files = cluster.folder / f"operator-{port}"
        defaults = [f"--kubeconfig={cluster.kubeconfig}", f"--store=sqlite:///{files}.db"]
        command = [sys.executable, "-m", "apportion", "run", *defaults, f"--listen=127.0.0.1:{port}", *flags]
        packages = os.pathsep.join(str(checkout / folder) for folder in PACKAGE_FOLDERS)
        super().__init__(
            ["env", "OPENBLAS_NUM_THREADS=1", f"PYTHONPATH={packages}", *command], files.with_suffix(".log")
        )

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
