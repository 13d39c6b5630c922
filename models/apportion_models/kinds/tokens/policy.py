"""Value a model server's replicas by the chance that its tokens will be more than they can carry.

Load is counted in standard requests per second. The forecast, the hysteresis and the trained models of request apps
then serve as they are, with one row for all of an app's objectives.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from apportion_models.arrays import (
    LOGISTIC_VARIANCE,
    Flags,
    Floats,
    Ints,
    NamedArrays,
    carry_over_parts,
    copy_row,
    in_row_chunks,
    rows_of,
    set_row,
    unknown_parts,
)
from apportion_models.curves.interface import Basis, Signals, Strain
from apportion_models.curves.queueing.daily_profile import DailyProfile
from apportion_models.curves.queueing.forecast import LoadForecast, Traffic
from apportion_models.curves.queueing.outlook import Outlook
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.batch_limits import has_standing_queue
from apportion_models.kinds.tokens.load import STANDARD_REQUEST_SECONDS, LoadAverage, TokenLoad
from apportion_models.kinds.tokens.objectives import TokenObjectives
from apportion_models.kinds.tokens.replica_model import Replica, ReplicaModel, chances_of
from apportion_models.kinds.tokens.traffic import TokenTraffic
from apportion_models.kinds.tokens.tuning import DEFAULT_TOKEN_TUNING, TokenTuning

# Trained models take a curve as a staircase of equal steps. An app's objectives together are given as this many.
BASIS_STEPS = 4
# A replica that is held is worth this many times its price, which is enough for every rule of hysteresis.
_HELD_PRICES = 2


class TokenAppraisal(NamedTuple):
    """The policy's answer for one tick. The first axis is the app."""

    by_objective: Floats
    """[app, MAX_OBJECTIVES, count]: per hour, before the price of the replicas. Their sum is the app's curve."""
    signals: Signals
    """Rates are in standard requests. The latency is the worst objective's, scaled to the target of the first."""
    basis: Basis
    replica: Replica
    knee_requests_per_second: Floats
    """In real requests of the present lengths, for the objective that is lost first. NaN until it is known."""
    late: Flags
    """The window missed an objective."""
    replicas_do_not_help: Flags


class _DemandModel(NamedTuple):
    """What is learned of load. Each part is a dataclass of arrays, and is stored under its name here."""

    load: LoadAverage
    forecast: LoadForecast
    profile: DailyProfile


