"""What a pool's routed Jobs hold."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from apportion_controller.capacity.devices import pods_with_devices, template_with_devices
from apportion_controller.capacity.priorities import priority_of
from apportion_controller.capacity.selection import sites_outside
from apportion_controller.capacity.sizes import times, total_size
from apportion_controller.kube.cache import Cache, Key
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.quotas import ResourceQuota
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


@dataclass(frozen=True)
class JobHoldings:
    """What a pool's routed Jobs held at one moment."""

    reservations_made: int
    """How many Jobs had ever been reserved by then."""
    outside: set[str]
    """Sites that take nothing from the pool."""
    promised: list[tuple[BatchJob, int]] = field(default_factory=list)
    """Each routed and unfinished Job, and how many pods it is expected to run."""
    by_namespace: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """What they take from the pool, which is never more than the namespace's cap."""
    asked: dict[Key, Resources] = field(default_factory=dict)
    """By Job: what it would take if it could."""
    caps: dict[str, Resources] = field(default_factory=dict)
    by_job: dict[Key, Counter[str]] = field(default_factory=dict)
    """What each takes from the pool, whatever its namespace's cap."""
    placed_pods: dict[Key, int] = field(default_factory=dict)
    """By Job: its pods that have a node. Those of a Job that has been deleted are here until they end."""
    quotas_admit: Callable[[BatchJob], bool] = lambda _: True
    """Whether ResourceQuotas would let all of a further Job's pods be made."""

    @property
    def bids_per_hour(self) -> dict[str, float]:
        """By namespace: what they bid when they were released."""
        totals: defaultdict[str, float] = defaultdict(float)
        for job, _ in self.promised:
            if job.note and job.note.bid_per_hour:
                totals[job.namespace] += job.note.bid_per_hour
        return dict(totals)


class _QuotaRoom:
    """What ResourceQuotas leave for pods that do not exist yet.

    It goes by the pods themselves, since a quota's status counts a new pod before the cache shows it.
    """

    def __init__(self, cache: Cache, pods: Mapping[str, Sequence[Pod]]) -> None:
        self._pods, self._left = pods, dict[Key, Counter[str]]()
        self._quotas: defaultdict[str, dict[Key, ResourceQuota]] = defaultdict(dict)
        for key, quota in cache.quotas.snapshot().items():
            self._quotas[key[0]][key] = quota

    def admit(self, job: BatchJob) -> bool:
        pods = job.demand.pods
        return all(pods_within(left, job.template.size, pods) == pods for left in self._binding(job))

    def take(self, job: BatchJob, pods: int) -> int:
        """How many of these pods every quota would admit."""
        binding = self._binding(job)
        pods = min([pods, *(pods_within(left, job.template.size, pods) for left in binding)])
        for left in binding:
            left.subtract({name: job.template.size.get(name, 0) * pods for name in left})
        return pods

    def _binding(self, job: BatchJob) -> list[Counter[str]]:
        """What is left of each quota that covers the Job's pods."""
        binding = {key: quota for key, quota in self._quotas[job.namespace].items() if quota.covers(job.template)}
        for key, quota in binding.items():
            if key not in self._left:
                hard = {name.removeprefix("requests."): limit for name, (limit, _) in quota.amounts.items()}
                used = total_size(pod for pod in self._pods.get(key[0], ()) if quota.covers(pod))
                self._left[key] = Counter({name: limit - used[name] for name, limit in hard.items()})
        return [self._left[key] for key in binding]


def pods_within(left: Resources, size: Resources, most: int) -> int:
    """How many pods of this size fit, up to `most`. A resource that `left` does not name is unlimited."""
    return max(min([most, *(amount // size[name] for name, amount in left.items() if size.get(name))]), 0)


def job_size(cache: Cache, job: BatchJob, pods: int) -> Resources:
    return times(template_with_devices(cache, job.namespace, job.template).size, pods)


def job_holdings(
    cache: Cache,
    pool: str,
    spec: CapacityPoolSpec,
    reserved: Mapping[str, BatchJob],
    reservations_made: int,
    apps_priority: float,
) -> JobHoldings:
    """`reserved` has the Jobs, by uid, whose release the cache may not show yet.

    A Job below `apps_priority` would lose its room to the pool's apps, so none is kept for pods that it does not have.
    """
    routed = {job.uid: job for job in cache.jobs.snapshot().values() if job.pool == pool and job.holds_site}
    pods: defaultdict[Key, list[Pod]] = defaultdict(list)
    by_namespace: defaultdict[str, list[Pod]] = defaultdict(list)
    for (namespace, name), pod in pods_with_devices(cache).items():
        by_namespace[namespace].append(pod)
        if pod.routed_in == pool:
            pods[namespace, pod.owner[1] if pod.owner else name].append(pod)

    # Pods show injected sidecars, and go on holding their nodes for a while after their Job is deleted.
    held = {key: total_size(pod for pod in own if pod.placed) for key, own in pods.items()}
    quotas, outside = _QuotaRoom(cache, by_namespace), sites_outside(cache, pool, spec)
    holdings = JobHoldings(reservations_made, outside, asked=dict(held), by_job=held, quotas_admit=quotas.admit)
    holdings.placed_pods.update({key: sum(pod.placed for pod in own) for key, own in pods.items()})
    for job in sorted({**reserved, **routed}.values(), key=lambda job: job.created):
        key, site = (job.namespace, job.name), cache.sites.get("", job.site or "")
        expected = _expected_pods(job, pods[key], autoscales=bool(site and site.spec and site.spec.capacity))
        if expected > len(pods[key]):
            expected = len(pods[key]) + quotas.take(job, expected - len(pods[key]))
        holdings.promised.append((job, expected))
        size = held.pop(key, Counter[str]())
        if job.site in holdings.outside:
            holdings.asked.pop(key, None)
        else:
            yields = priority_of(cache, job.template).value < apps_priority
            held[key] = size | Counter(job_size(cache, job, 0 if yields else expected))
            holdings.asked[key] = size | Counter(job_size(cache, job, job.demand.pods))

    for (namespace, _), size in held.items():
        holdings.by_namespace[namespace].update(size)
    # Anyone can put the labels and annotations of routing on a pod or a Job, so a tenant's terms bind here too.
    for namespace, total in list(holdings.by_namespace.items()):
        if (tenant := spec.tenant_for(cache.namespace_labels.get("", namespace) or {})) is None:
            del holdings.by_namespace[namespace]
        elif cap := tenant.max_resources:
            holdings.caps[namespace] = cap
            holdings.by_namespace[namespace] = Counter(
                {n: min(amount, cap.get(n, amount)) for n, amount in total.items()}
            )
    return holdings


def _expected_pods(job: BatchJob, pods: Sequence[Pod], autoscales: bool) -> int:
    """It keeps what it was released with, unless its pods cannot be made, or get no node at a site that adds none."""
    if job.manager or (job.podless and not pods) or (not autoscales and any(pod.unschedulable for pod in pods)):
        return 0
    released = job.note.pods if job.note else None
    return job.demand.pods if released is None else min(job.demand.pods, released)
