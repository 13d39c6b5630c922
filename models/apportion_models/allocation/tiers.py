"""Capacity that can be rented: how much of it is worth its price, and to whom."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from apportion_models.allocation.arbiter import allocate, best_counts
from apportion_models.arrays import Floats, Ints
from apportion_models.specs.pool import BurstTier, CapacityPoolSpec
from apportion_models.units import MAX_REQUESTED_AMOUNT, Resources, prices_of

# Every node has these, so a tier that does not list one of them still brings some.
_ON_EVERY_NODE = ("cpu", "memory")
# These bound the polish: how many changes of count it tries in pairs, in each direction, and how often.
_PAIRED_CHANGES = 24
_POLISH_ROUNDS = 12


def tier_capacity(tier: BurstTier, own: Resources) -> Resources:
    """What a tier adds of each of the pool's resources. Unlisted CPU or memory comes in the pool's own ratio."""
    shares = [amount / own[name] for name, amount in tier.capacity.items() if own.get(name)]
    unlisted = {
        name: int(max(shares) * own[name]) if shares else MAX_REQUESTED_AMOUNT for name in own if name in _ON_EVERY_NODE
    }
    return {name: tier.capacity.get(name, unlisted.get(name, 0)) for name in own}


def most_capacity(pool: CapacityPoolSpec, own: Resources) -> Resources:
    """The pool with every tier rented."""
    tiers = [tier_capacity(tier, own) for tier in pool.burst or ()]
    return {name: amount + sum(tier[name] for tier in tiers) for name, amount in own.items()}


def surcharges(tier: BurstTier, pool_prices: Mapping[str, float]) -> dict[str, float]:
    """How much dearer than the pool the tier is. Bids have already paid the pool's price."""
    return {name: max(price - pool_prices.get(name, 0), 0) for name, price in tier.price_per_hour.items()}


class Tiers(NamedTuple):
    """A pool's burst tiers, in the order in which they are rented."""

    amounts: Floats
    """[tier, column]"""
    surcharges_per_hour: Floats
    """[tier, app]: for one replica."""

    @classmethod
    def of(
        cls, pool: CapacityPoolSpec, own: Resources, columns: Sequence[str | None], sizes: Sequence[Resources]
    ) -> Self:
        """`columns` names the pool's resource that each column limits, or is None where renting adds nothing."""
        tiers = pool.burst or []
        amounts, prices = np.zeros((len(tiers), len(columns))), np.zeros((len(tiers), len(sizes)))
        for row, tier in enumerate(tiers):
            added = tier_capacity(tier, own)
            amounts[row] = [added[name] if name else 0 for name in columns]
            prices[row] = prices_of(sizes, surcharges(tier, pool.price_per_hour))
        return cls(amounts, prices)

    def for_apps(self, rows: Ints) -> "Tiers":
        return Tiers(self.amounts, self.surcharges_per_hour[:, rows])

    def split(self, beyond: Floats) -> Floats:
        """[tier, column]: where this much use beyond the pool's own capacity comes from."""
        before = self.amounts.cumsum(axis=0) - self.amounts
        return np.asarray(np.clip(beyond - before, 0, self.amounts))

    def surcharge_per_hour(self, counts: Ints, sizes: Floats, room: Floats) -> float:
        """What these counts cost on top of the pool's prices. A tier that holds a tenth of the pods charges a tenth."""
        return float(self.surcharges_of_totals(counts @ sizes, self.surcharges_per_hour @ counts, room))

    def surcharges_of_totals(self, used: Floats, if_all_rented: Floats, room: Floats) -> Floats:
        """The same for many allocations, from their totals: `used[..., column]` and `if_all_rented[..., tier]`."""
        used = used[..., None, :]
        rented = self.split(used - room) - self.split(-room)
        return np.asarray(((rented / np.maximum(used, 1)).max(axis=-1, initial=0) * if_all_rented).sum(axis=-1))

    def next_surcharge_per_hour(self, app: int, size: Floats, beyond: Floats) -> float:
        """For one more rented replica, once `beyond` is rented. It is infinite when the tiers are used up."""
        rentable = self.amounts.any(axis=0) & (size > 0)
        holds = (self.amounts.cumsum(axis=0) >= beyond + size)[:, rentable].all(axis=1)
        return float(self.surcharges_per_hour[holds.argmax(), app]) if rentable.any() and holds.any() else np.inf