class TokenPolicy:
    """With n replicas, each objective is expected to lose this share of its range, as in the Adaptive policy:

    lost(n) = sum over knees of weight * P(load > n * knee)  +  E[max(1 - n * capacity / load, 0)]
    """

    def __init__(self, timing: Timing, tuning: TokenTuning = DEFAULT_TOKEN_TUNING) -> None:
        self._timing, self._tuning, self._tick = timing, tuning, 0
        self._model, self._demand = unknown_parts(ReplicaModel, 0), unknown_parts(_DemandModel, 0)
        self.set_rows([], np.zeros(0, np.int64))

    def set_rows(self, objectives: Sequence[Sequence[Sla]], old_rows: Ints) -> None:
        """Take a new list of apps. `old_rows` says where each was in the last list, and is -1 for a new one."""
        self._model, self._demand = carry_over_parts(self._model, old_rows), carry_over_parts(self._demand, old_rows)
        self._slas, self._objectives = objectives, TokenObjectives.of(objectives)
        self._model.response.follow(objectives, self._tuning.response)
        by_step = self._objectives.step_ranges_per_hour.sum(axis=1)
        self.ranges_per_hour = by_step.sum(axis=1)
        self._step_shares = by_step / np.maximum(self.ranges_per_hour, 1e-12)[:, None]

    def save(self, row: int) -> NamedArrays:
        saved = {name: array for prefix, part in self._parts() for name, array in copy_row(part, row, prefix).items()}
        return saved | {"tick": np.array(self._tick)}

    def restore(self, saved: Mapping[int, NamedArrays]) -> None:
        """Give these rows, which have learned nothing, what `save` returned. Raises ValueError if it does not fit."""
        for row, arrays in saved.items():
            for prefix, part in self._parts():
                set_row(part, row, prefix, arrays)
            self._demand.forecast.renumber_ticks(row, self._tick - int(arrays["tick"]))
        self._model.response.follow(self._slas, self._tuning.response)

    def _parts(self) -> list[tuple[str, Any]]:
        parts = {**self._model._asdict(), **self._demand._asdict()}
        return [(f"{name}.", part) for name, part in parts.items()]

    def appraise(self, traffic: TokenTraffic, width: int) -> TokenAppraisal:
        """Learn from one tick, and value the counts from 0 to `width` - 1."""
        self._tick += 1
        objectives, chances = self._objectives, chances_of(self._tuning)
        replica = self._model.learn(traffic, objectives, self._timing, self._tuning)
        load = self._demand.load.learn(traffic, replica, self._timing, self._tuning)
        signals = self._signals(traffic, load)

        log_full_replica = np.log(traffic.engines / traffic.serving_pods / STANDARD_REQUEST_SECONDS)
        log_knees = np.log(replica.knees) + log_full_replica[:, None, None]
        log_capacity = np.log(replica.capacity) + log_full_replica
        log_middles = log_knees @ chances.weights
        log_knee = log_middles.min(axis=1)
        outlook, blur = self._look_ahead(traffic, load, replica, np.exp(log_knee))
        lost_by_step = self._lost_by_step(outlook, log_knees, log_capacity, width)
        self._hold(lost_by_step, traffic, load.present / np.exp(log_full_replica))

        log_load = np.log(np.maximum(load.present, 1e-9))
        strain = Strain(
            log_needs=log_load[:, None, None] - log_knees,
            weights=self._step_shares[:, :, None] * self._step_shares.shape[1] * chances.weights,
            full_pods=np.exp(log_load - log_capacity),
            blur=blur,
            cold_ticks=np.zeros(len(blur)),
        )
        first = log_knees[np.arange(len(blur)), log_middles.argmin(axis=1)]
        knee_blur = np.sqrt((first - log_knee[:, None]) ** 2 @ chances.weights / LOGISTIC_VARIANCE)
        lost = (self._step_shares[:, None] @ lost_by_step)[:, 0]
        basis = Basis(replica.known, log_load, self._equal_steps(log_middles), knee_blur, log_capacity, lost, strain)
        knee = np.exp(log_knee) * STANDARD_REQUEST_SECONDS / replica.work_seconds
        late = traffic.judged_seconds > objectives.middle_seconds
        return TokenAppraisal(
            by_objective=objectives.best_per_hour[:, :, None] - objectives.step_ranges_per_hour @ lost_by_step,
            signals=signals,
            basis=basis,
            replica=replica,
            knee_requests_per_second=np.where(replica.known, knee, np.nan),
            late=np.asarray(late.any(axis=1)),
            replicas_do_not_help=np.asarray((replica.out_of_reach & late).any(axis=1)),
        )

    def _signals(self, traffic: TokenTraffic, load: TokenLoad) -> Signals:
        middle_seconds, attempts = (
            self._objectives.middle_seconds,
            traffic.started_per_second + traffic.failures_per_second,
        )
        latency_seconds = (traffic.judged_seconds / middle_seconds).max(axis=1) * middle_seconds[:, 0]
        return Signals(
            usable=traffic.usable,
            complete=traffic.complete,
            requests_per_second=load.arriving,
            latest_requests_per_second=load.latest,
            failed_share=traffic.failures_per_second / np.maximum(attempts, 1e-12),
            successes_per_pod=load.served / traffic.unseen_factor / traffic.serving_pods,
            mean_latency_seconds=latency_seconds,
            latency_seconds=latency_seconds,
            customers=np.zeros(len(attempts)),
            serving_pods=traffic.serving_pods,
            pod_churn=traffic.pod_churn,
            cold_share=traffic.cold_share,
            ready_pods=traffic.ready_pods,
            startup_seconds=traffic.startup_seconds,
            partial_latency=np.zeros(len(attempts), dtype=bool),
            now=traffic.now,
            baseline_replicas=traffic.baseline_replicas,
            price_per_hour=traffic.price_per_hour,
        )

    def _look_ahead(
        self, traffic: TokenTraffic, load: TokenLoad, replica: Replica, knee: Floats
    ) -> tuple[Outlook, Floats]:
        """The load one start-up time ahead, and the spread that counting adds to it, as `Traffic.blur`."""
        timing, tuning = self._timing, self._tuning.forecast
        present, floor = np.maximum(load.present, 1e-9), self._tuning.negligible_share * knee
        tracked = np.maximum(present, floor)
        requests = tracked * STANDARD_REQUEST_SECONDS / replica.work_seconds * timing.interval_seconds
        counting = (present / tracked) ** 2 * tuning.counting_blur / np.maximum(requests, tuning.min_counted_requests)
        blur = np.sqrt(tuning.knee_blur**2 + counting)
        # Until the costs have settled, a change of load is mostly a change of what is believed of them.
        valid = traffic.complete & (self._model.steps.windows_seen >= self._tuning.first_look_windows)
        told = Traffic(present, floor, blur, valid, traffic.startup_seconds, traffic.now)
        return self._demand.forecast.learn(self._tick, told, self._demand.profile, timing, tuning), blur

    def _lost_by_step(self, outlook: Outlook, log_knees: Floats, log_capacity: Floats, width: int) -> Floats:
        """Give lost(n) of the class's docstring, as [app, step, count]."""
        apps, steps, knees = log_knees.shape
        log_limits = np.concatenate([log_knees.reshape(apps, -1), log_capacity[:, None]], axis=1)
        log_headroom = (log_limits - outlook.log_load[:, None])[:, :, None]
        log_counts, weights = np.log(np.maximum(np.arange(width), 1e-30)), chances_of(self._tuning).weights

        def lost(rows: slice) -> Floats:
            missed, unserved = rows_of(outlook, rows).risks(log_headroom[rows] + log_counts)
            return np.asarray(weights @ missed.reshape(-1, steps, knees, width) + unserved[:, None]).reshape(
                len(missed), -1
            )

        return in_row_chunks(lost, apps, log_limits.shape[1] * width).reshape(apps, steps, width)

    def _hold(self, lost_by_step: Floats, traffic: TokenTraffic, busy_replicas: Floats) -> None:
        """Change `lost_by_step`, so that an app moves only as far as what it has shown allows. None grows by this."""
        tuning, windows_seen, baseline = self._tuning, self._model.steps.windows_seen, traffic.baseline_replicas
        holds_requests = traffic.running + traffic.waiting > 0
        has_work = holds_requests | (traffic.started_per_second + traffic.failures_per_second > 0)
        unmeasured = has_work & ((windows_seen == 0) | (traffic.generated_tokens_per_second == 0))
        stays = unmeasured | has_standing_queue(traffic, tuning.limits)
        stays |= has_work & (windows_seen < tuning.first_look_windows)
        # The limit of a batch shows only once it is reached, so a surplus goes in steps.
        proven = np.maximum(tuning.unproven_factor * self._model.proof.highest, tuning.least_busy_share)
        fewest = np.where(stays, baseline, np.minimum(np.ceil(busy_replicas / proven), baseline))
        # Each of those replicas is worth its price. Where nothing is measured, the whole app may hang on them.
        each = _HELD_PRICES * traffic.price_per_hour / np.maximum(self.ranges_per_hour, 1e-12)
        each = np.maximum(each, unmeasured / np.maximum(baseline, 1))
        lost_by_step[windows_seen == 0] = 0
        # The first readings are of part of a window, and of replies that have only begun.
        on_time = (traffic.judged_seconds <= self._objectives.middle_seconds).all(axis=1) & (traffic.waiting < 1)
        for row in np.flatnonzero(on_time & (windows_seen < tuning.first_look_windows)):
            lost_by_step[row, :, baseline[row] :] = lost_by_step[row, :, baseline[row] : baseline[row] + 1]
        lost_by_step += (each[:, None] * np.maximum(fewest[:, None] - np.arange(lost_by_step.shape[2]), 0))[:, None]

    def _equal_steps(self, log_knees: Floats) -> Floats:
        """[app, BASIS_STEPS]: the knees past each of which an equal part of the app's whole range is lost."""
        apps, order = np.arange(len(log_knees))[:, None], log_knees.argsort(axis=1)
        lost = self._step_shares[apps, order].cumsum(axis=1)
        places = (lost[:, None, :-1] < ((np.arange(BASIS_STEPS) + 0.5) / BASIS_STEPS)[:, None]).sum(axis=2)
        return np.asarray(log_knees[apps, order[apps, places]])
