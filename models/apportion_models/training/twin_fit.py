"""Fit an app's `CostTwin`: find the knee and the cold pods that best explain when its readings were late.

It fits whether windows near the knee were late, since that is all that a replica's worth rests on. The backtest's
fitter, `backtest/fitting.py`, will not do here: it fits the latency of all steady windows, most of which may lie far
below the knee, and it gives no offset on Adaptive's live knee for a served model to follow.
"""

import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from apportion_models.arrays import Floats
from apportion_models.curves.learned.twin import CostTwin, noticed, trailing_minima
from apportion_models.training.belief_replay import BeliefReplay
from apportion_models.training.habits import Habits
from apportion_models.training.logs import AppLog


class _Parameters(NamedTuple):
    """These are the twin's fitted fields, on scales where any number is allowed."""

    knee_offset: Tensor
    log_blur: Tensor
    root_cold_drag: Tensor
    root_cold_step: Tensor
    cold_late_log_odds: Tensor


# A model with a higher knee loads pods harder, and Adaptive then raises its own knee too. So that the two do not add up
# to too much, only this share of a rise is kept.
RAISED_KNEE_SHARE = 0.4
# The chance that a window is late, or on time, for reasons that have nothing to do with load.
STRAY_SHARE = 0.01
# A latency this many times nearer than 1 in logs to the objective counts as partly late. With a gentler slope, an app
# that always runs at 85 % of its objective would seem to be late now and then, at any load.
LABEL_SHARPNESS = 100.0
# Of lags that fit equally well, the first is taken.
LAGS = (1, 0, 2, 3)
# Replicas are asked for this many usual start-up times ahead, since being late costs far more than being early.
# Where cold pods do harm, they are asked for in time to warm up too.
LEAD_FACTOR = 1.25
WARMUP_WINDOWS = (0.75, 0.25, 1.25, 2.0, 3.0)
# Windows further below the knee than this, in log load, teach nothing about it unless they are late or have cold pods.
FAR_BELOW = 0.8
NEAR = 0.2
COVERED_PERCENTILE = 99
# After an overload, a model server's queue makes it late for this many windows, whatever its load and its pods.
BACKLOG_WINDOWS = 4


class TwinFit(NamedTuple):
    twin: CostTwin
    windows_near_knee: int
    closest_to_knee: float
    """The highest load per pod in the log, as a share of the knee."""
    covered_load: float
    """For a pod of the log's reference revision."""


class _Windows(NamedTuple):
    """Readings that do not overlap."""

    over_knee: Floats
    """[window, interval], as is the next."""
    cold_share: Floats
    log_steps: Floats
    """[window, step]: where the knees that it is judged by lie, relative to that one."""
    late: Floats


def fit_twin(beliefs: BeliefReplay) -> TwinFit:
    signals, timing = beliefs.log.signals, beliefs.log.subject.timing
    startup_ticks = float(np.median(signals.startup_seconds[beliefs.log.reference_ticks])) / timing.interval_seconds
    warmups = [max(round(windows * timing.ticks_per_window), 1) for windows in WARMUP_WINDOWS]

    lag = _lag_ticks(beliefs.log)
    windows = {ticks: _windows(beliefs, lag, ticks, startup_ticks) for ticks in warmups}
    fits = [(*_fit(own, beliefs.log.subject.kind.habits), ticks) for ticks, own in windows.items()]
    _, fitted, warmup = min(fits, key=itemgetter(0))
    fields = {
        "knee_offset": fitted.knee_offset.minimum(RAISED_KNEE_SHARE * fitted.knee_offset),
        "blur": fitted.log_blur.exp(),
        "cold_drag": fitted.root_cold_drag**2,
        "cold_step": fitted.root_cold_step**2,
        "cold_late": fitted.cold_late_log_odds.sigmoid(),
        "startup_ticks": startup_ticks,
        "warmup_ticks": warmup,
        "lag_ticks": lag,
        "lead_factor": LEAD_FACTOR,
    }
    twin = CostTwin(**{name: np.array([value], float) for name, value in fields.items()})
    twin.lead_factor[:] += twin.cold_pods_do_harm() * warmup / max(startup_ticks, 1)

    over_knee = windows[warmup].over_knee.mean(axis=1) - twin.knee_offset
    in_time = signals.latency_seconds <= beliefs.log.subject.objectives[0].middle_seconds
    met = _reference_loads(beliefs)[beliefs.log.measured & in_time & (beliefs.log.loss_shares < 0.5)]
    return TwinFit(
        twin,
        int((over_knee > -NEAR).sum()),
        float(np.exp(over_knee.max(initial=-FAR_BELOW))),
        float(np.percentile(met, COVERED_PERCENTILE)) if len(met) else 0.0,
    )


def _reference_loads(beliefs: BeliefReplay) -> Floats:
    """Each tick's load per pod, as the load that would bring a pod of the reference revision as near to its knee."""
    log, loads = beliefs.log, beliefs.log.signals.successes_per_pod.copy()
    usual_log_knee = beliefs.usual_log_knee
    for number in np.unique(log.revision_numbers[log.measured]):
        own = log.measured & (log.revision_numbers == number)
        loads[own] *= math.exp(usual_log_knee - np.median(beliefs.basis.log_knee[own]))
    return loads


