"""Judge candidates on held-out time, and pass one only on a confident gain for the pool.

Each app is first replayed with the pool to itself. That settles which weights are its candidate and whom it must beat,
so neither depends on what else is trained. If the pool was too small for those counts, the apps are replayed together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.curves.learned.model import ServedModel
from apportion_models.curves.learned.twin import trailing_minima
from apportion_models.training.held_out import (
    ABSENT,
    Contender,
    HeldOut,
    costs_of,
    each_from_its_start,
    on_the_clock,
    schedules,
)
from apportion_models.training.shared_pool import SharedPool

# Held-out time is cut into this many stretches, whose costs are taken to be independent.
STRETCHES = 24
# Student's t, one-sided at 95 %, with one degree of freedom fewer than that.
CONFIDENCE_FACTOR = 1.714
# A smaller gain is within what the twin gets wrong.
MIN_GAIN_SHARE = 0.01
# This many apps at most bid against each other in one replay, whose work grows with their square.
MAX_BIDDERS = 12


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


class NetworkTrial(NamedTuple):
    kept: bool
    gain_per_hour: float


class Entry(NamedTuple):
    """One app's candidate and the model in charge, each as it would have stood when the held-out time began."""

    app: HeldOut
    candidate: ServedModel
    without_network: ServedModel | None
    incumbent: ServedModel | None


@dataclass(frozen=True)
class GateVerdict:
    """How a candidate fared against the better of the queueing model and the model in charge."""

    replay: Replay
    rival: str
    """The name of the model to beat, or Queueing."""
    rival_replay: Replay
    network: NetworkTrial | None
    cost_to_pool: Floats = field(default_factory=lambda: np.zeros(STRETCHES))
    """[stretch]: what it cost the neighbours and in rent, per hour."""

    @property
    def gains(self) -> Floats:
        return np.asarray(self.rival_replay.costs_per_hour - self.replay.costs_per_hour - self.cost_to_pool)


class Finalist(NamedTuple):
    """An app after its replay alone."""

    app: HeldOut
    candidate: ServedModel
    rival: ServedModel | None
    most_replicas: Ints
    """[tick]: what either of the two held."""
    verdict: GateVerdict


def lower_bound(gains: Floats) -> float:
    return float(gains.mean() - CONFIDENCE_FACTOR * gains.std(ddof=1) / math.sqrt(len(gains)))


def passes(own_gains: Floats, pool_gains: Floats, incumbent_cost_per_hour: float) -> bool:
    """One bursty app's day seldom proves much by itself, so it may lean on all of the pool's candidates together."""
    worthwhile = bool(own_gains.mean() > MIN_GAIN_SHARE * incumbent_cost_per_hour)
    return worthwhile and max(lower_bound(own_gains), lower_bound(pool_gains)) > 0


class _Played(NamedTuple):
    model: ServedModel | None
    schedule: Ints
    replay: Replay


def judge_alone(entries: Sequence[Entry], width: int) -> list[Finalist]:
    apps = [entry.app for entry in entries]
    fields = [[*filter(None, (entry.candidate, entry.without_network, entry.incumbent)), None] for entry in entries]
    contenders = [Contender(place, model) for place, models in enumerate(fields) for model in models]
    ticks = each_from_its_start(apps)
    played = (
        _Played(model, schedule, _priced(apps[place], ticks[:, place], schedule))
        for (place, model), schedule in zip(contenders, schedules(apps, ticks, contenders, width), strict=True)
    )
    return [_finalist(entry, [next(played) for _ in models]) for entry, models in zip(entries, fields, strict=True)]


