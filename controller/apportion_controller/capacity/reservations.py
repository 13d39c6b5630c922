"""What a pool's apps and Jobs have been promised."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apportion_controller.capacity.account import NodeAccount
from apportion_controller.capacity.jobs import JobHoldings, job_holdings
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.pods import Pod
from apportion_models.allocation.job_bids import NO_OFFERS, JobBid, JobOffers
from apportion_models.domain.problems import Problem
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec

# Offers lapse if the dispatcher has not renewed them for this many ticks.
OFFER_TICKS = 3


@dataclass(frozen=True)
class PublishedDecision:
    """The last tick's decision, as the dispatcher needs it."""

    number: int
    """It rises with each tick."""
    pool_generation: int
    outcome: PoolDecision
    problem: Problem | None
    """Why nothing may be handed out."""
    nodes: NodeAccount | None
    pods: Mapping[str, Sequence[Pod]]
    """By app."""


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
        self._offers, self._offers_age = NO_OFFERS, 0

    def publish(
        self,
        pool_generation: int,
        outcome: PoolDecision,
        problem: Problem | None,
        nodes: NodeAccount | None,
        pods: Mapping[str, Sequence[Pod]],
        seen: JobHoldings,
    ) -> bool:
        """Record what the apps have. False if a Job has been reserved since `seen` was read."""
        with self._lock:
            number = self._published.number + 1 if self._published else 0
            self._published = PublishedDecision(number, pool_generation, outcome, problem, nodes, pods)
            self._offers_age += 1
            return seen.reservations_made == self._reservations_made

    def published(self) -> PublishedDecision | None:
        with self._lock:
            return self._published

    def offer(self, offers: JobOffers) -> None:
        """Record what the waiting Jobs bring to the next tick."""
        with self._lock:
            self._offers, self._offers_age = offers, 0

    def offers(self, holdings: JobHoldings) -> JobOffers:
        """Without the Jobs that have been released or deleted since."""
        with self._lock:
            offers = self._offers if self._offers_age < OFFER_TICKS else NO_OFFERS
        if not (offers.bids or offers.turn):
            return NO_OFFERS
        released = {job.uid for job, _ in holdings.promised}

        def waits(bid: JobBid) -> bool:
            job = self._cache.jobs.get(*bid.key.split("/"))
            return job is not None and job.uid == bid.uid and job.awaits_routing and job.uid not in released

        turn = offers.turn.as_of(holdings.by_job) if offers.turn and waits(offers.turn.bid) else None
        return JobOffers(list(filter(waits, offers.bids)), turn, holdings.bids_per_hour)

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

    def holdings(self, spec: CapacityPoolSpec, apps_priority: float = -math.inf) -> JobHoldings:
        # Before the cache is read: a Job enters the cache before it is settled, so it cannot be missing from both.
        with self._lock:
            reserved, made = dict(self._reserved), self._reservations_made
        return job_holdings(self._cache, self._pool, spec, reserved, made, apps_priority)
