"""Ways of sharing a pool between apps and Jobs. Under all of them, the real Decider shares the apps' part."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from apportion_models.allocation.job_bids import NO_OFFERS, JobBid, JobOffers
from apportion_models.domain.timing import Timing
from apportion_models.routing.job_value import QueuedJob, bids_from, due_seconds, urgent_from
from apportion_models.routing.pool_room import JobStanding
from apportion_models.routing.waiting_line import MAX_BIDS_OF_A_NAMESPACE, Seat, WaitingLine

# Times any Job's penalty, this is more than all of the apps could lose.
OUTRANKS_APPS = 1000


class Bidding:
    """The operator's own waiting line."""

    evicts = False

    def __init__(self, timing: Timing) -> None:
        self._line = WaitingLine(timing)
        self.in_order, self.kept = self._line.in_order, self._line.kept

    def offers(self, waiting, running, room, now) -> JobOffers:
        return self._line.offers(waiting, running, room, lambda *_: Seat("site"), now)


def oldest(job: QueuedJob, timing: Timing, now: float):
    return job.created


def by_deadline(job: QueuedJob, timing: Timing, now: float):
    return job.created + due_seconds(job.sla) - (job.run_times.cautious_seconds if job.run_times else 0)


def by_penalty(job: QueuedJob, timing: Timing, now: float):
    """Those that are about to be late first, and among them the most penalty for the core-hours that they take."""
    seconds = job.run_times.expected_seconds if job.run_times else 3600
    return now < urgent_from(job, timing), -job.sla.range_per_hour / job.size["cpu"] / seconds


@dataclass
class FixedOrder:
    """Priorities in place of values."""

    timing: Timing
    order: Callable
    least_penalty: float = math.inf
    """Jobs with at least this penalty come before the apps, down to their minReplicas."""
    since: Callable = urgent_from
    """They do so from this moment."""
    most_share: float = 1.0
    """They do so only while Jobs hold no more than this share of the pool."""
    evicts: bool = False
    """Apps evict the newest Jobs, which then start again."""

    def in_order(self, waiting, awards, now):
        jobs = sorted(waiting, key=lambda job: (job.uid not in awards.winners, self.order(job, self.timing, now)))
        return [(job, JobStanding.WINNER if job.uid in awards.winners else JobStanding.IN_LINE) for job in jobs]

    def kept(self, waiting, awards):
        return [(job, JobStanding.WINNER) for job in waiting if job.uid in awards.winners]

    def offers(self, waiting, running, room, now) -> JobOffers:
        if self.least_penalty == math.inf:
            return NO_OFFERS
        left, bids = self.most_share * room.capacity["cpu"] - sum(job.size["cpu"] for job in running), []
        for job in sorted(waiting, key=lambda job: self.order(job, self.timing, now)):
            penalty, due = job.sla.range_per_hour, now >= self.since(job, self.timing)
            if due and penalty >= self.least_penalty and job.size["cpu"] <= left:
                left -= job.size["cpu"]
                bids.append(JobBid(job.uid, f"jobs/{job.name}", job.tenant, job.size, OUTRANKS_APPS * penalty))
        return JobOffers(bids[:MAX_BIDS_OF_A_NAMESPACE])


# By the name of a policy, and then of its form.
RULES: dict[str, dict[str, Callable]] = {
    "bidding": {"bidding": Bidding},
    "what is left": {"oldest first": lambda timing: FixedOrder(timing, oldest)},
    "apps first": {
        "by deadline": lambda timing: FixedOrder(timing, by_deadline),
        "by penalty": lambda timing: FixedOrder(timing, by_penalty),
        "by penalty, evicting": lambda timing: FixedOrder(timing, by_penalty, evicts=True),
    },
    "Jobs first": {
        "at once": lambda timing: FixedOrder(timing, by_penalty, 0, lambda job, _: job.created),
        "when at risk": lambda timing: FixedOrder(timing, by_penalty, 0, bids_from),
        "when due": lambda timing: FixedOrder(timing, by_penalty, 0),
        "when due, up to 40 %": lambda timing: FixedOrder(timing, by_penalty, 0, most_share=0.4),
    },
    "dear Jobs, apps, cheap Jobs": {
        "from 8 an hour": lambda timing: FixedOrder(timing, by_penalty, 8),
        "from 32 an hour": lambda timing: FixedOrder(timing, by_penalty, 32),
    },
}
