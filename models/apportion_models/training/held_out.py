"""Replay held-out time in the twin: the counts that policies would have chosen, and what those would have cost.

Curves come from the code that serves them in the operator, and counts pass through its arbiter and its rate limits.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import ALL_ROWS, Flags, Floats, Ints, NamedArrays, map_arrays, rows_of, set_row
from apportion_models.curves.interface import Basis, Signals
from apportion_models.curves.learned.hybrid import Hybrid
from apportion_models.curves.learned.model import ServedModel
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.queueing.adaptive_tuning import HysteresisTuning
from apportion_models.curves.queueing.hysteresis import Hysteresis
from apportion_models.domain.growth import most_by_default
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.timing import UNSETTLED_WINDOWS
from apportion_models.kinds.requests.signals import gather_signals
from apportion_models.scaling.guards.rate_limits import ScaleHistory
from apportion_models.scaling.guards.schedules import limits_at
from apportion_models.specs.pool import UNCAPPED
from apportion_models.training.belief_replay import BeliefReplay
from apportion_models.training.logs import INTERVAL_TOLERANCE, Subject
from apportion_models.training.replay import LoggedDemand, loss_shares
from apportion_models.training.shared_pool import LoggedCounts, ReplayedPool

# In a table of ticks: the app's held-out time does not include this moment.
ABSENT = -1


@dataclass(frozen=True)
class HeldOut:
    """The newest part of one app's log. It shares no array with the rest, which can then be let go."""

    subject: Subject
    twin: CostTwin
    time: Floats
    table: Floats
    basis: Basis
    hysteresis: NamedArrays
    first_replicas: int
    price_per_hour: float
    demand: LoggedDemand
    """Of the whole log, in which the held-out part begins at `split`."""
    split: int
    holding: LoggedCounts

    @classmethod
    def of(cls, beliefs: BeliefReplay, twin: CostTwin) -> Self:
        log, split = beliefs.log, beliefs.log.split
        assert log.table is not None
        basis = map_arrays(lambda series: series[split:].copy(), beliefs.basis)
        return cls(
            subject=log.subject,
            twin=twin,
            # A tick that stands for a break may be dated a little before the row that it follows.
            time=np.maximum.accumulate(log.time[split:]),
            table=log.table[split:].copy(),
            basis=basis._replace(lost=basis.lost.astype(np.float32)),
            hysteresis=beliefs.hysteresis_at_split,
            first_replicas=int(log.replicas[split]),
            price_per_hour=beliefs.price_per_hour,
            demand=LoggedDemand.of(beliefs, twin),
            split=split,
            holding=LoggedCounts.of(log.time, log.actions),
        )

    @cached_property
    def limits(self) -> Ints:
        """[tick, 2]: the fewest and the most replicas, by the app's schedules at the times of its log."""
        subject, widest = self.subject, self.basis.lost.shape[1] - 1
        if not subject.spec.schedules:
            return np.tile(np.minimum(subject.usual_limits, widest), (len(self.time), 1))
        app = App(subject.key, subject.key, subject.spec, UNCAPPED, Workload(0, 0, 0, 0, {}, {}), ())
        lead_seconds = subject.timing.window_seconds + max(self.twin.delays()) * subject.timing.interval_seconds
        return np.array([limits_at(app, now, lead_seconds) for now in self.time.tolist()]).clip(max=widest)


def each_from_its_start(apps: Sequence[HeldOut]) -> Ints:
    """[moment, app]: the tick of each, for a replay in which the apps have nothing to do with each other."""
    ticks = np.arange(max(len(app.time) for app in apps))[:, None]
    return np.where(ticks < [len(app.time) for app in apps], ticks, ABSENT)


def on_the_clock(apps: Sequence[HeldOut]) -> tuple[Floats, Ints]:
    """The moments, an interval apart, that any of the apps has held out, and each app's nearest tick to them."""
    interval, end = apps[0].subject.timing.interval_seconds, max(app.time[-1] for app in apps)
    moments = end + interval * np.unique(np.concatenate([np.round((app.time - end) / interval) for app in apps]))
    columns = []
    for app in apps:
        nearest = ((app.time[1:] + app.time[:-1]) / 2).searchsorted(moments)
        columns.append(
            np.where(np.abs(app.time[nearest] - moments) <= INTERVAL_TOLERANCE / 2 * interval, nearest, ABSENT)
        )
    return moments, np.column_stack(columns)


class Contender(NamedTuple):
    app: int
    """Its place among the apps of the replay."""
    model: ServedModel | None
    """None for the queueing model."""


