"""SLACurve: what a service level is worth."""

from itertools import pairwise
from typing import Literal

from pydantic import Field

from apportion_models.specs.base import MAX_MONEY, Money, Replicas, Rule, Seconds, Spec, exactly_one_of

Signal = Literal["Latency", "TimeToFirstToken", "InterTokenLatency"]


class Objective(Spec):
    latency_seconds: Seconds = Field(alias="latency")
    """The latency to stay within."""
    penalty_per_hour: float = Field(gt=0, le=MAX_MONEY)
    """What it costs to be above that latency for an hour, in the currency of the pool's prices."""


class Sigmoid(Spec):
    midpoint_seconds: Seconds = Field(alias="midpoint")
    """The latency at which half of the value is lost."""
    width_seconds: Seconds = Field(alias="width")
    """How gradual the loss is. At the midpoint plus this width, about three quarters of the value are lost."""
    best_per_hour: Money
    """The value at very low latency."""
    worst_per_hour: Money
    """The value at very high latency."""

    rules = (
        Rule(
            "must be greater than worstPerHour",
            "self.bestPerHour > self.worstPerHour",
            lambda spec: spec.best_per_hour > spec.worst_per_hour,
            "bestPerHour",
        ),
    )


class LatencyPoint(Spec):
    latency_seconds: Seconds = Field(alias="latency")
    """A latency."""
    value_per_hour: Money
    """The value at that latency."""


class BatchPoint(Spec):
    replicas: Replicas
    """A replica count."""
    value_per_hour: Money
    """The value with that many replicas."""


class SLACurveSpec(Spec):
    """What an app's latency, or a batch app's replicas, are worth per hour."""

    signal: Signal = "Latency"
    """What is timed. Latency is the time of a whole request, the wait of a queue's oldest message, or a Job's time from
    creation to completion. The other two are for a model server."""
    percentile: float | None = Field(None, gt=0, lt=100)
    """The latency percentile that is judged, such as 95 or 99.9. Omit it for the mean."""
    objective: Objective | None = None
    """A latency to stay within, and a penalty for the time above it. Set exactly one of objective,
    sigmoid, points and batch."""
    sigmoid: Sigmoid | None = None
    """A value that falls smoothly as latency rises."""
    points: list[LatencyPoint] | None = Field(None, min_length=2, max_length=64)
    """The value at each of several latencies. It is linear between the points, and flat beyond the first and last."""
    batch: list[BatchPoint] | None = Field(None, min_length=2, max_length=64)
    """The value at each of several replica counts, for an app without metrics. It is linear between the points, and
    flat beyond the first and last."""

    rules = (
        exactly_one_of("objective", "sigmoid", "points", "batch"),
        Rule(
            "latency must rise from each point to the next",
            "!has(self.points) || self.points.map(p, duration(p.latency)).isSorted()"
            " && self.points.all(p, self.points.exists_one(q, duration(q.latency) == duration(p.latency)))",
            lambda spec: all(a.latency_seconds < b.latency_seconds for a, b in pairwise(spec.points or ())),
            "points",
        ),
        Rule(
            "valuePerHour must fall from the first point to the last, and never rise",
            "!has(self.points) || self.points.map(p, -p.valuePerHour).isSorted()"
            " && self.points[0].valuePerHour > self.points[size(self.points) - 1].valuePerHour",
            lambda spec: (
                spec.points is None
                or (
                    all(a.value_per_hour >= b.value_per_hour for a, b in pairwise(spec.points))
                    and spec.points[0].value_per_hour > spec.points[-1].value_per_hour
                )
            ),
            "points",
        ),
        Rule(
            "replicas must rise from each point to the next",
            "!has(self.batch) || self.batch.map(p, p.replicas).isSorted()"
            " && self.batch.all(p, self.batch.exists_one(q, q.replicas == p.replicas))",
            lambda spec: all(a.replicas < b.replicas for a, b in pairwise(spec.batch or ())),
            "batch",
        ),
        Rule(
            "has no meaning with batch; remove it",
            "!(has(self.batch) && has(self.percentile))",
            lambda spec: spec.batch is None or spec.percentile is None,
            "percentile",
        ),
        Rule(
            "has no meaning with batch; remove it",
            "!has(self.batch) || self.signal == 'Latency'",
            lambda spec: spec.batch is None or spec.signal == "Latency",
            "signal",
        ),
    )
