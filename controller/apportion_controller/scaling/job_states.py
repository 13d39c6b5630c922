"""Turn a pool's Jobs into the records that its usage is measured from."""

from apportion_controller.capacity.jobs import JobHoldings, job_size
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.jobs import BatchJob
from apportion_models.accounting.usage import JobState
from apportion_models.domain.sla import Sla
from apportion_models.routing.job_value import unfit_curve
from apportion_models.specs.pool import CapacityPoolSpec


def job_states(cache: Cache, pool: str, spec: CapacityPoolSpec, holdings: JobHoldings) -> list[JobState]:
    """The pool's running and waiting Jobs, of the namespaces that may use it."""
    running = {job.uid: pods for job, pods in holdings.promised}
    jobs = [job for job, _ in holdings.promised]
    jobs += [j for j in cache.jobs.snapshot().values() if j.pool == pool and j.awaits_routing and j.uid not in running]
    namespaces = {job.namespace for job in jobs}
    admitted = {name for name in namespaces if spec.tenant_for(cache.namespace_labels.get("", name) or {})}
    curves = {key: _curve(cache, *key) for key in {(job.namespace, job.sla) for job in jobs}}

    def state(job: BatchJob) -> JobState:
        if waiting := job.uid not in running:
            size = job_size(cache, job, job.demand.pods)
        else:
            size = holdings.by_job.get((job.namespace, job.name), {})
        return JobState(
            job.namespace, job.created, waiting, running.get(job.uid, 0), size, curves[job.namespace, job.sla]
        )

    return [state(job) for job in jobs if job.namespace in admitted]


def _curve(cache: Cache, namespace: str, name: str | None) -> Sla | None:
    found = cache.slas.get(namespace, name) if name else None
    return Sla(found.spec) if found and found.spec and not unfit_curve(found.name, namespace, found.spec) else None
