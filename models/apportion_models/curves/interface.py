"""What a curve model is given and what it answers, with one row per app."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.sla import Sla


@dataclass(frozen=True)
class Signals:
    usable: Flags
    """The reading can be believed. Other rows hold placeholders, and their curves are ignored."""
    complete: Flags
    """It covers a whole window and every pod, so it may be learned from."""
    requests_per_second: Floats
    latest_requests_per_second: Floats
    failed_share: Floats
    successes_per_pod: Floats
    """Per second, over the pods that served during the window."""
    mean_latency_seconds: Floats
    """0 when no request succeeded, as is the next."""
    latency_seconds: Floats
    customers: Floats
    serving_pods: Floats
    pod_churn: Floats
    """The share by which the number of Ready pods has changed lately."""
    cold_share: Floats
    """The share of pods that became Ready so lately that the readings may show them warming up."""
    ready_pods: Floats
    startup_seconds: Floats
    baseline_replicas: Ints
    """The count that stands unless this tick changes it."""
    price_per_hour: Floats
    """Of one replica."""

    def lost_if_unmeasured(self, width: int) -> Floats:
        """[app, count]: the share of its range to reckon with while no request has ever been seen to succeed.

        Nothing is then known of what a pod can do, so an app with traffic is best left as it is.
        """
        given_up = np.maximum(1 - np.arange(width) / np.maximum(self.baseline_replicas, 1)[:, None], 0)
        return np.asarray((self.requests_per_second > 0)[:, None] * given_up)

    def rows(self, chosen: Ints | int) -> "Signals":
        return Signals(*(column[chosen] for column in vars(self).values()))


@dataclass(frozen=True)
class Appraisal:
    values_per_hour: Floats
    """[app, replicas], before the price of the replicas."""
    knee_requests_per_second: Floats
    """The load per replica at which half of the value is lost, or NaN if the model does not say."""
    replicas_do_not_help: Flags
    """Apps that are late, and that more replicas were found not to help."""


class Basis(NamedTuple):
    """What the Adaptive model believes in one tick, for trained models to build on. Loads are logs of requests/s."""

    known: Flags
    log_load: Floats
    """Demand at present, including what full pods hide."""
    log_knees: Floats
    """[app, step of the curve], per pod. Doubt lowers them."""
    log_capacity: Floats
    lost: Floats
    """[app, replicas]: the share of the curve's range that it expects to lose one start-up time ahead."""

    @property
    def log_knee(self) -> Floats:
        return self.log_knees[..., self.log_knees.shape[-1] // 2]


class CurveModel(Protocol):
    def set_apps(self, slas: Sequence[Sla], old_rows: Ints) -> None:
        """Take a new list of apps. `old_rows` says where each was in the last list, or is -1."""

    def appraise(self, signals: Signals, width: int) -> Appraisal:
        """Learn from one tick's signals, and value the counts from 0 to `width` - 1."""
