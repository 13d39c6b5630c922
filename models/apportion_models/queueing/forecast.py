"""How far load may have moved by the time a replica that is asked for now is Ready."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats, interpolate_rows
from apportion_models.queueing.signals import Timing

# Log of later load over present load.
GROWTH = np.linspace(-1.5, 2.5, 101)
_STEP = GROWTH[1] - GROWTH[0]
HISTORY_TICKS = 128
MEMORY_WINDOWS = 720
PRIOR_WINDOWS = 20
# A surge that happened once or twice is not yet a habit, and is not worth keeping replicas for.
FORGIVEN_SURGES = 2


def _beyond(growth: Floats, scale: float) -> Floats:
    return np.asarray((1 + np.tanh((growth - GROWTH) / (2 * scale))) / 2)


_PRIOR = _beyond(np.zeros(1), 0.05)


@dataclass(frozen=True)
class Outlook:
    exceeds: Floats
    """[app, point of GROWTH]: the chance that load grows by more."""

    def chance_above(self, log_headroom: Floats) -> Floats:
        """For [app, ...] logs of a limit over present load, the chance that load passes the limit."""
        return self._read(self.exceeds, log_headroom)

    def share_lost(self, log_headroom: Floats) -> Floats:
        """For [app, count] logs of capacity over present load, the expected share that cannot be served."""
        pieces = self.exceeds * np.exp(-GROWTH) * _STEP
        lost = np.exp(GROWTH) * (np.cumsum(pieces[:, ::-1], axis=1)[:, ::-1] - pieces / 2)
        below_grid = np.exp(np.minimum(log_headroom - GROWTH[0], 0))
        return np.asarray(1 - (1 - self._read(lost, log_headroom)) * below_grid)

    def _read(self, table: Floats, log_headroom: Floats) -> Floats:
        rows = np.arange(len(table)).reshape(-1, *[1] * (log_headroom.ndim - 1))
        return interpolate_rows(table, (log_headroom - GROWTH[0]) / _STEP, rows)


@dataclass
class LoadForecast:
    """Each app's own record of how its load moved over its own start-up time."""

    log_loads: Floats
    """[app, ticks ago], NaN where unknown."""
    ticks_beyond: Floats
    """[app, point of GROWTH]"""
    ticks: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.full((apps, HISTORY_TICKS), np.nan), np.zeros((apps, len(GROWTH))), np.zeros(apps))

    def learn(self, log_load: Floats, valid: Flags, startup_seconds: Floats, timing: Timing) -> Outlook:
        # A rate describes the middle of its window, and a decision stands for an interval.
        horizon_ticks = (startup_seconds + timing.window_seconds / 2) / timing.interval_seconds + 1
        horizon = np.minimum(horizon_ticks.round().astype(np.int64), HISTORY_TICKS - 1)
        self.log_loads[:, 1:] = self.log_loads[:, :-1]
        self.log_loads[:, 0] = np.where(valid, log_load, np.nan)
        growth = self.log_loads[:, 0] - self.log_loads[np.arange(len(horizon)), horizon]
        seen = ~np.isnan(growth)
        kept = 1 - seen / (MEMORY_WINDOWS * timing.ticks_per_window)
        beyond = _beyond(np.where(seen, growth, -np.inf)[:, None], 0.03)
        self.ticks_beyond = self.ticks_beyond * kept[:, None] + beyond
        self.ticks = self.ticks * kept + seen

        forgiven = FORGIVEN_SURGES * (horizon + timing.ticks_per_window)
        prior_ticks = PRIOR_WINDOWS * timing.ticks_per_window
        counted = np.maximum(self.ticks_beyond - forgiven[:, None], 0) + prior_ticks * _PRIOR
        return Outlook(counted / (np.maximum(self.ticks - forgiven, 0) + prior_ticks)[:, None])
