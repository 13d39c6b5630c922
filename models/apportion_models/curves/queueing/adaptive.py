"""The default model: a learned knee, and the expectation over load one start-up time ahead."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, NamedArrays, carry_over, copy_row, set_row
from apportion_models.curves.interface import Appraisal, Basis, CurvePolicy, Signals
from apportion_models.curves.queueing.forecast import LoadForecast
from apportion_models.curves.queueing.pod_model import ONE_WORKER, PodModel
from apportion_models.curves.queueing.probe import Probe
from apportion_models.curves.queueing.shedding import Shedding
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing

# Doubt about the knee is carried as these quantiles of belief, each with a weight. Most lie on the side
# where being wrong costs a penalty.
_QUANTILES = np.array([0.03, 0.2, 0.6])
_WEIGHTS = np.array([0.08, 0.27, 0.65])
_CENTRAL = 2
# Completed requests level off when pods are full, so demand is then taken to be this much higher.
HIDDEN_DEMAND = 1.3
# No knee is believed that lies further than this above what pods have been seen to carry.
UNPROVEN_LOAD = 1.6
# At this many times the curve's slowest latency, a pod is taken to be overloaded until a probe shows otherwise.
SWAMPED = 2.0
# Of one pod's load at its knee.
NEGLIGIBLE_LOAD = 0.3
# A pod is nearly idle if it holds at most this many requests on average, and gets at most this many in an interval.
IDLE_OCCUPANCY = 0.2
IDLE_REQUESTS = 60
# Real pods slow down as they fill, which the hypotheses leave out, so their knees lie a little high.
KNEE_SHIFT = -0.025


@lru_cache(maxsize=64)
def _log_counts(width: int) -> Floats:
    return np.asarray(np.log(np.maximum(np.arange(width), 1e-30)))


class Adaptive(CurvePolicy):
    def __init__(self, timing: Timing) -> None:
        super().__init__(timing)
        self._tick = 0
        self._pods, self._shedding, self._probe = PodModel.unknown(0), Shedding.unknown(0), Probe.unknown(0)
        self._forecast = LoadForecast.unknown(0)

    def set_rows(self, slas: Sequence[Sla], old_rows: Ints) -> None:
        super().set_rows(slas, old_rows)
        apps = len(slas)
        self._pods = carry_over(self._pods, PodModel.unknown(apps), old_rows)
        self._shedding = carry_over(self._shedding, Shedding.unknown(apps), old_rows)
        self._probe = carry_over(self._probe, Probe.unknown(apps), old_rows)
        self._forecast = carry_over(self._forecast, LoadForecast.unknown(apps), old_rows)

        steps = max((len(sla.step_seconds) for sla in slas), default=1)
        self._step_seconds = np.array([np.resize(sla.step_seconds, steps) for sla in slas]).reshape(apps, steps)
        self._weights = np.tile(_WEIGHTS, steps) / steps
        self._tail_factor = np.array([sla.tail_factor for sla in slas])
        self._best = np.array([sla.worst_and_best[1] for sla in slas])
        self._range = np.array([sla.range_per_hour for sla in slas])
        self._read_beliefs()

    def appraise(self, signals: Signals, width: int) -> Appraisal:
        lost, log_knee = self.expect(signals, width)
        values = self._best[:, None] - self._range[:, None] * lost
        return Appraisal(values, np.where(self._pods.known, np.exp(log_knee), np.nan), self._probe.replicas_do_not_help)

    def expect(self, signals: Signals, width: int) -> tuple[Floats, Floats]:
        """Learn from one tick. Gives the share of the range that each count would lose, and the log of the knee."""
        self._tick += 1
        middle = self._step_seconds.shape[1] // 2
        excess_seconds = signals.latency_seconds - self._step_seconds[:, middle]
        late = excess_seconds > 0
        self._learn_pods(signals, late)
        log_capacity, log_knees = self._log_capacity, self._log_knees
        log_floor = self._probe.log_floor(signals, excess_seconds, log_knees[:, middle, 0], self.timing)
        if log_floor is not None:
            log_knees = np.minimum(log_knees, self._probe.log_ceiling(signals, self.timing)[:, None, None])
            lift = np.maximum(log_floor[:, None] - log_knees[:, middle], 0)
            log_capacity, log_knees = np.maximum(log_capacity, log_floor), log_knees + lift[:, None, :]
        # A nearly idle pod has no queue, so however slow it is, it is not past its knee.
        log_idle = self._log_idle_load(signals)
        log_capacity, log_knees = np.maximum(log_capacity, log_idle), np.maximum(log_knees, log_idle[:, None, None])
        if self._shedding.learn(signals, late, self.timing):
            log_capacity = np.minimum(log_capacity, self._shedding.log_ceiling)
            log_knees = np.minimum(log_knees, self._shedding.log_ceiling[:, None, None])
        log_knee = log_knees[:, middle, _CENTRAL]

        known = self._pods.known
        log_load = np.log(np.maximum(self._present_load(signals), 1e-9))
        log_negligible = np.maximum(log_knee, log_capacity - 2) + np.log(NEGLIGIBLE_LOAD)
        # Probes and scrapes grow with the pods, so load that leaves every pod nearly idle is negligible too.
        log_negligible = np.maximum(log_negligible, log_idle + np.log(np.maximum(signals.serving_pods, 1)))
        outlook = self._forecast.learn(
            self._tick, log_load, log_negligible, signals.complete & known, signals.startup_seconds, self.timing
        )
        full = late & (signals.successes_per_pod > 0.9 * np.exp(log_capacity))
        log_hidden = np.log(np.maximum(HIDDEN_DEMAND * (1 - signals.failed_share), 1))
        log_demand = np.where(full, np.maximum(log_load + log_hidden, outlook.log_load), outlook.log_load)

        log_limits = np.concatenate([log_knees.reshape(len(known), -1), log_capacity[:, None]], axis=1)
        # The forecast starts from its floor, which is no demand. It may stand in for a smaller load only as far as
        # that is negligible beside the limit in question.
        log_stand_in = np.maximum(log_load[:, None], log_limits + np.log(NEGLIGIBLE_LOAD))
        log_demands = log_demand[:, None] - np.maximum(log_negligible[:, None] - log_stand_in, 0)
        missed, unserved = outlook.risks((log_limits - log_demands)[:, :, None] + _log_counts(width))
        lost = self._weights @ missed + unserved
        if not known.all():
            lost = np.where(known[:, None], lost, signals.lost_if_unmeasured(width))
        self._last = (log_load, full * log_hidden, log_knees, log_capacity, lost)
        return lost, log_knee

    def basis(self) -> Basis:
        """Of the last tick."""
        log_load, log_hidden, log_knees, log_capacity, lost = self._last
        return Basis(self._pods.known.copy(), log_load + log_hidden, log_knees @ _WEIGHTS, log_capacity, lost)

    def save(self, row: int) -> NamedArrays:
        parts = self._parts().items()
        saved = {name: array for prefix, part in parts for name, array in copy_row(part, row, prefix).items()}
        return saved | {"tick": np.array(self._tick)}

    def restore(self, saved: Mapping[int, NamedArrays]) -> None:
        for row, arrays in saved.items():
            for prefix, part in self._parts().items():
                set_row(part, row, prefix, arrays)
            self._forecast.renumber_ticks(row, self._tick - int(arrays["tick"]))
        self._read_beliefs()

    def _parts(self) -> dict[str, object]:
        return {"pods.": self._pods, "shedding.": self._shedding, "probe.": self._probe, "forecast.": self._forecast}

    def _log_idle_load(self, signals: Signals) -> Floats:
        """The load per pod up to which an app's pods stay nearly idle, or minus infinity if they are not now.

        By Little's law, a pod's occupancy is its load times the mean latency.
        """
        by_occupancy = IDLE_OCCUPANCY / np.maximum(signals.mean_latency_seconds, 1e-9)
        load = np.minimum(by_occupancy, IDLE_REQUESTS / self.timing.interval_seconds)
        # With no success there is no latency, and the pods may be anything but idle.
        idle = (signals.mean_latency_seconds > 0) & (signals.requests_per_second < load * signals.serving_pods)
        return np.where(idle, np.log(load), -np.inf)

    def _present_load(self, signals: Signals) -> Floats:
        """The newest rate, as far as it differs from the window's by more than counting explains."""
        change = signals.latest_requests_per_second - signals.requests_per_second
        chance = 4 * signals.requests_per_second / self.timing.interval_seconds
        return np.asarray(signals.requests_per_second + change**3 / (change**2 + chance + 1e-12))

    def _learn_pods(self, signals: Signals, late: Flags) -> None:
        """Windows overlap, so one in each window's length holds all the news, unless news is urgent."""
        per_window = self.timing.ticks_per_window
        period = max(int(per_window), 1)
        urgent = late | (self._pods.windows_seen < 10)
        windows = np.where(urgent, 1, period * (self._tick % period == 0)) / per_window
        if (windows * signals.successes_per_pod).any():
            swamped = (
                signals.latency_seconds > SWAMPED * self._step_seconds[:, -1]
            ) & ~self._probe.replicas_do_not_help
            self._pods.learn(signals, windows, swamped, self._tail_factor, self.timing)
            self._read_beliefs()

    def _read_beliefs(self) -> None:
        """Set the capacity by app, and the knees by app, step of the curve and quantile of belief."""
        belief = self._pods.belief()
        unloaded = self._pods.unloaded_latency_seconds()[:, None, :]
        steps = self._step_seconds[:, :, None]
        # When even an idle pod is too slow, as behind a slow dependency, replicas cannot buy the value back.
        # Stripping the app would deepen the incident, so aim at keeping queues short instead.
        steps = np.where(steps[:, -1:] < 1.02 * unloaded, 1.25 * unloaded, steps)
        knees = self._pods.log_knees(steps, self._tail_factor)
        # Far from its knee a pod shows little, and only the one-worker knee is sure. So load is raised in steps.
        unproven = np.log(np.maximum(UNPROVEN_LOAD * self._pods.proven_load, 1e-9))[:, None, None]
        knees = np.minimum(knees, np.maximum(unproven, knees[:, :, ONE_WORKER : ONE_WORKER + 1]))
        order = knees.argsort(axis=2)
        apps, each_step = np.arange(len(belief))[:, None, None], np.arange(knees.shape[1])[:, None]
        rank = (belief[apps, order].cumsum(axis=2)[:, :, None, :] < _QUANTILES[:, None]).sum(axis=3)
        self._log_knees = KNEE_SHIFT + knees[apps, each_step, order[apps, each_step, rank]]
        self._log_capacity = (belief * self._pods.log_capacity).sum(axis=1)
