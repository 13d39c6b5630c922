"""ScalingModel: one training run's weights and evidence for one app, and whether it has been promoted."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from apportion_models.specs import GROUP
from apportion_models.specs.base import Reference, Spec

MAX_WEIGHTS_CHARACTERS = 500_000
# No model can have this name, since theirs end in the time of training.
NO_MODEL = "queueing"
# A copy of `status.demotion` as JSON, since a restore from a backup may leave out the status.
DEMOTION_ANNOTATION = f"{GROUP}/demotion"


def _checked_time(text: str) -> str:
    datetime.fromisoformat(text)
    return text


Moment = Annotated[str, Field(max_length=40, json_schema_extra={"format": "date-time"}), AfterValidator(_checked_time)]
Digest = Annotated[str, Field(max_length=64)]


def immutable(**constraints: Any) -> Any:
    rule: dict[str, Any] = {"rule": "self == oldSelf", "message": "is immutable; train a new model instead"}
    return Field(json_schema_extra={"x-kubernetes-validations": [rule]}, **constraints)


class Lenient(Spec):
    """A newer trainer may add fields. It is formatVersion that says whether the model can be served."""

    model_config = ConfigDict(extra="ignore")


class TrainedOn(Lenient):
    start: Moment
    """The time of the first row of the operator's log that was used."""
    end: Moment
    """The time of the last such row."""
    transitions: int
    """The number of rows, including those that were kept back to test the model."""
    revision: Digest
    """Digests of the pods' images and of the app's spec.metrics. The model is no longer used once spec.metrics changes.
    A Sarsa model is also no longer used once the images change."""
    curve: Digest
    """A digest of each of the app's SLACurves. The model is no longer used once one of them changes."""
    interval_seconds: float
    """The pool's interval during that time."""
    window_seconds: float
    """The pool's prometheus.window during that time."""
    covered_requests_per_second: float = Field(ge=0)
    """The highest load at which one pod regularly met its objective. The model keeps pods near or below this load."""
    knee_requests_per_second: float
    """The load per pod at which half of the app's value is usually lost, in the simulation fitted to the app."""
    startup_seconds: float
    """How long a pod takes to start in that simulation."""


class Result(Lenient):
    cost_per_hour: float
    """The price of the replicas plus the value that was lost, per hour."""
    mean_replicas: float
    """The mean number of replicas."""
    loss_share: float
    """The value that was lost on average, as a share of the most that the SLACurve can lose."""


class ValueNetworkTrial(Lenient):
    kept: bool
    """Whether the value network was kept. With false, the weights do not include one."""
    gain_per_hour: float
    """What the network saved per hour against the same model without it, in a replay with no other app in the pool."""


class Evidence(Lenient):
    passed: bool
    """Whether the model's gain was certain enough for it to be promoted."""
    held_out_seconds: float
    """The length of the newest part of the log, which was kept back from training and replayed as the test."""
    incumbent_name: str = Field(max_length=253)
    """What the model had to beat. That is the model in charge or the built-in Queueing, whichever did better."""
    incumbent: Result
    """The result in the replay of what the model had to beat."""
    candidate: Result
    """This model's result in the replay."""
    least_gain_per_hour: float
    """A lower bound on what the model saves this app per hour, with 95 % confidence (one-sided)."""
    predicted_loss_share: float = Field(ge=0)
    """The lossShare to expect on live traffic. If the app loses much more, the model is demoted, that is, taken out of
    charge."""
    cost_to_pool_per_hour: float | None = None
    """What the capacity that the model took cost other apps, and cost in rented nodes. This is taken off its gain."""
    value_network: ValueNetworkTrial | None = None
    """For a DelayAware model: whether its value network, an optional neural network, helped."""


class ScalingModelSpec(Lenient):
    """A trained model for one ManagedApp. Only promotedAt and rolledBack can be changed."""

    app_ref: Reference = immutable()
    """The ManagedApp, in this namespace."""
    learner: str = immutable(max_length=63)
    """The method by which the model was trained: DelayAware or Sarsa."""
    format_version: int = immutable()
    """The version of the format of the weights."""
    weights: str = immutable(max_length=MAX_WEIGHTS_CHARACTERS)
    """The model's weights, as a safetensors file in base64."""
    checksum: Digest = immutable()
    """The SHA-256 of that file."""
    trained_on: TrainedOn = immutable()
    """The part of the log that the model learned from, and the conditions under which it may be used."""
    evidence: Evidence = immutable()
    """The model's test, in which traffic that it was not trained on was replayed on a simulation fitted to the app."""
    promoted_at: Moment | None = None
    """When the model was promoted. Of an app's models, the one that was promoted last is in charge. Setting a new time
    also lifts a demotion."""
    rolled_back: bool = False
    """True withdraws the promotion, so the model promoted before it is in charge again."""

    @property
    def passed(self) -> bool:
        return self.evidence.passed
