"""The status of each resource. It is public API: add fields, never rename or remove them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class StatusPart(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, frozen=True, use_attribute_docstrings=True
    )


class Condition(StatusPart):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """The cause, as one word."""
    message: str
    """The cause and the mend, for people."""
    observed_generation: int | None = None
    """The generation of the spec that was judged."""
    last_transition_time: Time | None = None
    """When status last changed."""


class Status(StatusPart):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: list[Condition] = Field(
        default_factory=list,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Ready is always present. Stalled is present only while a person must act."""


class Readings(StatusPart):
    time: Time
    """When the queries were evaluated."""
    requests_per_second: float | None = None
    """For an app that serves requests or a model: the total across all replicas, failed requests included."""
    failures_per_second: float | None = None
    """Absent when failures cannot be seen."""
    latency_seconds: float | None = None
    """The latency of successful requests at the first curve's percentile. Absent when there were none."""
    backlog_messages: float | None = None
    """For a queue: the messages that wait."""
    in_flight_messages: float | None = None
    """The messages that workers hold. Absent when the broker does not show them."""
    arrivals_per_second: float | None = None
    """The messages that are published. It is an estimate when the broker does not show them."""
    completions_per_second: float | None = None
    """The messages that are finished. Absent when the broker does not show them."""
    wait_seconds: float | None = None
    """The age of the oldest message that waits. It is an estimate when the broker does not show it."""
    demanded_replicas: float | None = None
    """For demand: the total, divided by what one replica should carry."""
    prompt_tokens_per_second: float | None = None
    """For a model server: the tokens of prompts that were read, without those that came from a cache."""
    generated_tokens_per_second: float | None = None
    """The tokens of replies."""
    running_requests: float | None = None
    """The requests in its batches, on average."""
    waiting_requests: float | None = None
    """The requests that wait for a place in a batch."""
    kv_cache_share: float | None = None
    """How full its KV caches are, from 0 to 1. Absent when the metrics do not show it."""
    ready_replicas: int
    """The pods that were Ready."""


class ScheduledReplicas(StatusPart):
    min_replicas: int
    """The fewest replicas now. A floor shows here as soon as its pods must be started."""
    max_replicas: int
    """The most replicas now."""


class CurvePoint(StatusPart):
    replicas: int
    """A replica count."""
    value_per_hour: float
    """The expected value with that many replicas, less their price."""


class Move(StatusPart):
    app: str
    """The other app, as namespace/name, or a waiting Job, as Job namespace/name."""
    replicas: int
    """How many replicas it gained or gave up."""


class OtherPolicy(StatusPart):
    policy: str
    """The policy that did not choose."""
    model: str
    """Its model."""
    wanted_replicas: int
    """The count that it would have asked for."""


class ObjectiveStatus(StatusPart):
    curve: str
    """The name of the SLACurve."""
    signal: str
    """What it times: Latency, TimeToFirstToken or InterTokenLatency."""
    percentile: float | None = None
    """Absent for the mean, and for a queue's longest wait."""
    target_seconds: float
    """The time to stay within. For a sigmoid or for points, it is where half of the curve's range is lost."""
    measured_seconds: float | None = None
    """Absent when there was nothing to time."""
    met: bool
    """Whether the readings kept at least half of the curve's range. Failures count against it."""
    wanted_replicas: int | None = None
    """The best count within minReplicas and maxReplicas, were this the only objective."""
    binds: bool | None = None
    """True for the one of several objectives that calls for most replicas, unless minReplicas is enough for all."""


class LearnedReplicaStatus(StatusPart):
    step_seconds: float
    """What a step takes with nothing in its batch. Each step makes one token for each running request."""
    request_seconds: float
    """What each running request adds to a step."""
    prompt_token_seconds: float
    """What each token of a prompt adds to the step that reads it."""
    batch_limit: int | None = None
    """The most requests that its batch and its KV cache hold. Absent while neither has shown a limit."""
    busy_share: float
    """The share of its time that goes to requests and prompts. Steps grow without end as this nears 1."""


class DecisionStatus(StatusPart):
    time: Time
    """When the decision was made."""
    policy: str
    """The policy that chose."""
    model: str
    """The queueing model or the ScalingModel that drew the curve."""
    alternative: OtherPolicy | None = None
    """What the other policy would have done, for an app that has a model."""
    wanted_replicas: int
    """The best count within minReplicas and maxReplicas, were the pool unlimited."""
    limit: str | None = None
    """The limit that bound, if any."""
    price_per_replica_hour: float
    """What one replica costs."""
    startup_seconds: float
    """The start-up time that was allowed for."""
    knee_requests_per_second: float | None = None
    """The load per replica at which the model expects half of the value to be lost."""
    worker_messages_per_second: float | None = None
    """For a queue: what one busy replica has been learned to finish."""
    learned_replica: LearnedReplicaStatus | None = None
    """For a model server: what has been learned of a replica, or of each engine where a replica has several."""
    objectives: list[ObjectiveStatus] | None = None
    """How each SLACurve stood. Absent for demand and batch work, of which nothing is timed."""
    curve: list[CurvePoint] = Field(default_factory=list)
    """Samples of the value curve that the arbiter saw."""


