"""Queue workers as a kind of work.

A tick goes through `source.py`, which reads a queue, `watch.py`, which learns from that, `state.py` and `value.py`.
"""

from collections.abc import Sequence

from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import Learned, MetricSource, TrustRule, Valuer, WorkKind
from apportion_models.kinds.queue.reading import queue_reading
from apportion_models.kinds.queue.source import source_of
from apportion_models.kinds.queue.valuer import QueueValuer
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import PrometheusSpec
from apportion_models.units import format_duration


class QueueKind(WorkKind):
    """Work that is judged by how long its oldest message has waited."""

    name = "Queue"
    # A backlog is counted, and the policy starts only a few workers until it has measured them.
    grows_in_steps = False

    def claims(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> bool:
        return spec.metrics is not None and spec.metrics.queue is not None

    def misfit(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> Problem | None:
        if len(objectives) > 1:
            message = "A queue is planned for one deadline, so it can have only one SLACurve. Use spec.slaRef."
        elif objectives[0].is_batch:
            (name,) = spec.sla_names
            message = f"SLACurve {name} is a batch curve. A queue needs one that says how long a message may wait."
        else:
            return None
        return Problem(Reason.CURVE_MISMATCH, message)

    def source(self, app: App, prometheus: PrometheusSpec) -> MetricSource:
        return source_of(app, prometheus)

    def new_trust_rule(self, timing: Timing) -> TrustRule:
        return QueueTrustRule()

    def new_valuer(self, timing: Timing, learned: Learned) -> Valuer:
        return QueueValuer(timing, learned)

    def earned_per_hour(self, objectives: Sequence[Sla], seen: App) -> float:
        wait_seconds = seen.published_reading.latency_seconds or 0.0
        return sum(float(sla.at_latency(wait_seconds)) for sla in objectives)

    def describe_need(self, app: App, wanted: int) -> str:
        reading = queue_reading(app)
        if reading is None or not (reading.backlog or reading.in_flight or reading.arrivals_per_second):
            return "no messages"
        rate = reading.arrivals_per_second
        arriving = f"{rate:.3g}/s arriving" if rate < 100 else f"{rate:.0f}/s arriving"
        if not reading.backlog:
            return f"no backlog, with {arriving}, calls for {wanted}"
        waited = format_duration(reading.wait_seconds or 0.0)
        return f"a backlog of {reading.backlog:.0f} that has waited {waited}, with {arriving}, calls for {wanted}"


class QueueTrustRule(TrustRule):
    """A broker is read, and not the workers, so only the source can have a doubt."""

    def assess(self, app: App) -> Problem | None:
        reading = queue_reading(app)
        return reading.doubt if reading else None
