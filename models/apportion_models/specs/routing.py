"""PlacementSite and RoutingModel, and the labels by which a Job asks to be routed."""

from typing import Annotated, Literal

from pydantic import Field

from apportion_models.specs import GROUP
from apportion_models.specs.base import Price, Quantities, Query, Reference, Rule, Seconds, Spec
from apportion_models.specs.model import MAX_WEIGHTS_CHARACTERS, Digest, Lenient, Moment, immutable
from apportion_models.units import seconds_of

POOL_LABEL = f"{GROUP}/pool"
CLASS_LABEL = f"{GROUP}/class"
ORIGIN_ANNOTATION = f"{GROUP}/origin"
SLA_ANNOTATION = f"{GROUP}/sla"
SITE_ANNOTATION = f"{GROUP}/site"
DECISION_ANNOTATION = f"{GROUP}/decision"
# On the events that say when a waiting Job is expected to run.
OUTLOOK_ANNOTATION = f"{GROUP}/outlook"
# On the pods of a routed Job, with the pool as its value.
ROUTED_POD_LABEL = f"{GROUP}/routed-in"
# No model can have this name, since theirs end in the time of training.
HAND_INDEX = "hand-index"
MAX_MODEL_SITES = 1000
MAX_MODEL_CLASSES = 2000

LabelValue = Annotated[str, Field(max_length=63, pattern=r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$")]


class Toleration(Spec):
    key: str | None = Field(None, max_length=317)
    """The taint's key. Without it, every taint is tolerated."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Whether the taint's value must match."""
    value: LabelValue | None = None
    """The taint's value, for Equal."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Without it, all three."""
    toleration_seconds: int | None = Field(None, ge=0, le=2**31)
    """For NoExecute: how long the pod may stay."""

    rules = (
        Rule(
            "Equal needs a key, and Exists takes no value",
            "self.operator == 'Equal' ? has(self.key) && self.key != '' : !has(self.value) || self.value == ''",
            lambda spec: spec.key if spec.operator == "Equal" else not spec.value,
            "operator",
        ),
        Rule(
            "needs the effect NoExecute",
            "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'",
            lambda spec: spec.toleration_seconds is None or spec.effect == "NoExecute",
            "tolerationSeconds",
        ),
    )


class LoadQueries(Spec):
    cpu: Query | None = None
    """Load per core. The default is from node-exporter."""
    memory: Query | None = None
    """The share of memory in use. The default is from node-exporter."""
    disk: Query | None = None
    """The share of time that disks are busy. The default is from node-exporter."""
    network: Query | None = None
    """The share of bandwidth in use. The default is from node-exporter."""
    gpu: Query | None = None
    """The share of time that GPUs are busy. There is no default."""


class PlacementSiteSpec(Spec):
    """A node pool that Jobs can be routed to."""

    pool_ref: Reference
    """The CapacityPool whose Jobs may run here."""
    # Required by a rule and not by the schema, so that a site in another cluster can later be named in its place.
    node_labels: dict[str, LabelValue] | None = Field(None, min_length=1, max_length=16)
    """The labels of the site's nodes. They are added to a routed Job's nodeSelector."""
    tolerations: list[Toleration] | None = Field(None, max_length=16)
    """Tolerations for the taints of the site's nodes. They are added to those of each Job that is routed here."""
    max_jobs: int | None = Field(None, ge=0, le=1_000_000)
    """The most unfinished Jobs that the site may have at once. With 0, it gets no new Jobs."""
    capacity: Quantities | None = None
    """The resources that Jobs may take here. Set it for a node pool that autoscales. The default is what the site's
    present nodes have free."""
    slots: int | None = Field(None, ge=1, le=1_000_000)
    """How many Jobs run here side by side without slowing each other. The default is one for each core."""
    transfer_seconds: Seconds | None = Field(None, alias="transferTime")
    """How long a Job needs here to fetch its data, if its annotation apportion.dev/origin names another site."""
    price_per_hour: dict[str, Price] | None = Field(None, max_length=16)
    """Prices per core, per GiB and per device that differ from the pool's."""
    load: LoadQueries | None = None
    """PromQL for how busy the site's nodes are. Each query returns one value, where 1 means fully busy."""

    rules = (Rule("must be set", "has(self.nodeLabels)", lambda spec: spec.node_labels is not None, "nodeLabels"),)


class JobsTrainedOn(Lenient):
    start: Moment
    """When the first of the Jobs that the model learned from was routed."""
    end: Moment
    """When the last of them was routed."""
    jobs: int
    """How many finished Jobs the model learned from."""
    window_seconds: float
    """The pool's prometheus.window, which sets how load is smoothed. The model is not used with another window."""
    sites: list[Annotated[str, Field(max_length=253)]] = Field(max_length=MAX_MODEL_SITES)
    """The sites in the log, in the order of the weights."""
    classes: list[Annotated[str, Field(max_length=320)]] = Field(max_length=MAX_MODEL_CLASSES)
    """The classes of Jobs (their label apportion.dev/class), as namespace/name, in the order of the weights."""


class Trial(Lenient):
    start: Moment
    """When the trial's first block of time begins."""
    block_seconds: float = Field(gt=0)
    """The length of each block. The new model and the router in charge take turns, one block each."""

    @property
    def start_seconds(self) -> float:
        return seconds_of(self.start)


class Verdict(Lenient):
    passed: bool
    """Whether Jobs finished sooner in the model's blocks, with enough certainty for the model to be promoted."""
    incumbent_name: str = Field(max_length=253)
    """The model or built-in formula that routed Jobs in the other blocks."""
    pairs: int
    """The number of pairs of blocks that were compared."""
    jobs: int
    """The number of Jobs in those blocks."""
    gain: float
    """The mean fall in the logarithm of completion time, among Jobs of the same class. 0.1 is about 10 % sooner."""
    least_gain: float
    """The one-sided lower confidence bound on that gain."""


class RoutingModelSpec(Lenient):
    """A trained router for one CapacityPool. Only verdict, promotedAt and rolledBack can be changed."""

    pool_ref: Reference = immutable()
    """The CapacityPool whose Jobs the model routes."""
    learner: str = immutable(max_length=63)
    """The method by which the model was trained: Constrained, Network, Sign, SModel or Genetic."""
    format_version: int = immutable()
    """The version of the format of the weights."""
    weights: str = immutable(max_length=MAX_WEIGHTS_CHARACTERS)
    """The model's weights, as a safetensors file in base64."""
    checksum: Digest = immutable()
    """The SHA-256 of that file."""
    trained_on: JobsTrainedOn = immutable()
    """The part of the log of Jobs that the model learned from."""
    trial: Trial = immutable()
    """The model's test on live Jobs, in which it takes turns with the router in charge."""
    verdict: Verdict | None = None
    """The trial's result. Setting it ends the trial."""
    promoted_at: Moment | None = None
    """When the model was promoted. Of a pool's models, the one that was promoted last is in charge."""
    rolled_back: bool = False
    """True withdraws the promotion, or ends the trial."""

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.passed
