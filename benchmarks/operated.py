"""What the benchmarks on the local cluster share: the CRDs, and an operator in a process of its own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from apportion_loadgen.cluster.local import LocalCluster
from apportion_loadgen.cluster.processes import Server, free_ports
from apportion_loadgen.workloads import Json
from apportion_models.specs import API_VERSION
from apportion_models.specs.crds import KINDS, definition


def custom(kind: str, name: str, spec: Json, namespace: str | None = None) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def install_crds(cluster: LocalCluster) -> None:
    cluster.apply(map(definition, KINDS))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")


@contextmanager
def operator(cluster: LocalCluster) -> Iterator[Server]:
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--store=sqlite:///{cluster.folder / 'apportion.db'}"]
    command = [sys.executable, "-m", "apportion", "run", *flags, f"--listen=127.0.0.1:{free_ports(1)[0]}"]
    server = Server(command, cluster.folder / "operator.log")
    server.start()
    try:
        yield server
    finally:
        server.stop(grace_seconds=10)
