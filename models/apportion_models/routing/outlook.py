"""When waiting Jobs are expected to start and end, if the apps go on wanting what they want now."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from apportion_models.allocation.job_bids import RoomForJobs
from apportion_models.routing.job_value import QueuedJob, StartedJob, lead_seconds, urgent_from
from apportion_models.routing.waiting_line import WaitingLine
from apportion_models.units import Resources


class Awaited(StrEnum):
    """What a Job's start depends on. The values appear in `explain --job --json`."""

    APPS_GIVING_WAY = "AppsGivingWay"
    OTHER_JOBS = "OtherJobs"
    OWN_BID = "OwnBid"
    OWN_TURN = "OwnTurn"
    UNMEASURED_JOBS = "UnmeasuredJobs"
    ROOM = "Room"


class JobOutlook(NamedTuple):
    """What is expected of one waiting Job."""

    job: QueuedJob
    awaited: Awaited
    start: float
    """Infinite if it cannot be told."""

    @property
    def end(self) -> float:
        return self.start + (self.job.run_times.expected_seconds if self.job.run_times else math.inf)


def expected_end(job: StartedJob, now: float) -> float:
    """One that has overrun is taken to overrun by as much again. It is infinite if its class is not measured."""
    end = job.released + job.run_times.expected_seconds if job.run_times else math.inf
    return max(end, now + (now - end))


def outlooks(
    in_order: Sequence[QueuedJob],
    running: Sequence[StartedJob],
    room: RoomForJobs,
    line: WaitingLine,
    now: float,
    offered: Collection[str] = (),
) -> Iterator[JobOutlook]:
    """Each Job is given, in order, the first room that running Jobs give back. It goes by the pool's sums.

    `offered` are the uids of the Jobs that will bid in the next tick.
    """
    free = Counter(room.capacity)
    for taken in (room.wanted.total, *(job.size for job in running)):
        free.subtract(taken)
    ends = sorted(((expected_end(job, now), job.size) for job in running), key=lambda end: end[0])
    lead, earliest = lead_seconds(line.timing), now
    for job in in_order:
        if job.uid in room.awards.winners and room.awards.bids[job.uid].size:
            yield JobOutlook(job, Awaited.APPS_GIVING_WAY, now + line.timing.window_seconds)
            continue
        outlook, needed = JobOutlook(job, Awaited.ROOM, math.inf), _ends_needed(job.size, free, room.capacity, ends)
        if needed is not None:
            start = max(ends[needed - 1][0] if needed else now, earliest)
            if start == now:  # The sums allow it, so a site is full.
                start = ends[0][0] if ends else math.inf
            outlook = JobOutlook(job, Awaited.OTHER_JOBS if start < math.inf else Awaited.UNMEASURED_JOBS, start)
            if not ends and start == math.inf:
                outlook = outlook._replace(awaited=Awaited.ROOM)
        start, unanswered = (
            max(urgent_from(job, line.timing), now),
            job.uid in offered and job.uid not in room.awards.bids,
        )
        if (now < start or unanswered) and start + lead < outlook.start:
            outlook = JobOutlook(job, Awaited.OWN_BID, start + lead)
        elif room.batch_could_yield and now < (start := line.turn_from(job)) and start + lead < outlook.start:
            outlook = JobOutlook(job, Awaited.OWN_TURN, start + lead)
        if outlook.awaited is Awaited.OTHER_JOBS:
            for _, size in ends[:needed]:
                free.update(size)
            free.subtract(job.size)
            ends, earliest = ends[needed:], outlook.start
            insort(ends, (outlook.end, job.size), key=lambda end: end[0])
        yield outlook


def _ends_needed(
    size: Resources, free: Resources, capacity: Resources, ends: Sequence[tuple[float, Resources]]
) -> int | None:
    """How many Jobs must end before this size fits. None if all of them would not be enough."""
    lacking = {name: size[name] - free[name] for name in capacity if size.get(name)}
    for count, (_, given_back) in enumerate([(0.0, dict[str, int]()), *ends]):
        lacking = {name: left for name, amount in lacking.items() if (left := amount - given_back.get(name, 0)) > 0}
        if not lacking:
            return count
    return None
