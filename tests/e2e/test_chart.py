"""The life of a release, as a platform engineer goes through it."""

import pytest

from apportion_loadgen.workloads import batch_container, workload
from apportion_models.errors import InputError
from support.cluster import ROOT, SYSTEM
from support.specs import batch


def test_the_examples_go_from_a_recommendation_to_a_reallocation(new_team):
    shop = new_team("shop")
    cluster = shop.cluster
    for path in sorted((ROOT / "examples").glob("*.yaml")):
        text = path.read_text().replace("http://prometheus.monitoring:9090", cluster.prometheus_url)
        text = text.replace("interval: 15s", "interval: 2s").replace("window: 60s", "window: 6s")
        cluster.kubectl("apply", "-f", "-", stdin=text)
    shop.until(
        lambda: shop.status("checkout").get("recommendedReplicas", 0) >= 2 and "readings" in shop.status("checkout")
    )
    assert (shop.replicas("checkout"), shop.replicas("reports")) == (1, 1)
    listing = cluster.kubectl("get", "apportion", "-A")
    assert all(words in listing for words in ("RECOMMENDED", "Shadow", "p95 within 500ms", "cpu 200m/1"))

    for name in ("checkout", "reports"):
        shop.patch(f"mapp/{name}", mode="Active")
    shop.until(lambda: shop.ready("reports") >= 6)
    shop.kubectl("scale", "deploy/traffic", "--replicas=5")
    shop.until(lambda: shop.ready("checkout") >= 6 and shop.ready("reports") <= 4)


def test_upgrade_and_uninstall_leave_workloads_and_the_log_alone(new_team):
    team, doomed = new_team(), new_team()
    cluster = team.cluster
    team.pool(3)
    team.batch_app("app", 1)
    doomed.batch_app("app", 1)
    team.until(lambda: team.ready("app") == 3)
    logged = team.until(lambda: cluster.transitions(f"--pool={team.name}"))

    def pods():
        return [(pod["metadata"]["uid"], pod["metadata"].get("deletionTimestamp")) for pod in team.get("pods")["items"]]

    def restarts():
        return sum(row["boundary"] == "restart" for row in cluster.transitions(f"--pool={team.name}"))

    before, old_operator = pods(), cluster.operator_pod()
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", ROOT / "crds")
    assert "Helm does not upgrade CRDs" in cluster.install("store.retention=100h")
    assert cluster.operator_pod() != old_operator
    team.until(lambda: restarts() == 2)
    assert pods() == before

    cluster.uninstall()
    try:
        assert pods() == before
        assert team.status("app")["currentReplicas"] == 3
        # With no operator to remove a finalizer, this would hang if there were one.
        cluster.kubectl("delete", "namespace", doomed.name, "--timeout=120s")
    finally:
        cluster.install()
    team.until(lambda: restarts() == 3)
    assert cluster.transitions(f"--pool={team.name}")[: len(logged)] == logged
    assert pods() == before


def test_another_kind_is_scaled_once_the_chart_lists_it_even_with_no_rights_to_jobs(team):
    team.pool(3)
    team.cluster.apply([workload(team.name, "app", 1, batch_container(), cpu="10m", kind="ReplicaSet")])
    team.manage("app", batch((0, 0), (9, 9)), "ReplicaSet")
    team.manage("map", batch((0, 0), (9, 9)), scaleTargetRef={"apiVersion": "v1", "kind": "ConfigMap", "name": "a"})
    assert "scaleTargets" in team.wait_for_reason("app", "TargetUnreadable")
    team.wait_for_reason("map", "TargetNotScalable")
    team.cluster.install(
        "scaleTargets[0].apiGroup=apps", "scaleTargets[0].resource=replicasets", "routing.enabled=false"
    )
    try:
        team.until(lambda: team.ready("app", "rs") == 3)
        assert "No Job is routed" in team.cluster.operator_log()
    finally:
        team.cluster.install()


def allowed(cluster, user, *request):
    try:
        return cluster.kubectl("auth", "can-i", *request, f"--as={user}").strip() == "yes"
    except InputError:
        return False


def test_the_operator_can_change_nothing_but_replica_counts_and_jobs(cluster):
    operator = f"system:serviceaccount:{SYSTEM}:apportion"
    assert allowed(cluster, operator, "patch", "deployments", "--subresource=scale", "-A")
    assert allowed(cluster, operator, "patch", "jobs", "-A")
    assert allowed(cluster, operator, "get", "secrets", "-n", SYSTEM)
    assert not allowed(cluster, operator, "get", "secrets", "-n", "default")
    for request in (
        "create jobs",
        "delete jobs",
        "patch cronjobs",
        "create routingmodels",
        "patch deployments",
        "delete pods",
        "list secrets",
        "get configmaps",
        "patch managedapps",
    ):
        assert not allowed(cluster, operator, *request.split(), "-n", SYSTEM), request


def test_a_team_edits_its_own_curves_and_apps_and_nothing_else(team):
    cluster = team.cluster
    team.kubectl("create", "rolebinding", "developers", "--clusterrole=edit", "--user=developer")
    team.kubectl("create", "rolebinding", "readers", "--clusterrole=view", "--user=reader")
    team.until(lambda: allowed(cluster, "developer", "create", "slacurves", "-n", team.name))
    assert allowed(cluster, "developer", "patch", "managedapps", "-n", team.name)
    assert not allowed(cluster, "developer", "patch", "managedapps", "--subresource=status", "-n", team.name)
    assert not allowed(cluster, "developer", "create", "slacurves", "-n", "default")
    assert not allowed(cluster, "developer", "patch", "capacitypools")
    assert allowed(cluster, "reader", "list", "managedapps", "-n", team.name)
    assert not allowed(cluster, "reader", "patch", "managedapps", "-n", team.name)


def test_the_operator_runs_where_the_restricted_level_is_enforced(cluster):
    with pytest.raises(InputError, match="violates PodSecurity"):
        cluster.kubectl("-n", SYSTEM, "run", "plain", "--image=apportion:dev", "--dry-run=server")
    assert cluster.operator_page("/readyz").strip() == cluster.operator_page("/healthz").strip() == "ok"
