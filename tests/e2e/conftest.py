import itertools

import pytest

from support.cluster import Kind, Local
from support.team import Team

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    """A cluster with the chart installed, so the operator has only the chart's arguments and permissions."""
    if kubeconfig := request.config.getoption("--kind-kubeconfig"):
        cluster = Kind(kubeconfig, tmp_path_factory.mktemp("kind"))
    else:
        cluster = Local(request.getfixturevalue("local"))
    cluster.install()
    return cluster


@pytest.fixture
def new_team(cluster):
    names = []

    def create(name=None, **labels):
        names.append(name or f"team{next(_numbers)}")
        return Team(cluster, names[-1], **labels)

    yield create
    try:
        for resource in cluster.get("apportion", "-A")["items"]:
            check_status_invariants(resource)
        log = cluster.operator_log()
        assert "Traceback" not in log
        assert "Cannot report" not in log
    finally:
        for name in names:
            cluster.kubectl(
                "-n",
                name,
                "delete",
                "managedapps,scalingmodels,deploy,sts,cronjobs,jobs",
                "--all",
                "--wait=false",
                "--ignore-not-found",
            )
        cluster.kubectl("delete", "capacitypools,placementsites,routingmodels", "--all")
        cluster.kubectl("delete", "namespace", *names, "--wait=false", "--ignore-not-found")


@pytest.fixture
def team(new_team):
    return new_team()


def check_status_invariants(resource):
    status = resource["status"]
    if status["observedGeneration"] < 0:
        return
    conditions = {condition["type"]: condition for condition in status["conditions"]}
    assert status["observedGeneration"] <= resource["metadata"]["generation"]
    for condition in conditions.values():
        assert condition["observedGeneration"] == status["observedGeneration"]
        assert all(condition[key] for key in ("reason", "message", "lastTransitionTime"))
    assert conditions["Ready"]["status"] == "False" or "Stalled" not in conditions
