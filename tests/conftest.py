import pytest

pytest.register_assert_rewrite("support")

from apportion_loadgen.cluster.local import local_cluster  # noqa: E402
from apportion_loadgen.cluster.postgres import postgres  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--kind-kubeconfig", help="run the end-to-end tests on this empty kind cluster")


@pytest.fixture(scope="session")
def local():
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgresql():
    with postgres() as server:
        yield server
