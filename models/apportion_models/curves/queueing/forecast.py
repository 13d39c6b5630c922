"""How high load may be by the time a replica that is asked for now is Ready.

A quantile regression gives the *envelope*: the load that is seldom passed. For a noisy app it follows the recent peaks
and not each swing, so the count holds still. How far load has passed the envelope before is counted for each level
of load, since a quiet night and a burst have different tails. The horizon is the number of ticks that it looks ahead.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_TUNING, ForecastTuning
from apportion_models.curves.queueing.daily_profile import DailyProfile
from apportion_models.curves.queueing.outlook import GROWTH, Outlook, chance_beyond_grid
from apportion_models.domain.timing import Timing

HISTORY_TICKS = 128
LEVELS = 12
_TRENDS, _PEAKS = len(DEFAULT_TUNING.forecast.trend_windows), len(DEFAULT_TUNING.forecast.peak_windows)
# The floor, the load, the trends and peaks, two of the daily profile, and the unrest.
INPUTS = 2 + _TRENDS + _PEAKS + 3
# Ticks further apart than this many intervals leave a gap, across which no forecast is judged.
_GAP_INTERVALS = 3

# The columns of `past`.
_ENVELOPE, _LEVEL, _INPUTS = 0, 1, slice(2, 2 + INPUTS)
_FLOOR, _LOAD = 0, 1  # Among the inputs.
# The columns of `movement`.
_RECENT, _USUAL = 0, 1
# The columns of `counts`, and its row for all levels together.
_TICKS, _TICKS_BEYOND, _OVERALL = slice(0, 1), slice(1, None), LEVELS


class _TickScales(NamedTuple):
    """These are the parts of the tuning that every tick needs as arrays or in ticks."""

    average_ticks: Floats
    movement_ticks: Floats
    refit_ticks: int
    kept_share: float
    """This share of the regression's sums and of the overall record outlasts a tick."""


@lru_cache(maxsize=16)
def _tick_scales(tuning: ForecastTuning, ticks_per_window: float) -> _TickScales:
    return _TickScales(
        average_ticks=np.array(tuning.trend_windows + tuning.peak_windows) * ticks_per_window + 1,
        movement_ticks=np.array(tuning.movement_windows) * ticks_per_window,
        refit_ticks=max(round(tuning.refit_windows * ticks_per_window), 1),
        kept_share=1 - 1 / (tuning.memory_windows * ticks_per_window),
    )


class Traffic(NamedTuple):
    """This is one tick's load as the forecast is told it. The arrays are [app]."""

    load: Floats
    """In requests per second, as is the floor."""
    floor: Floats
    """Below this, swings of load are large in ratio and mean nothing for the count."""
    blur: Floats
    """Whether an interval near the knee is late is partly chance, which acts like this much spread in log load."""
    valid: Flags
    startup_seconds: Floats
    now: Floats


