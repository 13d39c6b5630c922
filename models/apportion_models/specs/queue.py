"""`spec.metrics.queue`: where to read the messages that an app's workers take."""

from typing import Literal

from pydantic import Field

from apportion_models.specs.base import MAX_REPLICAS, Query, Rule, Seconds, Spec, exactly_one_of

QueuePresetName = Literal["rabbitmq", "kafka", "redis", "celery", "sqs", "nats"]


class Queue(Spec):
    preset: QueuePresetName | None = None
    """A broker that Apportion knows, whose exporter's metrics it reads. Set either this or backlog."""
    name: str | None = Field(None, min_length=1, max_length=1024)
    """With a preset: the name of the queue, topic, list or stream."""
    group: str | None = Field(None, min_length=1, max_length=1024)
    """The consumer group of a Kafka topic or a Redis stream, or the consumer of a NATS stream."""
    period_seconds: Seconds | None = Field(None, alias="period")
    """With sqs: the period over which the exporter sums CloudWatch's counts. The default is 5m, as in YACE."""
    backlog: Query | None = None
    """PromQL for the number of messages that wait, for a broker that has no preset."""
    arrivals_per_second: Query | None = None
    """PromQL for the messages that are published each second."""
    completions_per_second: Query | None = None
    """PromQL for the messages that are finished each second."""
    in_flight: Query | None = None
    """PromQL for the messages that workers have taken and not yet finished."""
    max_consumers: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    """The most workers that can read at once, which is the number of partitions. The preset kafka finds it itself."""

    rules = (
        exactly_one_of("preset", "backlog"),
        Rule(
            "must be set with a preset, and only then",
            "has(self.name) == has(self.preset)",
            lambda spec: (spec.name is None) == (spec.preset is None),
            "name",
        ),
        Rule(
            "applies to the presets kafka, redis and nats",
            "!has(self.group) || has(self.preset) && self.preset in ['kafka', 'redis', 'nats']",
            lambda spec: spec.group is None or spec.preset in ("kafka", "redis", "nats"),
            "group",
        ),
        Rule(
            "applies to the preset sqs",
            "!has(self.period) || has(self.preset) && self.preset == 'sqs'",
            lambda spec: spec.period_seconds is None or spec.preset == "sqs",
            "period",
        ),
    )

    @property
    def has_raw_queries(self) -> bool:
        return any((self.backlog, self.arrivals_per_second, self.completions_per_second, self.in_flight))
