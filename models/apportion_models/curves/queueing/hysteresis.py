"""Hold each app's count still, by the rule that has lately cost that app least.

Getting a replica back takes time, and a new one may be slow at first, so how readily to start and stop replicas
differs from app to app. Every rule therefore runs on paper beside the real count, under the same load, and is charged
for its replicas and for what they would have lost.

The chosen count is put into the curve and not enforced, so a neighbour in real need can still outbid it.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from apportion_models.arrays import Flags, Floats, Ints, in_row_chunks
from apportion_models.curves.interface import LossPerHour, Signals
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_HYSTERESIS_TUNING, HysteresisTuning
from apportion_models.curves.scaling_rule import CHANGE_TICKS, Candidates, RuleMemory, worth_for_count
from apportion_models.curves.worth import curves_through
from apportion_models.domain.growth import most_by_default
from apportion_models.domain.timing import Timing

RULES = len(DEFAULT_HYSTERESIS_TUNING.rules)
# A longer start-up is cut to this on paper.
HISTORY_TICKS = 48
# A pod misses every interval that it starts in for more than a quarter.
_READY_BY_SHARE = 0.75
# In an array by rule, the last column is the real count.
_ON_PAPER, _REAL = slice(RULES), RULES


class _RuleTable(NamedTuple):
    price_shares: Floats
    """Each share that any rule names."""
    places: Ints
    """[3, rule]: where its shares to trigger, to fill and to keep are among those."""
    memory_factors: Floats
    handicaps: Floats


@lru_cache(maxsize=16)
def _rule_table(tuning: HysteresisTuning) -> _RuleTable:
    rules = np.array(tuning.rules)
    shares, places = np.unique(rules[:, :3], return_inverse=True)
    return _RuleTable(shares, places.reshape(-1, 3).T, rules[:, 3], 1 + tuning.handicap * (np.arange(RULES) > 0))


@dataclass
class Hysteresis:
    """This follows each app's count, in fact and under every rule. The first axis is the app."""

    history: NDArray[np.int32]
    """[app, rule, age]: the counts on paper, the newest first. They are -1 until the app's first reading."""
    ready: Floats
    """[app, rule]"""
    costs: Floats
    """[app, rule]: a fading sum, in replicas for one tick."""
    memories: Floats
    """[app, field of `RuleMemory`, rule and then the real count]"""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        history = np.full((apps, RULES, HISTORY_TICKS), -1, np.int32)
        memories = np.zeros((apps, len(RuleMemory._fields), RULES + 1))
        return cls(history, np.zeros((apps, RULES)), np.zeros((apps, RULES)), memories)

    def adjust(
        self,
        values: Floats,
        signals: Signals,
        timing: Timing,
        loss_per_hour: LossPerHour | None = None,
        tuning: HysteresisTuning = DEFAULT_HYSTERESIS_TUNING,
    ) -> Floats:
        """Learn from this tick's values, and give them adjusted. This changes memory, so call it once in a tick.

        Both are [app, count], per hour. Without `loss_per_hour`, the first rule is always followed.
        """
        price, baseline = np.maximum(signals.price_per_hour, 1e-12)[:, None], signals.baseline_replicas
        if (first := signals.usable & (self.history[:, 0, 0] < 0)).any():
            self.history[first], self.ready[first] = baseline[first, None, None], baseline[first, None]
        if loss_per_hour:
            self._charge_rules(signals, timing, loss_per_hour, price, tuning)
        wanted = self._apply_rules(values, signals, timing, price, _rule_table(tuning))

        def adjusted(rows: slice) -> Floats:
            worth = (values[rows, 1:] - values[rows, :-1]) / price[rows]
            worth = worth_for_count(worth, worth, baseline[rows], wanted[rows])
            return curves_through(values[rows], baseline[rows], worth * price[rows])

        return in_row_chunks(adjusted, *values.shape)

    def forget_costs(self, apps: Flags) -> None:
        """Where replicas turned out not to help, rules that held fewer were charged for losses that were not theirs."""
        self.costs[apps] = 0

    def _charge_rules(
        self, signals: Signals, timing: Timing, loss_per_hour: LossPerHour, price: Floats, tuning: HysteresisTuning
    ) -> None:
        """The newest pods go first, so those that are Ready are the fewest asked for over a start-up time."""
        startup_ticks = signals.startup_seconds[:, None, None] / timing.interval_seconds
        counts = self.history[..., tuning.lag_ticks : tuning.lag_ticks + int(startup_ticks.max()) + 2]
        during_startup = np.arange(counts.shape[2]) < startup_ticks + _READY_BY_SHARE
        ready = np.maximum(counts.min(axis=2, where=during_startup, initial=2**30), 0.0)
        new_share = np.maximum(ready - self.ready, 0) / np.maximum(ready, 1)
        paid, changed = self.history[..., 0], self.history[..., 0] != self.history[..., 1]
        cost = paid * (1 + CHANGE_TICKS * changed) + loss_per_hour(ready, new_share) / price
        fading = self.costs / (tuning.cost_windows * timing.ticks_per_window)
        self.costs += signals.complete[:, None] * (cost - fading)
        self.ready = ready

    def _apply_rules(self, values: Floats, signals: Signals, timing: Timing, price: Floats, table: _RuleTable) -> Ints:
        """Move the counts on paper, and give the count that the cheapest rule wants in place of the real one."""
        apps, width = values.shape
        rules, counts = np.empty((apps, RULES + 1), np.int64), np.empty((apps, RULES + 1))
        rules[:, _ON_PAPER], rules[:, _REAL] = np.arange(RULES), (self.costs * table.handicaps).argmin(axis=1)
        counts[:, _ON_PAPER], counts[:, _REAL] = self.history[..., 0], signals.baseline_replicas
        charges = table.price_shares[:, None] * np.arange(width)

        def best_counts(rows: slice) -> Floats:
            return np.asarray(((values[rows] / price[rows])[:, None] - charges).argmax(axis=2))

        best = in_row_chunks(best_counts, apps, charges.size)[np.arange(apps)[:, None], table.places[:, rules]]
        memory_seconds = table.memory_factors[rules] * (signals.startup_seconds[:, None] + timing.window_seconds)
        memory_ticks, memory = np.maximum(memory_seconds / timing.interval_seconds, 1.0), self.memories.swapaxes(0, 1)
        wanted = RuleMemory(*memory).wanted(counts, Candidates(*best), memory_ticks, signals.usable[:, None])
        self.history[..., 1:] = self.history[..., :-1]
        self.history[..., 0] = np.minimum(wanted, most_by_default(counts))[:, _ON_PAPER]
        return wanted[:, _REAL].astype(np.int64)