@dataclass
class LoadForecast:
    """This is each app's own record of how its load moved over its own start-up time. The first axis is the app."""

    past: NDArray[np.float32]
    """[app, tick modulo HISTORY_TICKS, column]: a ring buffer of forecasts that await their outcomes.

    Each has the envelope (NaN if unknown), the level, and the regression's inputs.
    """
    last_time: Floats
    averages: Floats
    """[app, column]: moving averages of the load, and then peaks, which rise at once and fall as an average does."""
    movement: Floats
    """[app, column]: the mean square of how far log load lies from its fastest trend, recently and usually."""
    moments: Floats
    """[app, input, input + 1]: the regression's normal equations, with the target in the last column."""
    slopes: Floats
    """[app, input]: their solution, which gives the envelope's height above the present load."""
    counts: Floats
    """[app, level, column]: ticks in all, then ticks beyond each point of GROWTH. The last row is of all levels."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(
            past=np.full((apps, HISTORY_TICKS, _INPUTS.stop), np.nan, np.float32),
            last_time=np.zeros(apps),
            averages=np.full((apps, _TRENDS + _PEAKS), np.nan),
            movement=np.zeros((apps, 2)),
            moments=np.zeros((apps, INPUTS, INPUTS + 1)),
            slopes=np.zeros((apps, INPUTS)),
            counts=np.zeros((apps, LEVELS + 1, 1 + len(GROWTH))),
        )

    def learn(
        self, tick: int, traffic: Traffic, profile: DailyProfile, timing: Timing, tuning: ForecastTuning
    ) -> Outlook:
        """Learn from the forecast that falls due in this tick, and make a new one.

        The outlook of a load below the floor starts from the floor, which the caller must not take for demand.
        """
        scales, apps = _tick_scales(tuning, timing.ticks_per_window), np.arange(len(traffic.load))
        tracked, horizon = np.maximum(traffic.load, traffic.floor), _horizon_ticks(traffic, timing, tuning)
        self._forget_across_gaps(traffic.now, timing)

        due = self.past[apps, (tick - horizon) % HISTORY_TICKS].astype(float)
        seen = traffic.valid & ~np.isnan(due[:, _ENVELOPE])
        # A slice makes no copies, and in most ticks every app has an outcome.
        rows = slice(None) if seen.all() else seen
        # The floor follows a belief, which drifts. Only a change of load may count as growth.
        floor_then = due[:, _INPUTS][:, _FLOOR]
        stayed_idle = (traffic.load <= traffic.floor) & (due[:, _INPUTS][:, _LOAD] == floor_then)
        floor = np.where(stayed_idle, floor_then, traffic.floor)
        outcome, due[:, _ENVELOPE] = np.where(stayed_idle, floor, tracked), np.maximum(due[:, _ENVELOPE], floor)
        self._learn_regression(rows, due[rows], outcome[rows], scales, tuning)
        self._learn_growth(rows, apps[rows], due[rows], outcome[rows], traffic.blur[rows, None], scales, tuning)
        reach = self._advance_averages(traffic, tracked, scales, tuning)
        if tick % scales.refit_ticks == 0:
            self._refit_slopes(traffic.floor, tuning)

        profile.learn(traffic.load, traffic.valid, traffic.now, tuning.memory_days)
        inputs = self._inputs(traffic, tracked, profile, traffic.now + horizon * timing.interval_seconds)
        least = np.maximum(tracked * np.maximum(1 / reach, tuning.least_envelope_share), traffic.floor)
        rise = (self.slopes * inputs).sum(axis=1)
        if tuning.trust_horizons:
            rise *= np.minimum(self.counts[:, _OVERALL, 0] / (tuning.trust_horizons * horizon), 1) ** 2
        envelope = np.maximum(tracked + rise, least)
        level = np.minimum(np.log(envelope / traffic.floor) / tuning.level_width_log_load, LEVELS - 1).astype(np.int64)
        slot = self.past[:, tick % HISTORY_TICKS]
        slot[:, _ENVELOPE], slot[:, _LEVEL], slot[:, _INPUTS] = np.where(traffic.valid, envelope, np.nan), level, inputs
        exceeds = self._growth_chances(self.counts[apps, level], level, horizon, traffic.blur[:, None], timing, tuning)
        return Outlook(np.log(envelope), exceeds)

    def renumber_ticks(self, row: int, later_by: int) -> None:
        """The ring buffer is indexed by tick, so a row from a forecast that counted differently must be turned."""
        self.past[row] = np.roll(self.past[row], later_by, axis=0)

    def _forget_across_gaps(self, now: Floats, timing: Timing) -> None:
        """After a restart or a stall, load has had longer to move than any forecast allowed for."""
        if (gap := np.abs(now - self.last_time) > _GAP_INTERVALS * timing.interval_seconds).any():
            self.past[gap], self.averages[gap] = np.nan, np.nan
        self.last_time = now.astype(float)

    def _learn_regression(
        self, rows: slice | Flags, due: Floats, load: Floats, scales: _TickScales, tuning: ForecastTuning
    ) -> None:
        """Add an example to the normal equations of `rows`, which the other arrays are already cut down to.

        Least squares finds the quantile q if an example weighs q / |error| above it, and (1 - q) / |error| below.
        """
        inputs, envelope = due[:, _INPUTS], due[:, _ENVELOPE]
        error = load - envelope
        side = np.where(error > 0, tuning.envelope_quantile, 1 - tuning.envelope_quantile)
        weight = side / np.maximum(np.abs(error), tuning.least_error_share * envelope)
        terms = np.concatenate([inputs, (load - inputs[:, _LOAD])[:, None]], axis=1)
        weighted = weight[:, None] * inputs
        self.moments[rows] = scales.kept_share * self.moments[rows] + weighted[:, :, None] * terms[:, None, :]

    def _learn_growth(
        self,
        rows: slice | Flags,
        apps: Ints,
        due: Floats,
        load: Floats,
        blur: Floats,
        scales: _TickScales,
        tuning: ForecastTuning,
    ) -> None:
        """Count how far load has passed its envelope, overall and at the level of that envelope."""
        outcome = np.empty((len(apps), 1 + len(GROWTH)))
        outcome[:, _TICKS] = 1
        outcome[:, _TICKS_BEYOND] = chance_beyond_grid(np.log(load / due[:, _ENVELOPE])[:, None], blur)
        level, kept = due[:, _LEVEL].astype(np.int64), scales.kept_share
        self.counts[rows, _OVERALL] = kept * self.counts[rows, _OVERALL] + outcome
        self.counts[apps, level] = kept**tuning.level_fading_power * self.counts[apps, level] + outcome

    def _advance_averages(
        self, traffic: Traffic, tracked: Floats, scales: _TickScales, tuning: ForecastTuning
    ) -> Floats:
        """Update the averages and the movement. Give the factor by which load may swing without being news.

        A larger change is a new level of load, so the averages are dragged along to within that factor.
        """
        load, valid = tracked[:, None], traffic.valid[:, None]
        averages = np.where(np.isnan(self.averages), load, np.maximum(self.averages, traffic.floor[:, None]))
        reach = np.exp(np.minimum(tuning.reach_movements * np.sqrt(self.movement[:, _USUAL, None]), 10.0))
        self.movement += valid * (np.log(load / averages[:, :1]) ** 2 - self.movement) / scales.movement_ticks
        averages += (load - averages) / scales.average_ticks
        np.maximum(averages[:, _TRENDS:], load, out=averages[:, _TRENDS:])
        averages[:, 1:] = np.minimum(np.maximum(averages[:, 1:], load / reach), load * reach)
        np.copyto(self.averages, averages, where=valid)
        return np.asarray(reach[:, 0])

    def _refit_slopes(self, floor: Floats, tuning: ForecastTuning) -> None:
        """Solve the ridge regression: (X'WX + ridge * usual load * I) slopes = X'Wy."""
        ridge = tuning.ridge * np.fmax(self.averages[:, _TRENDS - 1], floor)[:, None, None] * np.eye(INPUTS)
        self.slopes[:] = np.linalg.solve(self.moments[..., :-1] + ridge, self.moments[..., -1:])[..., 0]

    def _inputs(self, traffic: Traffic, tracked: Floats, profile: DailyProfile, horizon_time: Floats) -> Floats:
        """Give [app, input], in requests per second. What is not known yet is 0."""
        inputs, ahead = np.empty((len(tracked), INPUTS)), np.maximum(profile.around(horizon_time), traffic.floor)
        inputs[:, _FLOOR], inputs[:, _LOAD] = traffic.floor, tracked
        inputs[:, 2:-3] = self.averages - tracked[:, None]
        inputs[:, -3] = np.maximum(ahead - tracked, 0)
        inputs[:, -2] = ahead - np.maximum(profile.present(), traffic.floor)
        inputs[:, -1] = np.sqrt(self.movement[:, _RECENT]) * self.averages[:, _TRENDS - 2]
        inputs[np.isnan(inputs)] = 0
        return inputs

    def _growth_chances(
        self, level_counts: Floats, level: Ints, horizon: Ints, blur: Floats, timing: Timing, tuning: ForecastTuning
    ) -> Floats:
        """Give [app, point of GROWTH]: a prior, refined by the overall record and then by that of the present level."""
        per_window = timing.ticks_per_window
        # One surge takes this many forecasts by surprise.
        surge_ticks = (horizon + per_window)[:, None]
        prior = chance_beyond_grid(0.0, np.hypot(tuning.prior_spread, blur))
        forgiven_ticks = tuning.forgiven_surges * surge_ticks
        overall = _refined(prior, self.counts[:, _OVERALL], forgiven_ticks, tuning.prior_windows * per_window)
        # An idle app would otherwise keep replicas for hours, for the one time that it was woken.
        forgiven_ticks = np.where(level[:, None] == 0, forgiven_ticks, tuning.level_forgiven_surges * surge_ticks)
        counted = _refined(overall, level_counts, forgiven_ticks, tuning.level_prior_windows * per_window)
        return np.asarray(np.maximum(counted, _unseen_surges(tuning)))


@lru_cache(maxsize=16)
def _unseen_surges(tuning: ForecastTuning) -> Floats:
    """Give [point of GROWTH]. It is so small that only a high penalty buys headroom for it."""
    return np.asarray(tuning.unseen_share * np.exp(-np.maximum(GROWTH, 0) / tuning.unseen_growth))


def _horizon_ticks(traffic: Traffic, timing: Timing, tuning: ForecastTuning) -> Ints:
    """Give the nearest whole number of ticks, as far as the ring buffer reaches."""
    ticks = traffic.startup_seconds / timing.interval_seconds + tuning.extra_horizon_ticks
    return np.minimum(ticks + 0.5, HISTORY_TICKS - 1).astype(np.int64)


def _refined(prior: Floats, counts: Floats, forgiven_ticks: Floats, prior_ticks: float) -> Floats:
    """Give (ticks beyond + prior ticks * prior) / (ticks + prior ticks), with the forgiven taken off both counts."""
    counted = np.maximum(counts - forgiven_ticks, 0.0)
    return np.asarray((counted[:, _TICKS_BEYOND] + prior_ticks * prior) / (counted[:, _TICKS] + prior_ticks))
