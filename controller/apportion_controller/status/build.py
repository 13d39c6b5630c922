"""Describe decisions and problems as status. Pure: `writer.py` writes it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from apportion_models.domain.observation import App, LearnedReplica
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import STALLING_REASONS, Reason
from apportion_models.scaling.decision import Decision, Limit, PoolDecision, Share
from apportion_models.scaling.explanation import MAX_NAMED_APPS
from apportion_models.scaling.messages import describe, describe_limit
from apportion_models.scaling.objectives import objective_standings
from apportion_models.specs.status import (
    CapacityPoolStatus,
    Condition,
    CurvePoint,
    DecisionStatus,
    LearnedReplicaStatus,
    ManagedAppStatus,
    Move,
    ObjectiveStatus,
    OtherPolicy,
    Readings,
    ScaleChange,
    ScheduledReplicas,
    WaitingJob,
)
from apportion_models.units import Resources, format_resources, timestamp

CURVE_POINTS = 16
# Their values are cut to two digits, so that a bid that creeps up does not cost a write in every tick.
SHOWN_JOB_BIDS = 16


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


@lru_cache(maxsize=2**15)  # Most conditions are the same in every tick, and are dear to build and to compare.
def condition(kind: str, holds: bool, cause: Explanation) -> Condition:
    return Condition(type=kind, status="True" if holds else "False", reason=cause.reason, message=cause.message)


def readiness(problem: Problem | None, reason: Reason, message: str) -> list[Condition]:
    """`reason` and `message` say what the resource does while there is no problem."""
    return not_ready(problem) if problem else [condition("Ready", True, Explanation(reason, message))]


def not_ready(problem: Problem) -> list[Condition]:
    stalled = [condition("Stalled", True, problem)] if problem.reason in STALLING_REASONS else []
    return [condition("Ready", False, problem), *stalled]


def refused_status(problem: Problem) -> ManagedAppStatus:
    return ManagedAppStatus(conditions=not_ready(problem), reason=problem.message)


class AppSummary(NamedTuple):
    """The part of an app's status whose change is cause for a write."""

    conditions: list[Condition]
    current_replicas: int
    desired_replicas: int
    recommended_replicas: int
    last_scale: ScaleChange | None
    scaled_to_zero: bool
    replica_size: dict[str, str] | None
    work_kind: str
    scheduled: ScheduledReplicas | None
    refresh_seconds: float


def app_status(summary: AppSummary, decision: Decision, write: bool | Problem, now: float) -> ManagedAppStatus:
    """The summary, with the evidence of this moment. `write` is whether the count was written, or why that failed."""
    reason = f"Holding at {decision.current}. {write.message}" if isinstance(write, Problem) else describe(decision)
    evidence, readings = None, None
    if decision.quality.problem is None:
        evidence, readings = _decision_status(decision, now), _readings(decision.app, now)
    return ManagedAppStatus(
        **summary._asdict(), written_at=timestamp(now), reason=reason, decision=evidence, readings=readings
    )


def _readings(app: App, now: float) -> Readings | None:
    seen = app.published_reading
    if all(figure is None for figure in seen):
        return None
    queue = seen.backlog_messages is not None
    return Readings(
        time=timestamp(now),
        requests_per_second=None if queue else _rounded(seen.requests_per_second),
        failures_per_second=_rounded(seen.failures_per_second),
        latency_seconds=None if queue else _rounded(seen.latency_seconds),
        backlog_messages=_rounded(seen.backlog_messages),
        in_flight_messages=_rounded(seen.in_flight_messages),
        arrivals_per_second=_rounded(seen.requests_per_second) if queue else None,
        completions_per_second=_rounded(seen.completions_per_second),
        wait_seconds=_rounded(seen.latency_seconds) if queue else None,
        demanded_replicas=_rounded(seen.demanded_replicas),
        prompt_tokens_per_second=_rounded(seen.prompt_tokens_per_second),
        generated_tokens_per_second=_rounded(seen.generated_tokens_per_second),
        running_requests=_rounded(seen.running_requests),
        waiting_requests=_rounded(seen.waiting_requests),
        kv_cache_share=_rounded(seen.kv_cache_share),
        ready_replicas=app.workload.ready,
    )


