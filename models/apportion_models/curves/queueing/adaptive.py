"""The default policy: a learned knee, and the expectation over load one start-up time ahead."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import (
    ALL_ROWS,
    Flags,
    Floats,
    Ints,
    NamedArrays,
    carry_over_parts,
    copy_row,
    in_row_chunks,
    map_arrays,
    rows_of,
    rows_of_state,
    set_row,
    unknown_parts,
)
from apportion_models.curves.interface import Appraisal, Basis, CurvePolicy, Signals, Strain
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_TUNING, AdaptiveTuning
from apportion_models.curves.queueing.cold_pods import ColdPods
from apportion_models.curves.queueing.daily_profile import DailyProfile
from apportion_models.curves.queueing.evidence import Averages, Standing, Steadied
from apportion_models.curves.queueing.first_look import FirstLook
from apportion_models.curves.queueing.forecast import LoadForecast, Traffic
from apportion_models.curves.queueing.outlook import Outlook
from apportion_models.curves.queueing.pod_limits import Objectives, PodLimits, believed_limits
from apportion_models.curves.queueing.pod_model import PodModel
from apportion_models.curves.queueing.probe import Probe
from apportion_models.curves.queueing.service_time import ServiceTime
from apportion_models.curves.queueing.shedding import Shedding
from apportion_models.curves.queueing.track_record import TrackRecord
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
    blur: Floats
    outlook: Outlook
    """It is headed no lower than the demand that full pods hide."""


class _Parts(NamedTuple):
    """This is all that is learned. Each part is a dataclass of arrays, and is stored under its name here."""

    evidence: Averages
    first_look: FirstLook
    service_time: ServiceTime
    pods: PodModel
    cold: ColdPods
    shedding: Shedding
    probe: Probe
    track_record: TrackRecord
    forecast: LoadForecast
    profile: DailyProfile


class Adaptive(CurvePolicy):
    """This policy values replicas by the chance that load will pass what they can carry. It is told nothing of pods.

    `PodModel` learns one pod's knees and capacity, and `TrackRecord`, `Probe` and `Shedding` bound those by what the
    pods were seen to do. `LoadForecast` gives the distribution of the load L one start-up time ahead. With n replicas,
    an app is expected to lose this share of its curve's range:

        lost(n) = sum over knees of weight * P(L > n * knee)  +  E[max(1 - n * capacity / L, 0)]

    There are a few knees for each step of the curve. `Averages` keeps chance out of the load and latency that they see.
    """

    def __init__(self, timing: Timing, tuning: AdaptiveTuning = DEFAULT_TUNING) -> None:
        super().__init__(timing)
        self._tuning, self._tick = tuning, 0
        self._knee_shares = np.array(tuning.knee_weights)
        self._log_negligible_share = np.log(tuning.negligible_load_share)
        self._learned = unknown_parts(_Parts, 0)
        self._believed: PodLimits | None = None
        self._basis: Basis | None = None

    def set_rows(self, slas: Sequence[Sla], old_rows: Ints) -> None:
        super().set_rows(slas, old_rows)
        apps, self._believed, self._basis = len(slas), None, None
        self._learned = carry_over_parts(self._learned, old_rows)

        steps = max((len(sla.step_seconds) for sla in slas), default=1)
        self._step_seconds = np.array([np.resize(sla.step_seconds, steps) for sla in slas]).reshape(apps, steps)
        self._middle_seconds = self._step_seconds[:, steps // 2]
        self._swamped_seconds = self._tuning.swamped_factor * self._step_seconds[:, -1]
        self._tail_factor = np.array([sla.tail_factor for sla in slas])
        tails = np.array([1 - (sla.quantile or 0) for sla in slas])
        self._noticeable_share = np.minimum(
            self._tuning.shedding.tail_share * tails, self._tuning.shedding.noticeable_share
        )
        self._best_per_hour = np.array([sla.worst_and_best[1] for sla in slas])[:, None]
        self._range_per_hour = np.array([sla.range_per_hour for sla in slas])[:, None]

    def appraise(self, signals: Signals, width: int) -> Appraisal:
        lost, log_knee = self.expect(signals, width)
        values = self._range_per_hour * lost
        np.subtract(self._best_per_hour, values, out=values)
        knee = np.where(self._learned.pods.known, np.exp(log_knee), np.nan)
        return Appraisal(values, knee, self._learned.probe.replicas_do_not_help, self.basis().strain)

    def expect(self, signals: Signals, width: int) -> tuple[Floats, Floats]:
        """Learn from one tick. Give lost(n) as [app, count], and the log of the central knee as [app]."""
        self._tick, self._basis = self._tick + 1, None
        learned, timing, tuning = self._learned, self.timing, self._tuning
        seen = learned.evidence.learn(signals, timing, tuning.evidence)
        standing = self._judge(seen, learned.service_time.learn(seen, timing, tuning.service_time))
        late, log_idle = standing.late, self._log_idle_load(seen)

        limits = self._learn_track_record(signals, seen, standing, self._learn_pods(seen, standing))
        limits = self._learn_bounds(signals, seen, limits, standing, log_idle)
        queued = late | (standing.log_slowdown > np.log(tuning.backlog_factor))
        demand = self._learn_demand(seen, queued, limits, log_idle)
        lost = self._lost_shares(limits, demand, width)
        self._hold_new_apps(lost, signals, seen)

        log_demand, log_knees = demand.log_load + demand.log_hidden, limits.log_knees @ self._knee_shares
        strain = Strain(
            log_needs=log_demand[:, None, None] - limits.log_knees,
            weights=limits.weights,
            full_pods=np.exp(log_demand - limits.log_capacity),
            blur=demand.blur,
            cold_ticks=learned.cold.learn(signals, late, limits.central_log_knee, timing, tuning.cold),
        )
        known, knee_blur = learned.pods.known.copy(), limits.knee_blur(self._knee_shares)
        self._basis = Basis(known, log_demand, log_knees, knee_blur, limits.log_capacity, lost, strain)
        return lost, limits.central_log_knee

    def basis(self) -> Basis:
        """Give what was believed in the last tick."""
        assert self._basis is not None
        return self._basis

    def save(self, row: int) -> NamedArrays:
        parts = self._learned._asdict().items()
        saved = {name: array for prefix, part in parts for name, array in copy_row(part, row, f"{prefix}.").items()}
        return saved | {"tick": np.array(self._tick)}

    def restore(self, saved: Mapping[int, NamedArrays]) -> None:
        for row, arrays in saved.items():
            for prefix, part in self._learned._asdict().items():
                set_row(part, row, f"{prefix}.", arrays)
            self._learned.forecast.renumber_ticks(row, self._tick - int(arrays["tick"]))
        self._believed = None

    def _judge(self, seen: Steadied, log_slowdown: Floats) -> Standing:
        latency_seconds, tuning = seen.signals.latency_seconds, self._tuning
        return Standing(
            excess_seconds=latency_seconds - self._middle_seconds,
            surely_late=seen.surely_slower_than(self._middle_seconds, tuning.evidence),
            doing_well=latency_seconds < tuning.doing_well_share * self._middle_seconds,
            swamped=(latency_seconds > self._swamped_seconds) & ~self._learned.probe.replicas_do_not_help,
            log_slowdown=log_slowdown,
        )

    def _hold_new_apps(self, lost: Floats, signals: Signals, seen: Steadied) -> None:
        """Change `lost`, so that an app of which too little is known stays as it is."""
        learned, tuning, width = self._learned, self._tuning.first_look, lost.shape[1]
        near_objective = seen.surely_slower_than(tuning.latency_share * self._middle_seconds, self._tuning.evidence)
        if len(rows := np.flatnonzero(learned.first_look.learn(seen, near_objective, self.timing, tuning))):
            at_baseline = lost[rows, np.minimum(signals.baseline_replicas[rows], width - 1)]
            lost[rows] = np.maximum(lost[rows], at_baseline[:, None])
        # Requests are counted when they complete, so those of an app that has just begun to serve are mostly to come.
        known, seen_seconds = learned.pods.known, learned.evidence.ticks * self.timing.interval_seconds
        early = seen_seconds < np.maximum(
            tuning.held_latencies * seen.signals.mean_latency_seconds, self._middle_seconds
        )
        early &= learned.first_look.windows < tuning.windows
        if early.any() or not known.all():
            unmeasured = signals.lost_if_unmeasured(width, early)
            np.copyto(lost, unmeasured, where=~known[:, None])
            lost += (known & early)[:, None] * unmeasured

    def _learn_pods(self, seen: Steadied, standing: Standing) -> PodLimits:
        """Windows overlap, so one in each window's length holds all the news, unless news is urgent."""
        signals, pods, per_window = seen.signals, self._learned.pods, self.timing.ticks_per_window
        period = max(int(per_window), 1)
        unfamiliar = (pods.windows_seen < self._tuning.urgent_windows) & ((seen.new_share == 1) | ~pods.known)
        urgent = standing.late | unfamiliar
        routine_ticks = period if self._tick % period == 0 else 0
        windows = np.where(urgent, 1 / per_window, routine_ticks / per_window)
        if len(rows := np.flatnonzero(windows * signals.successes_per_pod)):
            pods.learn(seen, standing, windows, self._tail_factor, self._tuning.pods)
        if self._believed is None or len(rows) == len(windows):
            self._believed = self._limits_of(signals, ALL_ROWS)
        elif len(rows):
            self._believed = map_arrays(np.copy, self._believed)
            for whole, part in zip(self._believed, self._limits_of(signals, rows), strict=True):
                whole[rows] = part
        return self._believed

    def _limits_of(self, signals: Signals, rows: Ints | slice) -> PodLimits:
        pods = self._learned.pods
        requests = pods.proven_load * pods.serving_pods * self.timing.interval_seconds
        objectives = Objectives(self._step_seconds, self._tail_factor, requests, signals.partial_latency)
        return believed_limits(rows_of_state(pods, rows), rows_of(objectives, rows), self._tuning)

    def _learn_bounds(
        self, signals: Signals, seen: Steadied, limits: PodLimits, standing: Standing, log_idle: Floats
    ) -> PodLimits:
        """Let the probe and the watch on shedding learn, and give the believed limits within their bounds."""
        probe, shedding, timing, tuning = self._learned.probe, self._learned.shedding, self.timing, self._tuning
        if probe.learn(seen.signals, standing.excess_seconds, limits.cautious_log_knee, timing, tuning.probe):
            limits = limits.with_knees_at_most(probe.log_ceiling(seen.signals, timing, tuning.probe))
            limits = limits.lifted_to(probe.log_floor(tuning.probe))
        # A nearly idle pod has no queue, so however slow it is, it is not past its knee.
        limits = limits.at_least(log_idle)
        if shedding.learn(signals, seen, standing.late, self._noticeable_share, timing, tuning.shedding):
            limits = limits.at_most(shedding.log_ceiling)
        return limits

    def _learn_track_record(self, signals: Signals, seen: Steadied, standing: Standing, limits: PodLimits) -> PodLimits:
        """Give the believed limits within what the pods were seen to carry, and not to."""
        learned, timing, tuning = self._learned, self.timing, self._tuning.track_record
        record, highest_load = learned.track_record, learned.pods.proven_load
        record.learn_carried(seen, standing.doing_well, signals.latency_seconds > self._middle_seconds, timing, tuning)
        log_floor = record.log_floor(seen, standing.doing_well, timing.interval_seconds + self._middle_seconds, tuning)

        queued = signals.complete & (standing.log_slowdown > np.log(tuning.queued_factor))
        overloaded = queued & (seen.signals.successes_per_pod >= tuning.record_share * highest_load)
        overload = np.where(overloaded, highest_load, learned.shedding.cured_load)
        record.learn_ceiling(overload, limits.central_log_knee, learned.probe.replicas_do_not_help, timing, tuning)
        return limits.without_doubt_under(log_floor).with_knees_at_most(record.log_ceiling)

    def _learn_demand(self, seen: Steadied, queued: Flags, limits: PodLimits, log_idle: Floats) -> _Demand:
        """Let the forecast learn, and raise its outlook for the apps whose full pods hide some of their demand."""
        signals, learned, tuning = seen.signals, self._learned, self._tuning
        load = np.maximum(seen.load, 1e-9)
        log_load, log_negligible = np.log(load), self._log_negligible_load(signals, limits, log_idle)
        floor, valid = np.exp(log_negligible), signals.complete & learned.pods.known
        traffic = Traffic(load, floor, self._blur(load, floor), valid, signals.startup_seconds, signals.now)
        outlook = learned.forecast.learn(self._tick, traffic, learned.profile, self.timing, tuning.forecast)
        if not queued.any():
            return _Demand(log_load, np.zeros(len(load)), log_negligible, traffic.blur, outlook)
        full = queued & (signals.successes_per_pod > tuning.full_share * np.exp(limits.log_capacity))
        # Requests that failed are already in the load, so they are not hidden.
        hidden_factor = np.maximum(tuning.hidden_demand_factor * (1 - signals.failed_share), 1.0)
        log_hidden = np.where(full, np.log(hidden_factor), 0.0)
        log_ahead = np.where(full, np.maximum(log_load + log_hidden, outlook.log_load), outlook.log_load)
        return _Demand(log_load, log_hidden, log_negligible, traffic.blur, Outlook(log_ahead, outlook.exceeds))

    def _blur(self, load: Floats, floor: Floats) -> Floats:
        """Give sqrt(knee blur^2 + busy * counting blur / requests), as `Traffic.blur`.

        A queue takes as long as the objective to become late, so that time's requests count too. Chance cannot overload
        a pod that is all but idle, so below the floor `busy` falls from 1 with the square of the load.
        """
        tuning, tracked = self._tuning.forecast, np.maximum(load, floor)
        requests = np.maximum(
            tracked * (self.timing.interval_seconds + self._middle_seconds), tuning.min_counted_requests
        )
        return np.asarray(np.sqrt(tuning.knee_blur**2 + (load / tracked) ** 2 * tuning.counting_blur / requests))

    def _lost_shares(self, limits: PodLimits, demand: _Demand, width: int) -> Floats:
        """Give lost(n) of the class's docstring, as [app, count]."""
        log_limits = limits.side_by_side()
        # The forecast starts from its floor, which is no demand. It may stand in for a smaller load only as far as
        # that is negligible beside the limit in question.
        log_stand_in = np.maximum(demand.log_load[:, None], log_limits + self._log_negligible_share)
        log_overstated = np.maximum(demand.log_negligible[:, None] - log_stand_in, 0.0)
        log_ahead = demand.outlook.log_load[:, None] - log_overstated
        log_headroom = (log_limits - log_ahead)[:, :, None]
        weights = limits.weights.reshape(len(log_limits), 1, -1) / limits.weights.shape[1]

        def lost(rows: slice) -> Floats:
            missed, unserved = rows_of(demand.outlook, rows).risks(log_headroom[rows] + _log_counts(width))
            return np.asarray((weights[rows] @ missed)[:, 0] + unserved)

        return in_row_chunks(lost, len(log_limits), log_limits.shape[1] * width)

    def _log_idle_load(self, seen: Steadied) -> Floats:
        """Give the load per pod up to which an app's pods stay nearly idle, or minus infinity if they are not now.

        By Little's law, a pod's occupancy is its load times the mean latency.
        """
        signals = seen.signals
        by_occupancy = self._tuning.idle_occupancy / np.maximum(signals.mean_latency_seconds, 1e-9)
        load = np.minimum(by_occupancy, self._tuning.idle_requests_per_interval / self.timing.interval_seconds)
        # With no success there is no latency, and the pods may be anything but idle.
        idle = (signals.mean_latency_seconds > 0) & (seen.load < load * signals.serving_pods)
        return np.where(idle & ~signals.partial_latency, np.log(load), -np.inf)

    def _log_negligible_load(self, signals: Signals, limits: PodLimits, log_idle: Floats) -> Floats:
        """Give the load of a whole app below which its swings mean nothing for the count."""
        log_knee = np.maximum(limits.central_log_knee, limits.log_capacity - self._tuning.max_log_knee_below_capacity)
        # Probes and scrapes grow with the pods, so load that leaves every pod nearly idle is negligible too.
        log_all_idle = log_idle + np.log(np.maximum(signals.serving_pods, 1.0))
        return np.asarray(np.maximum(log_knee + self._log_negligible_share, log_all_idle))


@lru_cache(maxsize=64)
def _log_counts(width: int) -> Floats:
    return np.asarray(np.log(np.maximum(np.arange(width), 1e-30)))
