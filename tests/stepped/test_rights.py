"""What the chart lets the operator and the teams do."""

from apportion_models.errors import InputError


def allowed(cluster, user, *request):
    try:
        return cluster.kubectl("auth", "can-i", *request, f"--as={user}").strip() == "yes"
    except InputError:
        return False


def test_the_operator_can_change_nothing_but_replica_counts_and_jobs(cluster, stepped):
    namespace = stepped.release
    operator = f"system:serviceaccount:{namespace}:{stepped.release}"
    assert allowed(cluster, operator, "patch", "deployments", "--subresource=scale", "-A")
    assert allowed(cluster, operator, "patch", "jobs", "-A")
    assert allowed(cluster, operator, "get", "secrets", "-n", namespace)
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
        assert not allowed(cluster, operator, *request.split(), "-n", namespace), request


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
