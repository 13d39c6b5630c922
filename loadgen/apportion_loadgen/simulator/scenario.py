"""A scenario: a pool and its apps as a cluster would take them, plus the traffic and pods to simulate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from apportion_loadgen.simulator.details import DetailsSpec, Millicores
from apportion_loadgen.traces.token_tables import MAX_TOKENS
from apportion_loadgen.traces.trace import Trace
from apportion_models.arrays import Ints
from apportion_models.domain.sla import Sla
from apportion_models.errors import InputError
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.base import MAX_REPLICAS, Seconds, Spec
from apportion_models.specs.pool import CapacityPoolSpec, Tenant
from apportion_models.units import parse_duration

SecondsOrZero = Annotated[
    float, BeforeValidator(lambda text: 0.0 if str(text) in ("0", "0ms", "0s", "0m", "0h") else parse_duration(text))
]
GPU = "nvidia.com/gpu"


class PodSpec(Spec):
    millicores: Millicores = Field(1000, alias="cpu", gt=0)
    workers: int = Field(ge=1, le=1024)
    service_seconds: Seconds = Field(alias="serviceTime")
    service_cv: float = Field(1.0, alias="serviceCV", ge=0, le=10)
    contention: float = Field(0.0, ge=0, le=10)
    drift: float = Field(0.0, ge=0, le=1)
    timeout_seconds: Seconds = Field(alias="timeout")
    startup_seconds: SecondsOrZero = Field(alias="startup")
    warmup_seconds: SecondsOrZero = Field(0.0, alias="warmup")
    cold_speed: float = Field(1.0, gt=0, le=1)


class WorkerSpec(Spec):
    millicores: Millicores = Field(1000, alias="cpu", gt=0)
    concurrency: int = Field(1, ge=1, le=1024)
    task_seconds: Seconds = Field(alias="taskTime")
    task_cv: float = Field(1.0, alias="taskCV", ge=0, le=10)
    drift: float = Field(0.0, ge=0, le=1)
    startup_seconds: SecondsOrZero = Field(alias="startup")
    partitions: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    rebalance_seconds: SecondsOrZero = Field(0.0, alias="rebalance")

    def as_pod(self) -> PodSpec:
        """A worker is a pod that is never cold, and whose messages never time out."""
        return PodSpec.model_construct(
            millicores=self.millicores,
            workers=self.concurrency,
            service_seconds=self.task_seconds,
            service_cv=self.task_cv,
            drift=self.drift,
            timeout_seconds=math.inf,
            startup_seconds=self.startup_seconds,
        )


class EngineSpec(Spec):
    gpus: int = Field(ge=1, le=1024)
    step_seconds: Seconds = Field(alias="stepTime")
    request_seconds: SecondsOrZero = Field(alias="perRequest")
    prompt_token_seconds: SecondsOrZero = Field(alias="perPromptToken")
    max_batch: int = Field(ge=1, le=4096)
    max_step_tokens: int = Field(ge=1, le=MAX_TOKENS)
    kv_tokens: int = Field(ge=2, le=1000 * MAX_TOKENS)
    startup_seconds: SecondsOrZero = Field(alias="startup")
    timeout_seconds: Seconds = Field(alias="timeout")
    context_seconds: SecondsOrZero = Field(0.0, alias="perThousandContextTokens")
    token_pair_seconds: SecondsOrZero = Field(0.0, alias="perMillionTokenPairs")
    batch_multiple: int = Field(1, ge=1, le=4096)

    @model_validator(mode="after")
    def _can_be_stepped(self) -> Self:
        if self.step_seconds < 0.001:
            raise ValueError("stepTime must be at least 1ms")
        return self

    def as_pod(self) -> PodSpec:
        """All that the scheduler knows of a replica. In a pool of GPUs, it counts those in place of millicores."""
        return PodSpec.model_construct(
            millicores=self.gpus,
            workers=1,
            service_seconds=self.step_seconds,
            timeout_seconds=self.timeout_seconds,
            startup_seconds=self.startup_seconds,
        )


class TokensSpec(Spec):
    file: str
    prompt_drift: float = Field(0.0, ge=0, le=1)


class TraceSpec(Spec):
    file: str
    column: Annotated[str, BeforeValidator(str)] | None = None
    skip_seconds: SecondsOrZero = Field(0.0, alias="skip")
    scale: float = Field(1.0, gt=0)


class WorkloadSpec(Spec):
    app: str
    trace: TraceSpec
    lag_seconds: SecondsOrZero = Field(0.0, alias="metricsLag")
    buckets: tuple[float, ...] = Field(
        (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10), min_length=1, max_length=100
    )
    web_pod: PodSpec | None = Field(None, alias="pod")
    worker: WorkerSpec | None = None
    engine: EngineSpec | None = None
    tokens: TokensSpec | None = None
    details: DetailsSpec | None = None
    release_seconds: Seconds | None = Field(None, alias="releaseEvery")

    @field_validator("buckets")
    @classmethod
    def _rising(cls, edges: tuple[float, ...]) -> tuple[float, ...]:
        if any(later < earlier for earlier, later in pairwise((1e-12, *edges))):
            raise ValueError("edges must be positive and rising")
        return tuple(dict.fromkeys(edges))

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(part is not None for part in (self.web_pod, self.worker, self.engine)) != 1:
            raise ValueError("set exactly one of pod and worker, or engine alone for a model server")
        if (self.engine is None) != (self.tokens is None):
            raise ValueError("set both of engine and tokens, or neither")
        if self.engine and (self.details or self.release_seconds or "buckets" in self.model_fields_set):
            raise ValueError("details, buckets and releaseEvery do not apply to an engine")
        if self.worker and (self.details or "buckets" in self.model_fields_set):
            raise ValueError("details and buckets apply to a pod, and not to a worker")
        return self

    @property
    def pod(self) -> PodSpec:
        """What one replica is like, whether it serves requests, takes messages or batches tokens."""
        if self.engine:
            return self.engine.as_pod()
        if self.worker:
            return self.worker.as_pod()
        assert self.web_pod
        return self.web_pod


class OutageSpec(Spec):
    start_seconds: SecondsOrZero = Field(alias="start")
    end_seconds: Seconds = Field(alias="end")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end_seconds <= self.start_seconds:
            raise ValueError("end must be after start")
        return self


class NodesSpec(Spec):
    millicores: Millicores = Field(1000, alias="cpu", ge=1000)
    idle_seconds: SecondsOrZero = Field(600.0, alias="idleTime")
    outages: list[OutageSpec] = Field(default_factory=list, max_length=100)


class ScenarioSpec(Spec):
    train_seconds: SecondsOrZero = Field(alias="train")
    test_seconds: Seconds = Field(alias="test")
    scrape_seconds: Seconds = Field(15.0, alias="scrapeInterval")
    balancer: Literal["SlowStart", "Even"] = "Even"
    nodes: NodesSpec = NodesSpec.model_validate({})
    workloads: list[WorkloadSpec] = Field(min_length=1)


@dataclass(frozen=True)
class SimulatedApp:
    key: str
    spec: ManagedAppSpec
    objectives: tuple[Sla, ...]
    tenant: Tenant
    workload: WorkloadSpec
    load: Trace
    """Requests or messages per second from the start of the run, scaled."""
    tokens: Ints | None = None
    """[request, 2]: the prompts and replies that a model server's requests are drawn from."""

    @property
    def sla(self) -> Sla:
        """The first objective. Only a model server may have more."""
        return self.objectives[0]

    @property
    def size(self) -> dict[str, int]:
        """What one replica requests."""
        return {GPU if self.workload.engine else "cpu": self.workload.pod.millicores}


