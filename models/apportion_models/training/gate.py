"""Replay held-out time in the twin under each contender, and pass a candidate only on a confident gain.

Each contender's curve comes from the code that serves it in the operator, bounds included.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, map_arrays
from apportion_models.curves.interface import Basis
from apportion_models.curves.learned.hybrid import Hybrid
from apportion_models.curves.learned.model import ServedModel
from apportion_models.curves.learned.twin import CostTwin, trailing_minima
from apportion_models.curves.queueing.hysteresis import Hysteresis
from apportion_models.scaling.data_quality import UNSETTLED_WINDOWS
from apportion_models.training.belief_replay import BeliefReplay, side_by_side, signals_by_tick
from apportion_models.training.replay import LoggedDemand, loss_shares, next_counts

# Held-out time is cut into this many stretches, whose costs are taken to be independent.
STRETCHES = 24
# Student's t, one-sided at 95 %, with one degree of freedom fewer than that.
CONFIDENCE_FACTOR = 1.714
# A smaller gain is within what the twin gets wrong.
MIN_GAIN_SHARE = 0.01


class Contender(NamedTuple):
    beliefs: BeliefReplay
    twin: CostTwin
    model: ServedModel | None
    """None for the queueing model."""


@dataclass(frozen=True)
class Replay:
    """What one contender cost on the held-out time."""

    costs_per_hour: Floats
    """[stretch]"""
    mean_replicas: float
    loss_share: float
    reading_loss_share: float
    """As readings would show it, in which one bad interval spoils a whole window."""

    @property
    def cost_per_hour(self) -> float:
        return float(self.costs_per_hour.mean())


def lower_bound(gains: Floats) -> float:
    return float(gains.mean() - CONFIDENCE_FACTOR * gains.std(ddof=1) / math.sqrt(len(gains)))


def passes(own_gains: Floats, pool_gains: Floats, incumbent_cost_per_hour: float) -> bool:
    """One bursty app's day seldom proves much by itself, so it may lean on all of the pool's candidates together."""
    worthwhile = bool(own_gains.mean() > MIN_GAIN_SHARE * incumbent_cost_per_hour)
    return worthwhile and max(lower_bound(own_gains), lower_bound(pool_gains)) > 0


def replay_held_out(contenders: Sequence[Contender]) -> list[Replay]:
    """The contenders come from one call of `replay_beliefs`."""
    schedules = _schedules(contenders)
    return [_priced(contender, schedule) for contender, schedule in zip(contenders, schedules, strict=True)]


def _schedules(contenders: Sequence[Contender]) -> Floats:
    """[contender, tick]"""
    all_beliefs = [contender.beliefs for contender in contenders]
    logs, timing = [beliefs.log for beliefs in all_beliefs], all_beliefs[0].log.subject.timing
    logged = signals_by_tick(logs, [beliefs.log.split for beliefs in all_beliefs])
    time = side_by_side([beliefs.log.time[beliefs.log.split :] for beliefs in all_beliefs])
    held_out = [map_arrays(lambda series, at=beliefs.log.split: series[at:], beliefs.basis) for beliefs in all_beliefs]
    bases: Basis = map_arrays(lambda *series: side_by_side(series), *held_out)
    prices = np.array([beliefs.price_per_hour for beliefs in all_beliefs])
    ranges = np.array([log.subject.sla.range_per_hour for log in logs])
    least, most = np.array([(log.subject.spec.min_replicas, log.subject.spec.max_replicas) for log in logs]).T
    every_count = np.arange(bases.lost.shape[2])
    charges = np.where(
        (every_count < least[:, None]) | (every_count > most[:, None]), np.inf, prices[:, None] * every_count
    )

    hysteresis, hybrid = Hysteresis.unknown(len(logs)), Hybrid(timing)
    learned = np.array([row for row, contender in enumerate(contenders) if contender.model])
    hybrid.set_models([contender.model for contender in contenders if contender.model])
    delays = np.array([contender.twin.delays() for contender in contenders]).T[:, :, None]
    past = int(delays.max()) + 1
    pending = np.arange(past)[::-1] > delays
    schedules = np.repeat(np.clip(logged.baseline_replicas[0], least, most)[:, None], past + len(time), axis=1)
    added: deque[Floats] = deque(maxlen=int(UNSETTLED_WINDOWS * timing.ticks_per_window))
    was_ready = schedules[:, 0]
    for tick in range(len(time)):
        recent, basis = schedules[:, tick : tick + past], Basis(*(series[tick] for series in bases))
        ready, baseline = np.where(pending, most[:, None], recent).min(axis=2).mean(axis=0), recent[:, -1]
        added.append(np.maximum(ready - was_ready, 0))
        was_ready, cold_share = ready, sum(added) / np.maximum(ready, 1)
        signals = replace(
            logged.rows(tick),
            baseline_replicas=baseline,
            ready_pods=ready,
            cold_share=cold_share,
            price_per_hour=prices,
        )
        values = hysteresis.adjust(-ranges[:, None] * basis.lost, signals, timing)
        own = Basis(*(array[learned] for array in basis))
        advice = hybrid.advise(signals.rows(learned), own, values[learned], ranges[learned], time[tick, learned])
        values[learned] = advice.values_per_hour
        wanted = np.where(signals.usable, (values - charges).argmax(axis=1), baseline)
        schedules[:, past + tick] = next_counts(baseline, wanted, wanted)
    return schedules[:, past:].astype(float)


def _priced(contender: Contender, schedule: Floats) -> Replay:
    beliefs, twin, _ = contender
    demand, ticks = LoggedDemand.of(beliefs, twin), np.arange(beliefs.log.split, len(beliefs.log))
    schedule, known = schedule[: len(ticks)], demand.known[ticks] > 0
    lost = loss_shares(twin, demand, schedule, ticks)
    costs = beliefs.price_per_hour * (schedule + beliefs.range_in_prices * lost)[known]
    worst_in_window = -trailing_minima(-lost, [round(beliefs.log.subject.timing.ticks_per_window) - 1])[0]
    return Replay(
        np.array([stretch.mean() for stretch in np.array_split(costs, STRETCHES)]),
        float(schedule[known].mean()),
        float(lost[known].mean()),
        float(np.minimum(worst_in_window[known], 1).mean()),
    )
