"""Model servers as a kind of work. Each method hands on to the file of this folder that does the job."""

from collections.abc import Mapping, Sequence

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import Learned, MetricSource, TrustRule, Valuer, WorkKind
from apportion_models.kinds.tokens.reading import TokenReading, token_reading
from apportion_models.kinds.tokens.source import token_source
from apportion_models.kinds.tokens.trust import TokenTrustRule
from apportion_models.kinds.tokens.valuer import TokenValuer
from apportion_models.kinds.tokens.warnings import token_warnings
from apportion_models.specs.app import TOKEN_PRESETS, ManagedAppSpec
from apportion_models.specs.pool import PrometheusSpec


class TokenKind(WorkKind):
    """Work that is judged by the time to its first token, or between its tokens."""

    name = "Tokens"
    times_whole_windows = True
    defends_awaited_replicas = True

    def claims(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> bool:
        return any(sla.judges_tokens for sla in objectives)

    def misfit(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> Problem | None:
        if spec.metrics is None or spec.metrics.preset not in TOKEN_PRESETS:
            name, sla = next(pair for pair in zip(spec.sla_names, objectives, strict=True) if pair[1].judges_tokens)
            presets = " or ".join(TOKEN_PRESETS)
            message = f"SLACurve {name} judges {sla.spec.signal}, so spec.metrics.preset must be {presets}."
            return Problem(Reason.CURVE_MISMATCH, message)
        if any(sla.is_batch for sla in objectives):
            return Problem(Reason.CURVE_MISMATCH, "A batch curve cannot go with one that judges latency.")
        return None

    def source(self, app: App, prometheus: PrometheusSpec) -> MetricSource | None:
        metrics = app.spec.metrics
        return token_source(app, metrics, prometheus) if metrics and metrics.preset in TOKEN_PRESETS else None

    def new_trust_rule(self, timing: Timing) -> TrustRule:
        return TokenTrustRule(timing)

    def warnings(self, app: App) -> Mapping[str, Problem]:
        return token_warnings(app)

    def new_valuer(self, timing: Timing, learned: Learned) -> Valuer:
        return TokenValuer(timing, learned)

    def earned_per_hour(self, objectives: Sequence[Sla], seen: App) -> float:
        assert isinstance(seen.reading, TokenReading)
        return seen.reading.value_per_hour(objectives)

    def serves_trained_models(self, spec: ManagedAppSpec) -> bool:
        return True

    def describe_need(self, app: App, wanted: int) -> str:
        reading = token_reading(app)
        if reading is None or not (reading.arrivals_per_second or reading.running):
            return "no traffic"
        seen = f"{reading.prompt_tokens_per_second:.0f} prompt tokens/s"
        seen += f" and {reading.generated_tokens_per_second:.0f} generated tokens/s"
        if reading.waiting >= 1:
            seen += f", with {reading.waiting:.0f} request{'s' * (round(reading.waiting) != 1)} waiting,"
        return f"{seen} call for {wanted}"