def _pods_by_interval(log: AppLog) -> Floats:
    """Entry t is the interval after tick t. Pods go at once, and come at some time within it."""
    ready = log.signals.ready_pods
    return np.asarray(np.maximum((np.minimum(ready, log.actions) + np.roll(ready, -1)) / 2, 0.5))


def _lag_ticks(log: AppLog) -> int:
    """Find how late the readings show a change in the number of pods. A log without any change suggests one tick."""
    span = max(round(log.subject.timing.ticks_per_window), 1)
    in_window = np.convolve(_pods_by_interval(log), np.ones(span) / span)[: len(log)]
    errors = [np.abs(log.signals.serving_pods - np.roll(in_window, 1 + lag))[log.valid].sum() for lag in LAGS]
    return LAGS[int(np.argmin(errors))]


def _lateness(log: AppLog) -> Floats:
    """Give how surely each reading was late. Failures count as too slow, unless they spoil most of the log.

    For a model server it is the share of its objectives that was missed, by their worth.
    """
    if log.subject.kind.batches:
        return np.minimum(log.loss_shares, 1)
    ratio = np.maximum(log.signals.latency_seconds, 1e-9) / log.subject.objectives[0].middle_seconds
    slow, lost = 0.5 + 0.5 * np.tanh(LABEL_SHARPNESS / 2 * np.log(ratio)), log.loss_shares > 0.5
    failing = lost if 2 * lost[log.measured].sum() < log.measured.sum() else log.signals.failed_share > 0.5
    return np.where(failing, 1, slow)


def _windows(beliefs: BeliefReplay, lag: int, warmup: int, startup_ticks: float) -> _Windows:
    """Readings that do not overlap, each with the intervals that it covered."""
    log, basis, signals = beliefs.log, beliefs.basis, beliefs.log.signals
    span = max(round(log.subject.timing.ticks_per_window), 1)
    pods = _pods_by_interval(log)
    cold_share = 1 - trailing_minima(pods, [warmup])[0] / pods
    log_load = np.log(np.maximum(np.roll(signals.latest_requests_per_second, -1 - lag), 1e-9))

    # The knee is taken from when the count was chosen, so that it has not seen the window that it is judged by.
    reach = max(LAGS) + span + math.ceil(startup_ticks) + 1
    ends = np.arange(reach, len(log), span)
    ends = ends[(trailing_minima((log.measured & basis.known).astype(float), [reach])[0] > 0)[ends]]
    ends = ends[signals.requests_per_second[ends] > 0]
    late = _lateness(log)[ends]
    log_knees = basis.log_knees if log.subject.kind.batches else basis.log_knee[:, None]
    per_pod = signals.requests_per_second[ends] / signals.serving_pods[ends]
    telling = (np.log(per_pod) - log_knees[ends - reach, 0] > -FAR_BELOW) | (late > 0.5)
    telling |= sliding_window_view(cold_share, span)[ends - lag - span].any(axis=1)
    if log.subject.kind.batches:
        spare = basis.log_capacity + np.log(signals.serving_pods) - basis.log_load
        telling &= (trailing_minima(spare, [BACKLOG_WINDOWS * span])[0] > 0)[ends]
    ends, late = ends[telling], late[telling]

    def covered(series: Floats) -> Floats:
        return sliding_window_view(series, span)[ends - lag - span] if len(ends) else np.zeros((0, span))

    lowest = log_knees[ends - reach, :1]
    over_knee = covered(log_load - np.log(pods)) - lowest
    return _Windows(over_knee, covered(cold_share), log_knees[ends - reach] - lowest, late)


def _fit(windows: _Windows, habits: Habits) -> tuple[float, _Parameters]:
    """The most probable parameters, after their error."""
    over_knee, cold, steps, late = (torch.from_numpy(np.ascontiguousarray(array)) for array in windows)
    decisive = torch.from_numpy(noticed(windows.cold_share))
    means, deviations = torch.tensor(habits.twin_priors, dtype=torch.float64).T
    scores = torch.zeros(len(means), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([scores], max_iter=25, tolerance_change=1e-3, line_search_fn="strong_wolfe")

    def error() -> Tensor:
        tried = _Parameters(*(means + deviations * scores))
        each = over_knee + tried.root_cold_drag**2 * cold + tried.root_cold_step**2 * decisive
        worst = ((habits.steepness * each).logsumexp(dim=1) - math.log(each.shape[1])) / habits.steepness
        headroom = tried.knee_offset + steps - worst[:, None]
        under_knee = (headroom / tried.log_blur.clamp(-7, 0).exp()).sigmoid().mean(dim=1)
        on_time = under_knee * (1 - tried.cold_late_log_odds.sigmoid() * decisive.amax(dim=1))
        chance = STRAY_SHARE + (1 - 2 * STRAY_SHARE) * (1 - on_time)
        total: Tensor = scores.square().sum() / 2 - (late * chance.log() + (1 - late) * (1 - chance).log()).sum()
        (scores.grad,) = torch.autograd.grad(total, scores)
        return total.detach()

    optimizer.step(error)  # type: ignore[no-untyped-call]
    return float(error()), _Parameters(*(means + deviations * scores.detach()))
