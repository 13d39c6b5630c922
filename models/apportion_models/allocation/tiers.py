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
        used = counts @ sizes
        rented = self.split(used - room) - self.split(-room)
        return float((rented / np.maximum(used, 1)).max(axis=1, initial=0) @ (self.surcharges_per_hour @ counts))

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
    wanted, counts = best_counts(values, low, high) @ sizes, np.arange(values.shape[1])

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
        added = allocate(priced, best, high, sizes, cheaper_room + amounts).counts
        best = max(best, filled, added, key=surplus)
        cheaper_values, cheaper_room = priced, cheaper_room + amounts
    return best
