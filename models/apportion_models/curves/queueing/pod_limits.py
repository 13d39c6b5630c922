"""Reduce the pod model's hypotheses to the few loads per pod that a value curve is drawn from."""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import LOGISTIC_VARIANCE, Flags, Floats, in_row_chunks, rows_of, rows_of_state, sigmoid
from apportion_models.curves.queueing.adaptive_tuning import AdaptiveTuning
from apportion_models.curves.queueing.hypotheses import ONE_WORKER, WORKERS
from apportion_models.curves.queueing.pod_model import PodModel

# A mean, or the percentile of requests that all take as long, is still this noisy.
_LEAST_LOG_SPREAD = 0.4


class PodLimits(NamedTuple):
    """These are the loads at which one pod loses each step of its curve, and at which it is full.

    All are logs of requests per second. The bounds that the methods take are [app].
    """

    log_knees: Floats
    """[app, step of the curve, knee], rising."""
    log_capacity: Floats
    """[app]"""
    weights: Floats
    """[app, step of the curve, knee]: the share of the step that is lost past each knee.

    What even an idle pod would lose by chance is left out, since no replica buys it back.
    """

    @property
    def middle_log_knees(self) -> Floats:
        """These are the knees at which half of the value is lost, as [app, knee]."""
        return self.log_knees[:, self.log_knees.shape[1] // 2]

    @property
    def cautious_log_knee(self) -> Floats:
        return self.middle_log_knees[:, 1]

    @property
    def central_log_knee(self) -> Floats:
        return self.middle_log_knees[:, -1]

    def knee_blur(self, shares: Floats) -> Floats:
        """Give the scale of the logistic that passes through the third and the last of the middle knees, as [app]."""
        low, high = (shares.cumsum() - shares / 2)[[2, -1]]
        logits = np.log(high / (1 - high) * (1 - low) / low)
        return np.asarray((self.central_log_knee - self.middle_log_knees[:, 2]) / logits)

    def at_least(self, log_floor: Floats) -> "PodLimits":
        log_knees = np.maximum(self.log_knees, log_floor[:, None, None])
        return PodLimits(log_knees, np.maximum(self.log_capacity, log_floor), self.weights)

    def at_most(self, log_ceiling: Floats) -> "PodLimits":
        return self.with_knees_at_most(log_ceiling)._replace(log_capacity=np.minimum(self.log_capacity, log_ceiling))

    def with_knees_at_most(self, log_ceiling: Floats) -> "PodLimits":
        return self._replace(log_knees=np.minimum(self.log_knees, log_ceiling[:, None, None]))

    def without_doubt_under(self, log_floor: Floats) -> "PodLimits":
        """Raise the cautious knees to the floor, but none past the central knee of its step."""
        log_least = np.minimum(log_floor[:, None, None], self.log_knees[:, :, -1:])
        return self._replace(log_knees=np.maximum(self.log_knees, log_least))

    def lifted_to(self, log_floor: Floats) -> "PodLimits":
        """Raise the middle knees and capacity to the floor. The other steps move along, to keep the curve's shape."""
        lift = np.maximum(log_floor[:, None] - self.middle_log_knees, 0.0)
        return PodLimits(self.log_knees + lift[:, None, :], np.maximum(self.log_capacity, log_floor), self.weights)

    def side_by_side(self) -> Floats:
        """Give [app, limit]: every knee, step by step, and then capacity."""
        apps = len(self.log_capacity)
        return np.concatenate([self.log_knees.reshape(apps, -1), self.log_capacity[:, None]], axis=1)


class Objectives(NamedTuple):
    """This is how each app is judged. The arrays are [app], except the first."""

    step_seconds: Floats
    """[app, step]"""
    tail_factor: Floats
    requests: Floats
    """An interval holds about this many when the pods are near their knee."""
    partial_latency: Flags


def believed_limits(pods: PodModel, objectives: Objectives, tuning: AdaptiveTuning) -> PodLimits:
    """Give the range of each knee and the mean of log capacity, over the hypotheses and over chance."""
    belief, shares = pods.belief(tuning.pods), np.array(tuning.knee_weights)

    def knees_and_reach(rows: slice) -> Floats:
        return _knees_and_reach(rows_of_state(pods, rows), belief[rows], rows_of(objectives, rows), shares, tuning)

    found = in_row_chunks(knees_and_reach, len(belief), objectives.step_seconds.shape[1] * len(WORKERS) * len(shares))
    log_capacity = (belief * pods.log_capacity).sum(axis=1)
    return PodLimits(tuning.log_knee_shift + found[..., :-1], log_capacity, found[..., -1:] * shares)


def _knees_and_reach(
    pods: PodModel, belief: Floats, objectives: Objectives, shares: Floats, tuning: AdaptiveTuning
) -> Floats:
    """Give [app, step, column]: the knees, and then the share of intervals that replicas can keep on time.

    An interval's log latency is logistic around the model's. Each knee is where the chance of being late has risen
    from that of an idle pod by the middle of its share.
    """
    (apps, steps), middles = objectives.step_seconds.shape, shares.cumsum() - shares / 2
    scale = _latency_scale(pods, belief, objectives.requests, tuning)[:, None, None]
    aim_seconds, idle_late = _aims(pods, objectives.step_seconds, scale, tuning)
    late = idle_late[:, :, None] + (1 - idle_late[:, :, None]) * middles[:, None]  # [app, step, knee, hypothesis]
    seconds = aim_seconds[:, :, None] * (late / (1 - late)) ** scale[..., None]
    log_knees = pods.log_knees(seconds.reshape(apps, -1, len(WORKERS)), objectives.tail_factor, tuning.pods)
    log_knees = np.minimum(log_knees, _log_believable(pods, log_knees, objectives, tuning))

    in_reach = belief[:, None] * (1 - idle_late)
    reach = in_reach.sum(axis=2, keepdims=True)
    weights = ((in_reach / reach)[:, :, None] * shares[:, None]).reshape(apps, steps, -1)
    return np.concatenate([weighted_quantiles(log_knees.reshape(apps, steps, -1), weights, middles), reach], axis=2)


def _latency_scale(pods: PodModel, belief: Floats, requests: Floats, tuning: AdaptiveTuning) -> Floats:
    """Give the logistic scale of an interval's log latency. The more service times differ, the noisier a percentile."""
    log_spread = np.maximum((belief * np.log(pods.spread)).sum(axis=1), _LEAST_LOG_SPREAD)
    counting = (tuning.counting_spreads * log_spread) ** 2 / np.maximum(requests, tuning.min_judged_requests)
    return np.asarray(np.sqrt((tuning.latency_blur**2 + counting) / LOGISTIC_VARIANCE))


def _aims(pods: PodModel, step_seconds: Floats, scale: Floats, tuning: AdaptiveTuning) -> tuple[Floats, Floats]:
    """Give the latencies to aim at, and the chance that an idle pod misses them, as [app, step, hypothesis].

    When even an idle pod is too slow, as behind a slow dependency, replicas cannot buy the value back. Stripping the
    app would deepen the incident, so the aim is then to keep queues short.
    """
    unloaded = pods.unloaded_latency_seconds()[:, None, :]
    steps = step_seconds[:, :, None] * np.exp(-tuning.log_latency_margin)
    out_of_reach = sigmoid(np.log(unloaded / steps[:, -1:]) / scale) > tuning.out_of_reach_share
    aims = np.where(out_of_reach, tuning.short_queue_factor * unloaded, steps)
    return aims, np.minimum(sigmoid(np.log(unloaded / aims) / scale), 1 - 1e-6)


def _log_believable(pods: PodModel, log_knees: Floats, objectives: Objectives, tuning: AdaptiveTuning) -> Floats:
    """Far from its knee a pod shows little, and only the one-worker knee is sure. So load is raised in steps.

    That knee rests on Little's law, which needs the whole of a request's time. A quiet app's step is wider by what
    chance adds to its load, or the headroom for chance alone would make it grow.
    """
    partial = objectives.partial_latency
    by_chance = np.minimum(tuning.unproven_deviations / np.sqrt(objectives.requests + 1), 1.0)
    factor = np.where(partial, tuning.partial_load_factor, tuning.unproven_load_factor * np.exp(by_chance))
    log_unproven = np.log(np.maximum(factor * pods.proven_load, 1e-9))[:, None, None]
    return np.asarray(
        np.maximum(log_unproven, np.where(partial[:, None, None], -np.inf, log_knees[:, :, ONE_WORKER, None]))
    )


def weighted_quantiles(values: Floats, weights: Floats, quantiles: Floats) -> Floats:
    """Give, for each quantile q, the least value such that it and those below it weigh at least q.

    `values` and `weights` are [app, step, choice], and the weights of a step sum to 1. The result is
    [app, step, quantile].
    """
    apps, steps = np.arange(len(values))[:, None, None], np.arange(values.shape[1])[:, None]
    rising = values.argsort(axis=2)
    weight_so_far = weights[apps, steps, rising].cumsum(axis=2)
    rank = np.count_nonzero(weight_so_far[:, :, None, :] < quantiles[:, None], axis=3)
    return np.asarray(values[apps, steps, rising[apps, steps, rank]])
