"""The life of a release, as a platform engineer goes through it."""

import pytest

from apportion_models.errors import InputError
from support.cluster import ROOT, SYSTEM, install_crds
from support.history import History, versions_of
from support.installed import PERSISTENT
from support.waiting import until


@pytest.mark.slow
def test_the_examples_go_from_a_recommendation_to_a_reallocation(new_team):
    shop = new_team(name="shop")
    cluster = shop.cluster
    shop.operator.install()
    for path in sorted((ROOT / "examples").glob("*.yaml")):
        text = path.read_text().replace("http://prometheus.monitoring:9090", cluster.prometheus_url)
        text = text.replace("interval: 15s", "interval: 2s").replace("window: 60s", "window: 6s")
        cluster.kubectl("apply", "-f", "-", stdin=text)
    shop.until(lambda: shop.status("checkout")["recommendedReplicas"] >= 2 and "readings" in shop.status("checkout"))
    assert (shop.replicas("checkout"), shop.replicas("reports")) == (1, 1)
    listing = cluster.kubectl("get", "apportion", "-A")
    assert all(words in listing for words in ("RECOMMENDED", "Shadow", "p95 within 500ms", "cpu 200m/1"))

    for name in ("checkout", "reports"):
        shop.patch(f"mapp/{name}", mode="Active")
    shop.until(lambda: shop.ready("reports") >= 6)
    shop.kubectl("scale", "deploy/traffic", "--replicas=5")
    shop.until(lambda: shop.ready("checkout") >= 6 and shop.ready("reports") <= 4)


def test_install_upgrade_and_uninstall_leave_workloads_and_the_log_alone(new_team):
    team, doomed = new_team(), new_team()
    cluster, operator = team.cluster, team.operator
    operator.install(PERSISTENT)
    with pytest.raises(InputError, match="violates PodSecurity"):
        cluster.kubectl("-n", SYSTEM, "run", "plain", "--image=apportion:dev", "--dry-run=server")
    assert operator.page("/readyz") == operator.page("/healthz") == "ok\n"

    team.pool(3)
    team.batch_app("app", 1)
    doomed.batch_app("app", 1)
    team.until(lambda: team.ready("app") == 3)
    team.wait_for_transitions(1)
    logged, old_operator = team.transitions(), operator.pods()
    with team.history("pods") as history:
        install_crds(cluster)
        assert "Helm does not upgrade CRDs" in operator.install(PERSISTENT, "store.retention=100h")
        assert operator.pods() != old_operator
        team.wait_for_transitions(1)

        operator.uninstall()
        assert team.status("app")["currentReplicas"] == 3
        # With no operator to remove a finalizer, this would hang if there were one.
        cluster.kubectl("delete", "namespace", doomed.name, "--timeout=120s")
        operator.install(PERSISTENT)
        team.wait_for_transitions(1)
        changes = history.complete()

    assert not [change for change in changes if change.event in ("ADDED", "DELETED")]
    assert not [pod for change in changes for pod in change.bodies if "deletionTimestamp" in pod["metadata"]]
    rows = team.transitions()
    assert rows[: len(logged)] == logged
    assert sum(row["boundary"] == "restart" for row in rows) == 3


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["scheduled", "running"])
def test_a_pod_that_is_deleted_while_it_starts_ends_by_itself(cluster, installed, stage):
    def reached():
        (pod,) = cluster.api.items("pods", SYSTEM)
        return (
            pod["spec"]["nodeName"]
            if stage == "scheduled"
            else pod["status"]["containerStatuses"][0]["state"]["running"]
        )

    installed.install("replicas=0")
    with History(cluster.api, SYSTEM, "pods") as history:
        cluster.kubectl("-n", SYSTEM, "scale", "deploy/apportion", "--replicas=1")
        until(lambda: installed.pods() and reached(), pause_seconds=0.02)
        (name,) = installed.pods()
        cluster.kubectl("-n", SYSTEM, "scale", "deploy/apportion", "--replicas=0")
        until(lambda: not cluster.api.items("pods", SYSTEM))
        versions = versions_of(history.complete(), "pods", name)

    # A container that outlasts its grace period is killed. One that never started is reported so too, with no time.
    ends = [
        status["state"].get("terminated") for pod in versions for status in pod["status"].get("containerStatuses", ())
    ]
    assert not [end for end in ends if end and end["exitCode"] == 137 and end.get("finishedAt")]
    assert not any(lease["spec"].get("holderIdentity") for lease in cluster.api.items("lease", SYSTEM))
