"""What is read of a queue."""

from collections.abc import Sequence
from dataclasses import dataclass

from apportion_models.domain.observation import App, ObjectiveResult, PublishedReading, Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.samples import MAX_MEASUREMENT
from apportion_models.domain.sla import Sla


@dataclass(frozen=True, slots=True)
class QueueReading(Reading):
    """Counts are as of the newest sample, and rates are over the window. What a broker does not show is None."""

    backlog: float
    """Messages that wait. Where `in_flight` is None, it may include those that workers hold."""
    in_flight: float | None = None
    published_per_second: float | None = None
    completions_per_second: float | None = None
    wait_seconds: float | None = None
    """The age of the oldest message that waits."""
    partitions: int | None = None
    """Each is read by one worker, so no more workers than this can help."""
    worst_partition_backlog: float | None = None
    delay_seconds: float = 0.0
    """The age of the newest sample."""
    doubt: Problem | None = None
    """Why the counts may be too low."""

    @property
    def arrivals_per_second(self) -> float:
        return self.published_per_second or 0.0

    def published(self) -> PublishedReading:
        return PublishedReading(
            requests_per_second=self.published_per_second,
            latency_seconds=self.wait_seconds,
            backlog_messages=self.backlog,
            in_flight_messages=self.in_flight,
            completions_per_second=self.completions_per_second,
        )

    def results(self, objectives: Sequence[Sla]) -> Sequence[ObjectiveResult]:
        wait = self.wait_seconds
        return [ObjectiveResult(wait, float(sla.at_latency(wait or 0.0))) for sla in objectives]

    def flaw(self) -> str | None:
        for name, value in (
            ("backlog", self.backlog),
            ("number of messages in flight", self.in_flight),
            ("rate of arrivals", self.published_per_second),
            ("rate of completions", self.completions_per_second),
            ("age of the oldest message", self.wait_seconds),
            ("backlog of the worst partition", self.worst_partition_backlog),
        ):
            if value is not None and not 0 <= value <= MAX_MEASUREMENT:
                return f"the {name} is not a number between 0 and {MAX_MEASUREMENT:g}"
        return None


def queue_reading(app: App) -> QueueReading | None:
    """The app's reading, if it has one and takes messages from a queue."""
    return app.reading if isinstance(app.reading, QueueReading) else None