def schedules(
    apps: Sequence[HeldOut],
    ticks: Ints,
    contenders: Sequence[Contender],
    width: int,
    market: ReplayedPool | None = None,
) -> Ints:
    """The count of each contender, as [contender, moment]. `ticks` is [moment, app].

    With a `market`, the contenders are one version of the pool after another, each with every app in order.
    """
    app_of = np.array([contender.app for contender in contenders])
    own = [apps[app] for app in app_of]
    logged, curves = _Logged(apps, ticks, width), _Curves(own, [contender.model for contender in contenders])
    limits, prices = (
        _Limits(own, np.maximum(ticks[:, app_of], 0), market),
        np.array([app.price_per_hour for app in own]),
    )
    charges = prices[:, None] * np.arange(width)
    charges[(np.arange(width) < limits.least[:, None]) | (np.arange(width) > limits.most[:, None])] = np.inf

    delays = np.array([app.twin.delays() for app in own]).T[:, :, None]
    past = int(delays.max()) + 1
    pending = np.arange(past)[::-1] > delays
    first = np.clip([app.first_replicas for app in own], *limits.by_moment[0])
    counts = np.repeat(first[:, None], past + len(ticks), axis=1)
    added: deque[Floats] = deque(maxlen=int(UNSETTLED_WINDOWS * apps[0].subject.timing.ticks_per_window))
    was_ready = first.astype(float)
    for moment in range(len(ticks)):
        recent = counts[:, moment : moment + past]
        ready, baseline = np.where(pending, limits.most[:, None], recent).min(axis=2).mean(axis=0), recent[:, -1]
        added.append(np.maximum(ready - was_ready, 0))
        was_ready, present = ready, ticks[moment, app_of] != ABSENT
        signals = gather_signals(logged.table[moment, app_of], baseline, prices)
        signals.ready_pods[:], signals.cold_share[:] = ready, sum(added) / np.maximum(ready, 1)
        unseen = ~present | (ready == 0)  # A schedule may have closed it.
        signals.usable[unseen] = signals.complete[unseen] = False
        values = curves.values(signals, rows_of(logged.basis(moment), app_of))
        counts[:, past + moment] = limits.granted(values - charges, baseline, signals.usable, present, moment)
    return counts[:, past:]


class ScheduleCosts(NamedTuple):
    """One schedule in one app's twin. Each array has an entry for every moment, and is 0 where nothing is known."""

    per_hour: Floats
    loss_shares: Floats
    known: Flags


def costs_of(app: HeldOut, ticks: Ints, schedule: Ints) -> ScheduleCosts:
    present = ticks != ABSENT
    lost, known, own = np.zeros(len(ticks)), present.copy(), app.split + ticks[present]
    lost[present] = loss_shares(app.twin, app.demand, schedule[present].astype(float), own)
    known[present] = app.demand.known[own] > 0
    return ScheduleCosts((app.price_per_hour * schedule + app.subject.range_per_hour * lost) * known, lost, known)


class _Logged:
    """What the apps showed, and what queueing believed of them, at each moment. An absent app shows its first tick."""

    def __init__(self, apps: Sequence[HeldOut], ticks: Ints, width: int) -> None:
        self._apps, self._ticks, self._width = apps, np.maximum(ticks, 0), width
        self.table = self._by_moment([app.table for app in apps])
        steps = math.lcm(*(app.basis.log_knees.shape[1] for app in apps))
        strained = tuple(np.max([app.basis.strain.weights.shape[1:] for app in apps], axis=0).tolist())
        # The losses are by far the largest array, so they are put side by side for one moment at a time.
        small = [_with_steps(app.basis, steps, strained)._replace(lost=app.basis.lost[:, :0]) for app in apps]
        self._bases: Basis = map_arrays(lambda *series: self._by_moment(series), *small)

    def _by_moment(self, series: Sequence[Floats]) -> Floats:
        return np.stack([own[ticks] for own, ticks in zip(series, self._ticks.T, strict=True)], axis=1)

    def basis(self, moment: int) -> Basis:
        lost = np.empty((len(self._apps), self._width))
        for row, app, tick in zip(lost, self._apps, self._ticks[moment], strict=True):
            own = app.basis.lost[tick]
            row[: len(own)], row[len(own) :] = own, own[-1]
        return map_arrays(itemgetter(moment), self._bases)._replace(lost=lost)


