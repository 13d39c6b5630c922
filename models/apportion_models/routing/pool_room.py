"""Whether a pool's sums and a tenant's cap leave room for one more Job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum

from apportion_models.allocation.job_bids import AppClaims, RoomForJobs
from apportion_models.routing.fit import Obstacle
from apportion_models.routing.job_value import QueuedJob
from apportion_models.units import Resources


class JobStanding(IntEnum):
    """Whose claims come before a waiting Job's. Jobs are tried in this order."""

    WINNER = 0
    """Only the apps' shares, which leave room for it."""
    PASSING = 1
    """All that apps want, and the winners' room. It bids, or it has the turn, or it will be gone in time."""
    IN_LINE = 2
    """The same, and the room of the Job whose turn it is."""


def left_by_floors(job: QueuedJob, room: RoomForJobs) -> Resources:
    """The most that Jobs may hold for as long as this one may run. Nothing binds one whose run time is not known."""
    return room.left_by_floors(job.run_times.cautious_seconds) if room.left_by_floors and job.run_times else {}


def exceeds(size: Resources, limits: Resources, *taken: Resources) -> bool:
    return any(size.get(n) and size[n] + sum(t.get(n, 0) for t in taken) > limit for n, limit in limits.items())


class PoolRoom:
    """What is free during one round of releases, which takes from it."""

    def __init__(
        self,
        room: RoomForJobs,
        held: Mapping[str, Resources],
        asked: Mapping[str, Resources],
        kept: Iterable[tuple[QueuedJob, JobStanding]],
    ) -> None:
        """`held` is what each namespace's Jobs take from the pool, and `asked` what they would take if they could.

        `kept` are the waiting Jobs whose room is kept from every Job of a later standing.
        """
        self._room, self._kept = room, {job.uid: (job, standing) for job, standing in kept}
        self._held = defaultdict(Counter[str], {namespace: Counter(size) for namespace, size in held.items()})
        self._asked = defaultdict(Counter[str], {namespace: Counter(size) for namespace, size in asked.items()})

    def shortage(self, job: QueuedJob, standing: JobStanding, more: Resources | None = None) -> Obstacle:
        """`more` is what the Job's priority adds to the pool's capacity.

        A team's Jobs that cannot run still count against its next one, but not against any other team's.
        """
        size, own, room = job.size, self._asked[job.namespace], self._room
        apps = room.shares if standing is JobStanding.WINNER else room.wanted

        caps, own_apps = job.tenant.max_resources or {}, apps.by_namespace.get(job.namespace, {})
        if exceeds(size, caps, own_apps, own):
            return Obstacle.TENANT_CAP
        capacity = {name: amount + max((more or {}).get(name, 0), 0) for name, amount in room.capacity.items()}
        jobs = [own, *(held for namespace, held in self._held.items() if namespace != job.namespace)]
        if exceeds(size, left_by_floors(job, room), *jobs):
            return Obstacle.FLOOR_AHEAD
        if exceeds(size, capacity, apps.total, *jobs):
            return Obstacle.POOL_FULL
        ahead = [other for other, before in self._kept.values() if before < standing and other.uid != job.uid]
        own_ahead = [other.size for other in ahead if other.namespace == job.namespace]
        kept = exceeds(size, capacity, apps.total, *jobs, *self._within_caps(ahead, apps))
        return Obstacle.KEPT if kept or exceeds(size, caps, own_apps, own, *own_ahead) else Obstacle.NONE

    def _within_caps(self, kept: Iterable[QueuedJob], apps: AppClaims) -> Iterator[Resources]:
        """What is kept for each Job. Room beyond its team's cap must come from that team, so others may use it."""
        before = defaultdict[str, Counter[str]](Counter)
        for job in kept:
            taken = self._held[job.namespace] + before[job.namespace] + Counter(apps.by_namespace.get(job.namespace))
            left = {name: max(cap - taken[name], 0) for name, cap in (job.tenant.max_resources or {}).items()}
            yield {name: min(amount, left.get(name, amount)) for name, amount in job.size.items()}
            before[job.namespace].update(job.size)

    def take(self, job: QueuedJob, in_pool: bool = True) -> None:
        self._kept.pop(job.uid, None)
        if in_pool:
            for total in (self._held, self._asked):
                total[job.namespace].update(job.size)
