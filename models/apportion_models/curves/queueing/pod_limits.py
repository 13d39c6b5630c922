"""Reduce the pod model's hypotheses to the few loads per pod that a value curve is drawn from."""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, in_row_chunks
from apportion_models.curves.queueing.adaptive_tuning import AdaptiveTuning
from apportion_models.curves.queueing.hypotheses import ONE_WORKER, WORKERS
from apportion_models.curves.queueing.pod_model import PodModel


class PodLimits(NamedTuple):
    """These are the loads at which one pod loses each step of its curve, and at which it is full.

    All are logs of requests per second. The bounds that the methods take are [app].
    """

    log_knees: Floats
    """[app, step of the curve, quantile of belief]"""
    log_capacity: Floats
    """[app]"""

    @property
    def middle_log_knees(self) -> Floats:
        """These are the knees at which half of the value is lost, as [app, quantile of belief]."""
        return self.log_knees[:, self.log_knees.shape[1] // 2]

    @property
    def cautious_log_knee(self) -> Floats:
        return self.middle_log_knees[:, 0]

    @property
    def central_log_knee(self) -> Floats:
        return self.middle_log_knees[:, -1]

    def at_least(self, log_floor: Floats) -> "PodLimits":
        return PodLimits(np.maximum(self.log_knees, log_floor[:, None, None]), np.maximum(self.log_capacity, log_floor))

    def at_most(self, log_ceiling: Floats) -> "PodLimits":
        log_knees = np.minimum(self.log_knees, log_ceiling[:, None, None])
        return PodLimits(log_knees, np.minimum(self.log_capacity, log_ceiling))

    def with_knees_at_most(self, log_ceiling: Floats) -> "PodLimits":
        return PodLimits(np.minimum(self.log_knees, log_ceiling[:, None, None]), self.log_capacity)

    def lifted_to(self, log_floor: Floats) -> "PodLimits":
        """Raise the middle knees and capacity to the floor. The other steps move along, to keep the curve's shape."""
        lift = np.maximum(log_floor[:, None] - self.middle_log_knees, 0.0)
        return PodLimits(self.log_knees + lift[:, None, :], np.maximum(self.log_capacity, log_floor))

    def side_by_side(self) -> Floats:
        """Give [app, limit]: every knee, step by step, and then capacity."""
        apps = len(self.log_capacity)
        return np.concatenate([self.log_knees.reshape(apps, -1), self.log_capacity[:, None]], axis=1)


def believed_limits(pods: PodModel, step_seconds: Floats, tail_factor: Floats, tuning: AdaptiveTuning) -> PodLimits:
    """Give quantiles of the knees and the mean of log capacity, over the hypotheses. `step_seconds` is [app, step]."""
    belief = pods.belief(tuning.pods)

    def quantiles(rows: slice) -> Floats:
        return _knee_quantiles(pods.rows(rows), belief[rows], step_seconds[rows], tail_factor[rows], tuning)

    log_knees = in_row_chunks(quantiles, len(belief), step_seconds.shape[1] * len(WORKERS))
    return PodLimits(tuning.log_knee_shift + log_knees, (belief * pods.log_capacity).sum(axis=1))


def _knee_quantiles(
    pods: PodModel, belief: Floats, step_seconds: Floats, tail_factor: Floats, tuning: AdaptiveTuning
) -> Floats:
    log_knees = pods.log_knees(_reachable_seconds(pods, step_seconds, tuning), tail_factor)
    # Far from its knee a pod shows little, and only the one-worker knee is sure. So load is raised in steps.
    log_unproven = np.log(np.maximum(tuning.unproven_load_factor * pods.proven_load, 1e-9))[:, None, None]
    log_knees = np.minimum(log_knees, np.maximum(log_unproven, log_knees[:, :, ONE_WORKER, None]))
    return weighted_quantiles(log_knees, belief, np.array(tuning.belief_quantiles))


def weighted_quantiles(values: Floats, weights: Floats, quantiles: Floats) -> Floats:
    """Give, for each quantile q, the least value such that it and those below it weigh at least q.

    `values` is [app, step, hypothesis], and `weights` is [app, hypothesis] with rows that sum to 1. The result is
    [app, step, quantile].
    """
    apps, steps = np.arange(len(values))[:, None, None], np.arange(values.shape[1])[:, None]
    rising = values.argsort(axis=2)
    weight_so_far = weights[apps, rising].cumsum(axis=2)
    falls_short = weight_so_far[:, :, None, :] < quantiles[:, None]  # [app, step, quantile, rank]
    rank = falls_short.sum(axis=3)
    return np.asarray(values[apps, steps, rising[apps, steps, rank]])


def _reachable_seconds(pods: PodModel, step_seconds: Floats, tuning: AdaptiveTuning) -> Floats:
    """Give the latencies to aim at, as [app, step, hypothesis]. They are the curve's own, if it is within reach.

    When even an idle pod is too slow, as behind a slow dependency, replicas cannot buy the value back. Stripping the
    app would deepen the incident, so the aim is then to keep queues short.
    """
    unloaded, steps = pods.unloaded_latency_seconds()[:, None, :], step_seconds[:, :, None]
    out_of_reach = steps[:, -1:] < tuning.out_of_reach_factor * unloaded
    return np.where(out_of_reach, tuning.short_queue_factor * unloaded, steps)
