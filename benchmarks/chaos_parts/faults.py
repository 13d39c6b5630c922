"""Each fault strikes, lasts, and is mended. It may say when that was, and until when the operator had no data."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from apportion_loadgen.workloads import Json
from chaos_parts.stage import NAMESPACE, SYSTEM, Stage
from chaos_parts.tenant import TENANT
from support.waiting import until

# Longer than the Lease, and than two windows.
LASTING_SECONDS = 16


def kill_the_leader(stage: Stage) -> Json:
    leader = stage.leader()
    leader.stop()
    struck = time.time()
    successor = stage.leader()
    until(lambda: successor.metric("apportion_pool_capacity"))
    takeover = time.time() - struck
    leader.start()
    leader.wait_until_ready()
    return {"mended": struck, "takeoverSeconds": round(takeover, 1), "blindUntil": struck + takeover}


def freeze_the_leader(stage: Stage) -> Json:
    """It wakes believing that it leads."""
    leader = stage.leader()
    (successor,) = set(stage.operators) - {leader}
    with _frozen(leader.pid):
        struck = time.time()
        until(lambda: successor.metric("apportion_pool_capacity"))
        takeover = time.time() - struck
    return {"mended": struck, "takeoverSeconds": round(takeover, 1), "blindUntil": struck + takeover}


def restart_the_api_server(stage: Stage) -> Json:
    api = stage.cluster.api
    server = api.servers["kube-apiserver"]
    server.stop()
    time.sleep(LASTING_SECONDS)
    server.start()
    server.wait_until(lambda: api.session.get(f"{api.admin.server}/readyz", timeout=5).ok)
    return {}


def stop_prometheus(stage: Stage) -> Json:
    stage.cluster.prometheus.stop()
    time.sleep(LASTING_SECONDS)
    stage.cluster.prometheus.start()
    return {"blindUntil": time.time()}


def hang_prometheus(stage: Stage) -> Json:
    with _frozen(stage.cluster.prometheus.server.pid):
        time.sleep(LASTING_SECONDS)
    return {"blindUntil": time.time()}


def fill_the_store(stage: Stage) -> Json:
    leader = stage.leader()
    lost = leader.metric("apportion_transitions_total", outcome="lost")
    with _full_disk(stage) if stage.disk else _refused_inserts(stage):
        until(lambda: leader.metric("apportion_transitions_total", outcome="lost") > lost)
        time.sleep(LASTING_SECONDS)
        conditions = stage.cluster.api.get("/apis/apportion.dev/v1alpha1/capacitypools/shared")["status"]["conditions"]
    return {"realDisk": bool(stage.disk), "condition": next(c["message"] for c in conditions if c["type"] == "Logging")}


def expire_the_api_token(stage: Stage) -> Json:
    leader = stage.leader()
    stage.cluster.kubectl("-n", SYSTEM, "delete", "secret", stage.token_secret)
    until(lambda: not leader.metric("apportion_leader"))  # The API server remembers a good token for a while.
    stage.token_secret = stage.issue_api_token()
    return {}


def expire_the_prometheus_token(stage: Stage) -> Json:
    stage.prometheus_token = "one that nobody has"
    time.sleep(LASTING_SECONDS)
    stage.rotate_prometheus_token()
    return {"blindUntil": time.time()}


def silence_the_nodes(stage: Stage) -> Json:
    """The pods run on, but are marked as not Ready, and so get no traffic."""
    cluster = stage.cluster
    with _frozen(cluster.kubelets.pid):
        web = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/web"
        until(lambda: not cluster.api.get(web)["status"].get("readyReplicas"))
        time.sleep(2 * LASTING_SECONDS)
    return {}


def remove_a_node(stage: Stage) -> Json:
    """The one with most of the web app, and with no warning."""
    cluster = stage.cluster
    pods = cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app=web")["items"]
    nodes = [pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"]]
    node, struck = max(nodes, key=nodes.count), time.time()
    cluster.kubectl("delete", "node", node)
    for namespace in (NAMESPACE, TENANT):
        cluster.kubectl("-n", namespace, "delete", "pods", f"--field-selector=spec.nodeName={node}", "--force")

    def whole() -> bool:
        web = cluster.api.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/web")
        return web["status"].get("readyReplicas", 0) >= len(pods) and stage.logs_web_since(struck + 2)

    until(whole)
    return {"mended": struck}


@contextmanager
def _frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def _full_disk(stage: Stage) -> Iterator[None]:
    with suppress(OSError), (stage.disk / "ballast").open("wb", buffering=0) as ballast:
        while ballast.write(bytes(4096)):
            pass
    yield
    (stage.disk / "ballast").unlink()


@contextmanager
def _refused_inserts(stage: Stage) -> Iterator[None]:
    for statement in (
        "CREATE FUNCTION no() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql",
        "CREATE TRIGGER no BEFORE INSERT ON transitions EXECUTE FUNCTION no()",
    ):
        stage.postgres.execute(statement, stage.database)
    yield
    stage.postgres.execute("DROP FUNCTION no CASCADE", stage.database)


FAULTS = {
    fault.__name__.replace("_", "-"): fault
    for fault in (
        kill_the_leader,
        freeze_the_leader,
        restart_the_api_server,
        stop_prometheus,
        hang_prometheus,
        fill_the_store,
        expire_the_api_token,
        expire_the_prometheus_token,
        silence_the_nodes,
        remove_a_node,
    )
}
