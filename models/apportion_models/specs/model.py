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
    """The time of the first transition."""
    end: Moment
    """The time of the last."""
    transitions: int
    """How many there were, held-out ones included."""
    revision: Digest
    """Digests of the pods' images and the app's metrics. Other metrics make it stale, and other images if Sarsa."""
    curve: Digest
    """A digest of each SLACurve. The model is not served under others."""
    interval_seconds: float
    """The pool's interval."""
    window_seconds: float
    """The pool's window."""
    covered_requests_per_second: float = Field(ge=0)
    """The highest load at which a pod regularly met its objective. The model stays near or below it."""
    knee_requests_per_second: float
    """The twin's usual knee: the load per pod at which half of the value is lost."""
    startup_seconds: float
    """The twin's start-up time."""


class Result(Lenient):
    cost_per_hour: float
    """Price plus value lost."""
    mean_replicas: float
    """The mean count."""
    loss_share: float
    """The mean share of the curve's range that was lost."""


class ValueNetworkTrial(Lenient):
    kept: bool
    """False means that the weights hold none."""
    gain_per_hour: float
    """What it saved in a replay with the pool to itself, against the same model without it."""


class Evidence(Lenient):
    passed: bool
    """Whether the gain was confident enough for promotion."""
    held_out_seconds: float
    """The newest part of the log, which training did not see and the twin replayed."""
    incumbent_name: str = Field(max_length=253)
    """What it had to beat: the model in charge or Queueing, whichever did better."""
    incumbent: Result
    """That one's result in the replay."""
    candidate: Result
    """This model's result."""
    least_gain_per_hour: float
    """The one-sided 95 % lower bound on this app's gain."""
    predicted_loss_share: float = Field(ge=0)
    """The share of the range that live readings should lose. Well above it, the model is demoted."""
    cost_to_pool_per_hour: float | None = None
    """What the capacity that it took cost its neighbours, and in rent. This is taken off its gain."""
    value_network: ValueNetworkTrial | None = None
    """For a DelayAware model: whether its value network helped."""


class ScalingModelSpec(Lenient):
    """A trained model for one ManagedApp. Only promotedAt and rolledBack can be changed."""

    app_ref: Reference = immutable()
    """The ManagedApp, in this namespace."""
    learner: str = immutable(max_length=63)
    """DelayAware or Sarsa."""
    format_version: int = immutable()
    """The layout of the weights."""
    weights: str = immutable(max_length=MAX_WEIGHTS_CHARACTERS)
    """A safetensors file, in base64."""
    checksum: Digest = immutable()
    """The SHA-256 of that file."""
    trained_on: TrainedOn = immutable()
    """The log, and the conditions under which the model holds."""
    evidence: Evidence = immutable()
    """The gate's replay of held-out time in the twin."""
    promoted_at: Moment | None = None
    """Of an app's models, the one promoted last is in charge. Setting this anew also lifts a demotion."""
    rolled_back: bool = False
    """True withdraws the promotion, so the model promoted before it is in charge again."""

    @property
    def passed(self) -> bool:
        return self.evidence.passed
