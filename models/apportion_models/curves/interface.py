"""What a policy is given and what it answers. A row is one objective of one app."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, NamedArrays, rows_of_state, sigmoid
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.policies import registered_policy

# Once this share of the pods is new, their slow replies decide a percentile, and more of them do no more harm.
COLD_SHARE_IN_FULL = 0.15

LossPerHour = Callable[[Floats, Floats], Floats]
"""What the present load would lose with so many Ready pods, of which such a share is new. All are [row, choice]."""


@dataclass(frozen=True)
class Signals:
    """One tick's traffic and pods, as arrays with one entry for each row."""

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
    """Without the few that take far longer than the rest. It is 0 when no request succeeded, as is the next."""
    latency_seconds: Floats
    customers: Floats
    serving_pods: Floats
    pod_churn: Floats
    """The share by which the number of Ready pods has changed lately."""
    cold_share: Floats
    """The share of pods that became Ready so lately that the readings may show them warming up."""
    ready_pods: Floats
    startup_seconds: Floats
    partial_latency: Flags
    """The latency is only a part of a request's time, so it does not show how many requests a pod holds."""
    now: Floats
    baseline_replicas: Ints
    """The count that stands unless this tick changes it."""
    price_per_hour: Floats
    """Of one replica."""

    def lost_if_unmeasured(self, width: int, may_be_busy: Flags | bool = False) -> Floats:
        """[row, count]: the share of its range to reckon with while no request has ever been seen to succeed.

        Nothing is then known of what a pod can do, so an app with traffic is best left as it is.
        """
        given_up = 1 - np.arange(width) / np.maximum(self.baseline_replicas, 1)[:, None]
        return np.asarray(given_up.clip(0, ((self.requests_per_second > 0) | may_be_busy)[:, None], out=given_up))

    def rows(self, chosen: Ints | int | slice) -> "Signals":
        return rows_of_state(self, chosen)


class Strain(NamedTuple):
    """What this tick's load would lose with any number of pods. The first axis is the row."""

    log_needs: Floats
    """[row, step of the curve, knee]: the log of the pods with which the load is at that knee."""
    weights: Floats
    """The same shape: the share of the step that is lost past that knee."""
    full_pods: Floats
    """The load would keep this many pods busy."""
    blur: Floats
    cold_ticks: Floats
    """The intervals that are lost when many pods are new."""

    def lost(self, ready: Floats, new_share: Floats) -> Floats:
        """Give the share of the curve's range that is lost. All three are [row, choice]."""
        ready = np.maximum(ready, 1e-9)
        over_knee = (self.log_needs[..., None] - np.log(ready)[:, None, None]) / self.blur[:, None, None, None]
        missed = (self.weights[:, :, None] @ sigmoid(over_knee)).mean(axis=(1, 2))
        unserved = np.maximum(1 - ready / np.maximum(self.full_pods[:, None], 1e-9), 0)
        cold = self.cold_ticks[:, None] * np.minimum(new_share / COLD_SHARE_IN_FULL, 1)
        return np.asarray(missed + unserved + (1 - missed) * cold)

    def loss_per_hour(self, ranges_per_hour: Floats) -> LossPerHour:
        """`ranges_per_hour` is [row]."""
        return lambda ready, new_share: ranges_per_hour[:, None] * self.lost(ready, new_share)


@dataclass(frozen=True)
class Appraisal:
    """A policy's answer for one tick."""

    values_per_hour: Floats
    """[row, replicas], before the price of the replicas."""
    knee_requests_per_second: Floats
    """The load per replica at which half of the value is lost, or NaN if the model does not say."""
    replicas_do_not_help: Flags
    """Apps that are late, and that more replicas were found not to help."""
    strain: Strain | None = None
    """With this, hysteresis can tune itself."""


class Basis(NamedTuple):
    """What the Adaptive model believes in one tick, for trained models to build on. Loads are logs of requests/s."""

    known: Flags
    log_load: Floats
    """Demand at present, including what full pods hide."""
    log_knees: Floats
    """[row, step of the curve], per pod. Doubt lowers them."""
    knee_blur: Floats
    """The logistic scale, in log load, of the range in which chance and doubt leave the knee."""
    log_capacity: Floats
    lost: Floats
    """[row, replicas]: the share of the curve's range that it expects to lose one start-up time ahead."""
    strain: Strain

    @property
    def log_knee(self) -> Floats:
        return self.log_knees[..., self.log_knees.shape[-1] // 2]


class CurvePolicy(ABC):
    """A policy turns traffic into value curves. It works on many rows at once, one for each objective of each app.

    A policy that remembers nothing needs only `appraise`. Register a new one in `apportion_models/policies.py`.
    """

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.slas: Sequence[Sla] = ()

    def set_rows(self, slas: Sequence[Sla], old_rows: Ints) -> None:
        """Take a new list of rows. `old_rows` says where each was in the last list, and is -1 for a new one."""
        self.slas = slas

    @abstractmethod
    def appraise(self, signals: Signals, width: int) -> Appraisal:
        """Learn from one tick's signals, and value the counts from 0 to `width` - 1."""

    def basis(self) -> Basis | None:
        """What it believed in the last tick, if trained models can build on this policy."""
        return None

    def save(self, row: int) -> NamedArrays:
        """A copy of what has been learned about this row."""
        return {}

    def restore(self, saved: Mapping[int, NamedArrays]) -> None:  # noqa: B027
        """Give these rows what `save` returned, perhaps for another row or in another process."""


def new_policy(name: str, timing: Timing) -> CurvePolicy:
    policy: CurvePolicy = resolve_name(registered_policy(name).location)(timing)
    return policy
