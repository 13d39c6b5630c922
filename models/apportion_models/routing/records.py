"""One routed Job as it is logged: the decision, and later its outcome."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from apportion_models.routing.router import Job, Placement, Router
from apportion_models.units import Resources

JobOutcome = Literal["Finished", "Failed", "Deleted"]
# The rest had no chance, and a hundred of them would make each row 20 kB.
LOGGED_CANDIDATES = 8


class SiteCandidate(NamedTuple):
    """One site as the router saw it for one Job."""

    site: str
    score: float
    load_index: float
    sample_time: float | None
    inputs: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class JobRecord:
    """One row of the Job log."""

    time: float
    """When the Job was released."""
    pool: str
    namespace: str
    job: str
    uid: str
    job_class: str | None
    origin: str | None
    requests: Resources
    created: float
    site: str
    transfer_seconds: float
    model: str
    trial: str | None
    """The RoutingModel that was on trial, whichever decided."""
    block: int | None
    candidates: tuple[SiteCandidate, ...]
    """The chosen site first. Empty if the operator stopped before it could log them."""
    outcome: JobOutcome | None = None
    ended: float | None = None
    sla: str | None = None
    """The SLACurve of a Job that bids. The rest are of such a Job too, as they stood at its release."""
    bid_per_hour: float | None = None
    expected_seconds: float | None = None
    due: float | None = None

    @property
    def run_seconds(self) -> float:
        """From release to the end, less the transfer. A transfer time that is overstated cannot erase it."""
        assert self.ended is not None
        whole = max(self.ended - self.time, 0.1)
        return max(whole - self.transfer_seconds, whole / 10)


def candidates_of(router: Router, job: Job, placement: Placement) -> tuple[SiteCandidate, ...]:
    """The origin is kept whenever it fitted, since speed-up is measured against it."""
    rows = placement.order[:LOGGED_CANDIDATES].tolist()
    origin = router.rows.get(job.origin or "")
    if origin is not None and origin not in rows and origin in placement.order.tolist():
        rows[-1] = origin
    kept = np.array(rows)
    facts = zip(
        rows,
        placement.scores[kept].round(4).tolist(),
        placement.indices[kept].round(4).tolist(),
        placement.sample_times[kept].round(3).tolist(),
        placement.inputs.take(kept, axis=0).round(4).tolist(),
        strict=True,
    )
    return tuple(
        SiteCandidate(router.sites[row].name, score, index, time if time > -np.inf else None, tuple(inputs))
        for row, score, index, time, inputs in facts
    )
