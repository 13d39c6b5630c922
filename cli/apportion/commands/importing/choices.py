"""What an autoscaler does not say, and the user may: the pool, the objective and where latency is measured."""

from dataclasses import dataclass, replace
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from apportion.commands.importing.foreign import NamespaceName
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.presets import preset_for
from apportion.options import seconds_in
from apportion.penalties import TIER_MULTIPLES
from apportion_models.errors import InputError
from apportion_models.specs.app import TOKEN_PRESETS, Metrics, PresetName
from apportion_models.specs.base import MAX_MONEY, ObjectName

DEFAULT_POOL = "default"
DEFAULT_LABEL = "app"
DEFAULT_LATENCY = "500ms"
DEFAULT_DEADLINE = "2m"
# CloudWatch's figures are several minutes old when they arrive.
DEFAULT_SQS_DEADLINE = "15m"
DEFAULT_PERCENTILE = 95
DEFAULT_PENALTY_PER_HOUR = 10
# Each is an edge of that server's default buckets.
DEFAULT_FIRST_TOKEN = {"vllm": "2500ms", "sglang": "2s"}
DEFAULT_BETWEEN_TOKENS = "100ms"
# One replica on GPUs may cost more than the usual penalty, and would then never be worth running.
DEFAULT_TOKEN_PENALTY_PER_HOUR = 1000
# By signal, what follows a model server's name in that of its curve.
TOKEN_ENDINGS = {
    "TimeToFirstToken": "-first-token",
    "InterTokenLatency": "-between-tokens",
    "Latency": "-whole-request",
}
_TIER_ADVICE = " --tier sets the penalty from the price of the replicas."


