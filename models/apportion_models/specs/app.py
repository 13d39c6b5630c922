"""ManagedApp: one workload, its curve and its metrics."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from apportion_models.policies import DEFAULT_POLICY, POLICIES, registered_policy
from apportion_models.specs import GROUP
from apportion_models.specs.base import (
    MAX_REPLICAS,
    ObjectName,
    Quantities,
    Query,
    Reference,
    Replicas,
    Rule,
    Seconds,
    Spec,
    exactly_one_of,
)
from apportion_models.specs.demand import Demand
from apportion_models.specs.queue import Queue
from apportion_models.specs.schedule import MAX_SCHEDULES, AppSchedule

PAUSED_ANNOTATION = f"{GROUP}/paused"
REPLICAS_ANNOTATION = f"{GROUP}/replicas"

_LABEL_NAME = "^[a-zA-Z_][a-zA-Z0-9_]*$"
_METRIC_NAME = "^[a-zA-Z_:][a-zA-Z0-9_:]*$"
PresetName = Literal[
    "istio",
    "linkerd",
    "envoy",
    "ingress-nginx",
    "traefik",
    "opentelemetry",
    "spring",
    "vllm",
    "knative",
    "fastapi",
    "grpc",
    "sglang",
]
TOKEN_PRESETS: tuple[PresetName, ...] = ("vllm", "sglang")
MAX_OBJECTIVES = 4
MAX_EXCLUSIONS, MAX_EXCLUSION_CHARACTERS = 16, 1024


class ScaleTargetRef(Spec):
    api_version: str = Field("apps/v1", max_length=316, pattern=r"^([a-z0-9][-a-z0-9.]*/)?v[0-9][a-z0-9]*$")
    """The workload's API version."""
    kind: str = Field(max_length=63, pattern=r"^[A-Z][A-Za-z0-9]*$")
    """The workload's kind: Deployment, StatefulSet, or another kind with a scale subresource."""
    name: ObjectName
    """The workload's name, in this namespace."""

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class Exclusion(Spec):
    label: str = Field(max_length=128, pattern=_LABEL_NAME)
    """A label that tells requests apart, such as handler."""
    regex: str = Field(min_length=1, max_length=MAX_EXCLUSION_CHARACTERS)
    """The values of that label to leave out, such as "/healthz|/export.*". It must match the whole value."""


class Failures(Spec):
    counter: str | None = Field(None, max_length=256, pattern=_METRIC_NAME)
    """A counter of the same requests, such as http_requests_total. Set it if the histogram has no label for
    failures."""
    label: str = Field(max_length=128, pattern=_LABEL_NAME)
    """The label of the histogram, or of the counter, that tells failures apart, such as code."""
    regex: str = Field(min_length=1, max_length=256)
    """The values of that label that count as failed, such as "5.."."""


class Queries(Spec):
    requests_per_second: Query
    """Requests per second across all replicas, failed ones included."""
    mean_latency: Query
    """The mean latency of requests that succeeded."""
    percentile_latency: Query | None = None
    """The latency of requests that succeeded, at the SLACurve's percentile. It is needed if the curve has one."""
    failures_per_second: Query | None = None
    """Failed requests per second across all replicas."""


