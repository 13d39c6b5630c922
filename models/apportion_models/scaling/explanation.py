"""Turn a tick's arrays into one `Decision` for each app, which carries its reasons."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from apportion_models.domain.observation import App, DataQuality
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.interface import AssessedApp
from apportion_models.scaling.bids import Bids
from apportion_models.scaling.decision import Counts, Decision, Share
from apportion_models.scaling.guards.binding import BindingLimits
from apportion_models.scaling.guards.bounds import Bounds

MAX_NAMED_APPS = 3
# These are to be expected of an app that has no pods.
_NO_SERIES = (Reason.NO_DATA, Reason.STALE_DATA, Reason.WINDOW_TOO_SHORT, Reason.PARTIAL_DATA)


class Moves(NamedTuple):
    """Who made room for whom. Each field has one entry for each app, which names other apps."""

    gained: list[tuple[Share, ...]]
    paid: list[tuple[Share, ...]]


def moves_of(apps: Sequence[App], bounds: Bounds, counts: Counts, paid_before: Sequence[tuple[Share, ...]]) -> Moves:
    """Growth often waits for its room, so an app that is still growing keeps the payers of an earlier tick."""
    given_up = (np.minimum(bounds.current, counts.wanted) - counts.desired).tolist()
    growth = (counts.desired - bounds.current).tolist()
    gainers, payers = _largest(apps, growth), _largest(apps, given_up)
    return Moves(
        gained=[gainers if replicas > 0 else () for replicas in given_up],
        paid=[(payers or before) if replicas > 0 else () for replicas, before in zip(growth, paid_before, strict=True)],
    )


def _largest(apps: Sequence[App], replicas: Sequence[int]) -> tuple[Share, ...]:
    rows = sorted([row for row, count in enumerate(replicas) if count > 0], key=replicas.__getitem__, reverse=True)
    return tuple(Share(apps[row].key, replicas[row]) for row in rows[:MAX_NAMED_APPS])


def explain(
    assessed: Sequence[AssessedApp], bounds: Bounds, bids: Bids, counts: Counts, binding: BindingLimits, moves: Moves
) -> list[Decision]:
    # Python's own numbers are quicker to pick out one by one, and can go into JSON.
    wanted, recommended = counts.wanted.tolist(), counts.recommended.tolist()
    desired, granted, controlled = counts.desired.tolist(), counts.granted.tolist(), bounds.controlled.tolist()
    knees, scales = bids.knee_requests_per_second.tolist(), bids.value_scales.tolist()
    return [
        Decision(
            app=replace(each.app, reading=bids.readings[row]) if row in bids.readings else each.app,
            kind=each.kind,
            quality=_as_shown(each),
            controlled=controlled[row],
            wanted=wanted[row],
            recommended=recommended[row],
            desired=desired[row],
            granted=granted[row],
            limit=binding.limits[row],
            policy=chooser.policy,
            model=chooser.model,
            price_per_hour=bids.prices_per_hour[row],
            startup_seconds=float(each.startup_seconds),
            knee_requests_per_second=None if math.isnan(knees[row]) else knees[row],
            value_scale=scales[row],
            net_values_per_hour=bids.net_values_per_hour[row, : each.app.spec.max_replicas + 1],
            gained=moves.gained[row],
            paid=moves.paid[row],
            alternative=chooser.alternative,
            demotion=each.demotion,
            quota=binding.quotas.get(row),
            net_values_by_objective=bids.net_values_by_objective.get(row),
        )
        for row, (each, chooser) in enumerate(zip(assessed, bids.choosers, strict=True))
    ]


def _as_shown(assessed: AssessedApp) -> DataQuality:
    """An app that a schedule has closed has no series, and that is no fault."""
    quality = assessed.quality
    if assessed.app.scheduled and assessed.app.max_replicas == 0:
        fault = quality.problem or quality.partial
        return DataQuality() if fault and fault.reason in _NO_SERIES else quality
    return quality
