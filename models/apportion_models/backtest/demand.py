"""Replay recorded demand. Nothing is fitted, since demand is taken not to depend on the replicas that carry it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.backtest.history import PodHistory, Windows
from apportion_models.backtest.twin import AppTwin, Glimpse, Replayed, SingleAppWorld
from apportion_models.kinds.demand.reading import DemandReading


@dataclass(frozen=True)
class DemandHistory(PodHistory):
    """The past of an app that is scaled on CPU use or a query."""

    demanded_replicas: Floats

    @property
    def load(self) -> Floats:
        return self.demanded_replicas

    @cached_property
    def windows(self) -> Windows:
        return self.windows_with(self.ready)

    def windows_with(self, ready: Floats) -> Windows:
        """Each window is judged at its last tick, by the count that an HPA would have asked for then."""
        demanded, had = self.by_window(self.demanded_replicas)[:, -1], self.by_window(ready)[:, -1]
        missing = np.full(len(had), np.nan)
        for window in np.flatnonzero(np.isfinite(demanded + had)):
            needed = DemandReading(float(demanded[window])).needed(int(had[window]))
            missing[window] = max(needed - had[window], 0) / max(needed, 1)
        no_latency = np.full(len(had), np.nan)
        return Windows(no_latency, no_latency, missing)


@dataclass(frozen=True)
class DemandTwin(AppTwin):
    history: DemandHistory

    def late(self, windows: Windows) -> Flags:
        return windows.failed_share > 0

    def lost_per_hour(self, windows: Windows) -> Floats:
        return windows.failed_share * self.sla.range_per_hour


class DemandWorld(SingleAppWorld):
    def __init__(self, history: DemandHistory, first_tick: int) -> None:
        super().__init__(history, first_tick)
        self._history, self._ready = history, np.zeros(len(history.ready))

    def advance(self, tick: int) -> list[Glimpse]:
        (replicas, ready), demanded = self._pods(tick), float(self._history.demanded_replicas[tick])
        self._ready[tick] = ready
        return [Glimpse(replicas, ready, DemandReading(demanded) if demanded >= 0 else None)]

    def results(self) -> list[Replayed]:
        history = self._history
        return [Replayed(self._replicas, history.load / np.maximum(self._ready, 1), history.windows_with(self._ready))]
