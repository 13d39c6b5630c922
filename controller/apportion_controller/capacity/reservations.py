"""Who has which part of a pool. The tick and the dispatcher take turns here, so no capacity is handed out twice."""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from apportion_controller.capacity.available import sites_outside
from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.objects import Pod
from apportion_models.domain.problems import Problem
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import ROUTED_POD_LABEL
from apportion_models.specs.status import Condition


@dataclass(frozen=True)
class PublishedDecision:
    """The last tick's decision."""

    generation: int
    outcome: PoolDecision
    problem: Problem | None


@dataclass(frozen=True)
class JobHoldings:
    jobs: list[BatchJob]
    """Routed and unfinished."""
    pods: Mapping[Key, list[Pod]]
    """By Job."""
    outside: set[str]
    """Sites that take nothing from the pool."""
    by_namespace: defaultdict[str, Counter[str]]


class Reservations:
    def __init__(self, pool: str, cache: Cache) -> None:
        self.lock = threading.Lock()
        self._pool, self._cache = pool, cache
        self.published: PublishedDecision | None = None
        self.reserved: dict[str, BatchJob] = {}
        """Jobs whose release has been sent, or is about to be, and is not yet known to have landed or failed."""
        # For the pool's status, which the tick writes.
        self.store_failure: Problem | None = None
        self.model_condition: Condition | None = None

    def holdings(self, spec: CapacityPoolSpec) -> JobHoldings:
        """Call it with the lock held."""
        cache = self._cache
        routed = {job.uid: job for job in cache.jobs.snapshot().values() if job.pool == self._pool and job.holds_site}
        jobs = list((self.reserved | routed).values())
        pods: defaultdict[Key, list[Pod]] = defaultdict(list)
        for (namespace, name), pod in cache.pods.snapshot().items():
            if pod.labels.get(ROUTED_POD_LABEL) == self._pool:
                pods[namespace, pod.owner[1] if pod.owner else name].append(pod)

        # Pods show injected sidecars, and go on holding their nodes for a while after their Job is deleted.
        sizes = {key: sum((Counter(pod.size) for pod in own), Counter[str]()) for key, own in pods.items()}
        outside = sites_outside(cache, self._pool, spec)
        for job in jobs:
            size = sizes.pop((job.namespace, job.name), Counter()) | Counter(job.demand.size)
            if job.site not in outside:
                sizes[job.namespace, job.name] = size
        by_namespace: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (namespace, _), size in sizes.items():
            by_namespace[namespace].update(size)
        return JobHoldings(jobs, dict(pods), outside, by_namespace)
