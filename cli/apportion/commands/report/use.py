"""A pool's use over time, by app, for the chart at the top of the page."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from apportion_models.accounting.totals import HOUR_SECONDS, Totals
from apportion_models.arrays import Floats

REPLICAS = "replicas"
# More steps than a screen has pixels would only take memory.
MOST_STEPS = 800


@dataclass(frozen=True)
class HourlyUse:
    """Each figure is a mean over the logged part of a step, and NaN where nothing of the step was logged."""

    start: float
    step_seconds: float
    """A whole number of hours."""
    resource: str
    """The one that came closest to the pool's capacity. It is `REPLICAS` if any totals were made from transitions."""
    by_app: dict[str, Floats]
    """In millicores, bytes, devices or replicas."""
    capacity: Floats | None
    """The pool's own, without burst. None for `REPLICAS`."""


class UseByHour:
    """It takes one pool's totals in any order."""

    def __init__(self, start: float, end: float) -> None:
        hours = math.ceil((end - start) / HOUR_SECONDS)
        self._start, self._step_seconds = start, math.ceil(hours / MOST_STEPS) * HOUR_SECONDS
        steps = math.ceil((end - start) / self._step_seconds)

        def zeros() -> Floats:
            return np.zeros(steps)

        self._held: defaultdict[str, defaultdict[str, Floats]] = defaultdict(lambda: defaultdict(zeros))
        """By resource and app, in amounts times seconds."""
        self._capacity, self._seconds = defaultdict[str, Floats](zeros), defaultdict[str, Floats](zeros)
        self._sizes_known = True

    def add(self, totals: Totals) -> None:
        step, key = int((totals.time - self._start) // self._step_seconds), totals.key
        self._seconds[key][step] += totals.seconds
        if not totals.app:
            for resource, amount in totals.held.items():
                self._capacity[resource][step] += amount
            return
        self._held[REPLICAS][key][step] += totals.replica_seconds
        for resource, amount in totals.held.items():
            self._held[resource][key][step] += amount
        self._sizes_known &= bool(totals.held or not totals.cost)

    def use(self) -> HourlyUse:
        logged = np.max(list(self._seconds.values()), axis=0)
        logged[logged == 0] = np.nan
        resource = max(self._capacity, key=self._fullness) if self._capacity and self._sizes_known else REPLICAS
        by_app = {key: held / logged for key, held in self._held[resource].items()}
        capacity = None if resource == REPLICAS else self._capacity[resource] / logged
        return HourlyUse(self._start, self._step_seconds, resource, by_app, capacity)

    def _fullness(self, resource: str) -> float:
        capacity = self._capacity[resource]
        held = sum(self._held[resource].values(), np.zeros_like(capacity))
        return float(np.max(held / np.maximum(capacity, 1)))
