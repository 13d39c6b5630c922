"""How far load may have moved by the time a replica that is asked for now is Ready.

A small regression says where load is headed. How far past that it has gone before is counted separately
for each level of load and each degree of unrest, since a quiet night and a burst have different tails. One level
with one degree of unrest is a cell. The horizon is the number of ticks that the forecast looks ahead.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_TUNING, ForecastTuning
from apportion_models.curves.queueing.outlook import GROWTH, Outlook, chance_beyond_grid
from apportion_models.domain.timing import Timing

HISTORY_TICKS = 128
TRENDS = len(DEFAULT_TUNING.forecast.trend_windows)
LEVELS = 14
CELLS = LEVELS * (len(DEFAULT_TUNING.forecast.unrest_borders) + 1)

# The columns of `past`.
_COURSE, _EXPECTED_COURSE, _CELL, _INPUTS = 0, 1, 2, slice(3, 3 + TRENDS)
# The columns of `movement`.
_RECENT, _USUAL = 0, 1
# The columns of `counts`, and its row for all cells together.
_TICKS, _TICKS_BEYOND, _OVERALL = slice(0, 1), slice(1, None), CELLS


class _TickScales(NamedTuple):
    """These are the parts of the tuning that every tick needs as arrays or in ticks."""

    trend_ticks: Floats
    movement_ticks: Floats
    unrest_borders: Floats
    refit_ticks: int
    kept_share: float
    """This share of the regression's sums and of the overall record outlasts a tick."""


@lru_cache(maxsize=16)
def _tick_scales(tuning: ForecastTuning, ticks_per_window: float) -> _TickScales:
    return _TickScales(
        trend_ticks=np.array(tuning.trend_windows) * ticks_per_window + 1,
        movement_ticks=np.array(tuning.movement_windows) * ticks_per_window,
        unrest_borders=np.array(tuning.unrest_borders),
        refit_ticks=max(round(tuning.refit_windows * ticks_per_window), 1),
        kept_share=1 - 1 / (tuning.memory_windows * ticks_per_window),
    )


