"""What differs between the kinds of work that get models: how a row is read, and which policy is replayed over it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.queueing.adaptive import Adaptive
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_HYSTERESIS_TUNING, HysteresisTuning
from apportion_models.domain.observation import App, DataQuality, Reading
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import WorkKind
from apportion_models.kinds.requests.kind import RequestKind
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.kinds.requests.signals import gather_signals, traffic_row
from apportion_models.kinds.tokens.kind import TokenKind
from apportion_models.kinds.tokens.policy import TokenPolicy
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.kinds.tokens.traffic import gather_traffic, token_row, token_table
from apportion_models.kinds.tokens.tuning import DEFAULT_TOKEN_TUNING
from apportion_models.scaling.transitions import Transition
from apportion_models.training.habits import ENGINES, PODS, Habits


class Belief(NamedTuple):
    """What a queueing policy makes of one tick. The first axis is the app."""

    signals: Signals
    basis: Basis
    values_per_hour: Floats
    replicas_do_not_help: Flags


Believer = Callable[[Floats, Ints, Floats], Belief]
"""Learns from one tick: each app's row of traffic, its replicas and their price."""


class LoggedKind(ABC):
    """One kind of work, as the trainer meets it in the log."""

    work: WorkKind
    hysteresis: HysteresisTuning
    habits: Habits
    load_unit: str
    batches: bool
    """Its load is the time that its tokens take, which only the policy can work out."""

    @abstractmethod
    def reading(self, row: Transition, objectives: Sequence[Sla]) -> tuple[Reading | None, bool]:
        """None for a row of another kind. The flag says whether its latency is at today's percentile."""

    @abstractmethod
    def traffic(
        self, app: App, quality: DataQuality, ready: Sequence[int], timing: Timing, now: float
    ) -> Sequence[float]:
        """The row that the operator gives its policy."""

    @abstractmethod
    def believer(self, objectives: Sequence[Sequence[Sla]], timing: Timing, width: int) -> Believer:
        """A policy that has learned nothing, for apps with these objectives."""


class LoggedRequests(LoggedKind):
    """Apps that serve requests under one objective."""

    work, hysteresis, habits = RequestKind(), DEFAULT_HYSTERESIS_TUNING, PODS
    load_unit, batches = "requests/s", False

    def reading(self, row: Transition, objectives: Sequence[Sla]) -> tuple[Reading | None, bool]:
        if row.requests_per_second is None or row.kind not in (None, self.work.name):
            return None, False
        sla, latency, measured = objectives[0], row.latency_seconds, True
        if row.percentile != sla.spec.percentile and latency is not None:
            if sla.quantile is None:
                latency = row.mean_latency_seconds
            elif row.histogram:
                latency = row.histogram.quantile(sla.quantile)
            else:
                measured = False
        return RequestReading(
            row.requests_per_second,
            row.failures_per_second,
            row.mean_latency_seconds,
            latency,
            row.histogram,
            row.latest_requests_per_second,
            reporting_pods=row.reporting_pods,
        ), measured

    def traffic(
        self, app: App, quality: DataQuality, ready: Sequence[int], timing: Timing, now: float
    ) -> Sequence[float]:
        return traffic_row(app, quality, ready, timing, now)

    def believer(self, objectives: Sequence[Sequence[Sla]], timing: Timing, width: int) -> Believer:
        policy = Adaptive(timing)
        policy.set_rows([own[0] for own in objectives], np.full(len(objectives), -1))

        def believe(traffic: Floats, replicas: Ints, prices_per_hour: Floats) -> Belief:
            appraisal = policy.appraise(signals := gather_signals(traffic, replicas, prices_per_hour), width)
            return Belief(signals, policy.basis(), appraisal.values_per_hour, appraisal.replicas_do_not_help)

        return believe


class LoggedTokens(LoggedKind):
    """Model servers. A row keeps the histogram of every signal, so any curves can judge it."""

    work, hysteresis, habits = TokenKind(), DEFAULT_TOKEN_TUNING.hysteresis, ENGINES
    load_unit, batches = "standard requests/s", True

    def reading(self, row: Transition, objectives: Sequence[Sla]) -> tuple[Reading | None, bool]:
        if row.figures is None or row.kind != self.work.name:
            return None, False
        return TokenReading.of_figures(row.figures), True

    def traffic(
        self, app: App, quality: DataQuality, ready: Sequence[int], timing: Timing, now: float
    ) -> Sequence[float]:
        row: list[float] = token_table([token_row(app, quality, ready, timing, now)])[0].tolist()
        return row

    def believer(self, objectives: Sequence[Sequence[Sla]], timing: Timing, width: int) -> Believer:
        policy = TokenPolicy(timing)
        policy.set_rows(objectives, np.full(len(objectives), -1))

        def believe(traffic: Floats, replicas: Ints, prices_per_hour: Floats) -> Belief:
            found = policy.appraise(gather_traffic(traffic, replicas, prices_per_hour), width)
            return Belief(found.signals, found.basis, found.by_objective.sum(axis=1), found.replicas_do_not_help)

        return believe


REQUESTS, TOKENS = LoggedRequests(), LoggedTokens()


def logged_kind_of(objectives: Sequence[Sla]) -> LoggedKind:
    return TOKENS if any(sla.judges_tokens for sla in objectives) else REQUESTS
