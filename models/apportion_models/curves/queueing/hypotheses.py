"""The queues that a pod might be, and tables of how each behaves under load.

A hypothesis is a number of workers c and a variability v. At utilisation u, with Erlang's C formula for the chance
of having to wait, the mean wait and the number of requests in the pod are

    wait      = v * C(c, u) / (c * (1 - u))     in service times
    occupancy = u * (1 + wait)                  for each worker

Both rise with u. They have no closed inverse, so each is tabulated once and read backwards.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, interpolate_rows

_WORKER_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 40, 64, 128, 256, 1024)
# Allen and Cunneen's factor on the M/M/c wait, (1 + CV^2) / 2. High ones also stand for uneven balancing.
_VARIABILITIES = (0.6, 1.0, 2.5)
WORKERS = np.repeat(np.array(_WORKER_COUNTS, dtype=float), len(_VARIABILITIES))
# The index of the hypothesis that is the M/M/1 queue.
ONE_WORKER = _VARIABILITIES.index(1.0)

_HYPOTHESES = np.arange(len(WORKERS))
_BOTH_OCCUPANCY_ROWS = np.arange(2 * len(WORKERS)).reshape(2, 1, -1)
_LOG_AXIS = np.linspace(-12.0, 8.0, 1001)
_AXIS_START, _AXIS_STEP = _LOG_AXIS[0], _LOG_AXIS[1] - _LOG_AXIS[0]


def utilisation_at_occupancy(occupancy: Floats) -> tuple[Floats, Floats]:
    """Give log u, and the sensitivity d log occupancy / d log u. All three arrays are [app, hypothesis]."""
    both = interpolate_rows(_tables().by_occupancy, _position(occupancy), _BOTH_OCCUPANCY_ROWS)
    return both[0], both[1]


def log_utilisation_at_wait(wait: Floats) -> Floats:
    """Give log u for a mean wait in service times, or next to no load if it is not positive.

    The last axis of both arrays is the hypothesis.
    """
    log_utilisation = interpolate_rows(_tables().by_wait, _position(np.maximum(wait, 1e-30)), _HYPOTHESES)
    return np.where(wait > 0, log_utilisation, _AXIS_START)


def _position(value: Floats) -> Floats:
    return np.asarray((np.log(value) - _AXIS_START) / _AXIS_STEP)


class _QueueTables(NamedTuple):
    """The columns of both tables are the points of the log axis."""

    by_occupancy: Floats
    """It has a row of log u for each hypothesis, and then a row of sensitivity for each, so one read gives both."""
    by_wait: Floats
    """It has a row of log u for each hypothesis."""


@cache
def _tables() -> _QueueTables:
    log_utilisation = -np.logaddexp(0, -np.linspace(-13.0, 14.0, 2000))
    utilisation = np.exp(log_utilisation)
    by_occupancy, sensitivity, by_wait = [], [], []
    for workers in _WORKER_COUNTS:
        waiting_share = _erlang_c(workers, utilisation)
        for variability in _VARIABILITIES:
            wait = variability * waiting_share / (workers * (1 - utilisation))
            log_occupancy = log_utilisation + np.log1p(wait)
            by_occupancy.append(np.interp(_LOG_AXIS, log_occupancy, log_utilisation))
            sensitivity.append(np.interp(_LOG_AXIS, log_occupancy, np.gradient(log_occupancy, log_utilisation)))
            by_wait.append(np.interp(_LOG_AXIS, np.log(np.maximum(wait, 1e-300)), log_utilisation))
    return _QueueTables(np.array(by_occupancy + sensitivity), np.array(by_wait))


def _erlang_c(workers: int, utilisation: Floats) -> Floats:
    """Give the chance that a request must wait, from the recursion for Erlang's B formula, which cannot overflow."""
    offered, blocked = workers * utilisation, np.ones_like(utilisation)
    for worker in range(1, workers + 1):
        blocked = offered * blocked / (worker + offered * blocked)
    return np.asarray(blocked / (1 - utilisation * (1 - blocked)))
