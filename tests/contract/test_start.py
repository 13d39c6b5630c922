"""SIGTERM while the operator starts. In a pod it is sent once, so it must not be lost at any stage."""

import json
import sys

import pytest

from apportion_loadgen.cluster.processes import Server, reserve_port

# Runs the operator with one function made to hang, as it would on a slow disk, database or API server.
HANGING = """
import pkgutil, sys, threading
from apportion.main import main

def hang(*_, **__):
    print("hanging", flush=True)
    threading.Event().wait()

owner, name = sys.argv.pop(1).rsplit(".", 1)
setattr(pkgutil.resolve_name(owner), name, hang)
main()
"""


@pytest.mark.parametrize(
    ("stage", "holders"),
    [
        ("apportion.main.seconds_in", []),
        ("apportion_controller.store.log.Store.__init__", []),
        ("apportion_controller.kube.cache.Table.relist", [""]),
    ],
    ids=["before it loads its code", "opening the store", "reading the cluster"],
)
def test_the_operator_exits_when_told_to_and_leaves_the_lease_free(api, tmp_path, stage, holders):
    lease = "starting"
    flags = [f"--kubeconfig={api.kubeconfig}", f"--store=sqlite:///{tmp_path}/log.db", f"--lease={lease}"]
    flags.append(f"--listen=127.0.0.1:{reserve_port()}")
    operator = Server([sys.executable, "-c", HANGING, stage, "run", *flags], tmp_path / "operator.log")
    operator.start()
    try:
        operator.wait_until(lambda: "hanging" in operator.log.read_text())
    finally:
        code = operator.stop(grace_seconds=30)
    assert code == 0
    leases = json.loads(api.kubectl("get", "leases", f"--field-selector=metadata.name={lease}", "-o", "json"))["items"]
    assert [found["spec"].get("holderIdentity", "") for found in leases] == holders
    api.kubectl("delete", "lease", lease, "--ignore-not-found")
