"""What a tick sees of one app: only what Prometheus and the API server can show."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.problems import Problem
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import Tenant
from apportion_models.units import Resources

# Start-up time is the median over this many of an app's newest pods.
STARTUP_SAMPLE = 7
# Until a pod has shown its start-up time, it is taken to be this many intervals.
DEFAULT_STARTUP_INTERVALS = 4
# A model server has weights to load, and takes ten times as long.
MODEL_SERVER_STARTUP_INTERVALS = 40

Figures = Mapping[str, float | Histogram]
"""A reading by the names of its fields, without those that its metrics did not show."""


@dataclass(frozen=True, slots=True)
class LearnedReplica:
    """What is believed of one engine of a model server. A step takes the first time, plus the next two for each."""

    step_seconds: float
    request_seconds: float
    prompt_token_seconds: float
    batch_limit: float | None
    """The most requests that its batch and its KV cache hold, or None while neither has shown a limit."""
    busy_share: float
    """The share of its time that now goes to requests and prompts, and not to the steps themselves."""


class PublishedReading(NamedTuple):
    """The figures that status, metrics and the transition log have a place for. A kind fills in those that it has."""

    requests_per_second: float | None = None
    """For a queue, the messages that arrive."""
    latest_requests_per_second: float | None = None
    failures_per_second: float | None = None
    mean_latency_seconds: float | None = None
    latency_seconds: float | None = None
    """For a queue, the age of the oldest message that waits."""
    histogram: Histogram | None = None
    customers: float | None = None
    reporting_pods: float | None = None
    backlog_messages: float | None = None
    in_flight_messages: float | None = None
    completions_per_second: float | None = None
    demanded_replicas: float | None = None
    """The demand, divided by what one replica should carry."""
    prompt_tokens_per_second: float | None = None
    generated_tokens_per_second: float | None = None
    running_requests: float | None = None
    waiting_requests: float | None = None
    kv_cache_share: float | None = None
    learned_replica: LearnedReplica | None = None


class ObjectiveResult(NamedTuple):
    """How one window did under one objective."""

    seconds: float | None
    """What the objective judges. None when there was nothing to time."""
    value_per_hour: float


class Reading(ABC):
    """What an app's metrics showed over the last window. Each kind of work has its own subclass."""

    __slots__ = ()

    @property
    @abstractmethod
    def arrivals_per_second(self) -> float:
        """How fast work arrives. The collapse guard watches this."""

    def flaw(self) -> str | None:
        """What makes this reading unbelievable, if anything. The app is then held."""
        return None

    def published(self) -> PublishedReading:
        return PublishedReading()

    def results(self, objectives: Sequence[Sla]) -> Sequence[ObjectiveResult]:
        """One for each of the app's objectives, or none if this kind of work times nothing."""
        return ()

    def figures(self) -> Figures | None:
        """All of it, for the transition log, if training needs more than `published` has a place for."""
        return None


class PodStatus(Protocol):
    """What the reading of an app's metrics needs to know about one of its pods."""

    @property
    def name(self) -> str: ...

    @property
    def ready_since(self) -> float | None: ...

    @property
    def terminating(self) -> bool: ...

    @property
    def restarted(self) -> bool: ...

    @property
    def revision(self) -> str: ...


@dataclass(frozen=True, slots=True)
class StuckPods:
    """The replicas of one app that have no node or do not turn Ready, and what follows from that for its share."""

    problem: Problem | None
    """None while it is too early to speak of a fault."""
    pods: int
    """How many pods they have, or should have."""
    placeable: int | None = None
    """Replicas beyond this many get no node. They hold nothing, so no share is theirs, not even below minReplicas."""
    on_trial: bool = False
    """Those have waited only briefly, and keep their room, although nobody gives way to them."""
    useful: int | None = None
    """Its newest pods do not turn Ready, so nobody gives way to replicas beyond this many."""
    idle: int = 0
    """Replicas that do not serve, and that would stay if the count were lowered, as in a rollout that has stalled."""
    idle_first: int = 0
    """Replicas that do not serve, and that would be the first to go."""
    no_node_came: bool = False
    """Its pods have waited for a rented node for longer than one takes."""


