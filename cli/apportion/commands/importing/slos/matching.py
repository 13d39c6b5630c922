"""Tell which workloads an SLO is about."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from apportion.commands.importing.slos.labels import WORKLOAD_LABELS, names_in, namespace_in
from apportion.commands.importing.slos.objective import LatencySlo
from apportion.commands.importing.workloads import part, qualified
from apportion_models.errors import InputError

_POD_LABELS = ("app", "app.kubernetes.io/name")
# A gateway reports the latency of the app behind it, which more replicas of the gateway would not mend.
_GATEWAYS = ("nginx_ingress_", "traefik_", "envoy_cluster_")
_OF_THE_REPORTER = ("app", "app_kubernetes_io_name", "pod", "job", "container")
_ABOUT_THE_SLO = re.compile(r"^slo-|(-(latency|duration|slo|http|grpc|requests?|response|time|p\d+))+$")


@dataclass(frozen=True, eq=False)
class SloCandidate:
    """A workload that an SLO may be about."""

    namespace: str | None
    name: str
    aliases: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return qualified(self.namespace, self.name)


class SloMatch(NamedTuple):
    slo: LatencySlo
    workload: SloCandidate
    evidence: str
    by_grouping: str | None = None
    """The label, if the SLO is one for every workload."""


def aliases_in(pod_template: object) -> frozenset[str]:
    return frozenset(str(value) for label in _POD_LABELS if (value := part(pod_template, "metadata", "labels", label)))


class SloMatcher:
    def __init__(self, workloads: Sequence[SloCandidate]) -> None:
        self._workloads = workloads
        self._namespaces = {workload.namespace for workload in workloads}
        self._named: defaultdict[str, list[SloCandidate]] = defaultdict(list)
        for workload in workloads:
            for name in {workload.name, *workload.aliases}:
                self._named[name].append(workload)

    def matches(self, slo: LatencySlo) -> list[SloMatch]:
        """By the first sign that fits any workload. Raises InputError if that fits several."""
        for evidence, names in _signs(slo):
            if found := [workload for name in names if (workload := self._only(slo, name))]:
                return [SloMatch(slo, workload, evidence) for workload in dict.fromkeys(found)]
        label = next((label for label in WORKLOAD_LABELS if label in slo.goal.grouping and label != "pod"), None)
        if label is None or any(each.label in WORKLOAD_LABELS for each in slo.goal.indicator.series.matchers):
            return []
        neighbours = [workload for workload in self._workloads if workload.namespace == slo.namespace]
        return [SloMatch(slo, workload, f"grouping by {label}", label) for workload in neighbours]

    def _only(self, slo: LatencySlo, name: str) -> SloCandidate | None:
        found = self._named.get(name, [])
        # SLOs are often kept in a namespace of their own, such as monitoring, which then says nothing of the app's.
        if slo.namespace and (namespace_in(slo.goal.indicator.series) or slo.namespace in self._namespaces):
            found = [each for each in found if each.namespace == slo.namespace] or [
                each for each in found if each.namespace is None
            ]
        found = [each for each in found if each.name == name] or found
        if len(found) > 1:
            raise InputError(
                f"It could be about {' or '.join(map(str, found))}. Import it with only the right one's autoscaler."
            )
        return found[0] if found else None


def _signs(slo: LatencySlo) -> Iterator[tuple[str, Iterable[str]]]:
    series = slo.goal.indicator.series
    for label in WORKLOAD_LABELS:
        if label in _OF_THE_REPORTER and series.histogram.startswith(_GATEWAYS):
            continue
        for matcher in sorted(each for each in series.matchers if each.label == label):
            yield f"its label {label}", names_in(matcher)
    yield "its service", [slo.service]
    yield "its name", [_ABOUT_THE_SLO.sub("", slo.name)]
