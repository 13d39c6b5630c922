"""The chart's other shapes: two replicas on PostgreSQL with a CronJob, and read-only."""

import base64
import json

import pytest

from support.cluster import SYSTEM, Local
from support.specs import batch
from support.team import OBJECTIVE

IDLE = {"queries": {"requestsPerSecond": "vector(0)", "meanLatency": "vector(0)", "percentileLatency": "vector(0)"}}


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": SYSTEM}, "stringData": data}


def test_the_standby_takes_over_from_a_killed_leader_and_a_cron_job_trains(team, request):
    cluster = team.cluster
    if not isinstance(cluster, Local):
        pytest.skip("Pods cannot reach this machine's PostgreSQL.")
    server = request.getfixturevalue("postgresql")
    cluster.apply([secret("database", uri=server.url(server.new_database())), secret("prometheus", token="t0ken")])

    def holder():
        return cluster.get("-n", SYSTEM, "lease/apportion")["spec"]["holderIdentity"]

    def pods():
        return [
            pod["metadata"]["name"]
            for pod in cluster.get("pods", "-n", SYSTEM, "-l", "app.kubernetes.io/name=apportion")["items"]
        ]

    def leaders():
        return [pod for pod in pods() if "apportion_leader 1.0" in cluster.operator_page("/metrics", pod)]

    try:
        cluster.install("replicas=2", "store.postgresql.secretName=database", "trainer.enabled=true")
        team.until(lambda: len(pods()) == 2)
        source = {"url": cluster.prometheus_url, "window": "8s", "secretRef": {"name": "prometheus"}}
        team.pool(9, prometheus=source)
        team.workload("idle", 5)
        team.manage("idle", OBJECTIVE, metrics=IDLE, minReplicas=5)
        logged = team.until(lambda: cluster.transitions(f"--pool={team.name}"))
        (leader,), before = leaders(), holder()
        (standby,) = set(pods()) - {leader}
        assert "apportion_recommended_replicas{" not in cluster.operator_page("/metrics", standby)

        cluster.kubectl("-n", SYSTEM, "delete", "pod", leader, "--force", "--grace-period=0")
        team.patch("mapp/idle", minReplicas=1)
        team.wait_for_reason("idle", "Settling", "Limited")
        assert (team.replicas("idle"), holder() != before) == (5, True)
        team.until(lambda: team.replicas("idle") == 1)
        assert (
            team.until(lambda: (rows := cluster.transitions(f"--pool={team.name}"))[-1]["replicas"] == 1 and rows)[
                : len(logged)
            ]
            == logged
        )

        cluster.kubectl("-n", SYSTEM, "create", "job", "now", "--from=cronjob/apportion-trainer")
        cluster.kubectl("-n", SYSTEM, "wait", "--for=condition=Complete", "job/now", "--timeout=120s")
        (trainer,) = cluster.get("pods", "-n", SYSTEM, "-l", "job-name=now")["items"]
        said = [cluster.logs(SYSTEM, name) for name in [trainer["metadata"]["name"], *pods()]]
        assert "The log holds" in said[0]
        said.append(json.dumps(cluster.get("apportion,events", "-A")))
        for hidden in ("t0ken", server.password, base64.b64encode(b"t0ken").decode()):
            assert hidden not in "".join(said)
    finally:
        cluster.kubectl("-n", SYSTEM, "delete", "jobs", "--all")
        cluster.install()
        team.until(lambda: len(cluster.get("pods", "-n", SYSTEM)["items"]) == 1)


def test_a_read_only_install_advises_beside_an_hpa_and_can_scale_nothing(team):
    team.cluster.install("rbac.readOnly=true")
    try:
        team.pool(9)
        team.batch_app("shadow", 2, up_to=5, mode="Shadow")
        team.kubectl("autoscale", "deploy/shadow", "--min=2", "--max=2")
        team.batch_app("active", 1, up_to=2)
        assert "forbidden" in team.wait_for_reason("active", "ScaleFailed")
        team.until(lambda: team.status("shadow").get("recommendedReplicas") == 5)
        assert (team.replicas("shadow"), team.replicas("active")) == (2, 1)
    finally:
        team.cluster.install()
    team.until(lambda: team.replicas("active") == 2)


def test_a_quota_is_named_and_the_share_that_it_rules_out_goes_to_a_neighbour(new_team):
    team, neighbour = new_team(), new_team()
    team.pool(10)
    team.kubectl("create", "quota", "compute", "--hard=requests.cpu=30m")
    team.until(lambda: team.get("quota/compute")["status"].get("used"))
    team.batch_app("app", 8, worth=5, up_to=8)
    neighbour.batch_app("app", 1, poolRef={"name": team.name})
    neighbour.until(lambda: neighbour.ready("app") == 7)
    assert "compute (requests.cpu)" in team.wait_for_reason("app", "ResourceQuota", "Limited")
    assert (team.replicas("app"), team.ready("app")) == (3, 3)


def test_the_writer_that_keeps_reverting_is_named_and_a_pin_needs_one_annotation(team):
    team.pool(9, {"interval": "1s", "window": "20s"})
    team.workload("app", 2)
    team.manage("app", batch((0, 0), (4, 4)))
    for _ in range(3):
        team.until(lambda: team.replicas("app") == 4)
        team.kubectl("patch", "deploy/app", "--field-manager=argocd-controller", "-p", '{"spec": {"replicas": 2}}')
    assert "argocd-controller" in team.wait_for_reason("app", "ReplicasReverted", "Contested")

    team.batch_app("pinned", 3)
    team.kubectl("annotate", "mapp/pinned", "apportion.dev/replicas=1")
    team.wait_for_reason("pinned", "Pinned", "Limited")
    assert (team.replicas("app"), team.replicas("pinned")) == (2, 1)
