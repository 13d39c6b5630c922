"""What the backtest needs of each kind of work: a twin that is fitted to history, and a world that replays it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.backtest.history import PodHistory, Windows
from apportion_models.domain.observation import Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla

MAX_LATENCY_ERROR = 0.2
# The twin's time over the SLO may differ from the real one by this share of all time, or else by half.
MAX_LATE_GAP = 0.02


class Replayed(NamedTuple):
    """What one app would have had and shown under Apportion."""

    replicas: Floats
    load_per_pod: Floats
    windows: Windows
    further: tuple[Windows, ...] = ()
    """For the objectives after the first, unless all of them judge the same figure."""

    def for_objective(self, place: int) -> "Replayed":
        return Replayed(self.replicas, self.load_per_pod, (self.windows, *self.further)[place if self.further else 0])

    def continued(self, later: "Replayed", window: int) -> "Replayed":
        """With the later replay's results from this window on."""

        def joined(own: Floats, other: Floats) -> Floats:
            cut = window * len(own) // len(self.windows.failed_share)
            return np.concatenate([own[:cut], other[cut:]])

        pairs = zip((self.windows, *self.further), (later.windows, *later.further), strict=True)
        first, *further = (Windows(*map(joined, *pair)) for pair in pairs)
        replicas, load_per_pod = joined(self.replicas, later.replicas), joined(self.load_per_pod, later.load_per_pod)
        return Replayed(replicas, load_per_pod, first, tuple(further))


class Glimpse(NamedTuple):
    """What the decider is shown of one app in one tick."""

    replicas: int
    ready: int
    reading: Reading | None
    """None in a gap."""


class ReplayWorld(ABC):
    """Runs some apps of one kind under the counts that it is given. Each list has one entry for each of them."""

    @abstractmethod
    def advance(self, tick: int) -> list[Glimpse]:
        """Run the interval that ends at `tick`."""

    @abstractmethod
    def scale(self, tick: int, counts: Sequence[int]) -> None: ...

    @abstractmethod
    def results(self) -> list[Replayed]: ...


class SingleAppWorld(ReplayWorld):
    """One app, whose pods are Ready a start-up time after they were asked for. The newest go first."""

    def __init__(self, history: PodHistory, first_tick: int) -> None:
        self._startup_ticks = history.startup_ticks
        self._counts = [round(history.first_replicas(first_tick))] * (len(history.ready) + self._startup_ticks)

    def _pods(self, tick: int) -> tuple[int, int]:
        """The count, and the Ready pods."""
        recent = self._counts[tick : tick + self._startup_ticks]
        return recent[-1], min(recent)

    def scale(self, tick: int, counts: Sequence[int]) -> None:
        (self._counts[tick + self._startup_ticks],) = counts

    @property
    def _replicas(self) -> Floats:
        return np.array(self._counts[self._startup_ticks - 1 : -1], dtype=float)


class FitCheck(NamedTuple):
    """How well a twin reproduces what happened, given the replicas that really ran."""

    latency_error: float
    actual_late_windows: int
    own_late_windows: int

    def late_gap(self, known_windows: int) -> Problem | None:
        actual, own = self.actual_late_windows, self.own_late_windows
        if abs(actual - own) <= max(MAX_LATE_GAP * known_windows, max(actual, own) / 2):
            return None
        shares = f"It was over its SLO {actual / known_windows:.1%} of the time, and the twin {own / known_windows:.1%}"
        return Problem(Reason.POOR_FIT, f"{shares}. Something other than load decides when it is slow.")


@dataclass(frozen=True)
class AppTwin:
    """One app as its history shows it. What it says of latency and of value is about its first objective."""

    history: PodHistory
    sla: Sla

    @cached_property
    def by_objective(self) -> Sequence[Self]:
        """The same twin, judged by each of the app's objectives in turn."""
        return [self, *map(self._for_objective, range(1, len(self.history.app.objectives)))]

    def _for_objective(self, place: int) -> Self:
        return replace(self, history=self.history.for_objective(place), sla=self.history.app.objectives[place])

    def fit_check(self) -> FitCheck | None:
        """None if nothing was fitted."""
        return None

    def doubt(self) -> Problem | None:
        """Why a replay could not be believed."""
        return None

    def beyond_history_share(self, replayed: Replayed) -> float:
        """Of the time, how much the replay asks of the pods what history never did."""
        return 0.0

    def late(self, windows: Windows) -> Flags:
        return windows.late(self.sla)

    def lost_per_hour(self, windows: Windows) -> Floats:
        values = self.sla.with_failures(np.nan_to_num(windows.latency_seconds), windows.failed_share)
        return np.asarray(self.sla.worst_and_best[1] - values)
