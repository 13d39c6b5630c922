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
# With this chance of being late a Job bids in full, and with less in proportion. It matches `cautious_seconds`.
URGENT_CHANCE = 0.1
# A Job that is passed over is taken to wait this many times as long again. Chosen on benchmarks/job_bids.py.
FURTHER_WAITS = 2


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
    if spec.signal != "Latency":
        message = f"SLACurve {name} judges {spec.signal}, which only a model server has, so the Job does not bid."
        return Problem(Reason.CURVE_MISMATCH, message)
    return None


def due_seconds(sla: Sla) -> float:
    """How long after its creation a Job may end before it begins to lose value."""
    return float(sla.step_seconds[0])


def lead_seconds(timing: Timing) -> float:
    """From a bid to the release, with a window for the apps' pods to end."""
    return LEAD_INTERVALS * timing.interval_seconds + timing.window_seconds


def bids_from(job: QueuedJob, timing: Timing) -> float:
    """From this moment there is a small chance that it will be late. It is infinite without a curve."""
    return _last_call(job, job.run_times.longest_seconds if job.run_times else math.inf, timing)


def urgent_from(job: QueuedJob, timing: Timing) -> float:
    """The last moment at which it can ask for room and be on time nine times in ten. From then on it bids in full."""
    return _last_call(job, job.run_times.cautious_seconds if job.run_times else math.inf, timing)


def _last_call(job: QueuedJob, run_seconds: float, timing: Timing) -> float:
    return job.created + max(due_seconds(job.sla) - run_seconds - lead_seconds(timing), 0) if job.sla else math.inf


def bid_per_hour(job: QueuedJob, timing: Timing, now: float) -> float:
    """The lateness that starting now saves, spread over the whole time for which the Job would hold its room.

    A Job that is passed over is taken to wait on for at least one run, and for longer the longer it has waited. So a
    short Job that has waited long outbids an app that would lose more in an hour, but would lose it only for minutes.
    """
    if job.sla is None or now < bids_from(job, timing):
        return 0.0
    if (runs := job.run_times) is None:
        return job.sla.range_per_hour
    waited, lead, due = max(now - job.created, 0), lead_seconds(timing), due_seconds(job.sla)
    latency = max(waited + lead + runs.cautious_seconds, math.nextafter(due, math.inf))
    loss_per_hour = job.sla.worst_and_best[1] - float(job.sla.at_latency(latency))
    urgency = min(runs.chance_of_more_than(due - waited - lead) / URGENT_CHANCE, 1)
    return urgency * loss_per_hour * max(FURTHER_WAITS * waited / (runs.expected_seconds + lead), 1)


def share_of(size: Resources, capacity: Mapping[str, int]) -> float:
    """The largest share that this size takes of any of the pool's resources."""
    return max((size.get(name, 0) / max(amount, 1) for name, amount in capacity.items()), default=0.0)
