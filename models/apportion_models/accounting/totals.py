"""Usage added up over a stretch of time. This is what the store keeps for reports."""

from dataclasses import dataclass, field, replace
from typing import Self

from apportion_models.accounting.usage import Usage

HOUR_SECONDS = 3600


def hour_of(time: float) -> float:
    """The start of the hour that holds this time."""
    return time // HOUR_SECONDS * HOUR_SECONDS


@dataclass(slots=True)
class Totals:
    """One app within one hour, for as long as it was watched without a break and stayed in one mode.

    The pool has totals of its own, with no namespace or app, in which `held` is its capacity.
    """

    time: float
    end: float
    pool: str
    namespace: str
    app: str
    active: bool
    seconds: float = 0.0
    """The time that is accounted for. It is less than their length for a refused app, or if made from transitions."""
    replica_seconds: float = 0.0
    cost: float = 0.0
    short_seconds: float = 0.0
    measured_seconds: float = 0.0
    """The time in which its metrics could be used. The next three are of that time alone."""
    value_lost: float = 0.0
    over_slo_seconds: float = 0.0
    arrivals: float = 0.0
    held: dict[str, float] = field(default_factory=dict)
    """By resource: millicores, bytes or devices, times seconds."""
    lost_to: dict[str, float] = field(default_factory=dict)
    """By key: for how many seconds that one had the capacity while this app was short."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.app}"

    @property
    def identity(self) -> tuple[float, str, str, str]:
        """Later totals with the same identity take the place of these."""
        return self.time, self.pool, self.namespace, self.app

    def add(self, usage: Usage, seconds: float) -> None:
        self.seconds += seconds
        self.replica_seconds += usage.replicas * seconds
        self.cost += usage.cost_per_hour * seconds / HOUR_SECONDS
        self.short_seconds += usage.short * seconds
        if usage.loss_per_hour is not None:
            self.measured_seconds += seconds
            self.value_lost += usage.loss_per_hour * seconds / HOUR_SECONDS
            self.over_slo_seconds += usage.over_slo * seconds
            self.arrivals += usage.arrivals_per_second * seconds
        for resource, amount in usage.held.items():
            self.held[resource] = self.held.get(resource, 0.0) + amount * seconds
        for key in usage.lost_to:
            self.lost_to[key] = self.lost_to.get(key, 0.0) + seconds

    def absorb(self, other: Self) -> None:
        """Add another's figures to these, but for what it held."""
        self.time, self.end = min(self.time, other.time), max(self.end, other.end)
        self.seconds += other.seconds
        self.replica_seconds += other.replica_seconds
        self.cost += other.cost
        self.short_seconds += other.short_seconds
        self.measured_seconds += other.measured_seconds
        self.value_lost += other.value_lost
        self.over_slo_seconds += other.over_slo_seconds
        self.arrivals += other.arrivals
        for key, seconds in other.lost_to.items():
            self.lost_to[key] = self.lost_to.get(key, 0.0) + seconds

    def copy(self) -> Self:
        return replace(self, held=dict(self.held), lost_to=dict(self.lost_to))