def _with_steps(basis: Basis, steps: int, strained: tuple[int, ...]) -> Basis:
    """Give it this many equal steps, a multiple of its own, and a strain of these [step, knee]. Its losses stay."""
    strain = basis.strain
    own_steps, own_knees = strain.weights.shape[1:]
    padding = (0, 0), (0, strained[0] - own_steps), (0, strained[1] - own_knees)
    weights = np.pad(strain.weights * (strained[0] / own_steps), padding)
    return basis._replace(
        log_knees=basis.log_knees.repeat(steps // basis.log_knees.shape[1], axis=1),
        strain=strain._replace(log_needs=np.pad(strain.log_needs, padding), weights=weights),
    )


class _Curves:
    """Draws each contender's value curve, as the operator's valuers do."""

    def __init__(self, apps: Sequence[HeldOut], models: Sequence[ServedModel | None]) -> None:
        self._timing = apps[0].subject.timing
        self._ranges = np.array([app.subject.range_per_hour for app in apps])
        self._hybrid, tunings = Hybrid(self._timing), [app.subject.kind.hysteresis for app in apps]
        self._held_still: list[tuple[Ints | slice, Hysteresis, HysteresisTuning]] = []
        for tuning in dict.fromkeys(tunings):
            rows = np.flatnonzero([own == tuning for own in tunings])
            hysteresis = Hysteresis.unknown(len(rows))
            for place, row in enumerate(rows.tolist()):
                set_row(hysteresis, place, "", apps[row].hysteresis)
            self._held_still.append((ALL_ROWS if len(rows) == len(apps) else rows, hysteresis, tuning))
        self._learned = np.flatnonzero([model is not None for model in models])
        self._hybrid.set_models([model for model in models if model])

    def values(self, signals: Signals, basis: Basis) -> Floats:
        values: Floats = -self._ranges[:, None] * basis.lost
        for alike, hysteresis, tuning in self._held_still:
            loss_per_hour = rows_of(basis.strain, alike).loss_per_hour(self._ranges[alike])
            values[alike] = hysteresis.adjust(values[alike], signals.rows(alike), self._timing, loss_per_hour, tuning)
        if len(rows := self._learned):
            own = signals.rows(rows), rows_of(basis, rows), values[rows], self._ranges[rows]
            values[rows] = self._hybrid.advise(*own).values_per_hour
        return values


class _Limits:
    """Holds each contender to its bounds, its share and its `behavior`, in the order of the operator's `share_pool`."""

    def __init__(self, apps: Sequence[HeldOut], ticks: Ints, market: ReplayedPool | None) -> None:
        """`apps` and the columns of `ticks` are those of the contenders."""
        self._market, self._interval_seconds = market, apps[0].subject.timing.interval_seconds
        self.by_moment = np.stack([app.limits[own] for app, own in zip(apps, ticks.T, strict=True)], axis=2)
        """[moment, fewest or most, contender]"""
        self.least, self.most = self.by_moment[:, 0].min(axis=0), self.by_moment[:, 1].max(axis=0)
        behaviors = [app.subject.spec.behavior for app in apps]
        self._histories = [(row, behavior, ScaleHistory()) for row, behavior in enumerate(behaviors) if behavior]

    def granted(self, net_values: Floats, baseline: Ints, usable: Flags, present: Flags, moment: int) -> Ints:
        floor, ceiling = self.by_moment[moment]
        baseline = np.where(usable, baseline, baseline.clip(floor, ceiling))  # A schedule needs no data.
        wanted = np.where(usable, net_values.argmax(axis=1).clip(floor, ceiling), baseline)

        def shared(counts: Ints, floors: Ints) -> Ints:
            return np.where(
                usable, self._shared(net_values, counts * present, floors * present, usable, moment), baseline
            )

        least = np.where(usable, floor, baseline)
        counts, most = shared(wanted, least), most_by_default(baseline)
        if self._histories:
            fewest, now = np.zeros_like(counts), moment * self._interval_seconds
            for row, behavior, history in self._histories:
                replicas = int(baseline[row])
                history.record(behavior, now, replicas, int(counts[row]))
                fewest[row], most[row] = history.allowed_range(behavior, now, replicas, int(most[row]))
            if (fewest > counts).any():
                counts = shared(np.maximum(wanted, fewest), np.maximum(least, fewest))
        return np.asarray(np.minimum(counts, most).clip(floor, ceiling))

    def _shared(self, net_values: Floats, wanted: Ints, floors: Ints, moving: Flags, moment: int) -> Ints:
        if self._market is None or not moving.any():
            return wanted
        apps, counts = len(self._market.sizes), wanted.copy()
        for first in apps * np.flatnonzero(self._market.is_short(wanted.reshape(-1, apps), moment)):
            rows = slice(first, first + apps)
            counts[rows] = self._market.share(net_values[rows], floors[rows], wanted[rows], moving[rows], moment)
        return counts
