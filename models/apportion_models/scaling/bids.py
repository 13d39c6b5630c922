"""Turn each app's value curve into a bid: scaled to its tenant's cap, less the price of its replicas."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.arbiter import best_counts
from apportion_models.arrays import Flags, Floats, Ints, in_row_chunks, widened
from apportion_models.domain.observation import App, Reading
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp, Learned, ValueCurves, Valuer
from apportion_models.scaling.decision import Alternative
from apportion_models.scaling.guards.bounds import Bounds
from apportion_models.scaling.guards.budget import value_scales
from apportion_models.scaling.guards.stuck_pods import serving_replicas
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import prices_of

# Even a free replica must add this share of its app's range, or an app would take all that it may.
MIN_PRICE_SHARE = 3e-5


class Chooser(NamedTuple):
    """Who drew the curve that an app bids with."""

    policy: str
    """Queueing or Hybrid, as in a pool's spec."""
    model: str
    alternative: Alternative | None = None


class Bids(NamedTuple):
    """What each app offers for each number of replicas. The first axis is the app."""

    net_values_per_hour: Floats
    """[app, count]: its value less its price."""
    prices_per_hour: list[float]
    value_scales: Floats
    knee_requests_per_second: Floats
    replicas_do_not_help: Flags
    choosers: list[Chooser]
    readings: Mapping[int, Reading]
    """As in `ValueCurves`."""
    net_values_by_objective: Mapping[int, Floats]
    """By app, where there are several objectives: [objective, count], the bid that each would make alone."""


class Bidding:
    """Asks each kind of work for its apps' value curves. It holds the kinds' valuers, and so all that they learn."""

    def __init__(self, timing: Timing, learned: Learned) -> None:
        self._timing, self._restored = timing, learned
        self._valuers: dict[str, Valuer] = {}

    def save(self, identities: Collection[str] | None) -> Learned:
        own = {key: arrays for valuer in self._valuers.values() for key, arrays in valuer.save(identities).items()}
        waiting = {key: arrays for key, arrays in self._restored.items() if identities is None or key in identities}
        return {**own, **waiting}

    def restore(self, learned: Learned) -> None:
        self._restored = {**self._restored, **learned}

    def take_refusals(self) -> Mapping[str, str]:
        return {key: cause for valuer in self._valuers.values() for key, cause in valuer.take_refusals().items()}

    def collect(self, pool: CapacityPoolSpec, assessed: Sequence[AssessedApp], bounds: Bounds, now: float) -> Bids:
        """The valuers learn from this tick as they answer."""
        apps = [each.app for each in assessed]
        prices, scales = prices_of([app.workload.size for app in apps], pool.price_per_hour), value_scales(apps)
        charged = np.maximum(prices, scales * [MIN_PRICE_SHARE * app.range_per_hour for app in apps])
        # One past the maximum shows whether the maximum binds.
        width = max(int(bounds.maximum.max()), *(app.spec.max_replicas for app in apps)) + 2
        # Valuers work in the app's own values, in which a capped tenant's replicas are dearer.
        curves = self._draw_curves(assessed, charged / np.maximum(scales, 1e-12), width, now)

        bids = Bids(
            net_values_per_hour=_net_values(curves.values_per_hour, apps, scales, charged),
            prices_per_hour=prices,
            value_scales=scales,
            knee_requests_per_second=curves.knee_requests_per_second,
            replicas_do_not_help=curves.replicas_do_not_help,
            choosers=[_untrained(each.kind.model_name(each.app)) for each in assessed],
            readings=curves.readings,
            net_values_by_objective={
                row: scales[row] * widened(values, width) - charged[row] * np.arange(width)
                for row, values in curves.by_objective.items()
            },
        )
        if len(rows := curves.learned_rows):
            learned = _net_values(
                curves.learned_values_per_hour, [apps[row] for row in rows], scales[rows], charged[rows]
            )
            _let_trained_models_bid(bids, assessed, bounds, rows, learned)
        return bids

    def _draw_curves(self, assessed: Sequence[AssessedApp], prices: Floats, width: int, now: float) -> ValueCurves:
        rows_by_kind: defaultdict[str, list[int]] = defaultdict(list)
        for row, each in enumerate(assessed):
            rows_by_kind[each.kind.name].append(row)
        for valuer in self._valuers.values():
            valuer.restore(self._restored)
        valuers, parts = {}, []
        for name, rows in rows_by_kind.items():
            own = [assessed[row] for row in rows]
            valuer = valuers[name] = self._valuers.get(name) or own[0].kind.new_valuer(self._timing, self._restored)
            parts.append((rows, valuer.appraise(own, prices[rows], width, now)))
        self._valuers, self._restored = valuers, {}
        return ValueCurves.joined(parts, len(assessed), width)


def _net_values(values: Floats, apps: Sequence[App], scales: Floats, prices: Floats) -> Floats:
    """`values` is by the number of replicas that serve, and the result by the number that are paid for."""
    counts = np.arange(values.shape[1])
    net = in_row_chunks(lambda rows: scales[rows, None] * values[rows] - prices[rows, None] * counts, *values.shape)
    for row, app in enumerate(apps):
        if app.workload.stuck:
            net[row] = scales[row] * values[row, serving_replicas(app.workload, counts)] - prices[row] * counts
    return net


@cache  # Thousands of apps share a few names.
def _untrained(model: str) -> Chooser:
    return Chooser("Queueing", model)


def _let_trained_models_bid(
    bids: Bids, assessed: Sequence[AssessedApp], bounds: Bounds, rows: Ints, learned: Floats
) -> None:
    """Put the `learned` net values in place where their model may drive. Whoever does not is the alternative."""
    fewest, most = bounds.minimum[rows], bounds.maximum[rows]
    untrained_counts = best_counts(bids.net_values_per_hour[rows], fewest, most).tolist()
    trained_counts = best_counts(learned, fewest, most).tolist()
    drives = np.zeros(len(rows), dtype=bool)
    for place, row in enumerate(rows.tolist()):
        model, untrained = assessed[row].model, bids.choosers[row].model
        assert model is not None
        if model.drives and assessed[row].demotion is None:
            drives[place] = True
            other = Alternative("Queueing", untrained, untrained_counts[place])
            bids.choosers[row] = Chooser("Hybrid", model.name, other)
        else:
            other = Alternative("Hybrid", model.name, trained_counts[place])
            bids.choosers[row] = Chooser("Queueing", untrained, other)
    bids.net_values_per_hour[rows[drives]] = learned[drives]
