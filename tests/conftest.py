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


@pytest.hookimpl(tryfirst=True)  # Before any shuffling.
def pytest_collection_modifyitems(config, items):
    # A group stays on one worker, since its tests share something that is dear to build. Each file is a group
    # unless it names one. Named groups are the longest, so they start first.
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    if config.getoption("--kubeconfig"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("local_only")])
        items[:] = [item for item in items if not item.get_closest_marker("local_only")]
