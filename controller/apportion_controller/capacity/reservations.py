"""What a pool's apps and Jobs have been promised."""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass

from apportion_controller.capacity.available import sites_outside
from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.pods import Pod
from apportion_models.domain.problems import Problem
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import ROUTED_POD_LABEL


@dataclass(frozen=True)
class PublishedDecision:
    """The last tick's decision, as the dispatcher needs it."""

    number: int
    """It rises with each tick."""
    pool_generation: int
    outcome: PoolDecision
    problem: Problem | None
    """Why nothing may be handed out."""


@dataclass(frozen=True)
class JobHoldings:
    """What a pool's routed Jobs held at one moment."""

    reservations_made: int
    """How many Jobs had ever been reserved by then."""
    jobs: list[BatchJob]
    """Routed and unfinished."""
    outside: set[str]
    """Sites that take nothing from the pool."""
    by_namespace: defaultdict[str, Counter[str]]


class Reservations:
    """Keeps the tick and the dispatcher from handing out the same capacity, though neither waits for the other.

    Each reads what the other has promised, decides without a lock, and then records its own promise here. Whichever
    records second is told that the other has moved, and checks its decision again.
    """

    def __init__(self, pool: str, cache: Cache) -> None:
        self._pool, self._cache = pool, cache
        self._lock = threading.Lock()
        self._published: PublishedDecision | None = None
        self._reserved: dict[str, BatchJob] = {}
        self._reservations_made = 0

    def publish(self, pool_generation: int, outcome: PoolDecision, problem: Problem | None, seen: JobHoldings) -> bool:
        """Record what the apps have. False if a Job has been reserved since `seen` was read."""
        with self._lock:
            number = self._published.number + 1 if self._published else 0
            self._published = PublishedDecision(number, pool_generation, outcome, problem)
            return seen.reservations_made == self._reservations_made

    def published(self) -> PublishedDecision | None:
        with self._lock:
            return self._published

    def reserve(self, job: BatchJob, seen: PublishedDecision) -> bool:
        """Count a Job that is about to be released. It is refused if a tick has published since `seen`."""
        with self._lock:
            if self._published is None or self._published.number != seen.number:
                return False
            self._reserved[job.uid] = job
            self._reservations_made += 1
            return True

    def settle(self, job: BatchJob) -> None:
        """End a reservation, once the cache shows whether the Job was released."""
        with self._lock:
            del self._reserved[job.uid]

    def reserved(self) -> dict[str, BatchJob]:
        """By uid: Jobs whose release is under way, and is not yet known to have landed or failed."""
        with self._lock:
            return dict(self._reserved)

    def holdings(self, spec: CapacityPoolSpec) -> JobHoldings:
        # Before the cache is read: a Job enters the cache before it is settled, so it cannot be missing from both.
        with self._lock:
            reserved, made = dict(self._reserved), self._reservations_made
        cache = self._cache
        routed = {job.uid: job for job in cache.jobs.snapshot().values() if job.pool == self._pool and job.holds_site}
        jobs = list((reserved | routed).values())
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
        return JobHoldings(made, jobs, outside, by_namespace)