def scheduled_replicas(app: App) -> ScheduledReplicas | None:
    if (app.min_replicas, app.max_replicas) == (app.spec.min_replicas, app.spec.max_replicas):
        return None
    return ScheduledReplicas(min_replicas=app.min_replicas, max_replicas=app.max_replicas)


def scale_change(decision: Decision, now: float) -> ScaleChange:
    def moves(shares: Sequence[Share]) -> list[Move]:
        return [Move(app=share.app, replicas=share.replicas) for share in shares]

    return ScaleChange(
        time=timestamp(now),
        from_replicas=decision.current,
        to_replicas=decision.granted,
        reason=describe(decision),
        gained=moves(decision.gained),
        paid=moves(decision.paid),
    )


def app_conditions(decision: Decision, failure: Problem | None) -> list[Condition]:
    app, target = decision.app, decision.app.spec.scale_target_ref
    active = app.spec.mode == "Active"
    # Ready has room for one reason, so the one that must be mended first is shown.
    problem = decision.quality.problem or (app.write_blocker if active else None) or failure or decision.quality.partial
    if decision.limit is Limit.SUSPENDED:
        conditions = readiness(problem, Reason.SUSPENDED, f"The pool is suspended, so {target} is not being scaled.")
    elif decision.limit is Limit.PAUSED:
        conditions = readiness(problem, Reason.PAUSED, f"It is paused, so {target} is not being scaled.")
    elif active:
        conditions = readiness(problem, Reason.ACTIVE, f"Apportion scales {target}.")
    else:
        conditions = readiness(problem, Reason.SHADOW, f"Recommending only. Set spec.mode to Active to scale {target}.")
    if decision.limit:
        text = describe_limit(decision)
        # With the count in the message, the curve that `plan` reads is written again as the shortage changes.
        short = f" It wants {decision.wanted}." if decision.limit is Limit.POOL_CAPACITY else ""
        message = f"{text[0].upper()}{text[1:]}.{short}"
        conditions.append(_limited(decision.limit, message))
    if (stuck := app.workload.stuck) and stuck.problem:
        conditions.append(condition("PodsHealthy", False, stuck.problem))
    return conditions + [condition(name, False, cause) for name, cause in decision.kind.warnings(app).items()]


@lru_cache(maxsize=1024)
def _limited(limit: Limit, message: str) -> Condition:
    return Condition(type="Limited", status="True", reason=limit, message=message)