@dataclass(frozen=True, slots=True)
class Workload:
    """The state of an app's Deployment or other workload, and of its pods."""

    replicas: int
    """The count in its spec."""
    ready: int
    live: int
    """Replicas that hold room and are not terminating. Above `replicas` while a rollout surges."""
    terminating: int
    size: Resources
    """What one more replica would take."""
    occupied: Resources
    """What its pods hold now, terminating ones and ones yet to be created included."""
    startup_seconds: float | None = None
    """As measured, if any pod shows it."""
    revision: str = ""
    """Its newest pod's images, and where its metrics are read. `revision_of` makes it."""
    refusal: str | None = None
    """Why the API server will not create its pods, if it will not."""
    extra: Resources = field(default_factory=dict)
    """What it holds beyond `size` for each replica, whatever its count. A pod that was made smaller counts below 0."""
    rollout_growth: Resources = field(default_factory=dict)
    """How much more it will hold once a rollout has replaced its old pods with larger ones."""
    stuck: StuckPods | None = None
    preempts_below: float = -math.inf
    """Its new pods may preempt those of a priority below this."""
    grace_seconds: float = 0.0
    """How long one of its pods may take to end."""

    def holding(self, replicas: int) -> int:
        """How many of this many replicas would hold room."""
        return replicas if self.stuck is None or self.stuck.placeable is None else min(replicas, self.stuck.placeable)


@dataclass(frozen=True, slots=True)
class Quota:
    """One limit of a ResourceQuota, as it bears on one app."""

    name: str
    limit: int
    """What it leaves for the pool's apps in the namespace."""
    size: int
    occupied: int


class ScheduledLimits(NamedTuple):
    """An app's fewest and most replicas at one moment, once its schedules have been applied to those of its spec."""

    fewest: int
    most: int


@dataclass(frozen=True, slots=True)
class App:
    """One ManagedApp as a tick sees it. This record is all that a decision may know about the app."""

    key: str
    """namespace/name"""
    identity: str
    """Changes when what was learned about the app no longer applies."""
    spec: ManagedAppSpec
    tenant: Tenant
    workload: Workload
    objectives: tuple[Sla, ...]
    """Their values add up. It is empty while any of the app's SLACurves cannot be read."""
    reading: Reading | None = None
    """None for a kind of work that reads no metrics, and when there is a problem."""
    problem: Problem | None = None
    """Anything that rules out a decision."""
    write_blocker: Problem | None = None
    """Why we may not set its count, however good its data: another autoscaler, or writes that fail or are undone."""
    quotas: tuple[Quota, ...] = ()
    paused: bool = False
    pinned_replicas: int | None = None
    node_wait_seconds: float = 0.0
    """How long its next replicas would wait for a rented node."""
    earlier_startup_seconds: float | None = None
    """What an earlier operator allowed for, since an app at zero has no pod to measure."""
    earlier_kind: str | None = None
    """The name of the kind of work that it last was, while it has no objectives to tell that by."""
    scheduled: ScheduledLimits | None = None
    """The decider sets this for an app that has schedules."""

    @property
    def min_replicas(self) -> int:
        return self.scheduled.fewest if self.scheduled else self.spec.min_replicas

    @property
    def max_replicas(self) -> int:
        return self.scheduled.most if self.scheduled else self.spec.max_replicas

    @property
    def sla(self) -> Sla | None:
        """The first objective. `PublishedReading.latency_seconds` is of this one."""
        return self.objectives[0] if self.objectives else None

    @property
    def has_plain_objective(self) -> bool:
        """It has one objective, which does not judge tokens, so `published_reading` tells how that stands."""
        return len(self.objectives) == 1 and not self.objectives[0].judges_tokens

    @property
    def range_per_hour(self) -> float:
        """The most that the app can lose by missing all of its objectives."""
        total = 0.0
        for sla in self.objectives:  # A tick asks this of every app, and `sum` takes several times as long.
            total += sla.range_per_hour
        return total

    @property
    def published_reading(self) -> PublishedReading:
        return self.reading.published() if self.reading else PublishedReading()

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]


class DataQuality(NamedTuple):
    """How far one tick's data about an app can be trusted."""

    problem: Problem | None = None
    """Nothing can be decided, so the app is held."""
    partial: Problem | None = None
    """The reading may be too low. That is enough to grow on, but not to shrink on or to learn from."""
    settled: bool = False
    """A whole window of complete data has passed since the start, or since the last doubt."""


def startup_seconds(app: App, timing: Timing) -> float:
    """How long a new replica is expected to take to become Ready."""
    known = app.spec.startup_seconds or app.workload.startup_seconds
    known = app.earlier_startup_seconds if known is None else known
    if known is None:
        serves_model = any(sla.judges_tokens for sla in app.objectives)
        known = (
            MODEL_SERVER_STARTUP_INTERVALS if serves_model else DEFAULT_STARTUP_INTERVALS
        ) * timing.interval_seconds
    return app.node_wait_seconds + known
