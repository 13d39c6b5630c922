"""Read the sites' load, and write their status and that of the pool's RoutingModels."""

import math
from collections import Counter

from apportion_controller.kube.objects import Custom
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.routing.site_load import MonitoredSite, SiteLoad, read_loads
from apportion_controller.routing.state import RoutingState
from apportion_controller.runtime.loop import Loop
from apportion_controller.runtime.services import Services
from apportion_controller.status.build import condition, readiness
from apportion_controller.status.routing import RoutingReport
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.routing.inputs import LOADS
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import PlacementSiteSpec
from apportion_models.specs.status import PlacementSiteStatus, SiteReadings
from apportion_models.units import timestamp

# For changes to sites and models. Load is read once in an interval.
LOOK_SECONDS = 1.0
# The index moves with every sample. Status follows it in steps of this size.
INDEX_STEP = 0.05


class SiteMonitor(Loop):
    """Does the slow half of routing, so that the dispatcher never waits for Prometheus."""

    def __init__(
        self,
        pool: str,
        services: Services,
        state: RoutingState,
        pool_report: RoutingReport,
        connection: PrometheusConnection,
    ) -> None:
        super().__init__("site-monitor", pool, services)
        self._state, self._pool_report = state, pool_report
        self._connection = connection
        self._monitored: dict[str, MonitoredSite] = {}
        self._next_reading = 0.0

    def period_seconds(self, spec: CapacityPoolSpec) -> float:
        return LOOK_SECONDS

    def close(self) -> None:
        self._connection.close()
        self._services.telemetry.sites.pop(self._pool, None)

    def step(self, pool: Custom[CapacityPoolSpec], spec: CapacityPoolSpec, now: float) -> None:
        cache = self._services.cache
        site_map, models = self._state.refresh(spec, now).site_map, self._state.models(now)
        self._pool_report.model_condition = models.pool_condition
        addresses = {name: node.addresses for (_, name), node in cache.nodes.snapshot().items()}
        sites = {
            name: MonitoredSite(site, [(host.name, *addresses.get(host.name, ())) for host in hosts])
            for (name, site), hosts in zip(site_map.sites.items(), site_map.members, strict=True)
        }
        if sites != self._monitored or not LOOK_SECONDS / 2 < self._next_reading - now <= spec.interval_seconds:
            self._monitored, self._next_reading = sites, now + spec.interval_seconds
            loads = read_loads(self._connection, spec, list(sites.values()), now)
            self._report(dict(zip(sites, loads, strict=True)), spec, now)
        for model, status in models.statuses:
            self._services.status_writer.report(model, status, now)

    def _report(self, loads: dict[str, SiteLoad], spec: CapacityPoolSpec, now: float) -> None:
        services = self._services
        if (scores := self._state.observe_loads(loads, now)) is None:
            services.telemetry.sites.pop(self._pool, None)
            return
        self._state.load_was_read.set()
        indices = scores.indices
        jobs = services.cache.jobs.snapshot().values()
        running = Counter(job.site for job in jobs if job.pool == self._pool and job.holds_site)
        services.telemetry.sites[self._pool] = {n: (index, running[n]) for n, index in zip(loads, indices, strict=True)}

        deadline = self._clock.monotonic() + spec.interval_seconds / 2
        for (name, load), index, count in zip(loads.items(), indices, scores.slots, strict=True):
            resource, monitored = services.cache.sites.get("", name), self._monitored[name]
            if resource is None or resource.spec != monitored.spec or self._clock.monotonic() > deadline:
                continue
            shown = resource.status.get("index", math.inf)
            known = {kind: round(value, 3) for kind, value in zip(LOADS, load.loads, strict=True) if value >= 0}
            fresh = load.problem or Explanation(Reason.MEASURED, "Prometheus has recent samples of the site's load.")
            status = PlacementSiteStatus(
                conditions=[
                    *readiness(_unusable(monitored.spec, len(monitored.nodes)), *_state(monitored.spec)),
                    condition("LoadFresh", load.problem is None, fresh),
                ],
                index=shown if abs(index - shown) < INDEX_STEP else round(index, 2),
                model=scores.model,
                running_jobs=running[name],
                nodes=len(monitored.nodes),
                slots=count if monitored.nodes or monitored.spec.capacity else 0,
                readings=SiteReadings(time=timestamp(load.time), **known) if known else None,
            )
            services.status_writer.report(resource, status, now)


def _unusable(spec: PlacementSiteSpec, nodes: int) -> Problem | None:
    if nodes or spec.capacity:
        return None
    return Problem(
        Reason.NO_NODES, "No node with spec.nodeLabels is Ready and schedulable. If they autoscale, set spec.capacity."
    )


def _state(spec: PlacementSiteSpec) -> tuple[Reason, str]:
    if spec.max_jobs == 0:
        return Reason.DRAINING, "spec.maxJobs is 0, so no Job is routed here."
    return Reason.ROUTING, "Jobs can be routed here."
