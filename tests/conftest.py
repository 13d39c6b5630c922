import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.fixtures"]


def pytest_addoption(parser):
    parser.addoption(
        "--kubeconfig",
        "--kind-kubeconfig",
        help="run the stepped and end-to-end tests on this throwaway cluster instead of the local one",
    )
    parser.addoption("--peak-trace", help="a trace file, whose peak the FastAPI test replays instead of its own")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--kubeconfig"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("local_only")])
        items[:] = [item for item in items if not item.get_closest_marker("local_only")]
