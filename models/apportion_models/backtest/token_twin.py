"""Fit a twin to a model server's history, test it there, and replay the recorded requests under other counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.backtest.fitting import MIN_STEADY_WINDOWS, SEEN_PERCENTILE
from apportion_models.backtest.history import Windows
from apportion_models.backtest.token_batches import Batches, TokenFlow
from apportion_models.backtest.token_history import MIN_STARTED, TokenHistory, windows_of
from apportion_models.backtest.token_likeness import Lender, Likeness
from apportion_models.backtest.token_replica import FittedEngine, fit_engine
from apportion_models.backtest.twin import MAX_LATENCY_ERROR, AppTwin, FitCheck, Glimpse, Replayed, SingleAppWorld
from apportion_models.curves.learned.twin import trailing_minima
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.units import format_duration

# The twin does not know which window was slow by chance, so its latency is compared over this many at a time.
COMPARED_WINDOWS = 15
# A request's work must be known to within this share, or else a replica's capacity would be a guess.
MAX_DOUBT_OF_WORK = 0.1
# Below this, an engine is as good as idle.
IDLE_UTILISATION = 0.1
# A real backlog stays with the replicas that got it, and so may outlast the twin's by this many windows.
AFTERMATH_WINDOWS = 3


@dataclass(frozen=True)
class TokenTwin(AppTwin):
    """Engines that batch continuously."""

    history: TokenHistory
    engine: FittedEngine
    likeness: Likeness
    readings: Sequence[TokenReading | None]
    """What it makes of the replicas that really ran, for each window."""
    utilisations: Floats
    """Of those windows."""

    @cached_property
    def windows(self) -> Windows:
        return windows_of(self.readings, self.sla)

    def fit_check(self) -> FitCheck:
        history, both = self.history, (self.history.windows, self.windows)
        actual, own = (windows.latency_seconds for windows in both)
        compared = history.busy & (actual > 0) & (own > 0)
        errors = np.log(actual[compared] / own[compared])
        stretches = np.array_split(errors, max(len(errors) // COMPARED_WINDOWS, 1))
        error = np.expm1(np.median([abs(stretch.mean()) for stretch in stretches])) if len(errors) else 0.0
        return FitCheck(float(error), *(int((self.late(windows) & history.known).sum()) for windows in both))

    def doubt(self) -> Problem | None:
        history, actual = self.history, self.history.windows.latency_seconds
        if not (actual[history.busy] > 0).any():
            return Problem(Reason.NO_DATA, f"Its history has no histogram of {self.sla.spec.signal}.")
        if (check := self.fit_check()).latency_error > MAX_LATENCY_ERROR:
            return Problem(
                Reason.POOR_FIT,
                f"The twin's latency is typically {check.latency_error:.0%} off. Requests may fall unevenly on the "
                "replicas, or come in very short bursts, or the model or its GPUs may have changed.",
            )
        if problem := check.late_gap(int(history.known.sum())):
            return problem
        idle = actual[history.busy & (self.utilisations < IDLE_UTILISATION) & (actual > 0)]
        if len(idle) >= COMPARED_WINDOWS and (seconds := float(np.median(idle))) > self.sla.middle_seconds:
            latency = f"{self.sla.statistic} of {format_duration(seconds)}"
            return Problem(
                Reason.OBJECTIVE_OUT_OF_REACH, f"Even an idle replica has a {latency}. Loosen the objective."
            )
        if self.engine.doubt_of_work > MAX_DOUBT_OF_WORK:
            return Problem(
                Reason.TOO_LITTLE_HISTORY,
                "Its replicas never had enough load, or loads that differed enough, to show how they slow down. The "
                f"work of a request is known only to within {self.engine.doubt_of_work:.0%}, and a twin needs "
                f"{MAX_DOUBT_OF_WORK:.0%}.",
            )
        return None

    def beyond_history_share(self, replayed: Replayed) -> float:
        history = self.history
        most = np.percentile(self.utilisations[history.busy], SEEN_PERCENTILE)
        return float((history.by_window(replayed.load_per_pod).mean(axis=1)[history.known] > most).mean())


def fit_tokens(history: TokenHistory) -> TokenTwin | Problem:
    sla, stride = history.app.sla, history.stride
    assert sla is not None
    steady = history.busy & history.unchanged & ~history.backlogged
    if steady.sum() < MIN_STEADY_WINDOWS:
        return Problem(
            Reason.TOO_LITTLE_HISTORY,
            f"Only {steady.sum()} windows have {MIN_STARTED} requests or more, both latencies, no backlog and an "
            f"unchanged count of replicas. A twin needs {MIN_STEADY_WINDOWS}.",
        )
    engine = fit_engine(history, steady)
    batches, flows = Batches(history, engine), list[TokenFlow]()
    for tick, ready in enumerate(np.nan_to_num(history.ready).tolist()):
        batches.advance(tick, ready)
        if tick % stride == stride - 1:
            flows.append(batches.window())

    # The twin adds the wait in a backlog by itself, so a window in which it sees one cannot lend. A real backlog that
    # load does not explain is lent like any other luck.
    troubled = np.array([flow.backlog_seconds > 0 or not flow.started for flow in flows], dtype=float)
    calm = history.busy & (trailing_minima(-troubled, [AFTERMATH_WINDOWS])[0] == 0)
    if calm.sum() < MIN_STEADY_WINDOWS:
        return Problem(Reason.POOR_FIT, "The twin has a backlog nearly all the time, even where the replicas had none.")
    likeness = Likeness(history, engine.room, flows, calm)
    readings = [likeness.reading(likeness.lender(window, flow), flow, flow) for window, flow in enumerate(flows)]
    return TokenTwin(history, sla, engine, likeness, readings, np.array([flow.utilisation for flow in flows]))


class TokenWorld(SingleAppWorld):
    """Shows the decider whole readings, and is judged by the one at the end of each window."""

    def __init__(self, twin: TokenTwin, first_tick: int) -> None:
        super().__init__(twin.history, first_tick)
        history = self._history = twin.history
        self._likeness, self._batches = twin.likeness, Batches(history, twin.engine)
        self._lender: Lender | None = None
        self._gaps, self._utilisations = np.isnan(history.load), np.zeros(len(history.ready))
        self._readings: list[TokenReading | None] = [None] * len(history.readings)

    def advance(self, tick: int) -> list[Glimpse]:
        (replicas, ready), stride = self._pods(tick), self._history.stride
        latest, flow = self._batches.advance(tick, ready), self._batches.window()
        self._utilisations[tick], ends_window = latest.utilisation, tick % stride == stride - 1
        # Readings that overlap share most of their luck, so they share a lender.
        if ends_window or self._lender is None:
            self._lender = self._likeness.lender(tick // stride, flow)
        reading = self._likeness.reading(self._lender, flow, latest)
        if ends_window:
            self._readings[tick // stride] = reading
        unseen = not ready or self._gaps[max(tick + 1 - stride, 0) : tick + 1].any()
        return [Glimpse(replicas, ready, None if unseen else reading)]

    def results(self) -> list[Replayed]:
        first, *further = (windows_of(self._readings, sla) for sla in self._history.app.objectives)
        return [Replayed(self._replicas, self._utilisations, first, tuple(further))]
