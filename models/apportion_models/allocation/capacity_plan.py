"""What more or less capacity would be worth, from the apps' value curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from apportion_models.allocation.arbiter import allocate
from apportion_models.arrays import Floats, Ints
from apportion_models.units import Resources

# An app hurts once it has lost this share of its curve's range.
HURT_SHARE = 0.05
_BISECTIONS = 12


@dataclass(frozen=True)
class PlannedApp:
    """One app's value curve and bounds, as its status shows them."""

    key: str
    net_values_per_hour: Floats
    """By replica count."""
    price_per_hour: float
    range_per_hour: float
    size: Resources
    fewest: int
    most: int


@dataclass(frozen=True)
class PlannedAllocation:
    """How a pool of one size would be shared."""

    capacity: Resources
    counts: Ints
    values_per_hour: Floats
    """By app, before the price of its replicas."""
    overcommitted: bool


class CapacityPlan:
    """Shares a pool again at other sizes, with the curves that its apps have now."""

    def __init__(self, bids: Sequence[PlannedApp], capacity: Resources) -> None:
        self.bids, self._capacity = bids, capacity
        width = max(len(bid.net_values_per_hour) for bid in bids)
        self._values = np.array(
            [np.pad(b.net_values_per_hour, (0, width - len(b.net_values_per_hour)), "edge") for b in bids]
        )
        self._sizes = np.array([[bid.size.get(name, 0) for name in capacity] for bid in bids], dtype=float)
        self._fewest, self._most = np.array([(bid.fewest, bid.most) for bid in bids]).T
        self._prices = np.array([bid.price_per_hour for bid in bids])
        self.now = self.with_change({}, 0)

    def with_change(self, step: Resources, steps: float) -> PlannedAllocation:
        capacity = {name: max(round(amount + steps * step.get(name, 0)), 0) for name, amount in self._capacity.items()}
        room = np.array(list(capacity.values()), dtype=float)
        counts = allocate(self._values, self._fewest, self._most, self._sizes, room).counts
        values = self._values[np.arange(len(counts)), counts] + self._prices * counts
        return PlannedAllocation(capacity, counts, values, bool((counts @ self._sizes > room).any()))

    def first_to_hurt(self, step: Resources) -> tuple[PlannedApp, float] | None:
        """And after how many steps less. None if every app is safe at its minimum."""
        ranges = np.array([bid.range_per_hour for bid in self.bids])

        def losses(steps: float) -> Floats:
            return np.asarray((self.now.values_per_hour - self.with_change(step, -steps).values_per_hour) / ranges)

        safe, hurting = 0.0, max(self._capacity[name] / amount for name, amount in step.items() if amount)
        if losses(hurting).max() < HURT_SHARE:
            return None
        for _ in range(_BISECTIONS):
            middle = (safe + hurting) / 2
            safe, hurting = (middle, hurting) if losses(middle).max() < HURT_SHARE else (safe, middle)
        return self.bids[int(losses(hurting).argmax())], hurting
