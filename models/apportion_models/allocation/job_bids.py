"""What waiting Jobs offer for a pool's room, and what a tick answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion_models.allocation.nodes import JobPods
from apportion_models.specs.pool import Tenant
from apportion_models.units import Resources


class JobBid(NamedTuple):
    """One waiting Job as the arbiter sees it. It gets all of its room or none."""

    uid: str
    key: str
    """namespace/name"""
    tenant: Tenant
    size: Resources
    """Of all the pods that it runs at once."""
    value_per_hour: float
    pods: int = 1
    placing: JobPods | None = None
    """Where its pods may go, in a pool that knows its nodes."""

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]


class JobTurn(NamedTuple):
    """The one Job that has waited so long that others are to let it through."""

    bid: JobBid
    passed_by: Mapping[tuple[str, str], Resources]
    """By namespace and name: what the Jobs that have passed it will give back when they end."""
    outranks_batch: bool
    """Batch apps give way to it, whatever it bids."""

    def as_of(self, held: Mapping[tuple[str, str], Resources]) -> "JobTurn":
        """`held` is what each Job holds by now. Room that has been given back meanwhile must not count twice."""
        return self._replace(passed_by={key: held[key] for key in self.passed_by if key in held})


class JobOffers(NamedTuple):
    """What the waiting Jobs bring to one tick."""

    bids: Sequence[JobBid] = ()
    """The most pressing first. Each of these Jobs would start if apps gave way."""
    turn: JobTurn | None = None
    running_value_per_hour: Mapping[str, float] = {}
    """By namespace: what its running Jobs bid for their room, which still counts against its cap."""


NO_OFFERS = JobOffers()


@dataclass(frozen=True)
class JobAwards:
    """A tick's answer to the offers."""

    bids: Mapping[str, JobBid] = field(default_factory=dict)
    """By uid, the most pressing first, as far as the tenants' caps let them count."""
    winners: frozenset[str] = frozenset()
    """The uids of the Jobs for which the apps' shares leave room."""
    turn: str | None = None
    turn_can_start: bool = False
    """That Job would win its room once those that passed it had ended."""


class AppClaims(NamedTuple):
    """What the apps keep from Jobs."""

    total: Resources
    by_namespace: Mapping[str, Resources]


class RoomForJobs(NamedTuple):
    """All that releasing Jobs needs to know of a tick."""

    capacity: Resources
    wanted: AppClaims
    """What they hold and what they would take, which comes before any Job that has not won its room."""
    shares: AppClaims
    """What they hold and what they have been promised."""
    awards: JobAwards
    batch_could_yield: bool = False
    """A batch app whose count is ours to set has more than its minimum."""
    left_by_floors: Callable[[float], Resources] | None = None
    """The most that Jobs may hold for so many seconds, where a schedule's floor begins in that time."""
