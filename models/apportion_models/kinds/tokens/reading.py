"""What is read of a model server, and what it was worth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import App, Figures, LearnedReplica, ObjectiveResult, PublishedReading, Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.samples import MAX_MEASUREMENT
from apportion_models.domain.sla import Sla
from apportion_models.specs.curve import Signal


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenReading(Reading):
    """One window of a model server, summed over its engines. An engine is one batch, and a pod may run several.

    What the metrics do not show is None, and so is a histogram that nothing was added to.
    """

    started_per_second: float
    """Requests that got their first token."""
    prompt_tokens_per_second: float
    """Those that had to be read. Tokens that came from a cache cost no time, and are not among them."""
    generated_tokens_per_second: float
    running: float
    """Requests in a batch, on average."""
    waiting: float
    """Requests that wait for a place in a batch, as of the newest sample."""
    engines: float
    """How many the figures cover, on average over the window."""
    reporting_pods: float
    """How many replicas those are."""
    waiting_growth_per_second: float = 0.0
    """How fast the waiting requests became more over the window. It is negative while the queue drains."""
    failures_per_second: float | None = None
    """Requests that were refused, were given up or ended in an error."""
    cached_tokens_per_second: float | None = None
    kv_cache_share: float | None = None
    """How full the engines' KV caches are, on average, from 0 to 1."""
    most_running: float | None = None
    """The largest batch that any engine showed."""
    running_while_queued: float | None = None
    """The mean batch of the engines at which requests wait in the newest sample. None if there are no such engines."""
    latest_prompt_tokens_per_second: float | None = None
    """Between the last two scrapes, as is the next: noisier than the window's rate, but newer."""
    latest_generated_tokens_per_second: float | None = None
    first_token: Histogram | None = None
    between_tokens: Histogram | None = None
    """It counts each gap between two tokens, so a long reply weighs more than a short one."""
    whole_request: Histogram | None = None
    silent_pods: int = 0
    """Replicas that have long been Ready, and whose metrics Prometheus does not see."""
    idle_pods: int = 0
    """Replicas that have long been Ready, and get no requests while others are busy. `engines` leaves them out."""
    samples: float | None = None
    """How many scrapes the window holds."""
    delay_seconds: float = 0.0
    """How long before the tick the window ended."""
    doubt: Problem | None = None
    """Why the figures may be too low."""
    replica: LearnedReplica | None = None
    """No metric shows this. The valuer adds it."""

    @property
    def arrivals_per_second(self) -> float:
        """A request is counted only once it is served, so in overload the rest show as growth of the queue."""
        return max(self.started_per_second + self.waiting_growth_per_second + (self.failures_per_second or 0.0), 0.0)

    @property
    def failed_share(self) -> float:
        failures = self.failures_per_second or 0.0
        return failures and failures / (self.started_per_second + failures)

    @property
    def is_stalled(self) -> bool:
        """Requests wait, and none has got its first token for a whole window."""
        return self.waiting > 0 and not self.started_per_second and self.waiting_growth_per_second >= 0

    def histogram_of(self, signal: Signal) -> Histogram | None:
        if signal == "TimeToFirstToken":
            return self.first_token
        return self.between_tokens if signal == "InterTokenLatency" else self.whole_request

    def judged_seconds(self, sla: Sla) -> float | None:
        """The objective's signal, at its percentile or as a mean."""
        if (histogram := self.histogram_of(sla.spec.signal)) is None:
            return None
        return histogram.mean_seconds if sla.quantile is None else histogram.quantile(sla.quantile)

    def value_per_hour(self, objectives: Sequence[Sla]) -> float:
        """What this window was worth, before the price of the replicas."""
        # A server that has hung adds nothing to its histograms.
        unmeasured_seconds = math.inf if self.is_stalled else 0.0
        seconds = [self.judged_seconds(sla) or unmeasured_seconds for sla in objectives]
        return sum(
            float(sla.with_failures(each, self.failed_share)) for sla, each in zip(objectives, seconds, strict=True)
        )

    def published(self) -> PublishedReading:
        return PublishedReading(
            requests_per_second=self.arrivals_per_second,
            failures_per_second=self.failures_per_second,
            reporting_pods=self.reporting_pods,
            prompt_tokens_per_second=self.prompt_tokens_per_second,
            generated_tokens_per_second=self.generated_tokens_per_second,
            running_requests=self.running,
            waiting_requests=self.waiting,
            kv_cache_share=self.kv_cache_share,
            learned_replica=self.replica,
        )

    def results(self, objectives: Sequence[Sla]) -> Sequence[ObjectiveResult]:
        return [ObjectiveResult(self.judged_seconds(sla), self.value_per_hour([sla])) for sla in objectives]

    def figures(self) -> Figures:
        named = ((name, getattr(self, name)) for name in self.__slots__)
        return {name: value for name, value in named if isinstance(value, int | float | Histogram)}

    @classmethod
    def of_figures(cls, figures: Figures) -> Self:
        """Those that a later version has logged, and this one does not know, are left out."""
        known: dict[str, Any] = {name: figures[name] for name in cls.__slots__ if name in figures}
        return cls(**known)

    def flaw(self) -> str | None:
        for field in fields(self):
            value = getattr(self, field.name)
            value = value.mean_seconds if isinstance(value, Histogram) else value
            least = -MAX_MEASUREMENT if field.name == "waiting_growth_per_second" else 0
            if isinstance(value, float) and not least <= value <= MAX_MEASUREMENT:
                return f"the figure for {field.name.replace('_', ' ')} is {value:g}"
        return None


def token_reading(app: App) -> TokenReading | None:
    """The app's reading, if it has one and is a model server."""
    return app.reading if isinstance(app.reading, TokenReading) else None
