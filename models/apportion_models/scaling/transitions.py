"""Pair each tick's state and action with the reward that the next tick shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import Figures
from apportion_models.domain.timing import Timing
from apportion_models.scaling.decision import Decision

Boundary = Literal["restart", "gap"]


@dataclass(slots=True)  # A tick makes one for each app, and a frozen one takes several times as long.
class Transition:
    """One app over one interval. Its next state is the app's next row, unless that row has a boundary."""

    time: float
    pool: str
    namespace: str
    app: str
    boundary: Boundary | None
    """Why this row does not follow on from the one before. It truncates an episode; the world went on."""
    interval_seconds: float
    window_seconds: float
    # State
    revision: str
    requests_per_second: float | None
    latest_requests_per_second: float | None
    failures_per_second: float | None
    mean_latency_seconds: float | None
    latency_seconds: float | None
    percentile: float | None
    histogram: Histogram | None
    customers: float | None
    replicas: int
    ready_pods: int
    reporting_pods: float | None
    starting_pods: int
    terminating_pods: int
    startup_seconds: float
    price_per_replica_hour: float
    # Action
    controlled: bool
    policy: str
    model: str
    recommended_replicas: int
    desired_replicas: int
    action_replicas: int
    """The count that was in force after the tick, whoever set it."""
    limit: str | None
    reward_per_hour: float
    # Added in schema 4. An export has its columns in this order, so new fields go last.
    kind: str | None = None
    """The kind of work, which says what the readings mean. Older rows, of requests or batch work, have none."""
    backlog_messages: float | None = None
    in_flight_messages: float | None = None
    completions_per_second: float | None = None
    demanded_replicas: float | None = None
    # Added in schema 5.
    figures: Figures | None = None
    """The whole reading of a model server."""


class _Open(NamedTuple):
    time: float
    decision: Decision
    action_replicas: int


class TransitionTracker:
    """Keeps each app's last decision until the next tick shows what it earned."""

    def __init__(self, pool: str) -> None:
        self._pool = pool
        self._open: dict[str, _Open] = {}
        self._boundaries: dict[str, Boundary | None] = {}

    def advance(
        self, decisions: Sequence[Decision], written: Mapping[str, int], now: float, timing: Timing
    ) -> list[Transition]:
        """Close the last tick's transitions. `written` has the counts that this tick did write, by app."""
        closed, opened = [], {}
        boundaries: dict[str, Boundary | None] = {}
        for decision in decisions:
            app = decision.app
            boundary = self._boundaries.get(app.key, "restart")
            before = self._open.get(app.identity)
            # Unsettled data is bad, follows a missed tick, or may be the half-filled window after an outage.
            good = decision.quality.settled
            if good and before and now > before.time and before.decision.kind.name == decision.kind.name:
                closed.append(self._close(before, decision, boundary, now, timing))
                boundaries[app.key] = None
            else:
                boundaries[app.key] = boundary or "gap"
            if good:
                opened[app.identity] = _Open(now, decision, written.get(app.key, decision.current))
        self._open, self._boundaries = opened, boundaries
        return closed

    def _close(
        self, before: _Open, after: Decision, boundary: Boundary | None, now: float, timing: Timing
    ) -> Transition:
        decision = before.decision
        app, reading, workload = decision.app, decision.app.published_reading, decision.app.workload
        assert app.sla is not None  # An app with no objective has a problem, and is never settled.
        value = decision.kind.earned_per_hour(app.objectives, after.app)
        return Transition(
            time=before.time,
            pool=self._pool,
            namespace=app.namespace,
            app=app.name,
            boundary=boundary,
            interval_seconds=now - before.time,
            window_seconds=timing.window_seconds,
            revision=workload.revision,
            requests_per_second=reading.requests_per_second,
            latest_requests_per_second=reading.latest_requests_per_second,
            failures_per_second=reading.failures_per_second,
            mean_latency_seconds=reading.mean_latency_seconds,
            latency_seconds=reading.latency_seconds,
            percentile=app.sla.spec.percentile if reading.backlog_messages is None else None,
            histogram=reading.histogram,
            customers=reading.customers,
            replicas=workload.replicas,
            ready_pods=workload.ready,
            reporting_pods=reading.reporting_pods,
            starting_pods=max(workload.live, workload.replicas) - workload.ready,
            terminating_pods=workload.terminating,
            startup_seconds=decision.startup_seconds,
            price_per_replica_hour=decision.price_per_hour,
            controlled=decision.controlled,
            policy=decision.policy,
            model=decision.model,
            recommended_replicas=decision.recommended,
            desired_replicas=decision.desired,
            action_replicas=before.action_replicas,
            limit=decision.limit,
            reward_per_hour=value - decision.price_per_hour * after.current,
            kind=decision.kind.name,
            backlog_messages=reading.backlog_messages,
            in_flight_messages=reading.in_flight_messages,
            completions_per_second=reading.completions_per_second,
            demanded_replicas=reading.demanded_replicas,
            figures=app.reading.figures() if app.reading else None,
        )
