"""PromQL for the kubelet's series of CPU use. Apps that differ only in label values share one set of queries."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apportion_models.kinds.promql import POD_LABEL, Matcher, aggregated, alternatives, one_of, selector
from apportion_models.specs.app import ScaleTargetRef
from apportion_models.units import promql_duration

CPU_SECONDS = "container_cpu_usage_seconds_total"
CONTAINER_LABEL = "container"
# It stands for the start of the pods' names in an app's labels, and is in no series.
WORKLOAD = "apportion_workload"
# Use is measured over this share of a window, so that it is about as recent as an HPA's.
SPAN_WINDOWS = 0.5
# cAdvisor stamps each sample itself, up to 20 s before a scrape that may come only once a window.
STALE_WINDOWS = 1.5

_POD_NAME_TAILS = {
    ("apps/v1", "Deployment"): "-[^-]+-[^-]+",
    ("argoproj.io/v1alpha1", "Rollout"): "-[^-]+-[^-]+",
    ("apps/v1", "ReplicaSet"): "-[^-]+",
    ("apps/v1", "StatefulSet"): "-[0-9]+",
}
# After a longer name, Kubernetes cuts the template's hash short to make room for the pod's own letters.
_LONGEST_WHOLE_NAME = 46
# The series without a container is the sum of the whole pod, and POD is the pause container.
_REAL_CONTAINERS = (Matcher(CONTAINER_LABEL, "", "!="), Matcher(CONTAINER_LABEL, "POD", "!="))


def known_tail(target: ScaleTargetRef) -> str | None:
    """A regular expression for what follows the workload's name in its pods' names, if that is certain."""
    return _POD_NAME_TAILS.get((target.api_version, target.kind)) if len(target.name) <= _LONGEST_WHOLE_NAME else None


@dataclass(frozen=True)
class CpuFamily:
    """Asks for each container's use. Names only narrow the answer, from which each app picks the pods that it owns."""

    labels: tuple[str, ...]
    tail: str | None
    """Without it, WORKLOAD is not among the labels, and every pod of the namespace is asked for."""

    def series(self, apps: Sequence[Mapping[str, str]]) -> str:
        values = {label: {app[label] for app in apps} for label in self.labels}
        pods = [Matcher(POD_LABEL, f"({alternatives(values.pop(WORKLOAD))}){self.tail}")] if self.tail else []
        return selector(CPU_SECONDS, [*(one_of(*each) for each in values.items()), *pods, *_REAL_CONTAINERS])

    def queries(self, apps: Sequence[Mapping[str, str]], window_seconds: float) -> dict[str, str]:
        series = self.series(apps)
        earlier = f"{series} offset {promql_duration(SPAN_WINDOWS * window_seconds)}"
        by = dict.fromkeys([*(label for label in self.labels if label != WORKLOAD), POD_LABEL, CONTAINER_LABEL])
        newest = aggregated("max", f"timestamp({series})", *by)
        # `rate` would take the time since the last of these late samples as partly idle. This goes by their own times.
        slope = f"({series} - {earlier}) / (timestamp({series}) - timestamp({earlier})) >= 0"
        last_two = f"irate({series}[{promql_duration(2 * STALE_WINDOWS * window_seconds)}])"
        # A container has several series if its kubelet is scraped twice, and for five minutes after it restarts.
        current = f"timestamp({series}) == on ({', '.join(by)}) group_left () {newest}"
        return {
            "cores": aggregated("max", f"({slope} or {last_two}) and ({current})", *by),
            "until": newest,
            "since": aggregated("max", f"timestamp({earlier})", *by),
        }

    def cadence(self, app: Mapping[str, str]) -> str:
        return f"900 / max(count_over_time({self.series([app])}[15m]))"

    def owner(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        cut = re.fullmatch(f"(.+){self.tail}", labels.get(POD_LABEL, "")) if self.tail else None
        return tuple(cut[1] if cut and label == WORKLOAD else labels.get(label, "") for label in self.labels)