@dataclass(frozen=True)
class Choices:
    """None means that the option was not given, so that its default is reported as an assumption."""

    pool: str | None = None
    namespace: str | None = None
    preset: str | None = None
    histogram: str | None = None
    unit: str | None = None
    workload_label: str | None = None
    latency: str | None = None
    percentile: float | None = None
    penalty_per_hour: float | None = None
    first_token: str | None = None
    between_tokens: str | None = None
    tier: str | None = None

    def __post_init__(self) -> None:
        if self.preset is not None and self.histogram is not None:
            raise InputError("Give either --preset or --histogram, not both.")
        if self.histogram is None and (self.unit or self.workload_label):
            raise InputError("--unit and --workload-label describe a histogram, so they need --histogram.")
        if self.tier is not None and self.penalty_per_hour is not None:
            raise InputError("Give either --tier or --penalty-per-hour, not both.")
        if self.tier is not None and self.tier not in TIER_MULTIPLES:
            raise InputError(f"--tier: {self.tier!r} is not one of {', '.join(TIER_MULTIPLES)}.")
        name = "a name of lower-case letters, digits and -"
        _check("--pool", self.pool, ObjectName, name)
        _check("--namespace", self.namespace, NamespaceName, name)
        _check("--preset", self.preset, PresetName, f"one of {', '.join(get_args(PresetName))}")
        _check("--unit", self.unit, Metrics.model_fields["unit"].annotation, "seconds or milliseconds")
        if self.histogram is not None:
            metrics: dict[str, object] = {"histogram": self.histogram}
            _check("--histogram", self.histogram, Metrics, "a metric's name without _bucket", metrics)
            metrics["matchLabels"] = {self.workload_label: ""}
            _check("--workload-label", self.workload_label, Metrics, "a Prometheus label name other than le", metrics)
        durations = {"--latency": self.latency, "--first-token": self.first_token}
        for option, duration in (durations | {"--between-tokens": self.between_tokens}).items():
            if duration is not None:
                seconds_in(option, duration)
        if self.names_token_objectives and self.names_latency_metric and self.preset not in TOKEN_PRESETS:
            presets = " or ".join(TOKEN_PRESETS)
            raise InputError(f"--first-token and --between-tokens are for a model server, whose preset is {presets}.")
        # 0.95 is how PromQL spells it, and would quietly judge the fastest requests.
        if self.percentile is not None and not 1 <= self.percentile < 100:
            raise InputError(f"--percentile: {self.percentile:g} is not from 1 to below 100, such as 95 or 99.9.")
        if self.penalty_per_hour is not None and not 0 < self.penalty_per_hour <= MAX_MONEY:
            raise InputError(f"--penalty-per-hour: {self.penalty_per_hour:g} is not above 0 and at most {MAX_MONEY}.")

    def with_penalty(self, penalty_per_hour: float | None) -> "Choices":
        """For one app, once its tier has been priced."""
        return self if penalty_per_hour is None else replace(self, tier=None, penalty_per_hour=penalty_per_hour)

    def pool_name(self, notes: Notes) -> str:
        if self.pool is None:
            notes.add(Topic.ASSUMED, f"The pool is called {DEFAULT_POOL}. Name another with --pool.")
        return self.pool or DEFAULT_POOL

    @property
    def names_latency_metric(self) -> bool:
        return self.preset is not None or self.histogram is not None

    @property
    def names_token_objectives(self) -> bool:
        return self.first_token is not None or self.between_tokens is not None

    @property
    def names_objective(self) -> bool:
        return self.latency is not None or self.percentile is not None or self.names_token_objectives

    @property
    def server_preset(self) -> str | None:
        """Set if every app is to be a model server. With --latency alone, they are judged by whole requests."""
        by_tokens = self.latency is None or self.names_token_objectives
        return self.preset if self.preset in TOKEN_PRESETS and by_tokens else None

    def token_slas(self, preset: str, notes: Notes, from_slos: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """By the end of each curve's name. Those `from_slos` replace the defaults."""
        first, between = self.first_token or DEFAULT_FIRST_TOKEN[preset], self.between_tokens or DEFAULT_BETWEEN_TOKENS
        percentile = plain_number(self.percentile or DEFAULT_PERCENTILE)
        penalty = plain_number(self.penalty_per_hour or DEFAULT_TOKEN_PENALTY_PER_HOUR)
        first_slo = from_slos.get(TOKEN_ENDINGS["TimeToFirstToken"])
        used = {
            f"--first-token {first}": self.first_token or first_slo,
            f"--percentile {percentile}": self.percentile or first_slo,
            f"--between-tokens {between}": self.between_tokens or from_slos.get(TOKEN_ENDINGS["InterTokenLatency"]),
            f"--penalty-per-hour {penalty}": self.penalty_per_hour,
        }
        if assumed := [option for option, given in used.items() if given is None]:
            notes.add(
                Topic.ASSUMED,
                "A model server is judged by a percentile of its time to the first token, and by its mean time between "
                f"tokens. Its SLACurves use {' '.join(assumed)}. Give your own, or edit each curve.",
            )

        def curve(latency: str, **fields: object) -> dict[str, Any]:
            return fields | {"objective": {"latency": latency, "penaltyPerHour": penalty}}

        curves = {
            TOKEN_ENDINGS["TimeToFirstToken"]: curve(first, signal="TimeToFirstToken", percentile=percentile),
            TOKEN_ENDINGS["InterTokenLatency"]: curve(between, signal="InterTokenLatency"),
        }
        if self.latency and self.server_preset:
            curves[TOKEN_ENDINGS["Latency"]] = curve(self.latency, percentile=percentile)
        elif self.latency:
            notes.add(Topic.CHANGED, "--latency was not used for a model server, whose replies take far longer.")
        return curves | from_slos

    def slo_penalty(self, notes: Notes, *, on_gpus: bool) -> float:
        default = DEFAULT_TOKEN_PENALTY_PER_HOUR if on_gpus else DEFAULT_PENALTY_PER_HOUR
        if self.penalty_per_hour is None:
            notes.add(
                Topic.ASSUMED,
                f"An SLO does not say what missing it costs, so the penalty is {default}. "
                "Give --tier or --penalty-per-hour, or edit each curve.",
            )
        return plain_number(self.penalty_per_hour or default)

    def queue_sla(self, preset: str | None, notes: Notes) -> dict[str, Any]:
        deadline = self.latency or (DEFAULT_SQS_DEADLINE if preset == "sqs" else DEFAULT_DEADLINE)
        origin = "which is --latency" if self.latency else "a deadline that KEDA does not have"
        notes.add(Topic.ASSUMED, f"A message may wait {deadline}, {origin}. Set each queue's own in its SLACurve.")
        return self._objective(deadline, "An hour in which messages wait too long", notes)

    def demand_sla(self, notes: Notes) -> dict[str, Any]:
        notes.add(Topic.ASSUMED, "Of a demand's SLACurve, only the penalty counts, and not the latency.")
        return self._objective(self.latency or DEFAULT_LATENCY, "An hour without any of the replicas in demand", notes)

    def _objective(self, latency: str, harm: str, notes: Notes) -> dict[str, Any]:
        if self.penalty_per_hour is None:
            notes.add(
                Topic.ASSUMED,
                f"{harm} costs a penalty of {DEFAULT_PENALTY_PER_HOUR}. Give --penalty-per-hour, or edit each curve.",
            )
        penalty = plain_number(self.penalty_per_hour or DEFAULT_PENALTY_PER_HOUR)
        return {"objective": {"latency": latency, "penaltyPerHour": penalty}}

    def request_sla(self, notes: Notes) -> dict[str, Any]:
        defaults = {
            f"--latency {DEFAULT_LATENCY}": self.latency,
            f"--percentile {DEFAULT_PERCENTILE}": self.percentile,
            f"--penalty-per-hour {DEFAULT_PENALTY_PER_HOUR}": self.penalty_per_hour,
        }
        if assumed := [option for option, given in defaults.items() if given is None]:
            notes.add(
                Topic.ASSUMED,
                f"An autoscaler does not say what latency is worth, so the SLACurves use {' '.join(assumed)}. "
                f"Give your own, or edit each curve.{_TIER_ADVICE * (self.penalty_per_hour is None)}",
            )
        penalty = plain_number(self.penalty_per_hour or DEFAULT_PENALTY_PER_HOUR)
        return {
            "percentile": plain_number(self.percentile or DEFAULT_PERCENTILE),
            "objective": {"latency": self.latency or DEFAULT_LATENCY, "penaltyPerHour": penalty},
        }

    def metrics(self, workload: str, signals: list[str], notes: Notes) -> dict[str, Any]:
        if self.histogram is None:
            preset = self.preset or preset_for(signals, notes)
            if preset in TOKEN_PRESETS and self.latency is None:
                notes.add(
                    Topic.NEXT, f"A language model seldom answers in {DEFAULT_LATENCY}. Set a latency that it can."
                )
            return {"preset": preset}
        unit = self.unit or ("milliseconds" if self.histogram.endswith(("_ms", "_milliseconds")) else "seconds")
        if self.unit is None:
            notes.add(Topic.ASSUMED, f"{self.histogram} is in {unit}. If not, give --unit.")
        if self.workload_label is None:
            notes.add(
                Topic.ASSUMED,
                f"The label {DEFAULT_LABEL} of {self.histogram} holds the workload's name. "
                "If another does, give --workload-label.",
            )
        labels = {self.workload_label or DEFAULT_LABEL: workload}
        return {"histogram": self.histogram, "unit": unit, "matchLabels": labels}


def _check(option: str, value: str | None, kind: Any, wanted: str, within: object = None) -> None:
    """By the spec's own type. `within` is the object to validate, where the value is only a part of it."""
    if value is not None:
        try:
            TypeAdapter(kind).validate_python(within or value)
        except ValidationError:
            raise InputError(f"{option}: {value!r} is not {wanted}.") from None


def plain_number(number: float) -> float:
    """95, not 95.0."""
    return int(number) if number == int(number) else number
