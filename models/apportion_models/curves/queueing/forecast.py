"""How far load may have moved by the time a replica that is asked for now is Ready.

A small regression says where load is headed. How far past that it has gone before is counted separately
for each level of load and each degree of unrest, since a quiet night and a burst have different tails.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, interpolate_rows
from apportion_models.domain.timing import Timing

# Log of later load over expected load: finely spaced near 0, where smooth traffic stays.
_FINE, _FIRST, _STEP = 0.15, -3.0, 0.11
GROWTH = _FINE * np.sinh(_FIRST + _STEP * np.arange(64))
_GROWTH_FACTORS = np.exp(GROWTH)
_LOSS_WEIGHTS = np.gradient(GROWTH) / _GROWTH_FACTORS
HISTORY_TICKS = 128
MEMORY_WINDOWS = 2880
# Averages of load over these many windows are what the regression sees.
TREND_WINDOWS = np.array([0.5, 2.0, 8.0, 40.0])
RIDGE = 0.5
LEVELS, LEVEL_WIDTH = 14, 0.5
# Recent movement over usual movement, at the borders between calm, normal and restless.
UNREST_BORDERS = np.array([0.6, 1.5])
MOVEMENT_WINDOWS = np.array([5, 288])
CELLS = LEVELS * (len(UNREST_BORDERS) + 1)
# A record counts as much as the one that it refines once it has this many windows.
PRIOR_WINDOWS = 20
CELL_PRIOR_WINDOWS = 30
# A surge that happened once is not yet a habit, and is not worth keeping replicas for.
FORGIVEN_SURGES = 1.5
CELL_FORGIVEN_SURGES = 0.25
PRIOR_SPREAD = 0.045
# Whether an interval near the knee misses its objective is partly chance, the more so the fewer requests it
# holds. That acts like spread in the load: this much always, and a variance of this over the requests.
KNEE_BLUR = 0.02
COUNTING_BLUR = 1.2
# The newest rate is already about an interval old, and a decision stands for another.
HORIZON_TICKS = 2
# The regression heeds swings less from this size up, so that a few bursts do not set its slopes.
DAMPING = 1.0
# It may explain away at most this many of the app's usual movements as a blip. More than that is news.
MAX_REVERSION = 6.0


def _beyond(growth: Floats, scale: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh((growth - GROWTH) * (0.5 / scale)))


class Outlook(NamedTuple):
    log_load: Floats
    """[app]: where load is headed."""
    exceeds: Floats
    """[app, point of GROWTH]: the chance that load ends up further above that."""

    def risks(self, log_headroom: Floats) -> tuple[Floats, Floats]:
        """`log_headroom` is [app, limit, count]: logs of limits over the expected load, the last being capacity.

        Gives the chance that load passes each of the other limits, and the share that capacity cannot serve.
        """
        apps, limits, _ = log_headroom.shape
        pieces = self.exceeds * _LOSS_WEIGHTS
        lost = _GROWTH_FACTORS * (pieces[:, ::-1].cumsum(axis=1)[:, ::-1] - pieces / 2)
        # In single precision, since this is the largest array of a tick and only says where to read.
        position = np.arcsinh(log_headroom.astype(np.float32) / _FINE) / _STEP - _FIRST / _STEP
        read = interpolate_rows(np.concatenate([self.exceeds, lost]), position, _table_rows(apps, limits))
        below_grid = np.exp(np.minimum(log_headroom[:, -1] - GROWTH[0], 0))
        return read[:, :-1], 1 - (1 - read[:, -1]) * below_grid


@lru_cache(maxsize=64)
def _table_rows(apps: int, limits: int) -> Ints:
    return np.asarray(np.arange(apps)[:, None] + apps * (np.arange(limits) == limits - 1))[:, :, None]


@dataclass
class LoadForecast:
    """Each app's own record of how its load moved over its own start-up time. The first axis is the app."""

    past: Floats
    """[app, slot, column]: the course (NaN if unknown), its forecast, its cell, and the regression's inputs."""
    course: Floats
    """The sum of the moves of log load so far. Only its differences mean anything."""
    last_log_load: Floats
    trends: Floats
    movement: Floats
    """Recent and usual."""
    moments: Floats
    """The regression's normal equations: inputs by inputs and target."""
    slopes: Floats
    counts: Floats
    """[app, cell, column]: ticks in all, then ticks beyond each point of GROWTH. The last cell is all cells."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        inputs = len(TREND_WINDOWS)
        return cls(
            np.full((apps, HISTORY_TICKS, 3 + inputs), np.nan),
            np.zeros(apps),
            np.full(apps, np.nan),
            np.full((apps, inputs), np.nan),
            np.zeros((apps, 2)),
            np.zeros((apps, inputs, inputs + 1)),
            np.zeros((apps, inputs)),
            np.zeros((apps, CELLS + 1, 1 + len(GROWTH))),
        )

    def learn(
        self, tick: int, log_load: Floats, log_floor: Floats, valid: Flags, startup_seconds: Floats, timing: Timing
    ) -> Outlook:
        """Below `log_floor`, swings of load are large in ratio and mean nothing for the count.

        The outlook of a smaller load starts from the floor, which the caller must not take for demand.
        """
        # Chance cannot overload a pod that is all but idle.
        busy = np.exp(2 * np.minimum(log_load - log_floor, 0))
        course = self._follow(log_load, log_floor, valid)
        log_load, apps, per_window = np.maximum(log_load, log_floor), np.arange(len(valid)), timing.ticks_per_window
        horizon = np.minimum(startup_seconds / timing.interval_seconds + HORIZON_TICKS + 0.5, HISTORY_TICKS - 1).astype(
            np.int64
        )
        then = self.past[apps, (tick - horizon) % HISTORY_TICKS]
        seen = valid & ~np.isnan(then[:, 0])
        requests = np.maximum(np.exp(log_load) * timing.interval_seconds, 10)
        blur = np.sqrt(KNEE_BLUR**2 + busy * COUNTING_BLUR / requests)[:, None]
        rows = slice(None) if seen.all() else seen
        self._count(rows, apps[rows], then[rows], course[rows], blur[rows], timing)
        if tick % max(round(4 * per_window), 1) == 0:
            ridge = RIDGE * np.eye(len(TREND_WINDOWS))
            self.slopes[:] = np.linalg.solve(self.moments[..., :-1] + ridge, self.moments[..., -1:])[..., 0]

        trends = np.where(np.isnan(self.trends), course[:, None], self.trends)
        away = trends - course[:, None]
        moved = np.abs(away[:, :1]) - self.movement
        self.movement += valid[:, None] * moved / (MOVEMENT_WINDOWS * per_window)
        self.trends = np.where(valid[:, None], trends - away / (TREND_WINDOWS * per_window + 1), self.trends)

        level = np.minimum((log_load - log_floor) / LEVEL_WIDTH, LEVELS - 1).astype(np.int64)
        cell = level + LEVELS * UNREST_BORDERS.searchsorted(self.movement[:, 0] / (self.movement[:, 1] + 1e-9))
        expected_move = np.maximum((self.slopes * away).sum(axis=1), -MAX_REVERSION * self.movement[:, 1])
        now = self.past[:, tick % HISTORY_TICKS]
        now[:, 0], now[:, 1], now[:, 2], now[:, 3:] = (
            np.where(valid, course, np.nan),
            course + expected_move,
            cell,
            away,
        )

        surge = (horizon + per_window)[:, None]
        prior = _beyond(np.zeros(1), np.hypot(PRIOR_SPREAD, blur))
        overall = _refined(prior, self.counts[:, -1], FORGIVEN_SURGES * surge, PRIOR_WINDOWS * per_window)
        # An idle app would otherwise keep replicas for hours, for the one time that it was woken.
        forgiven = np.where(level == 0, FORGIVEN_SURGES, CELL_FORGIVEN_SURGES)[:, None] * surge
        own = _refined(overall, self.counts[apps, cell], forgiven, CELL_PRIOR_WINDOWS * per_window)
        return Outlook(log_load + expected_move, own)

    def renumber_ticks(self, row: int, later_by: int) -> None:
        """The ring buffer is indexed by tick, so a row from a forecast that counted differently must be turned."""
        self.past[row] = np.roll(self.past[row], later_by, axis=0)

    def _follow(self, log_load: Floats, log_floor: Floats, valid: Flags) -> Floats:
        """The course with this tick's move.

        The floor follows a belief, which drifts. Both ends of a move are therefore raised to the present floor, so
        that only a change of load counts as a move.
        """
        move = np.maximum(log_load, log_floor) - np.maximum(self.last_log_load, log_floor)
        course = self.course + np.nan_to_num(move)
        self.course = np.where(valid, course, self.course)
        self.last_log_load = np.where(valid, log_load, self.last_log_load)
        return np.asarray(course)

    def _count(
        self, rows: slice | Flags, apps: Ints, then: Floats, course: Floats, blur: Floats, timing: Timing
    ) -> None:
        kept = 1 - 1 / (MEMORY_WINDOWS * timing.ticks_per_window)
        terms = np.concatenate([then[:, 3:], course[:, None] - then[:, :1]], axis=1)
        weighted = terms[:, :-1] / (1 + (terms * terms).sum(axis=1, keepdims=True) / DAMPING**2)
        self.moments[rows] = kept * self.moments[rows] + weighted[:, :, None] * terms[:, None, :]
        outcome = np.ones((len(apps), 1 + len(GROWTH)))
        outcome[:, 1:] = _beyond((course - then[:, 1])[:, None], blur)
        cell = then[:, 2].astype(np.int64)
        self.counts[rows, -1] = kept * self.counts[rows, -1] + outcome
        # A cell is visited only now and then, so it must forget faster to keep up.
        self.counts[apps, cell] = kept**4 * self.counts[apps, cell] + outcome


def _refined(prior: Floats, counts: Floats, forgiven: Floats, prior_ticks: float) -> Floats:
    counted = np.maximum(counts - forgiven, 0)
    return np.asarray((counted[:, 1:] + prior_ticks * prior) / (counted[:, :1] + prior_ticks))