@dataclass
class LoadForecast:
    """This is each app's own record of how its load moved over its own start-up time. The first axis is the app."""

    past: Floats
    """[app, tick modulo HISTORY_TICKS, column]: a ring buffer of forecasts that await their outcomes.

    Each has the course (NaN if unknown), the course that was expected, the cell, and the regression's inputs.
    """
    course: Floats
    """The sum of the moves of log load so far. Only its differences mean anything."""
    last_log_load: Floats
    trends: Floats
    """[app, trend]: moving averages of the course."""
    movement: Floats
    """[app, column]: how far the course lies from its fastest trend, recently and usually."""
    moments: Floats
    """[app, trend, trend + 1]: the regression's normal equations, with the target in the last column."""
    slopes: Floats
    """[app, trend]: their solution."""
    counts: Floats
    """[app, cell, column]: ticks in all, then ticks beyond each point of GROWTH. The last cell is all cells."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(
            past=np.full((apps, HISTORY_TICKS, _INPUTS.stop), np.nan),
            course=np.zeros(apps),
            last_log_load=np.full(apps, np.nan),
            trends=np.full((apps, TRENDS), np.nan),
            movement=np.zeros((apps, 2)),
            moments=np.zeros((apps, TRENDS, TRENDS + 1)),
            slopes=np.zeros((apps, TRENDS)),
            counts=np.zeros((apps, CELLS + 1, 1 + len(GROWTH))),
        )

    def learn(
        self,
        tick: int,
        log_load: Floats,
        log_floor: Floats,
        valid: Flags,
        startup_seconds: Floats,
        timing: Timing,
        tuning: ForecastTuning = DEFAULT_TUNING.forecast,
    ) -> Outlook:
        """Learn from the forecast that falls due in this tick, and make a new one. The arrays are [app].

        Below `log_floor`, swings of load are large in ratio and mean nothing for the count. The outlook of a smaller
        load starts from the floor, which the caller must not take for demand.
        """
        scales, apps = _tick_scales(tuning, timing.ticks_per_window), np.arange(len(valid))
        log_tracked = np.maximum(log_load, log_floor)
        horizon = _horizon_ticks(startup_seconds, timing, tuning)
        blur = _blur(log_load, log_tracked, timing, tuning)
        course = self._advance_course(log_load, log_tracked, log_floor, valid)

        due = self.past[apps, (tick - horizon) % HISTORY_TICKS]
        seen = valid & ~np.isnan(due[:, _COURSE])
        # A slice makes no copies, and in most ticks every app has an outcome.
        rows = slice(None) if seen.all() else seen
        self._learn_regression(rows, due[rows], course[rows], scales, tuning)
        self._learn_growth(rows, apps[rows], due[rows], course[rows], blur[rows], scales, tuning)
        if tick % scales.refit_ticks == 0:
            self._refit_slopes(tuning)

        inputs = self._advance_trends(course, valid, scales)
        level, cell = self._level_and_cell(log_tracked - log_floor, scales, tuning)
        expected_move = self._expected_move(inputs, tuning)
        self._remember(tick, np.where(valid, course, np.nan), course + expected_move, cell, inputs)
        exceeds = self._growth_chances(self.counts[apps, cell], level, horizon, blur, timing, tuning)
        return Outlook(log_tracked + expected_move, exceeds)

    def renumber_ticks(self, row: int, later_by: int) -> None:
        """The ring buffer is indexed by tick, so a row from a forecast that counted differently must be turned."""
        self.past[row] = np.roll(self.past[row], later_by, axis=0)

    def _advance_course(self, log_load: Floats, log_tracked: Floats, log_floor: Floats, valid: Flags) -> Floats:
        """Give the course with this tick's move, and keep it where the reading is valid.

        The floor follows a belief, which drifts. Both ends of a move are therefore raised to the present floor, so
        that only a change of load counts as a move.
        """
        move = log_tracked - np.maximum(self.last_log_load, log_floor)
        move[np.isnan(move)] = 0  # An app's first reading has nothing to move from.
        course = self.course + move
        np.copyto(self.course, course, where=valid)
        np.copyto(self.last_log_load, log_load, where=valid)
        return np.asarray(course)

    def _learn_regression(
        self, rows: slice | Flags, due: Floats, course: Floats, scales: _TickScales, tuning: ForecastTuning
    ) -> None:
        """Add an example to the normal equations of `rows`, which the other arrays are already cut down to.

        With x for the inputs a horizon ago, and y for the move of the course since then:

            moments = kept share * moments + outer(x, [x, y]) / (1 + |[x, y]|^2 / damping^2)
        """
        terms = np.concatenate([due[:, _INPUTS], (course - due[:, _COURSE])[:, None]], axis=1)
        weighted = terms[:, :-1] / (1 + (terms * terms).sum(axis=1, keepdims=True) / tuning.damping_log_load**2)
        self.moments[rows] = scales.kept_share * self.moments[rows] + weighted[:, :, None] * terms[:, None, :]

    def _learn_growth(
        self,
        rows: slice | Flags,
        apps: Ints,
        due: Floats,
        course: Floats,
        blur: Floats,
        scales: _TickScales,
        tuning: ForecastTuning,
    ) -> None:
        """Count how far load has passed its forecast, overall and in the cell where that forecast was made."""
        outcome = np.empty((len(apps), 1 + len(GROWTH)))
        outcome[:, _TICKS] = 1
        outcome[:, _TICKS_BEYOND] = chance_beyond_grid((course - due[:, _EXPECTED_COURSE])[:, None], blur)
        cell, kept = due[:, _CELL].astype(np.int64), scales.kept_share
        self.counts[rows, _OVERALL] = kept * self.counts[rows, _OVERALL] + outcome
        self.counts[apps, cell] = kept**tuning.cell_fading_power * self.counts[apps, cell] + outcome

    def _refit_slopes(self, tuning: ForecastTuning) -> None:
        """Solve the ridge regression: (X'X + ridge * I) slopes = X'y."""
        ridge = tuning.ridge * np.eye(TRENDS)
        self.slopes[:] = np.linalg.solve(self.moments[..., :-1] + ridge, self.moments[..., -1:])[..., 0]

    def _advance_trends(self, course: Floats, valid: Flags, scales: _TickScales) -> Floats:
        """Update the trends and the movement. Give the regression's inputs, [app, trend]: old trends less course."""
        course, valid = course[:, None], valid[:, None]
        trends = np.where(np.isnan(self.trends), course, self.trends)
        inputs = trends - course
        self.movement += valid * (np.abs(inputs[:, :1]) - self.movement) / scales.movement_ticks
        np.copyto(self.trends, trends - inputs / scales.trend_ticks, where=valid)
        return np.asarray(inputs)

    def _level_and_cell(self, log_over_floor: Floats, scales: _TickScales, tuning: ForecastTuning) -> tuple[Ints, Ints]:
        level = np.minimum(log_over_floor / tuning.level_width_log_load, LEVELS - 1).astype(np.int64)
        unrest = self.movement[:, _RECENT] / (self.movement[:, _USUAL] + 1e-9)
        return level, level + LEVELS * scales.unrest_borders.searchsorted(unrest)

    def _expected_move(self, inputs: Floats, tuning: ForecastTuning) -> Floats:
        deepest_fall = -tuning.max_reversion_movements * self.movement[:, _USUAL]
        return np.asarray(np.maximum((self.slopes * inputs).sum(axis=1), deepest_fall))

    def _remember(self, tick: int, course: Floats, expected_course: Floats, cell: Ints, inputs: Floats) -> None:
        slot = self.past[:, tick % HISTORY_TICKS]
        slot[:, _COURSE] = course
        slot[:, _EXPECTED_COURSE] = expected_course
        slot[:, _CELL] = cell
        slot[:, _INPUTS] = inputs

    def _growth_chances(
        self, cell_counts: Floats, level: Ints, horizon: Ints, blur: Floats, timing: Timing, tuning: ForecastTuning
    ) -> Floats:
        """Give [app, point of GROWTH]: a prior, refined by the overall record and then by that of the present cell."""
        per_window = timing.ticks_per_window
        # One surge takes this many forecasts by surprise.
        surge_ticks = (horizon + per_window)[:, None]
        prior = chance_beyond_grid(0.0, np.hypot(tuning.prior_spread, blur))
        forgiven_ticks = tuning.forgiven_surges * surge_ticks
        overall = _refined(prior, self.counts[:, _OVERALL], forgiven_ticks, tuning.prior_windows * per_window)
        # An idle app would otherwise keep replicas for hours, for the one time that it was woken.
        forgiven_ticks = np.where(level[:, None] == 0, forgiven_ticks, tuning.cell_forgiven_surges * surge_ticks)
        return _refined(overall, cell_counts, forgiven_ticks, tuning.cell_prior_windows * per_window)


def _horizon_ticks(startup_seconds: Floats, timing: Timing, tuning: ForecastTuning) -> Ints:
    """Give the nearest whole number of ticks, as far as the ring buffer reaches."""
    ticks = startup_seconds / timing.interval_seconds + tuning.extra_horizon_ticks
    return np.minimum(ticks + 0.5, HISTORY_TICKS - 1).astype(np.int64)


def _blur(log_load: Floats, log_tracked: Floats, timing: Timing, tuning: ForecastTuning) -> Floats:
    """Give the spread in log load that stands for chance near the knee, as [app, 1].

    It is sqrt(knee blur^2 + busy * counting blur / requests). Chance cannot overload a pod that is all but idle, so
    below the floor `busy` falls from 1 with the square of the load.
    """
    busy = np.exp(2 * (log_load - log_tracked))
    requests = np.maximum(np.exp(log_tracked) * timing.interval_seconds, tuning.min_counted_requests)
    return np.asarray(np.sqrt(tuning.knee_blur**2 + busy * tuning.counting_blur / requests)[:, None])


def _refined(prior: Floats, counts: Floats, forgiven_ticks: Floats, prior_ticks: float) -> Floats:
    """Give (ticks beyond + prior ticks * prior) / (ticks + prior ticks), with the forgiven taken off both counts."""
    counted = np.maximum(counts - forgiven_ticks, 0.0)
    return np.asarray((counted[:, _TICKS_BEYOND] + prior_ticks * prior) / (counted[:, _TICKS] + prior_ticks))