class ScaleChange(StatusPart):
    time: Time
    """When the workload was scaled."""
    from_replicas: int
    """The count before."""
    to_replicas: int
    """The count after."""
    reason: str
    """Why."""
    gained: list[Move] = Field(default_factory=list)
    """The apps that these replicas made room for."""
    paid: list[Move] = Field(default_factory=list)
    """The apps that made room for these replicas."""


class ManagedAppStatus(Status):
    """The decision as of writtenAt. Live values are in the operator's metrics."""

    written_at: Time | None = None
    """When the operator wrote this status. It does so when a count or a condition changes, and otherwise seldom."""
    refresh_seconds: float | None = None
    """A working operator writes this status again within this time, even if nothing has changed."""
    current_replicas: int | None = None
    """The count in the workload's spec."""
    desired_replicas: int | None = None
    """The app's share of the pool. Equal to currentReplicas while the app is not being scaled."""
    recommended_replicas: int | None = None
    """The app's share if every Shadow app in the pool were Active."""
    reason: str | None = None
    """Why, in a sentence."""
    work_kind: str | None = None
    """Requests, Tokens, Queue, Demand or Batch."""
    scheduled: ScheduledReplicas | None = None
    """The limits in force, while spec.schedules makes them differ from minReplicas and maxReplicas."""
    readings: Readings | None = None
    """The readings behind the decision."""
    decision: DecisionStatus | None = None
    """How the decision was reached."""
    last_scale: ScaleChange | None = None
    """The last change that Apportion made."""
    scaled_to_zero: bool | None = None
    """True while the workload is at a zero that Apportion set. Any other zero is left alone."""
    replica_size: dict[str, str] | None = None
    """What one replica was last seen to take. Training reads it, and a custom kind is started from zero by it."""


class WaitingJob(StatusPart):
    job: str
    """As namespace/name."""
    size: dict[str, str]
    """What all of its pods would take."""
    value_per_hour: float
    """What it offers for that room."""


class CapacityPoolStatus(Status):
    """How the pool is shared."""

    capacity: dict[str, str] = Field(default_factory=dict)
    """What there is to share."""
    allocated: dict[str, str] = Field(default_factory=dict)
    """The sum of the apps' shares."""
    wanted: dict[str, str] = Field(default_factory=dict)
    """What the apps would take, were the pool unlimited."""
    held_by_jobs: dict[str, str] | None = None
    """What routed, unfinished Jobs have taken. Absent when there are none."""
    wanted_by_jobs: dict[str, str] | None = None
    """What the waiting Jobs that bid would take. Absent when there are none."""
    set_aside_for_jobs: dict[str, str] | None = None
    """The part of that which they have won."""
    job_bids: list[WaitingJob] | None = None
    """The 16 highest of their bids, when this status last changed."""
    rented: dict[str, str] | None = None
    """The part of capacity that is bought from burst tiers. Absent when there is none."""
    own_nodes: dict[str, str] | None = None
    """With a nodeSelector: what the nodes offered when renting began. Whatever they offer beyond that is rented."""
    apps: int | None = None
    """How many ManagedApps name this pool."""
    summary: str | None = None
    """Allocated against capacity, in words."""


class Demotion(StatusPart):
    time: Time
    """When the operator stopped using the model."""
    promoted_at: Time | None = None
    """The promotion that this ended. A later one lifts it."""
    message: str
    """How live results fell short."""


class ScalingModelStatus(Status):
    """Where the model stands."""

    phase: str | None = None
    """Candidate, Rejected, Promoted, Active, Superseded, RolledBack, Demoted, Stale or Invalid."""
    demotion: Demotion | None = None
    """The last time that it was demoted."""
    revision: str | None = None
    """spec.trainedOn.revision in full, where that does not tell the images from the metrics."""


class SLACurveStatus(Status):
    """The curve as the operator reads it."""

    summary: str | None = None
    """The curve in words."""


class SiteReadings(StatusPart):
    time: Time
    """The time of the oldest sample behind these."""
    cpu: float | None = None
    """Load per core."""
    memory: float | None = None
    """The share of memory in use."""
    disk: float | None = None
    """The share of time that disks are busy."""
    network: float | None = None
    """The share of bandwidth in use."""
    gpu: float | None = None
    """The share of time that GPUs are busy."""


class PlacementSiteStatus(Status):
    """The site as the router sees it. The condition LoadFresh says whether its load is known."""

    index: float | None = None
    """For an average Job; lower is sooner. Under a trained model, 0.1 more is about 10 % longer."""
    model: str | None = None
    """The RoutingModel that gives the index, or hand-index."""
    running_jobs: int | None = None
    """Routed here and unfinished."""
    nodes: int | None = None
    """Its nodes that are Ready and schedulable."""
    slots: int | None = None
    """How many Jobs of up to one core it runs side by side."""
    readings: SiteReadings | None = None
    """Its load when this status last changed."""


class RoutingModelStatus(Status):
    """Where the model stands."""

    phase: str | None = None
    """Trial, AwaitingVerdict, Candidate, Rejected, Promoted, Active, Superseded, RolledBack, Stale or Invalid."""
