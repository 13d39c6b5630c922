"""The default policy: a learned knee, and the expectation over load one start-up time ahead."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import (
    Flags,
    Floats,
    Ints,
    NamedArrays,
    carry_over,
    copy_row,
    in_row_chunks,
    rows_of,
    set_row,
)
from apportion_models.curves.interface import Appraisal, Basis, CurvePolicy, Signals
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_TUNING, AdaptiveTuning
from apportion_models.curves.queueing.forecast import LoadForecast
from apportion_models.curves.queueing.outlook import Outlook
from apportion_models.curves.queueing.pod_limits import PodLimits, believed_limits
from apportion_models.curves.queueing.pod_model import PodModel
from apportion_models.curves.queueing.probe import Probe
from apportion_models.curves.queueing.shedding import Shedding
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing


class _Demand(NamedTuple):
    """This is each app's load, now and ahead. Loads are [app], and are logs of requests per second."""

    log_load: Floats
    """The readings show this load at present."""
    log_hidden: Floats
    """Demand is this much higher, in logs. It is 0 unless the pods are full."""
    log_negligible: Floats
    """Load below this is not tracked, and the outlook then starts from here."""
    outlook: Outlook
    """It is headed no lower than the demand that full pods hide."""


class Adaptive(CurvePolicy):
    """This policy values replicas by the chance that load will pass what they can carry. It is told nothing of pods.

    `PodModel` learns one pod's knees and capacity, `Probe` and `Shedding` bound those by what more replicas were seen
    to do, and `LoadForecast` gives the distribution of the load L one start-up time ahead. With n replicas, an app is
    expected to lose this share of its curve's range:

        lost(n) = sum over knees of weight * P(L > n * knee)  +  E[max(1 - n * capacity / L, 0)]

    There is a knee for each step of the curve and each quantile of belief.
    """

    def __init__(self, timing: Timing, tuning: AdaptiveTuning = DEFAULT_TUNING) -> None:
        super().__init__(timing)
        self._tuning, self._tick = tuning, 0
        self._belief_weights = np.array(tuning.belief_weights)
        self._log_negligible_share = np.log(tuning.negligible_load_share)
        self._pods, self._shedding, self._probe = PodModel.unknown(0), Shedding.unknown(0), Probe.unknown(0)
        self._forecast = LoadForecast.unknown(0)
        self._last: tuple[_Demand, PodLimits, Floats] | None = None

    def set_rows(self, slas: Sequence[Sla], old_rows: Ints) -> None:
        super().set_rows(slas, old_rows)
        apps, self._last = len(slas), None
        self._pods = carry_over(self._pods, PodModel.unknown(apps), old_rows)
        self._shedding = carry_over(self._shedding, Shedding.unknown(apps), old_rows)
        self._probe = carry_over(self._probe, Probe.unknown(apps), old_rows)
        self._forecast = carry_over(self._forecast, LoadForecast.unknown(apps), old_rows)

        steps = max((len(sla.step_seconds) for sla in slas), default=1)
        self._step_seconds = np.array([np.resize(sla.step_seconds, steps) for sla in slas]).reshape(apps, steps)
        self._middle_seconds = self._step_seconds[:, steps // 2]
        self._swamped_seconds = self._tuning.swamped_factor * self._step_seconds[:, -1]
        self._knee_weights = np.tile(self._belief_weights, steps) / steps
        self._tail_factor = np.array([sla.tail_factor for sla in slas])
        self._best_per_hour = np.array([sla.worst_and_best[1] for sla in slas])[:, None]
        self._range_per_hour = np.array([sla.range_per_hour for sla in slas])[:, None]
        self._refresh_believed_limits()

    def appraise(self, signals: Signals, width: int) -> Appraisal:
        lost, log_knee = self.expect(signals, width)
        values = self._range_per_hour * lost
        np.subtract(self._best_per_hour, values, out=values)
        return Appraisal(values, np.where(self._pods.known, np.exp(log_knee), np.nan), self._probe.replicas_do_not_help)

    def expect(self, signals: Signals, width: int) -> tuple[Floats, Floats]:
        """Learn from one tick. Give lost(n) as [app, count], and the log of the central knee as [app]."""
        self._tick, self._last = self._tick + 1, None
        excess_seconds = signals.latency_seconds - self._middle_seconds
        late = excess_seconds > 0
        log_idle = self._log_idle_load(signals)

        self._learn_pods(signals, late)
        limits = self._learn_bounds(signals, excess_seconds, late, log_idle)
        demand = self._learn_demand(signals, late, limits, log_idle)
        lost = self._lost_shares(limits, demand, width)
        if not self._pods.known.all():
            np.copyto(lost, signals.lost_if_unmeasured(width), where=~self._pods.known[:, None])
        self._last = (demand, limits, lost)
        return lost, limits.central_log_knee

    def basis(self) -> Basis:
        """Give what was believed in the last tick."""
        assert self._last is not None
        demand, limits, lost = self._last
        log_demand, log_knees = demand.log_load + demand.log_hidden, limits.log_knees @ self._belief_weights
        return Basis(self._pods.known.copy(), log_demand, log_knees, limits.log_capacity, lost)

    def save(self, row: int) -> NamedArrays:
        parts = self._parts().items()
        saved = {name: array for prefix, part in parts for name, array in copy_row(part, row, prefix).items()}
        return saved | {"tick": np.array(self._tick)}

    def restore(self, saved: Mapping[int, NamedArrays]) -> None:
        for row, arrays in saved.items():
            for prefix, part in self._parts().items():
                set_row(part, row, prefix, arrays)
            self._forecast.renumber_ticks(row, self._tick - int(arrays["tick"]))
        self._refresh_believed_limits()

    def _parts(self) -> dict[str, object]:
        return {"pods.": self._pods, "shedding.": self._shedding, "probe.": self._probe, "forecast.": self._forecast}

    def _learn_pods(self, signals: Signals, late: Flags) -> None:
        """Windows overlap, so one in each window's length holds all the news, unless news is urgent."""
        per_window = self.timing.ticks_per_window
        period = max(int(per_window), 1)
        urgent = late | (self._pods.windows_seen < self._tuning.urgent_windows)
        routine_ticks = period if self._tick % period == 0 else 0
        windows = np.where(urgent, 1 / per_window, routine_ticks / per_window)
        if (windows * signals.successes_per_pod).any():
            swamped = (signals.latency_seconds > self._swamped_seconds) & ~self._probe.replicas_do_not_help
            self._pods.learn(signals, windows, swamped, self._tail_factor, self.timing, self._tuning.pods)
            self._refresh_believed_limits()

    def _refresh_believed_limits(self) -> None:
        self._believed = believed_limits(self._pods, self._step_seconds, self._tail_factor, self._tuning)

    def _learn_bounds(self, signals: Signals, excess_seconds: Floats, late: Flags, log_idle: Floats) -> PodLimits:
        """Let the probe and the watch on shedding learn, and give the believed limits within their bounds."""
        limits, probe, timing, tuning = self._believed, self._probe, self.timing, self._tuning
        if probe.learn(signals, excess_seconds, limits.cautious_log_knee, timing, tuning.probe):
            limits = limits.with_knees_at_most(probe.log_ceiling(signals, timing, tuning.probe))
            limits = limits.lifted_to(probe.log_floor(tuning.probe))
        # A nearly idle pod has no queue, so however slow it is, it is not past its knee.
        limits = limits.at_least(log_idle)
        if self._shedding.learn(signals, late, timing, tuning.shedding):
            limits = limits.at_most(self._shedding.log_ceiling)
        return limits

    def _learn_demand(self, signals: Signals, late: Flags, limits: PodLimits, log_idle: Floats) -> _Demand:
        """Let the forecast learn, and raise its outlook for the apps whose full pods hide some of their demand."""
        tuning, valid = self._tuning, signals.complete & self._pods.known
        log_load = np.log(np.maximum(self._present_load(signals), 1e-9))
        log_negligible = self._log_negligible_load(signals, limits, log_idle)
        outlook = self._forecast.learn(
            self._tick, log_load, log_negligible, valid, signals.startup_seconds, self.timing, tuning.forecast
        )
        if not late.any():
            return _Demand(log_load, np.zeros(len(late)), log_negligible, outlook)
        full = late & (signals.successes_per_pod > tuning.full_share * np.exp(limits.log_capacity))
        # Requests that failed are already in the load, so they are not hidden.
        hidden_factor = np.maximum(tuning.hidden_demand_factor * (1 - signals.failed_share), 1.0)
        log_hidden = np.where(full, np.log(hidden_factor), 0.0)
        log_ahead = np.where(full, np.maximum(log_load + log_hidden, outlook.log_load), outlook.log_load)
        return _Demand(log_load, log_hidden, log_negligible, Outlook(log_ahead, outlook.exceeds))

    def _lost_shares(self, limits: PodLimits, demand: _Demand, width: int) -> Floats:
        """Give lost(n) of the class's docstring, as [app, count]."""
        log_limits = limits.side_by_side()
        # The forecast starts from its floor, which is no demand. It may stand in for a smaller load only as far as
        # that is negligible beside the limit in question.
        log_stand_in = np.maximum(demand.log_load[:, None], log_limits + self._log_negligible_share)
        log_overstated = np.maximum(demand.log_negligible[:, None] - log_stand_in, 0.0)
        log_ahead = demand.outlook.log_load[:, None] - log_overstated
        log_headroom = (log_limits - log_ahead)[:, :, None]

        def lost(rows: slice) -> Floats:
            missed, unserved = rows_of(demand.outlook, rows).risks(log_headroom[rows] + _log_counts(width))
            return np.asarray(self._knee_weights @ missed + unserved)

        return in_row_chunks(lost, len(log_limits), log_limits.shape[1] * width)

    def _present_load(self, signals: Signals) -> Floats:
        """Give the newest rate, as far as it differs from the window's by more than counting explains.

        For a difference d, that is the window's rate plus d * d^2 / (d^2 + chance).
        """
        change = signals.latest_requests_per_second - signals.requests_per_second
        chance = self._tuning.chance_variances * signals.requests_per_second / self.timing.interval_seconds
        return np.asarray(signals.requests_per_second + change**3 / (change**2 + chance + 1e-12))

    def _log_idle_load(self, signals: Signals) -> Floats:
        """Give the load per pod up to which an app's pods stay nearly idle, or minus infinity if they are not now.

        By Little's law, a pod's occupancy is its load times the mean latency.
        """
        by_occupancy = self._tuning.idle_occupancy / np.maximum(signals.mean_latency_seconds, 1e-9)
        load = np.minimum(by_occupancy, self._tuning.idle_requests_per_interval / self.timing.interval_seconds)
        # With no success there is no latency, and the pods may be anything but idle.
        idle = (signals.mean_latency_seconds > 0) & (signals.requests_per_second < load * signals.serving_pods)
        return np.where(idle, np.log(load), -np.inf)

    def _log_negligible_load(self, signals: Signals, limits: PodLimits, log_idle: Floats) -> Floats:
        """Give the load of a whole app below which its swings mean nothing for the count."""
        log_knee = np.maximum(limits.central_log_knee, limits.log_capacity - self._tuning.max_log_knee_below_capacity)
        # Probes and scrapes grow with the pods, so load that leaves every pod nearly idle is negligible too.
        log_all_idle = log_idle + np.log(np.maximum(signals.serving_pods, 1.0))
        return np.asarray(np.maximum(log_knee + self._log_negligible_share, log_all_idle))


@lru_cache(maxsize=64)
def _log_counts(width: int) -> Floats:
    return np.asarray(np.log(np.maximum(np.arange(width), 1e-30)))
