"""What a check can find."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from apportion.penalties import PeakCost
from apportion_models.domain.problems import Explanation
from apportion_models.domain.reasons import Reason

Level = Literal["error", "warning", "note"]
ReplicaBasis = Literal["peak", "current", "maxReplicas"]


class Finding(NamedTuple):
    level: Level
    reason: Reason
    message: str


class RouteRow(NamedTuple):
    """One route's requests over the last hour."""

    route: str
    share: float
    mean_latency_seconds: float
    latency_seconds: float | None
    """At the objective's percentile."""
    kind: str
    excluded: bool


class PenaltyProposal(NamedTuple):
    cost: PeakCost
    basis: ReplicaBasis
    """Which count of replicas it goes by."""
    declared_per_hour: list[float]
    """What each of the app's curves has at stake now."""


@dataclass
class CheckedResource:
    """A resource, or a place in a file."""

    name: str
    findings: list[Finding] = field(default_factory=list)
    queries: dict[str, str] = field(default_factory=dict)
    routes: list[RouteRow] = field(default_factory=list)
    suggested_metrics: dict[str, Any] | None = None
    """A better `spec.metrics`, which has been tried."""
    penalties: PenaltyProposal | None = None

    @property
    def has_errors(self) -> bool:
        return any(finding.level == "error" for finding in self.findings)

    def add(self, level: Level, found: Explanation | None) -> None:
        if found:
            self.findings.append(Finding(level, found.reason, found.message))