class Metrics(Spec):
    preset: PresetName | None = None
    """A source of metrics that Apportion knows. It supplies the histogram, its unit, its labels and its failures. Set
    exactly one of preset, histogram, queries, queue and demand."""
    reported_as: ObjectName | None = None
    """The name by which a preset's metrics know the app, such as the name of its Service or route. The default is the
    workload's name."""
    histogram: str | None = Field(None, max_length=256, pattern=_METRIC_NAME)
    """The name of the app's histogram of request latency, without _bucket, _sum or _count."""
    native: bool = False
    """True if Prometheus stores the histogram as a native one, without _bucket series."""
    namespace_label: str | None = Field(None, max_length=128, pattern=_LABEL_NAME)
    """The label that holds the app's namespace, such as exported_namespace. The default is the preset's or pool's."""
    unit: Literal["seconds", "milliseconds"] = "seconds"
    """The unit of the histogram, or of the latency queries."""
    match_labels: dict[str, Annotated[str, Field(max_length=1024)]] | None = Field(None, max_length=16)
    """The labels that select this app's series of the histogram. With a preset, a queue or CPU use, they narrow what is
    selected anyway."""
    exclude: list[Exclusion] | None = Field(None, max_length=MAX_EXCLUSIONS)
    """Requests to leave out, such as health probes, or a route that is always slow."""
    failures: Failures | None = None
    """How to tell failed requests from others. Without it, a fast error looks like a fast reply."""
    queries: Queries | None = None
    """Your own PromQL, in place of a histogram. Each query must return one value."""
    queue: Queue | None = None
    """For workers: the queue whose messages they take. The SLACurve judges how long the oldest message has waited."""
    demand: Demand | None = None
    """Scales the app on CPU use or on a query, as an HPA would. If the app lacks a share of the replicas that it needs,
    it loses that share of its SLACurve's penalty."""
    when_empty: Literal["Hold", "Idle"] = "Hold"
    """What it means if Prometheus has no series for the app. With Hold, data is missing, and the app keeps its
    replicas. With Idle, the app has no traffic."""
    liveness_query: Query | None = None
    """PromQL for one value that shows whether the app is scraped. While it is above 0, an app without
    series counts as idle."""

    rules = (
        exactly_one_of("histogram", "queries", "preset", "queue", "demand"),
        Rule(
            "native, exclude and failures apply to requests, and not to a queue or to demand",
            "!(has(self.queue) || has(self.demand)) || !(self.native || has(self.exclude) || has(self.failures))",
            lambda spec: spec.measures_requests or not (spec.native or spec.exclude is not None or spec.failures),
        ),
        Rule(
            "matchLabels and namespaceLabel do not apply to a query; write them into the PromQL",
            "!(has(self.queue) && has(self.queue.backlog) || has(self.demand) && has(self.demand.query))"
            " || !(has(self.matchLabels) || has(self.namespaceLabel))",
            lambda spec: (
                not ((spec.queue and spec.queue.backlog) or (spec.demand and spec.demand.query))
                or (spec.match_labels is None and spec.namespace_label is None)
            ),
        ),
        Rule(
            "applies to a preset; with a histogram, use matchLabels",
            "!has(self.reportedAs) || has(self.preset)",
            lambda spec: spec.reported_as is None or spec.preset is not None,
            "reportedAs",
        ),
        Rule(
            "native and namespaceLabel apply to a histogram or a preset",
            "!has(self.queries) || !(self.native || has(self.namespaceLabel))",
            lambda spec: spec.queries is None or not (spec.native or spec.namespace_label),
            "queries",
        ),
        Rule(
            "name the histogram without its _bucket suffix",
            "!has(self.histogram) || !self.histogram.endsWith('_bucket')",
            lambda spec: not (spec.histogram or "").endswith("_bucket"),
            "histogram",
        ),
        Rule(
            "keys must be Prometheus label names (letters, digits and _), other than le",
            f"!has(self.matchLabels) || self.matchLabels.all(k, k != 'le' && k.matches('{_LABEL_NAME}'))",
            lambda spec: all(key != "le" and re.fullmatch(_LABEL_NAME, key) for key in spec.match_labels or ()),
            "matchLabels",
        ),
        Rule(
            "matchLabels and failures apply to a histogram; with queries, write them into the PromQL",
            "!has(self.queries) || !(has(self.matchLabels) || has(self.failures))",
            lambda spec: spec.queries is None or (spec.match_labels is None and spec.failures is None),
            "queries",
        ),
        Rule(
            "applies to a histogram or a preset; with queries, write it into the PromQL",
            "!has(self.queries) || !has(self.exclude)",
            lambda spec: spec.queries is None or spec.exclude is None,
            "exclude",
        ),
        Rule(
            "cannot go by le, which names the histogram's buckets",
            "!has(self.exclude) || self.exclude.all(entry, entry.label != 'le')",
            lambda spec: all(entry.label != "le" for entry in spec.exclude or ()),
            "exclude",
        ),
    )

    @property
    def measures_requests(self) -> bool:
        return self.queue is None and self.demand is None

    @property
    def seen_without_pods(self) -> bool:
        """Whether work that arrives for an app with no replicas would show."""
        return self.queue is not None or (self.demand is not None and self.demand.query is not None)

    @property
    def has_raw_queries(self) -> bool:
        own = self.queries or self.liveness_query
        return bool(own or (self.queue and self.queue.has_raw_queries) or (self.demand and self.demand.query))


def _registered(name: str) -> str:
    registered_policy(name)
    return name


PolicyName = Annotated[
    str, AfterValidator(_registered), Field(json_schema_extra=lambda schema: schema.update(enum=list(POLICIES)))
]


class Queueing(Spec):
    model: PolicyName = DEFAULT_POLICY
    """Adaptive learns from live data how much load a pod can carry. MM1 and MVA are textbook queueing models, which
    assume that a pod serves one request at a time."""
    customers_query: Query | None = None
    """For MVA: PromQL for the number of users, both those who wait for a reply and those between two requests."""

    rules = (
        Rule(
            "must be set with model MVA, and only then",
            "(self.model == 'MVA') == has(self.customersQuery)",
            lambda spec: (spec.model == "MVA") == (spec.customers_query is not None),
            "customersQuery",
        ),
    )


class ScalingPolicy(Spec):
    type: Literal["Pods", "Percent"]
    """Whether value counts pods or a percentage of them."""
    value: int = Field(gt=0, le=1_000_000)
    """The largest change in one period."""
    period_seconds: int = Field(gt=0, le=1800)
    """The length of the period."""


class ScalingRules(Spec):
    stabilization_window_seconds: int = Field(0, ge=0, le=3600)
    """The count moves only as far as every decision in this many past seconds would have moved it."""
    select_policy: Literal["Max", "Min", "Disabled"] = "Max"
    """Max takes the policy that allows the most change, Min the least. Disabled allows none."""
    policies: list[ScalingPolicy] | None = Field(None, min_length=1, max_length=8)
    """Limits on the rate of change."""


