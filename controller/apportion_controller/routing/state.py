"""What one pool's dispatcher and site monitor share: its sites, its router and its models."""

import threading
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from apportion_controller.kube.cache import Cache
from apportion_controller.kube.jobs import BatchJob, RoutingNote
from apportion_controller.kube.objects import Custom
from apportion_controller.routing.messages import note_of, with_terms
from apportion_controller.routing.policy_selection import PolicySelector
from apportion_controller.routing.site_load import SiteLoad
from apportion_models.allocation.node_constraints import Host
from apportion_models.arrays import Flags
from apportion_models.routing.fit import SiteMap
from apportion_models.routing.job_value import QueuedJob
from apportion_models.routing.records import SiteCandidate, candidates_of
from apportion_models.routing.router import ONE_CORE, Job, Router, Site
from apportion_models.routing.run_times import RunTimes
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import RoutingModelSpec
from apportion_models.specs.status import Condition, RoutingModelStatus

_ANY_JOB = Job("", None, None, ONE_CORE)
MAX_VANISHED = 10_000


class KnownSites(NamedTuple):
    """The pool's sites and their nodes at one moment."""

    site_map: SiteMap
    number: int
    """It rises whenever a site or a node changes."""


class RoutedJob(NamedTuple):
    """A Job for which a site has been chosen, and which is still to be released."""

    job: BatchJob
    """As it will be once it is released."""
    site: str
    note: RoutingNote
    candidates: tuple[SiteCandidate, ...]


class SiteScores(NamedTuple):
    """How the router sees each site for an average Job, in the order of the sites."""

    model: str
    indices: list[float]
    slots: list[int]


class RoutingModels(NamedTuple):
    """Where the pool's RoutingModels stand."""

    statuses: list[tuple[Custom[RoutingModelSpec], RoutingModelStatus]]
    pool_condition: Condition | None


class RoutingState:
    """Owns a pool's router, and lets two threads use it in turn. No method waits for the network."""

    def __init__(self, pool: str, spec: CapacityPoolSpec, cache: Cache) -> None:
        self._pool, self._cache = pool, cache
        self._lock = threading.Lock()
        self._router, self._sites = Router(spec.prometheus.window_seconds), KnownSites(SiteMap({}, []), 0)
        self._policies = PolicySelector(pool, cache)
        self._vanished: deque[BatchJob] = deque(maxlen=MAX_VANISHED)
        self.load_was_read = threading.Event()
        """Set once the sites' load has been asked for, whatever the answer."""

    def refresh(self, spec: CapacityPoolSpec, now: float) -> KnownSites:
        """Follow the cache."""
        with self._lock:
            self._follow_sites(spec)
            self._follow_jobs(now)
            self._policies.refresh(spec, now)
            return self._sites

    def run_times(self, classes: Iterable[str | None]) -> dict[str | None, RunTimes | None]:
        with self._lock:
            return {job_class: self._router.run_times_of(job_class) for job_class in classes}

    def restore_run_times(self, restored: Mapping[str, RunTimes]) -> None:
        with self._lock:
            self._router.restore_run_times(restored)

    def note_vanished(self, job: BatchJob) -> None:
        """With a short ttlSecondsAfterFinished, the cache never shows how a Job ended. It takes no lock."""
        if job.outcome:
            self._vanished.append(job)

    def route(
        self, job: BatchJob, queued: QueuedJob, bid_per_hour: float, seen: KnownSites, fitting: Flags, now: float
    ) -> RoutedJob | None:
        """Choose among the `fitting` sites of `seen`, and count the Job there. None if the sites have changed since."""
        with self._lock:
            if seen.number != self._sites.number:
                return None
            router, active = self._router, self._policies.active_at(now)
            placement = router.route(job.for_router, fitting, active.policy, now)
            candidates = candidates_of(router, job.for_router, placement)
            site = candidates[0].site
            router.note_routed(job.for_router, site, now)
            note = note_of(job, active, placement, candidates, router.transfer_seconds(job.for_router, site), now)
        note = with_terms(note, job, queued, bid_per_hour)
        return RoutedJob(replace(job, site=site, note=note, suspended=False), site, note, candidates)

    def cancel(self, job: BatchJob) -> None:
        """Undo `route`, for a Job that was not released after all."""
        with self._lock:
            self._router.ledger.cancel(job.uid)

    def observe_loads(self, loads: Mapping[str, SiteLoad], now: float) -> SiteScores | None:
        """Give the router each site's newest load. None if there are no sites, or they have changed meanwhile."""
        with self._lock:
            router, policy = self._router, self._policies.incumbent
            if not loads or list(loads) != list(router.rows):
                return None
            router.filters.observe(
                np.array([load.time for load in loads.values()]), np.array([load.loads for load in loads.values()])
            )
            inputs, _ = router.inputs_for(_ANY_JOB, policy, now)
            indices = policy.index_of(inputs, policy.rows_of(list(loads)), policy.profile_of(None, {})).tolist()
            return SiteScores(policy.name, indices, [round(1 / site.share_of(ONE_CORE)) for site in router.sites])

    def models(self, now: float) -> RoutingModels:
        with self._lock:
            return RoutingModels(list(self._policies.statuses(now)), self._policies.condition)

    def _follow_sites(self, spec: CapacityPoolSpec) -> None:
        found = sorted(self._cache.sites.snapshot().items())
        sites = {site.name: site.spec for _, site in found if site.spec and site.pool == self._pool}
        hosts = [
            Host(name, node.labels, node.taints, node.allocatable)
            for (_, name), node in sorted(self._cache.nodes.snapshot().items())
            if node.takes_pods
        ]
        if (sites, hosts) != (self._sites.site_map.sites, self._sites.site_map.hosts):
            self._sites = KnownSites(SiteMap(sites, hosts), self._sites.number + 1)
        if self._router.window_seconds != spec.prometheus.window_seconds:
            self._router = self._router.with_window(spec.prometheus.window_seconds)
        self._router.set_sites(
            [
                Site(
                    name,
                    self._sites.site_map.allocatable_of(row),
                    site.slots,
                    site.transfer_seconds or 0.0,
                    spec.price_per_hour | (site.price_per_hour or {}),
                )
                for row, (name, site) in enumerate(sites.items())
            ]
        )

    def _follow_jobs(self, now: float) -> None:
        """The ledger is rebuilt from the Jobs themselves, so a restart loses none of it."""
        router = self._router
        jobs = {job.uid: job for job in self._cache.jobs.snapshot().values() if job.pool == self._pool}
        while self._vanished:
            gone = self._vanished.popleft()
            jobs[gone.uid] = gone
        for uid in router.ledger.uids():
            # One that still awaits routing is being released right now.
            if (job := jobs.get(uid)) is None or not (job.holds_site or job.awaits_routing):
                router.ledger.end(uid, now)
                if job and job.note and job.outcome == "Finished":
                    # The API server's time is cut to the second, and its clock may be behind ours.
                    ended = job.ended if job.ended and job.note.seconds < job.ended < now else now
                    router.note_run_time(job.job_class, ended - job.note.seconds - job.note.transfer_seconds)
        for job in jobs.values():
            if job.holds_site and job.note and job.site in router.rows and job.uid not in router.ledger:
                router.note_routed(job.for_router, job.site, job.note.seconds)