def allocate_with_tiers(values: Floats, low: Ints, high: Ints, sizes: Floats, room: Floats, tiers: Tiers) -> Ints:
    """As `allocate`, but a replica beyond `room` is bought wherever it adds more than its tier's surcharge."""
    best = allocate(values, low, high, sizes, room).counts
    if not len(tiers.amounts):
        return best
    most, counts = best_counts(values, low, high), np.arange(values.shape[1])
    if ((wanted := most @ sizes) <= room).all():
        return best

    def surplus(chosen: Ints) -> float:
        return float(values[np.arange(len(chosen)), chosen].sum()) - tiers.surcharge_per_hour(chosen, sizes, room)

    cheaper_values, cheaper_room = values, room
    for amounts, surcharges_per_hour in zip(tiers.amounts, tiers.surcharges_per_hour, strict=True):
        if not (scarce := (wanted > cheaper_room) & (amounts > 0)).any():
            continue
        # Once a tier is in use, any replica that is given up saves its price, so every replica must be worth that.
        priced = values - (surcharges_per_hour * sizes[:, scarce].any(axis=1))[:, None] * counts
        afresh = allocate(priced, low, high, sizes, cheaper_room + amounts).counts
        # If few replicas are worth it, cheaper room is left over for the rest.
        filled = allocate(cheaper_values, afresh, high, sizes, cheaper_room).counts
        # An app whose value comes in one step may be worth a few rented replicas, but not all of them at that price.
        best = max(best, filled, key=surplus)
        cheaper_values, cheaper_room = priced, cheaper_room + amounts
    return _polished(best, values, low, most, sizes, room, tiers)


def _polished(chosen: Ints, values: Floats, low: Ints, most: Ints, sizes: Floats, room: Floats, tiers: Tiers) -> Ints:
    """Change one or two counts at a time, for as long as that gains more than it adds to the rent.

    One price for all replicas misjudges a step that lies partly in cheaper room and partly in a tier.
    """
    counts, chosen = np.arange(values.shape[1]), chosen.copy()
    allowed = (counts >= low[:, None]) & (counts <= most[:, None])
    best_so_far = np.maximum.accumulate(np.where(allowed, values, -np.inf), axis=1)
    # Only a count that is worth more than every smaller one can be best.
    apps, options = np.nonzero(best_so_far > np.pad(best_so_far[:, :-1], ((0, 0), (1, 0)), constant_values=-np.inf))
    limit = np.maximum(room + tiers.amounts.sum(axis=0), low @ sizes)
    per_replica, columns = np.hstack([sizes, tiers.surcharges_per_hour.T]), len(room)

    def rent(totals: Floats) -> Floats:
        return tiers.surcharges_of_totals(totals[..., :columns], totals[..., columns:], room)

    for _ in range(_POLISH_ROUNDS):
        total, moves = chosen @ per_replica, options - chosen[apps]
        gains, changes = values[apps, options] - values[apps, chosen[apps]], moves[:, None] * per_replica[apps]
        order = np.argsort(rent(total + changes) - gains, kind="stable")
        # Leaving an app as it is comes first, so that single changes are among the pairs.
        unchanged = np.flatnonzero(moves == 0)[:2]
        tried = np.concatenate([unchanged, *(order[way[order]][:_PAIRED_CHANGES] for way in (moves > 0, moves < 0))])
        first, second = (tried[places] for places in np.triu_indices(len(tried), 1))
        totals = total + changes[first] + changes[second]
        possible = (totals[:, :columns] <= limit).all(axis=1) & ((apps[first] != apps[second]) | (moves[first] == 0))
        net = np.where(possible, gains[first] + gains[second] - rent(totals) + rent(total), 0)
        if net.max(initial=0) <= 1e-12:
            break
        for change in (first[net.argmax()], second[net.argmax()]):
            chosen[apps[change]] = options[change]
    return chosen
