"""What one pool's dispatcher and surveyor share: its sites, its router and its models."""

import threading

from apportion_controller.kube.cache import Cache
from apportion_controller.routing.job_log import PendingJobLog
from apportion_controller.routing.policy_selection import PolicySelector
from apportion_models.routing.fit import SiteMap
from apportion_models.routing.node_constraints import Host
from apportion_models.routing.router import Router, Site
from apportion_models.specs.pool import CapacityPoolSpec


class RoutingState:
    def __init__(self, pool: str, spec: CapacityPoolSpec, cache: Cache) -> None:
        self.lock = threading.Lock()
        """Guards all but the journal. Nothing waits for the network while it is held."""
        self._pool, self._cache = pool, cache
        self.router, self.site_map = Router(spec.prometheus.window_seconds), SiteMap({}, [])
        self.policies, self.job_log = PolicySelector(pool, cache), PendingJobLog(pool)
        self.monitored = threading.Event()
        """Set once the sites' load has been asked for, whatever the answer."""

    def refresh(self, spec: CapacityPoolSpec, now: float) -> None:
        """Follow the cache. The ledger is rebuilt from the Jobs themselves, so a restart loses none of it."""
        cache = self._cache
        found = sorted(cache.sites.snapshot().items())
        sites = {site.name: site.spec for _, site in found if site.spec and site.pool == self._pool}
        hosts = [
            Host(name, node.labels, node.taints, node.allocatable)
            for (_, name), node in sorted(cache.nodes.snapshot().items())
            if node.takes_pods
        ]
        if (sites, hosts) != (self.site_map.sites, self.site_map.hosts):
            self.site_map = SiteMap(sites, hosts)
        if self.router.window_seconds != spec.prometheus.window_seconds:
            self.router = Router(spec.prometheus.window_seconds)
        router = self.router
        router.set_sites(
            [
                Site(
                    name,
                    self.site_map.allocatable_of(row),
                    site.slots,
                    site.transfer_seconds or 0.0,
                    spec.price_per_hour | (site.price_per_hour or {}),
                )
                for row, (name, site) in enumerate(sites.items())
            ]
        )

        jobs = {job.uid: job for job in cache.jobs.snapshot().values() if job.pool == self._pool}
        for uid in router.ledger.uids():
            # One that still awaits routing is being released right now.
            if (job := jobs.get(uid)) is None or not (job.holds_site or job.awaits_routing):
                router.ledger.end(uid, now)
                if job and job.note and job.outcome == "Finished":
                    router.note_run_time(job.job_class, now - job.note.seconds - job.note.transfer_seconds)
        for job in jobs.values():
            if job.holds_site and job.note and job.site in router.rows and job.uid not in router.ledger:
                router.note_routed(job.for_router, job.site, job.note.seconds)
        self.policies.refresh(spec, now)