def _finalist(entry: Entry, played: list[_Played]) -> Finalist:
    candidate, trial = played.pop(0), None
    if entry.without_network:
        plain = played.pop(0)
        gains = plain.replay.costs_per_hour - candidate.replay.costs_per_hour
        # Cold pods that make an app late also shake Adaptive's beliefs, which a replay takes from the log. A network
        # then meets states that it never saw, and has cost up to a third more where the replay promised a gain.
        faithful = not entry.app.twin.cold_pods_do_harm()
        trial = NetworkTrial(faithful and lower_bound(gains) > 0, float(gains.mean()))
        candidate = candidate if trial.kept else plain
    assert candidate.model is not None
    # A promoted model may have fallen behind the queueing model, so the better of the two is the one to beat.
    rival = min(played, key=lambda each: each.replay.cost_per_hour)
    verdict = GateVerdict(candidate.replay, rival.model.name if rival.model else "Queueing", rival.replay, trial)
    return Finalist(entry.app, candidate.model, rival.model, np.maximum(candidate.schedule, rival.schedule), verdict)


def judge_together(finalists: Sequence[Finalist], pool: SharedPool | None) -> tuple[list[GateVerdict], Floats]:
    """Each app's verdict in the shared pool, and what all of the candidates gain together, as [stretch].

    The pool is replayed under the rivals, under each candidate beside the others' rivals, and under all candidates.
    """
    apps, alone = [finalist.app for finalist in finalists], [finalist.verdict for finalist in finalists]
    time, ticks = on_the_clock(apps)
    present = ticks != ABSENT
    holdings = {app.subject.key: app.holding for app in apps}
    # An app may have left the pool since its training began.
    market = pool.market(holdings, time, present) if pool and all(key in pool for key in holdings) else None
    most = np.column_stack([each.most_replicas[own] for each, own in zip(finalists, ticks.T, strict=True)]) * present
    if market is None or not market.is_short(most, slice(None)).any():
        return alone, np.sum([verdict.gains for verdict in alone], axis=0)

    promoted = np.vstack([np.zeros(len(apps)), np.eye(len(apps)), np.ones(len(apps))]) > 0
    contenders = [
        Contender(place, each.candidate if version[place] else each.rival)
        for version in promoted
        for place, each in enumerate(finalists)
    ]
    width = max(app.basis.lost.shape[1] for app in apps)
    counts = schedules(apps, ticks, contenders, width, market).reshape(len(promoted), len(apps), -1)

    def costs(version: int) -> tuple[Floats, Floats]:
        """[app, moment] as the arbiter weighs them, and the rent."""
        own = [costs_of(*each).per_hour for each in zip(apps, ticks.T, counts[version], strict=True)]
        return market.scales[:, None] * own, market.rent_per_hour(counts[version].T * present)

    (usual, usual_rent), verdicts = costs(0), []
    for place, (app, verdict) in enumerate(zip(apps, alone, strict=True)):
        changed, rent = costs(1 + place)
        others = np.delete(changed - usual, place, axis=0).sum(axis=0) + rent - usual_rent
        to_pool = _by_stretch(others, costs_of(app, ticks[:, place], counts[0, place]).known) / market.scales[place]
        verdicts.append(
            replace(
                verdict,
                replay=_priced(app, ticks[:, place], counts[1 + place, place]),
                rival_replay=_priced(app, ticks[:, place], counts[0, place]),
                # Room that it leaves to others is no reason to promote a model that fails its own app.
                cost_to_pool=to_pool * (to_pool.mean() > 0),
            )
        )
    changed, rent = costs(-1)
    return verdicts, _by_stretch((usual - changed).sum(axis=0) + usual_rent - rent, present.any(axis=1))


def _by_stretch(amounts: Floats, known: Flags) -> Floats:
    return np.array([stretch.mean() for stretch in np.array_split(amounts[known], STRETCHES)])


def _priced(app: HeldOut, ticks: Ints, schedule: Ints) -> Replay:
    per_hour, lost, known = costs_of(app, ticks, schedule)
    worst_in_window = -trailing_minima(-lost, [round(app.subject.timing.ticks_per_window) - 1])[0]
    return Replay(
        _by_stretch(per_hour, known),
        float(schedule[known].mean()),
        float(lost[known].mean()),
        float(np.minimum(worst_in_window[known], 1).mean()),
    )