@dataclass(frozen=True)
class Scenario:
    """A scenario file once it has been checked, and its traces have been read."""

    name: str
    spec: ScenarioSpec
    pool: CapacityPoolSpec
    apps: Sequence[SimulatedApp]

    @property
    def millicores(self) -> int:
        """The pool's capacity, which for model servers is in GPUs."""
        return int((self.pool.capacity or {})[GPU if self.has_engines else "cpu"])

    @property
    def has_engines(self) -> bool:
        """If one workload has an engine, all have."""
        return self.spec.workloads[0].engine is not None

    @property
    def rentable_millicores(self) -> list[int]:
        """By tier, as far as the apps could ever use it."""
        most = (
            sum(app.spec.max_replicas * app.workload.pod.millicores for app in self.apps) + self.spec.nodes.millicores
        )
        return [min(tier.capacity["cpu"], most) for tier in self.pool.burst or ()]

    @property
    def has_queues(self) -> bool:
        return any(app.workload.worker for app in self.apps)

    @property
    def has_schedules(self) -> bool:
        return any(app.spec.schedules for app in self.apps)

    def refuse_details(self, who: str, advice: str) -> None:
        """For whatever rests on the fluid engine, which would take such an app for a plain queue."""
        for app in self.apps:
            if app.workload.details:
                raise InputError(f"{who} cannot model the details of the workload {app.workload.app}. {advice}")

    def repriced(self, factor: float) -> Self:
        """With every price this many times as high, those of the tiers too."""
        return replace(self, pool=self.pool.repriced(factor))

    def released_every(self, seconds: float) -> Self:
        """With a new image for every app this often."""
        workloads = [app.workload.model_copy(update={"release_seconds": seconds}) for app in self.apps]
        return replace(self, apps=[replace(app, workload=new) for app, new in zip(self.apps, workloads, strict=True)])

    def releases_by(self, app: SimulatedApp, tick: int) -> int:
        """How many new images it has had when this tick begins. An interval has one at most."""
        every = app.workload.release_seconds
        return int(tick * min(self.pool.interval_seconds / every, 1) + 1e-9) if every else 0

    def ticks_in(self, seconds: float) -> int:
        return round(seconds / self.pool.interval_seconds)

    @property
    def train_ticks(self) -> int:
        return self.ticks_in(self.spec.train_seconds)

    @property
    def ticks(self) -> int:
        return self.train_ticks + max(self.ticks_in(self.spec.test_seconds), 1)
