"""Which sites a waiting Job may go to: those whose nodes fit it, as long as its pool and its tenant have room."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from apportion_controller.capacity.jobs import JobHoldings
from apportion_controller.capacity.priorities import preempts_below
from apportion_controller.capacity.reservations import PublishedDecision
from apportion_controller.kube.cache import Cache
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.routing.seats import KeptSeat, demand_of, free_capacity
from apportion_models.arrays import Ints
from apportion_models.routing.fit import Obstacle, SiteMap
from apportion_models.routing.job_value import QueuedJob
from apportion_models.routing.pool_room import JobStanding, PoolRoom


class Admission:
    """What is free during one round of the dispatcher, which takes from it as it releases Jobs."""

    def __init__(
        self,
        cache: Cache,
        site_map: SiteMap,
        holdings: JobHoldings,
        apps: PublishedDecision,
        kept: Sequence[tuple[QueuedJob, JobStanding]],
    ) -> None:
        """`kept` is as for `PoolRoom`."""
        self._cache, self._outside, self._nodes = cache, holdings.outside, apps.nodes
        self._rows = {name: row for row, name in enumerate(site_map.sites)}
        self._in_pool = np.array([name not in holdings.outside for name in self._rows], dtype=bool)
        asked: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (namespace, _), size in holdings.asked.items():
            asked[namespace].update(size)
        self._sums = PoolRoom(apps.outcome.room_for_jobs, holdings.by_namespace, asked, kept)
        # Every standing finds the same on the nodes, until room is kept for a Job.
        self._free = dict.fromkeys(JobStanding, free_capacity(cache, site_map, holdings, apps))

    def obstacles(self, job: BatchJob, queued: QueuedJob, standing: JobStanding) -> Ints:
        """For each site, the `Obstacle` that keeps the Job from it."""
        demand, free, unkept = demand_of(self._cache, job), self._free[standing], self._free[JobStanding.WINNER]
        obstacles = unkept.obstacles(demand)
        more = self._nodes.more_for(preempts_below(self._cache, job.template)) if self._nodes else {}
        obstacles[self._in_pool & (obstacles == Obstacle.NONE)] = self._sums.shortage(queued, standing, more)
        if free is not unkept:
            obstacles[(obstacles == Obstacle.NONE) & (free.obstacles(demand) != Obstacle.NONE)] = Obstacle.KEPT
        return obstacles

    def take(self, job: BatchJob, queued: QueuedJob, site: str) -> None:
        for free in set(self._free.values()):
            free.take(self._rows[site], demand_of(self._cache, job), job.demand.pods)
        self._sums.take(queued, in_pool=site not in self._outside)

    def keep(self, job: BatchJob, standing: JobStanding, seat: KeptSeat) -> None:
        """No Job of a later standing is to go where this one will fit, once it has been made room for."""
        demand = demand_of(self._cache, job)
        for later in JobStanding:
            if later > standing:
                self._free[later] = self._free[later].keeping(self._rows[seat.site], demand, seat.eventually)
