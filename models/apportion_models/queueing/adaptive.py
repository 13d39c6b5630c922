"""The default model: a learned knee, and the expectation over load one start-up time ahead."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from apportion_models.arrays import Floats, Ints, carry_over
from apportion_models.queueing.forecast import LoadForecast
from apportion_models.queueing.pod_model import PodModel
from apportion_models.queueing.shedding import Shedding
from apportion_models.queueing.signals import Appraisal, Signals, Timing
from apportion_models.sla import Curve

# Doubt about the knee is carried as these quantiles of belief, each with a weight. Most lie on the side
# where being wrong costs a penalty.
_QUANTILES = np.array([0.02, 0.12, 0.4, 0.8])
_WEIGHTS = np.array([0.05, 0.15, 0.4, 0.4])
_CENTRAL = 2
# Completed requests level off when pods are full, so demand is then taken to be this much higher.
HIDDEN_DEMAND = 1.3
# Scaling down raises the load per pod at most this far above the most that pods have lately carried.
UNPROVEN_LOAD = 1.3
PROVEN_WINDOWS = 1440
# A running replica is a little more valuable than one that must first start, and is worth keeping at this
# share of its price. Together they stop a count from flipping with noise.
RUNNING_BONUS = 1.1
KEEP_AT_PRICE_SHARE = 0.5


@dataclass
class _Memory:
    recent_worth: Floats
    """[app, replica]: what each further replica has added lately."""
    proven_load: Floats


class Adaptive:
    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._pods, self._forecast, self._shedding = (PodModel.unknown(0), LoadForecast.unknown(0), Shedding.unknown(0))
        self._memory = _Memory(np.zeros((0, 0)), np.zeros(0))

    def set_apps(self, curves: Sequence[Curve], old_rows: Ints) -> None:
        apps = len(curves)
        self._pods = carry_over(self._pods, PodModel.unknown(apps), old_rows)
        self._forecast = carry_over(self._forecast, LoadForecast.unknown(apps), old_rows)
        self._shedding = carry_over(self._shedding, Shedding.unknown(apps), old_rows)
        blank = _Memory(np.zeros((apps, self._memory.recent_worth.shape[1])), np.zeros(apps))
        self._memory = carry_over(self._memory, blank, old_rows)

        steps = max((len(curve.step_seconds) for curve in curves), default=1)
        self._step_seconds = np.array([np.resize(curve.step_seconds, steps) for curve in curves])
        self._tail_factor = np.array([curve.tail_factor for curve in curves])
        self._best = np.array([curve.worst_and_best[1] for curve in curves])
        self._range = np.array([curve.range_per_hour for curve in curves])

    def appraise(self, signals: Signals, width: int) -> Appraisal:
        self._pods.learn(signals, self._tail_factor, self._timing)
        late = signals.latency_seconds > self._step_seconds[:, self._step_seconds.shape[1] // 2]
        self._shedding.learn(signals, late, self._timing)
        belief = self._pods.belief()
        log_capacity = np.minimum((belief * self._pods.log_capacity).sum(axis=1), self._shedding.log_ceiling)
        log_knees = np.minimum(self._log_knees(belief), self._shedding.log_ceiling[:, None, None])
        log_knee = log_knees[:, log_knees.shape[1] // 2, _CENTRAL]

        # Below a part of one pod's load, swings are large in ratio and mean nothing for the count.
        log_load = np.log(np.maximum(signals.requests_per_second, 1e-9))
        valid = signals.complete & self._pods.known
        outlook = self._forecast.learn(
            np.maximum(log_load, log_capacity + np.log(0.3)), valid, signals.startup_seconds, self._timing
        )
        full = signals.successes_per_pod > 0.9 * np.exp(log_capacity)
        hidden = np.maximum(HIDDEN_DEMAND * (1 - signals.failed_share), 1)
        log_load = log_load + full * late * np.log(hidden)

        log_pods_per_load = np.log(np.maximum(np.arange(width), 1e-30)) - log_load[:, None]
        missed = outlook.chance_above(log_knees[..., None] + log_pods_per_load[:, None, None, :])
        lost = (_WEIGHTS @ missed).mean(axis=1) + outlook.share_lost(log_capacity[:, None] + log_pods_per_load)
        values = self._best[:, None] - self._range[:, None] * lost * self._pods.known[:, None]
        knee = np.where(self._pods.known, np.exp(log_knee), np.nan)
        return Appraisal(self._favour_running(values, signals), knee)

    def _log_knees(self, belief: Floats) -> Floats:
        """[app, step of the curve, quantile of belief]"""
        unloaded = self._pods.unloaded_latency_seconds()[:, None, :]
        steps = self._step_seconds[:, :, None]
        # When even an idle pod is too slow, as behind a slow dependency, replicas cannot buy the value back.
        # Stripping the app would deepen the incident, so aim at keeping queues short instead.
        steps = np.where(steps[:, -1:] < 1.02 * unloaded, 1.25 * unloaded, steps)
        knees = self._pods.log_knees(steps, self._tail_factor)
        order = knees.argsort(axis=2)
        apps = np.arange(len(belief))[:, None, None]
        rank = (belief[apps, order].cumsum(axis=2)[:, :, None, :] < _QUANTILES[:, None]).sum(axis=3)
        return np.take_along_axis(knees, np.take_along_axis(order, rank, axis=2), axis=2)

    def _favour_running(self, values: Floats, signals: Signals) -> Floats:
        """Value each running replica at what it has been worth lately, since getting it back takes time.

        This does the job of a stabilisation window, but inside the curve, so that a neighbour in real
        need can still outbid it.
        """
        memory, worth = self._memory, np.diff(values, axis=1)
        if memory.recent_worth.shape != worth.shape:
            resized = np.pad(memory.recent_worth, ((0, 0), (0, worth.shape[1])))
            memory.recent_worth = resized[:, : worth.shape[1]].copy()
        memory_ticks = (signals.startup_seconds + self._timing.window_seconds) / self._timing.interval_seconds
        memory.recent_worth += (signals.usable / memory_ticks)[:, None] * (worth - memory.recent_worth)
        fading = 1 - 1 / (PROVEN_WINDOWS * self._timing.ticks_per_window)
        offered = signals.requests_per_second / np.maximum(signals.serving_pods, 1)
        memory.proven_load = np.maximum(memory.proven_load * fading, signals.complete * offered)

        price = signals.price_per_hour[:, None]
        replica = np.arange(1, values.shape[1])
        kept = RUNNING_BONUS * np.maximum(worth, memory.recent_worth) + (1 - KEEP_AT_PRICE_SHARE) * price
        proven_need = signals.requests_per_second / np.maximum(UNPROVEN_LOAD * memory.proven_load, 1e-9)
        kept = np.where(replica <= proven_need[:, None], np.maximum(kept, 1.01 * price), kept)
        bonus = np.where(replica <= signals.standing_replicas[:, None], kept - worth, 0)
        # The value at the standing count stays as it is, and giving up replicas costs more.
        values[:, :-1] -= np.cumsum(bonus[:, ::-1], axis=1)[:, ::-1]
        return values
