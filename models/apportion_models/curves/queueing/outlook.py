"""The distribution of an app's load one start-up time ahead, and the risks that follow from it.

Growth is the log of the later load over the expected load. Its distribution is kept as the chance of passing each
point of a fixed grid.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints, interpolate_rows

# The grid is finely spaced near 0, where smooth traffic stays.
_FINE, _FIRST, _STEP = 0.15, -3.0, 0.11
GROWTH = _FINE * np.sinh(_FIRST + _STEP * np.arange(64))
_GROWTH_FACTORS = np.exp(GROWTH)
_LOSS_WEIGHTS = np.gradient(GROWTH) / _GROWTH_FACTORS


def chance_beyond_grid(growth: Floats | float, scale: Floats) -> Floats:
    """Give the chance that `growth` plus logistic noise passes each point. Columns [app, 1] give [app, point]."""
    return np.asarray(0.5 + 0.5 * np.tanh((growth - GROWTH) * (0.5 / scale)))


class Outlook(NamedTuple):
    """This is one tick's forecast of each app's load."""

    log_load: Floats
    """[app]: where load is headed."""
    exceeds: Floats
    """[app, point of GROWTH]: the chance that load ends up further above that."""

    def risks(self, log_headroom: Floats) -> tuple[Floats, Floats]:
        """Give the chance that load passes each knee, and the share of it that capacity cannot serve.

        `log_headroom` is [app, limit, count]: the log of what that many pods take, over the expected load. The last
        limit is capacity, and the others are knees. The results are [app, knee, count] and [app, count].
        """
        apps, limits, _ = log_headroom.shape
        tables = np.concatenate([self.exceeds, self._unserved_shares()])
        read = interpolate_rows(tables, _grid_position(log_headroom), _table_rows(apps, limits))
        # Below the grid all load passes capacity, so the share that is served falls in proportion to it.
        below_grid = np.exp(np.minimum(log_headroom[:, -1] - GROWTH[0], 0.0))
        return read[:, :-1], 1 - (1 - read[:, -1]) * below_grid

    def _unserved_shares(self) -> Floats:
        """Give the expected share of load beyond a capacity at each point h of the grid, as [app, point].

        For growth G, that is E[max(1 - exp(h - G), 0)], or exp(h) times the integral of P(G > g) exp(-g) from h on.
        """
        pieces = self.exceeds * _LOSS_WEIGHTS
        return np.asarray(_GROWTH_FACTORS * (pieces[:, ::-1].cumsum(axis=1)[:, ::-1] - pieces / 2))


def _grid_position(growth: Floats) -> Floats:
    # In single precision, since this is the largest array of a tick and only says where to read.
    return np.asarray(np.arcsinh(growth.astype(np.float32) / _FINE) / _STEP - _FIRST / _STEP)


@lru_cache(maxsize=64)
def _table_rows(apps: int, limits: int) -> Ints:
    """Give [app, limit, 1]: knees read the app's row of the first table, and capacity its row of the second."""
    return np.asarray(np.arange(apps)[:, None] + apps * (np.arange(limits) == limits - 1))[:, :, None]
