"""What real kubelets measure of the race's pods: CPU use for the HPA, and throttling for the result."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import median
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from support.cpu_metrics import CpuUse

_USED = "container_cpu_usage_seconds_total"
_PERIODS, _THROTTLED = "container_cpu_cfs_periods_total", "container_cpu_cfs_throttled_periods_total"


class _Count(NamedTuple):
    metric: str
    namespace: str
    pod: str
    value: float
    time: float


def _counts(page: str, *metrics: str) -> Iterator[_Count]:
    # cAdvisor's page is long, and parsing all of it would hold up the load generator.
    lines = [line for line in page.splitlines() if line.startswith(metrics) and 'container="main"' in line]
    for family in text_string_to_metric_families("\n".join(lines)):
        for found in family.samples:
            yield _Count(found.name, found.labels["namespace"], found.labels["pod"], found.value, found.timestamp)


class CpuMeter:
    """Like metrics-server, it takes a pod's use to be the rate between the last two samples that it fetched."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], _Count] = {}
        self._use: dict[tuple[str, str], CpuUse] = {}
        self._pods_by_node: dict[str, list[tuple[str, str]]] = {}
        self._windows_seconds: list[float] = []

    def note(self, node: str, page: str) -> None:
        """Take in a kubelet's /metrics/resource."""
        counts = list(_counts(page, _USED))
        self._pods_by_node[node] = [(count.namespace, count.pod) for count in counts]
        for count in counts:
            key = (count.namespace, count.pod)
            last = self._last.get(key, count)
            self._last[key] = count
            if (seconds := count.time - last.time) > 0 and count.value >= last.value:
                until = datetime.fromtimestamp(count.time, UTC)
                self._use[key] = CpuUse(count.pod, (count.value - last.value) / seconds, until, seconds)
                self._windows_seconds.append(seconds)

    async def use(self, namespace: str, app: str) -> list[CpuUse]:
        """Pods that have gone are left out, since the HPA would count their last use."""
        pods = {key for page in list(self._pods_by_node.values()) for key in page if key in self._use}
        return [self._use[key] for key in sorted(pods) if key[0] == namespace and key[1].startswith(f"{app}-")]

    @property
    def usual_window_seconds(self) -> float:
        return median(self._windows_seconds)


class ThrottleMeter:
    """Adds up, for each namespace, what the kernel counted between one look and the next."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str, str], float] = {}
        self._totals = Counter[tuple[str, str]]()

    def note(self, page: str, *, counts: bool) -> None:
        """Take in a kubelet's /metrics/cadvisor. `counts` says whether the time since the last look is scored."""
        for count in _counts(page, _USED, _PERIODS, _THROTTLED):
            if counts:
                self._totals[count.metric, count.namespace] += max(count.value - self._last.get(count[:3], 0), 0)
            self._last[count[:3]] = count.value

    def summary(self, namespace: str) -> dict[str, float]:
        share = self._totals[_THROTTLED, namespace] / max(self._totals[_PERIODS, namespace], 1)
        return {"throttledShare": round(share, 4), "cpuSeconds": round(self._totals[_USED, namespace], 2)}
