"""Give a status, or an event, to orphans: resources that no pool's loops look after, as when the pool is missing."""

from typing import Any

from apportion_controller.kube.objects import Custom, model_record
from apportion_controller.runtime.services import Services
from apportion_controller.scaling.model_selection import resting_status
from apportion_controller.status.build import not_ready, readiness, refused_status
from apportion_models.domain.problems import Problem, invalid_spec
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.specs.status import RoutingModelStatus, ScalingModelStatus, SLACurveStatus, Status


def report_orphans(services: Services, now: float) -> None:
    cache, status_writer = services.cache, services.status_writer
    pools = {pool.name: pool for pool in cache.pools.snapshot().values()}

    def without_pool(name: str | None) -> Problem | None:
        if name not in pools:
            return Problem(Reason.POOL_NOT_FOUND, f"CapacityPool {name} does not exist.")
        return _invalid(pools[name])

    for pool in pools.values():
        if services.owns(pool) and (problem := _invalid(pool)):
            status_writer.report(pool, Status(conditions=not_ready(problem)), now)
    for app in cache.apps.snapshot().values():
        if problem := without_pool(app.pool):
            status_writer.report(app, refused_status(problem), now)
    for site in cache.sites.snapshot().values():
        if problem := _invalid(site) or without_pool(site.pool):
            status_writer.report(site, Status(conditions=not_ready(problem)), now)
    for router in cache.routing_models.snapshot().values():
        if problem := _invalid(router) or without_pool(router.pool):
            phase = None if router.spec else Reason.INVALID
            status_writer.report(router, RoutingModelStatus(phase=phase, conditions=not_ready(problem)), now)
    for job in cache.jobs.snapshot().values():
        if job.awaits_routing and not job.manager and (problem := without_pool(job.pool)):
            services.job_events.tell(job, problem, now)
    for model in cache.models.snapshot().values():
        if problem := _invalid(model):
            status_writer.report(model, ScalingModelStatus(phase=Reason.INVALID, conditions=not_ready(problem)), now)
        elif (entry := model_record(model)) and cache.apps.get(model.namespace, entry.spec.app_ref.name) is None:
            status_writer.report(model, resting_status(entry), now)
    for sla in cache.slas.snapshot().values():
        if sla.status.get("observedGeneration") != sla.generation:
            summary = Sla(sla.spec).summary() if sla.spec else None
            conditions = readiness(_invalid(sla), Reason.VALID, "ManagedApps in this namespace can use the curve.")
            status_writer.report(sla, SLACurveStatus(conditions=conditions, summary=summary), now)


def _invalid(resource: Custom[Any]) -> Problem | None:
    return None if resource.spec else invalid_spec(resource.kind, resource.name, resource.spec_error)
