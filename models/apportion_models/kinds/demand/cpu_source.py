"""From the CPU use of an app's pods to its demand, by the rules of a HorizontalPodAutoscaler."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, cast

from apportion_models.domain.observation import App, PodStatus
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Unusable
from apportion_models.kinds.demand.cpu_queries import (
    CONTAINER_LABEL,
    SPAN_WINDOWS,
    STALE_WINDOWS,
    WORKLOAD,
    CpuFamily,
    known_tail,
)
from apportion_models.kinds.demand.reading import DemandReading
from apportion_models.kinds.interface import MetricSource
from apportion_models.kinds.promql import POD_LABEL
from apportion_models.kinds.requests.confinement import foreign_series
from apportion_models.kinds.requests.coverage import MAX_MISSING_SHARE, SETTLED_WINDOWS
from apportion_models.kinds.requests.presets import pod_name_tail
from apportion_models.specs.app import Metrics
from apportion_models.specs.demand import Demand
from apportion_models.specs.pool import PrometheusSpec

# cAdvisor sets this itself, whatever the pool's other series call it.
NAMESPACE_LABEL = "namespace"
# An HPA's periods of 5 minutes and 30 s: in the first a pod may still be starting, and a pod whose readiness last
# changed within the second has never been Ready.
STARTING_WINDOWS, NEVER_READY_WINDOWS = 5, 0.5
# More than any machine has. A counter that jumps gives such a figure.
MAX_CORES = 10_000

_SILENT_PODS = Problem(Reason.PARTIAL_DATA, "Some Ready pods have no recent CPU series. Check the kubelets' targets.")


class MeteredPod(PodStatus, Protocol):
    """What reading CPU use needs to know of a pod, beyond what every kind does."""

    @property
    def scheduled(self) -> float | None:
        """When it got a node."""

    @property
    def since(self) -> float:
        """When it last became or stopped being Ready."""

    @property
    def cpu_requests(self) -> Mapping[str, int]:
        """In millicores, for each container that keeps running. A request for the whole pod has an empty name."""


class CpuSpan(NamedTuple):
    """The mean use of a container or a pod between two samples."""

    cores: float | None
    """None until there are two."""
    since: float
    until: float


@dataclass(frozen=True, kw_only=True)
class CpuSource(MetricSource):
    """Reads the CPU use of the pods that the workload owns."""

    family: CpuFamily
    kind: str
    """The workload's."""
    series: str
    demand: Demand
    container: str | None
    """The only one that counts, if matchLabels names one."""
    prometheus: PrometheusSpec

    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> DemandReading:
        live = [pod for pod in cast("Sequence[MeteredPod]", pods) if not pod.terminating]
        seen_at = now - (self.prometheus.query_delay_seconds or 0.0)
        spans = self._spans(answers, {pod.name for pod in live}, seen_at)
        settled_at = seen_at - SETTLED_WINDOWS * self.prometheus.window_seconds
        measured: list[tuple[float, float]] = []
        unmeasured, silent = 0.0, list[str]()
        for pod in live:
            use, basis = self._use(pod, spans[pod.name], seen_at), self._basis_cores(pod)
            if use and use.cores is not None and self._has_started(pod, use, seen_at):
                measured.append((use.cores, basis))
            elif pod.ready_since is not None:
                # An HPA takes a pod without metrics to use all that it requests, and at least its target.
                unmeasured += max(100 / self._target_percent, 1)
                if pod.ready_since < settled_at and not use:
                    silent.append(pod.name)
        if silent and not measured:
            raise self._unseen(any(spans[name] for name in silent))
        doubt = _SILENT_PODS if len(silent) > MAX_MISSING_SHARE * (len(silent) + len(measured)) else None
        return DemandReading(self._replicas(measured), unmeasured, doubt)

    def query_of_the_past(self, request_millicores: int) -> str | None:
        """PromQL for the demand in replicas, at this CPU request. None if only its live pods show which are its own."""
        cores = self.demand.cpu_per_replica or request_millicores * self._target_percent / 100_000
        if not (self.family.tail and cores):
            return None
        # Here the names alone must tell the pods from a namesake's, so they are matched letter by letter.
        window_seconds, exact = self.prometheus.window_seconds, replace(self.family, tail=pod_name_tail(self.kind))
        queries = exact.queries([self.labels], window_seconds)
        recent = f"time() - {queries['until']} <= {STALE_WINDOWS * window_seconds:g}"
        return f"sum({queries['cores']} and ({recent})) / {cores:g}"

    @property
    def _target_percent(self) -> int:
        return self.demand.cpu_utilization or 100

    def _spans(self, answers: Answers, names: set[str], seen_at: float) -> Mapping[str, list[CpuSpan]]:
        """By pod, one for each of its containers."""
        cores, since, until = (
            {
                (sample.labels[POD_LABEL], sample.labels.get(CONTAINER_LABEL)): sample.value
                for sample in answers[role]
                if sample.labels.get(POD_LABEL) in names
            }
            for role in ("cores", "since", "until")
        )
        if not all(0 <= value <= MAX_CORES for value in cores.values()):
            raise Unusable(Reason.INVALID_DATA, f"The rate of {self.series} is NaN, negative or absurdly large.")
        window_seconds, spans = self.prometheus.window_seconds, defaultdict[str, list[CpuSpan]](list)
        for key, end in until.items():
            start = since.get(key, seen_at - SPAN_WINDOWS * window_seconds)
            # With no newer sample than the span's first, the use is from the one before, a scrape earlier.
            spans[key[0]].append(CpuSpan(cores.get(key), start if start < end else end - window_seconds, end))
        return spans

    def _use(self, pod: MeteredPod, spans: Sequence[CpuSpan], seen_at: float) -> CpuSpan | None:
        """None unless every container shows its use, since a sidecar alone would make the pod look idle."""
        oldest = seen_at - STALE_WINDOWS * self.prometheus.window_seconds
        if self._is_young(pod, seen_at):  # Its init containers have ended, and so has any earlier pod of its name.
            oldest = max(oldest, pod.ready_since or oldest)
        running = [span for span in spans if span.until >= oldest]
        cores = [span.cores for span in running if span.cores is not None]
        if len(cores) < (1 if self.container else max(len(pod.cpu_requests.keys() - {""}), 1)):
            return None
        return CpuSpan(sum(cores), min(span.since for span in running), max(span.until for span in running))

    def _is_young(self, pod: MeteredPod, seen_at: float) -> bool:
        return pod.scheduled is None or seen_at - pod.scheduled < STARTING_WINDOWS * self.prometheus.window_seconds

    def _has_started(self, pod: MeteredPod, use: CpuSpan, seen_at: float) -> bool:
        """What a pod burns while it starts is not load. An older one that fails its probes may well be overloaded."""
        if pod.scheduled is None or self._is_young(pod, seen_at):
            return pod.ready_since is not None and pod.ready_since <= use.since
        was_ready = pod.since - pod.scheduled >= NEVER_READY_WINDOWS * self.prometheus.window_seconds
        return pod.ready_since is not None or was_ready

    def _basis_cores(self, pod: MeteredPod) -> float:
        """What the target is a percentage of."""
        if self.demand.cpu_per_replica:
            return self.demand.cpu_per_replica
        requests = pod.cpu_requests
        millicores = requests.get(self.container) if self.container else requests.get("") or sum(requests.values())
        if not millicores:
            raise Unusable(
                Reason.INVALID_SPEC,
                "cpuUtilization is a share of the CPU request, but some of the app's pods have none. "
                "Set resources.requests.cpu, or use cpuPerReplica.",
            )
        return millicores / 1000

    def _replicas(self, measured: Sequence[tuple[float, float]]) -> float:
        if not measured:
            return 0.0
        percent = 100 * sum(cores for cores, _ in measured) / sum(basis for _, basis in measured)
        if self.demand.cpu_utilization:  # An HPA drops the fraction, which can make a replica's difference.
            percent = math.floor(percent + 1e-6)
        return len(measured) * percent / self._target_percent

    def _unseen(self, has_samples: bool) -> Unusable:
        if has_samples:
            return Unusable(
                Reason.STALE_DATA,
                f"The samples of {self.series} are old, or some containers have none. Check the kubelets' targets, "
                "and that they are scraped at least once in each window.",
            )
        return Unusable(
            Reason.NO_DATA,
            f"No series of the app's pods for {self.series}. Check that Prometheus scrapes the kubelets' "
            "/metrics/cadvisor.",
        )


def cpu_source(app: App, metrics: Metrics, demand: Demand, prometheus: PrometheusSpec) -> CpuSource:
    target, labels = app.spec.scale_target_ref, dict(metrics.match_labels or {})
    if tail := known_tail(target):
        labels[WORKLOAD] = target.name
    # What holds the namespace comes last, so that an app cannot replace it.
    labels = dict(sorted((labels | {metrics.namespace_label or NAMESPACE_LABEL: app.namespace}).items()))
    family = CpuFamily(tuple(labels), tail)
    queries = family.queries([labels], prometheus.window_seconds)
    return CpuSource(
        queries=queries,
        family=family,
        shared_roles=frozenset(queries),
        labels=labels,
        refusal=foreign_series(app, labels, prometheus),
        kind=target.kind,
        series=family.series([labels]),
        demand=demand,
        container=labels.get(CONTAINER_LABEL),
        prometheus=prometheus,
    )
