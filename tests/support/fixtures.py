"""The fixtures of every lane. Servers last for a run, and whatever a test puts in them is gone before the next."""

import logging
from contextlib import ExitStack, closing

import pytest

from apportion_loadgen.cluster.local import local_cluster
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_testing.backfill import backfilled
from apportion_testing.postgres import postgres
from support.api import OUR_KINDS, Api
from support.cluster import Given, Local, install_crds
from support.gpu_nodes import GpuNodes
from support.installed import InstalledOperator
from support.small_nodes import SmallNodes
from support.stepped import INTERVAL_SECONDS, WINDOW_TICKS, SteppedOperator
from support.team import Team


@pytest.fixture(scope="session")
def postgresql():
    with postgres() as server:
        yield server


@pytest.fixture(scope="session")
def local():
    """For the contract tests."""
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def api(local):
    """The same, with the CRDs."""
    install_crds(local)
    return local


@pytest.fixture(autouse=True)
def _no_resources_left_in_api(request):
    if "api" not in request.fixturenames:
        yield
        return
    client = Api(request.getfixturevalue("api").kubeconfig)
    yield
    client.delete_our_resources()


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    """For the stepped and end-to-end tests. It has the CRDs, and no operator."""
    with ExitStack() as stack:
        if kubeconfig := request.config.getoption("--kubeconfig"):
            cluster = Given(kubeconfig, tmp_path_factory.mktemp("cluster"))
            if reason := cluster.unfit():
                pytest.exit(f"The tests cannot run on the cluster of {kubeconfig}. {reason}", returncode=2)
            cluster.install_prometheus()
        else:
            cluster = Local(stack.enter_context(local_cluster()))
        install_crds(cluster)
        yield cluster


@pytest.fixture
def installed(cluster):
    """A release of the chart for this test alone. The test installs it, with the values that it needs."""
    operator = InstalledOperator(cluster)
    yield operator
    operator.remove()
    log = operator.log()
    assert "Traceback" not in log, log
    assert "Cannot report" not in log, log


@pytest.fixture
def stepped(cluster, tmp_path, caplog):
    """An operator with the chart's default rights, which does nothing until it is stepped."""
    caplog.set_level(logging.INFO, "apportion_controller")
    with closing(SteppedOperator(cluster, tmp_path)) as operator:
        operator.install()
        yield operator
    for record in caplog.get_records("call"):
        assert not record.exc_info
        assert "Cannot report" not in record.getMessage()


@pytest.fixture
def prometheus_in_virtual_time(tmp_path):
    """It holds only what the test sends it."""
    with backfilled(cluster_tools(print), tmp_path, [], 0, INTERVAL_SECONDS) as server:
        yield server


@pytest.fixture
def new_team(request, cluster):
    """Makes teams. Their operator is stepped in tests/stepped, and installed anywhere else."""
    if request.path.parent.name == "stepped":
        operator = request.getfixturevalue("stepped")
        timing = {"interval": f"{INTERVAL_SECONDS}s", "window": f"{WINDOW_TICKS * INTERVAL_SECONDS}s"}
        defaults = {"prometheus_url": request.getfixturevalue("prometheus_in_virtual_time").url, "timing": timing}
    else:
        operator, defaults = request.getfixturevalue("installed"), {}
    teams = []

    def create(**options):
        teams.append(Team(cluster, operator, **defaults, **options))
        return teams[-1]

    yield create
    resources = [found for kind in OUR_KINDS for found in cluster.api.items(kind)]
    # First, or the operator would report into namespaces that are being deleted.
    operator.remove()
    cluster.api.delete_our_resources()
    for team in teams:
        team.remove()
    for team in teams:
        team.wait_until_removed()
    for resource in resources:
        _check_status_invariants(resource)


@pytest.fixture
def team(new_team):
    return new_team()


@pytest.fixture
def nodes(team):
    """Nodes of the team's own, of which there are none yet."""
    small = SmallNodes(team)
    yield small
    small.close()


@pytest.fixture
def gpu_nodes(team):
    """The same with GPUs, on which pods are slow to start and to end."""
    with closing(GpuNodes(team)) as nodes:
        yield nodes


def _check_status_invariants(resource):
    status = resource["status"]
    if status["observedGeneration"] < 0:
        return
    conditions = {condition["type"]: condition for condition in status["conditions"]}
    assert status["observedGeneration"] <= resource["metadata"]["generation"]
    for condition in conditions.values():
        assert condition["observedGeneration"] == status["observedGeneration"]
        assert all(condition[key] for key in ("reason", "message", "lastTransitionTime"))
    assert conditions["Ready"]["status"] == "False" or "Stalled" not in conditions
