"""A routing decision in the words and fields that users read."""

from collections.abc import Sequence

from apportion_controller.kube.jobs import MAX_NOTED_BID, MAX_NOTED_SECONDS, BatchJob, RoutingNote
from apportion_controller.routing.policy_selection import ActivePolicy
from apportion_models.routing.inputs import AWAY, RUNNING
from apportion_models.routing.job_value import QueuedJob, due_seconds
from apportion_models.routing.records import SiteCandidate
from apportion_models.routing.router import Placement
from apportion_models.specs.routing import HAND_INDEX
from apportion_models.units import precise_timestamp

NOTED_CANDIDATES = 5


def note_of(
    job: BatchJob,
    active: ActivePolicy,
    placement: Placement,
    candidates: Sequence[SiteCandidate],
    transfer_seconds: float,
    now: float,
) -> RoutingNote:
    scored = [
        {
            "site": candidate.site,
            "score": candidate.score,
            "index": candidate.load_index,
            "runningShare": candidate.inputs[RUNNING],
            "loadKnown": candidate.sample_time is not None,
        }
        for candidate in candidates[:NOTED_CANDIDATES]
    ]
    return RoutingNote.model_validate(
        {
            "uid": job.uid,
            "time": precise_timestamp(now),
            "model": active.policy.name,
            "trial": active.trial,
            "block": active.block,
            "transferSeconds": transfer_seconds,
            "pods": job.demand.pods,
            "reason": _reason(job, placement, candidates),
            "candidates": scored,
        }
    )


def with_terms(note: RoutingNote, job: BatchJob, queued: QueuedJob, bid_per_hour: float) -> RoutingNote:
    """Add what was expected of the Job, and what it bid."""
    terms: dict[str, object] = {}
    if queued.run_times:
        expected = queued.run_times.expected_seconds + note.transfer_seconds
        terms["expected_seconds"] = min(round(expected, 1), MAX_NOTED_SECONDS)
    if queued.sla:
        due = min(job.created + due_seconds(queued.sla), MAX_NOTED_SECONDS)
        terms |= {"sla": job.sla, "due": round(due, 3), "bid_per_hour": min(round(bid_per_hour, 6), MAX_NOTED_BID)}
    return note.model_copy(update=terms)


def _reason(job: BatchJob, placement: Placement, candidates: Sequence[SiteCandidate]) -> str:
    chosen, fitted = candidates[0], len(placement.order)
    by = "the hand index" if placement.policy == HAND_INDEX else f"RoutingModel {placement.policy}"
    if fitted == 1:
        clauses = ["it is the only site that fits"]
    elif placement.by_price:
        clauses = [f"{candidates[1].site} scores better under {by}, but not by enough for its price"]
    else:
        scores = f"{chosen.score:.2f}, against {candidates[1].score:.2f} at {candidates[1].site}"
        clauses = [f"of {fitted} sites that fit, {by} scores it lowest ({scores})"]
    if job.origin == chosen.site:
        clauses.append("it holds the Job's data")
    elif job.origin and not placement.inputs[:, AWAY].any():
        clauses.append(f"the origin {job.origin} is no site of this pool")
    if all(candidate.sample_time is None for candidate in candidates):
        clauses.append("no load is known, so only routed Jobs were counted")
    return f"Routed to {chosen.site}: {'; '.join(clauses)}."
