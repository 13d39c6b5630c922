"""Turn a pool's Jobs into the records that its usage is measured from."""

from collections import Counter

from apportion_controller.capacity.jobs import JobHoldings, job_size
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.jobs import BatchJob
from apportion_models.accounting.usage import JobState
from apportion_models.domain.sla import Sla
from apportion_models.routing.job_value import unfit_curve
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


def job_states(cache: Cache, pool: str, spec: CapacityPoolSpec, holdings: JobHoldings) -> list[JobState]:
    """The pool's running and waiting Jobs, of the namespaces that may use it."""
    released = {job.uid for job, _ in holdings.promised}
    ours = (job for job in cache.jobs.snapshot().values() if job.pool == pool and not job.manager)
    waiting = [job for job in ours if job.awaits_routing and job.uid not in released]
    named = {(job.namespace, job.sla) for job in (*waiting, *(job for job, _ in holdings.promised))}
    curves = {key: _curve(cache, *key) for key in named}

    def state(job: BatchJob, waits: bool, pods: int, size: Resources) -> JobState:
        return JobState(job.namespace, job.created, waits, pods, size, curves[job.namespace, job.sla])

    states = [state(job, True, 0, job_size(cache, job, job.demand.pods)) for job in waiting]
    held, placed = dict(holdings.by_job), holdings.placed_pods
    for job, expected_pods in holdings.promised:
        key = job.namespace, job.name
        states.append(state(job, False, max(expected_pods, placed.get(key, 0)), held.pop(key, Counter())))
    # What is left are the pods of Jobs that have ended, which hold their room until they have gone.
    states += [JobState(key[0], 0.0, False, placed.get(key, 0), size, None) for key, size in held.items()]
    namespaces = {each.namespace for each in states}
    admitted = {name for name in namespaces if spec.tenant_for(cache.namespace_labels.get("", name) or {})}
    return [each for each in states if each.namespace in admitted]


def _curve(cache: Cache, namespace: str, name: str | None) -> Sla | None:
    found = cache.slas.get(namespace, name) if name else None
    return Sla(found.spec) if found and found.spec and not unfit_curve(found.name, namespace, found.spec) else None
