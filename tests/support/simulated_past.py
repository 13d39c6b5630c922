"""A simulated past in a real Prometheus, and the same apps as workloads."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.workloads import Json, web_container, workload
from apportion_testing.backfill import Series, backfilled


@contextmanager
def remembered(
    series: Iterable[Series], seconds: float, step_seconds: float, folder: Path, end_multiple: int = 1
) -> Iterator[tuple[str, int]]:
    """Gives the URL of a Prometheus that holds them, and the time of their last samples."""
    end = int(time.time()) // end_multiple * end_multiple
    with backfilled(cluster_tools(print), folder, series, end - seconds + step_seconds, step_seconds) as prometheus:
        yield prometheus.url, end


def workloads(scenario: Scenario) -> list[Json]:
    """Their pods match no node, so they never run."""
    namespaces = sorted({app.key.partition("/")[0] for app in scenario.apps})
    found = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in namespaces]
    for app in scenario.apps:
        found.append(workload(*app.key.split("/"), 1, web_container(), cpu=f"{app.size.get('cpu', 100)}m"))
        pod = found[-1]["spec"]["template"]["spec"]
        pod["nodeSelector"] = {"pool": "none"}
        if app.workload.engine:
            pod["containers"][0]["resources"] = {"limits": app.size}
    return found