def _decision_status(decision: Decision, now: float) -> DecisionStatus:
    values = decision.net_values_per_hour
    marked = {decision.current, decision.desired, decision.recommended, decision.wanted}
    top = min(max(marked) + max(3, max(marked) // 4), len(values) - 1)
    spread = np.linspace(min(decision.app.spec.min_replicas, *marked, top), top, CURVE_POINTS).round()
    # The counts beside the wanted one show why it was wanted, however far apart the other samples are.
    beside = {decision.wanted - 1, decision.wanted + 1, decision.granted}
    counts = sorted({*map(int, spread), *(count for count in marked | beside if spread[0] <= count <= top)})
    other, knee = decision.alternative, _rounded(decision.knee_requests_per_second)
    seen = decision.app.published_reading
    queue = seen.backlog_messages is not None
    return DecisionStatus(
        time=timestamp(now),
        policy=decision.policy,
        model=decision.model,
        alternative=OtherPolicy(policy=other.policy, model=other.model, wanted_replicas=other.wanted)
        if other
        else None,
        wanted_replicas=decision.wanted,
        limit=decision.limit,
        price_per_replica_hour=_rounded(decision.price_per_hour) or 0.0,
        startup_seconds=decision.startup_seconds,
        knee_requests_per_second=None if queue else knee,
        worker_messages_per_second=knee if queue else None,
        learned_replica=_learned_replica(seen.learned_replica) if seen.learned_replica else None,
        objectives=_objectives(decision, queue) or None,
        curve=[CurvePoint(replicas=count, value_per_hour=round(float(values[count]), 6)) for count in counts],
    )


def _learned_replica(replica: LearnedReplica) -> LearnedReplicaStatus:
    return LearnedReplicaStatus(
        step_seconds=_rounded(replica.step_seconds) or 0.0,
        request_seconds=_rounded(replica.request_seconds) or 0.0,
        prompt_token_seconds=_rounded(replica.prompt_token_seconds) or 0.0,
        batch_limit=None if replica.batch_limit is None else round(replica.batch_limit),
        busy_share=round(replica.busy_share, 3),
    )


def _objectives(decision: Decision, queue: bool) -> list[ObjectiveStatus]:
    return [
        ObjectiveStatus(
            curve=each.curve,
            signal=each.sla.spec.signal,
            percentile=None if queue else each.sla.spec.percentile,
            target_seconds=round(each.sla.target_seconds, 6),
            measured_seconds=_rounded(each.measured_seconds),
            met=each.met,
            wanted_replicas=each.wanted,
            binds=each.binds or None,
        )
        for each in objective_standings(decision)
    ]


def pool_status(
    outcome: PoolDecision,
    apps: int,
    suspended: bool,
    problem: Problem | None,
    store_failure: Problem | None,
    routing: Condition | None,
    over_cap: Problem | None,
    own_nodes: Resources,
) -> CapacityPoolStatus:
    if suspended:
        conditions = readiness(problem, Reason.SUSPENDED, "spec.suspend is true, so no workload is being scaled.")
    else:
        conditions = readiness(problem, Reason.SHARING, "Replicas go to the apps where they are worth most.")
    if over := outcome.overcommitted:
        message = f"Minimums and apps that are held already take more {', '.join(over)} than the pool has."
        conditions.append(condition("Overcommitted", True, Problem(Reason.FLOORS_EXCEED_CAPACITY, message)))
    if over_cap:
        conditions.append(condition("TenantOverCap", True, over_cap))
    if waiting := outcome.no_node_came:
        names = ", ".join(waiting[:MAX_NAMED_APPS]) + " and others" * (len(waiting) > MAX_NAMED_APPS)
        message = (
            f"No rented node came for {names}, so the nodes that there are go to whoever values them most. It will "
            "ask again. Check the node autoscaler and its limits."
        )
        conditions.append(condition("NodesArriving", False, Problem(Reason.NO_NODE_CAME, message)))
    if store_failure:
        conditions.append(condition("Logging", False, store_failure))
    capacity, allocated = format_resources(outcome.capacity), format_resources(outcome.allocated)
    return CapacityPoolStatus(
        conditions=conditions + ([routing] if routing else []),
        capacity=capacity,
        allocated=allocated,
        wanted=format_resources(outcome.wanted),
        held_by_jobs=_unless_zero(outcome.held_by_jobs),
        wanted_by_jobs=_unless_zero(outcome.wanted_by_jobs),
        set_aside_for_jobs=_unless_zero(outcome.set_aside_for_jobs),
        job_bids=_highest_bids(outcome) or None,
        rented=_unless_zero(outcome.rented),
        own_nodes=format_resources(own_nodes) or None,
        apps=apps,
        summary=", ".join(f"{name} {allocated[name]}/{capacity[name]}" for name in capacity),
    )


def _unless_zero(amounts: Resources) -> dict[str, str] | None:
    return format_resources(amounts) if any(amounts.values()) else None


def _highest_bids(outcome: PoolDecision) -> list[WaitingJob]:
    bids = sorted(outcome.job_bids, key=lambda bid: -bid.value_per_hour)[:SHOWN_JOB_BIDS]
    return [
        WaitingJob(job=bid.key, size=format_resources(bid.size), value_per_hour=float(f"{bid.value_per_hour:.2g}"))
        for bid in bids
    ]
