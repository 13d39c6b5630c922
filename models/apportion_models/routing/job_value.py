"""What it is worth to start a waiting Job now."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.routing.run_times import RunTimes
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import Tenant
from apportion_models.units import Resources

# A bid is offered after one tick and answered in the next, and a third sees that the apps' pods have gone.
LEAD_INTERVALS = 3


class QueuedJob(NamedTuple):
    """A Job that waits. This record is all that a decision may know about it."""

    uid: str
    namespace: str
    name: str
    created: float
    tenant: Tenant
    size: Resources
    """Of all the pods that it runs at once."""
    pods: int = 1
    sla: Sla | None = None
    """None for a Job that does not bid."""
    run_times: RunTimes | None = None
    """None until one of its class has finished."""


class StartedJob(NamedTuple):
    """A Job that has been released, and has not ended."""

    uid: str
    namespace: str
    name: str
    created: float
    released: float
    size: Resources
    """What it takes from the pool."""
    run_times: RunTimes | None = None


def unfit_curve(name: str, namespace: str, spec: SLACurveSpec | None) -> Problem | None:
    """Why a Job cannot be valued by the SLACurve that it names. `spec` is None if there is no such curve."""
    if spec is None:
        message = f"SLACurve {name} does not exist in namespace {namespace}, so the Job does not bid."
        return Problem(Reason.CURVE_NOT_FOUND, message)
    if spec.batch is not None:
        message = f"SLACurve {name} values replicas, so the Job does not bid. Use objective, sigmoid or points."
        return Problem(Reason.CURVE_MISMATCH, message)
    return None


def due_seconds(sla: Sla) -> float:
    """How long after its creation a Job may end before it begins to lose value."""
    return float(sla.step_seconds[0])


def lead_seconds(timing: Timing) -> float:
    """From a bid to the release, with a window for the apps' pods to end."""
    return LEAD_INTERVALS * timing.interval_seconds + timing.window_seconds


def bids_from(job: QueuedJob, timing: Timing) -> float:
    """The last moment at which it can ask for room and still expect to be on time. It is infinite without a curve."""
    if job.sla is None:
        return math.inf
    if job.run_times is None:
        return job.created
    return job.created + max(due_seconds(job.sla) - job.run_times.cautious_seconds - lead_seconds(timing), 0)


def bid_per_hour(job: QueuedJob, timing: Timing, now: float) -> float:
    """The lateness that starting now saves, spread over the whole time for which the Job would hold its room.

    A Job that is passed over is taken to wait as long again as it has waited, and at least for one run. So a short
    Job that has waited long outbids an app that would lose more in an hour, but would lose it only for minutes.
    """
    if job.sla is None or now < bids_from(job, timing):
        return 0.0
    if job.run_times is None:
        return job.sla.range_per_hour
    waited, lead = max(now - job.created, 0), lead_seconds(timing)
    latency = max(waited + lead + job.run_times.cautious_seconds, math.nextafter(due_seconds(job.sla), math.inf))
    loss_per_hour = job.sla.worst_and_best[1] - float(job.sla.at_latency(latency))
    return loss_per_hour * max(waited / (job.run_times.expected_seconds + lead), 1)


def share_of(size: Resources, capacity: Mapping[str, int]) -> float:
    """The largest share that this size takes of any of the pool's resources."""
    return max((size.get(name, 0) / max(amount, 1) for name, amount in capacity.items()), default=0.0)
