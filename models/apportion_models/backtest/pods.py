"""The pods of the backtest's `LatencyTwin`: their latency under any load.

A pod is a queue with several workers, whose wait follows Sakasegawa's approximation. It slows down as it fills,
and builds a backlog when it is overloaded.

A backtest runs the operator's own Decider, which must be shown a mean latency, a percentile and failures in every
tick. The trainer's `CostTwin` will not do here: it gives only the value that is lost, and it takes its knee from
Adaptive, the very policy that a backtest is to judge.
"""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats

# Beyond this the backlog accounts for the wait.
TOP_UTILISATION = 0.97
# A window's percentile lies between its intervals' mean and their worst. This power of the mean finds it.
PERCENTILE_POWER = 4

Numbers = Floats | float


class PodQueues(NamedTuple):
    """Numbers for one app, or arrays for several."""

    workers: Numbers
    variability: Numbers
    """Allen and Cunneen's factor on the wait."""
    contention: Numbers
    """How much slower a full pod serves than an idle one."""
    spread: Numbers = 1.0
    """The judged latency that each second of service brings."""
    tail: Numbers = 1.0
    """The judged latency that each second of mean wait brings."""
    timeout_seconds: Numbers = np.inf
    cold_loss: Numbers = 0.0
    """The share of its speed that a pod lacks in its first window."""

    def utilisation(self, load_per_pod: Floats, service_seconds: Numbers) -> tuple[Floats, Floats]:
        """And the service time under that load."""
        offered = load_per_pod * service_seconds / self.workers
        slowdown = 1 + self.contention * np.minimum(offered, 1) ** 2
        return offered * slowdown, service_seconds * slowdown

    def wait_seconds(self, utilisation: Floats, service_seconds: Floats) -> Floats:
        busy = np.minimum(utilisation, TOP_UTILISATION)
        queued = busy ** (np.sqrt(2 * (self.workers + 1)) - 1) / (self.workers * (1 - busy))
        return np.asarray(np.minimum(self.variability * queued * service_seconds, self.timeout_seconds))

    def serving(self, ready_before: Floats, ready: Floats, warm: Floats) -> Floats:
        """In warm pods, over an interval. Pods go at its start, and come at some time within it."""
        pods = (np.minimum(ready_before, ready) + ready) / 2
        return np.asarray(np.maximum(pods - self.cold_loss * np.maximum(pods - warm, 0), 1e-3))

    def outcome(
        self, utilisation: Floats, service_seconds: Floats, backlog_seconds: Floats, interval_seconds: float
    ) -> tuple[Floats, Floats, Floats]:
        """An interval's mean latency, judged latency and share of failures, from the backlog at its start."""
        unbounded = backlog_seconds + (utilisation - 1) * interval_seconds
        after = np.minimum(np.maximum(unbounded, 0), self.timeout_seconds)
        draining = np.minimum(backlog_seconds / np.maximum(backlog_seconds - unbounded, 1e-9), 1)
        backlog = (backlog_seconds + after) / 2 * np.where(unbounded < 0, draining, 1)
        wait = self.wait_seconds(utilisation, service_seconds)
        mean = service_seconds + np.minimum(wait + backlog, self.timeout_seconds)
        judged = self.spread * service_seconds + np.minimum(self.tail * wait + backlog, self.timeout_seconds)
        return mean, judged, np.maximum(unbounded - after, 0) / np.maximum(utilisation * interval_seconds, 1e-9)


def over_window(
    load: Floats, mean: Floats, judged: Floats, failed: Floats, power: Numbers, axis: int
) -> tuple[Floats, Floats, Floats]:
    """The outcomes of the intervals along `axis`, as one reading would show them."""
    served = load * (1 - failed) + 1e-12
    total = served.sum(axis=axis)
    return (
        (served * mean).sum(axis=axis) / total,
        ((served * judged**power).sum(axis=axis) / total) ** (1 / power),
        (load * failed).sum(axis=axis) / (load.sum(axis=axis) + 1e-12),
    )