class Behavior(Spec):
    scale_up: ScalingRules | None = None
    """Limits on growth. Without policies, an app gains at most 4 pods or 100 % in each interval, whichever is more.
    Queue workers then have no limit."""
    scale_down: ScalingRules | None = None
    """Limits on shrinking. They apply even when another app needs the capacity."""


class CollapseGuard(Spec):
    drop_percent: int = Field(80, ge=10, le=100)
    """By how many percent traffic must fall, within three of the pool's windows, to count as a sudden loss."""
    keep_percent: int = Field(50, ge=1, le=100)
    """The percentage of its earlier replicas that the app then keeps."""
    seconds: Seconds = Field("30m", alias="duration", validate_default=True)
    """How long to keep them, unless the traffic returns first."""


class ManagedAppSpec(Spec):
    """A workload whose replicas come from a CapacityPool, according to an SLACurve."""

    pool_ref: Reference
    """The CapacityPool from which the app gets its replicas."""
    sla_ref: Reference | None = None
    """The SLACurve, in this namespace, that says what it costs when the app is too slow."""
    sla_refs: list[Reference] | None = Field(None, min_length=1, max_length=MAX_OBJECTIVES)
    """Several SLACurves, in place of slaRef. An app that misses two of them pays both penalties."""
    mode: Literal["Shadow", "Active"] = "Shadow"
    """In Shadow mode, the operator only recommends a replica count. In Active mode, it scales the workload."""
    scale_target_ref: ScaleTargetRef
    """The workload to scale."""
    min_replicas: Replicas = 1
    """The fewest replicas to run. It may be 0 only with a queue, a demand query, a batch curve, or a schedule whose
    maxReplicas is 0."""
    max_replicas: int = Field(ge=1, le=MAX_REPLICAS)
    """The most replicas to run."""
    schedules: list[AppSchedule] | None = Field(None, max_length=MAX_SCHEDULES)
    """A different minimum or maximum of replicas for certain times, such as a sale or the night."""
    replica_resources: Quantities | None = None
    """The resources that one replica takes, if its pods do not show them all. Resources that are not listed are read
    from its pods."""
    metrics: Metrics | None = None
    """Where to read the app's requests, queue or demand. It is needed unless the SLACurve is a batch curve."""
    queueing: Queueing | None = None
    """The built-in model that predicts the app's latency at each replica count. The default is Adaptive."""
    startup_seconds: Seconds | None = Field(None, alias="startupTime")
    """How long a new replica takes to become Ready. The default is measured from live pods."""
    behavior: Behavior | None = None
    """Limits on how fast the count changes, as in a HorizontalPodAutoscaler."""
    collapse_guard: CollapseGuard | None = None
    """Keeps replicas through a sudden loss of traffic, such as a caller's outage. It is off unless it is set."""
    pinned_model: ObjectName | None = None
    """The trained ScalingModel to use, even if another is promoted. With "queueing", no trained model is used."""

    rules = (
        exactly_one_of("sla_ref", "sla_refs"),
        Rule(
            "must not name an SLACurve twice",
            "!has(self.slaRefs) || self.slaRefs.all(a, self.slaRefs.exists_one(b, b.name == a.name))",
            lambda spec: len(set(spec.sla_names)) == len(spec.sla_names),
            "slaRefs",
        ),
        Rule(
            "must not be above maxReplicas",
            "self.minReplicas <= self.maxReplicas",
            lambda spec: spec.min_replicas <= spec.max_replicas,
            "minReplicas",
        ),
        Rule(
            "may be 0 only with a queue, a demand query, a batch curve, or a schedule whose maxReplicas is 0: "
            "with no pods, traffic cannot be seen",
            "self.minReplicas > 0 || !has(self.metrics) || has(self.metrics.queue)"
            " || has(self.metrics.demand) && has(self.metrics.demand.query)"
            " || has(self.schedules) && self.schedules.exists(s, has(s.maxReplicas) && s.maxReplicas == 0)",
            lambda spec: (
                spec.min_replicas > 0
                or spec.metrics is None
                or spec.metrics.seen_without_pods
                or any(schedule.max_replicas == 0 for schedule in spec.schedules or ())
            ),
            "minReplicas",
        ),
        Rule(
            "no schedule's minReplicas may be above the app's maxReplicas",
            "!has(self.schedules) || self.schedules.all(s, !has(s.minReplicas) || s.minReplicas <= self.maxReplicas)",
            lambda spec: all((schedule.min_replicas or 0) <= spec.max_replicas for schedule in spec.schedules or ()),
            "schedules",
        ),
    )

    @property
    def sla_names(self) -> list[str]:
        """In the order of `App.objectives`."""
        return [self.sla_ref.name] if self.sla_ref else [reference.name for reference in self.sla_refs or ()]

    @property
    def has_raw_queries(self) -> bool:
        in_metrics = self.metrics and self.metrics.has_raw_queries
        return bool(in_metrics or (self.queueing and self.queueing.customers_query))
