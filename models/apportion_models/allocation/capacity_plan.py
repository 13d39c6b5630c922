"""What more or less capacity would be worth, from the apps' value curves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from apportion_models.allocation.tiers import Tiers, allocate_with_tiers
from apportion_models.arrays import Floats, Ints
from apportion_models.units import Resources

# An app hurts once it has lost this share of its curve's range.
HURT_SHARE = 0.05
_BISECTIONS = 12
# A new node is shared in so many parts. Any number of pods up to 16 divides it.
_NODE_PARTS = 720_720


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
    extra: Resources = field(default_factory=dict)
    """What it holds beyond `size` for each replica."""
    new_nodes_each: float = 0.0
    """If set, its replicas beyond `fewest` fit on none of the present nodes, and each takes so many new ones."""


class NamespaceCap(NamedTuple):
    """What a namespace's cap on one resource leaves for its apps, after its Jobs."""

    namespace: str
    resource: str
    amount: int


@dataclass(frozen=True)
class PlannedAllocation:
    """How a pool of one size would be shared."""

    capacity: Resources
    counts: Ints
    values_per_hour: Floats
    """By app, before the price of its replicas."""
    overcommitted: bool
    rented: list[Resources]
    """By tier."""
    rents_per_hour: list[float]
    """By tier: the full price of the replicas that it holds."""


class CapacityPlan:
    """Shares a pool again at other sizes, with the curves that its apps have now."""

    def __init__(
        self,
        bids: Sequence[PlannedApp],
        capacity: Resources,
        caps: Sequence[NamespaceCap] = (),
        tiers: Tiers | None = None,
    ) -> None:
        """`capacity` is the pool's own, less what Jobs hold. The columns of `tiers` are its resources."""
        self.bids, self._capacity = bids, capacity
        width = max(len(bid.net_values_per_hour) for bid in bids)
        self._values = np.array(
            [np.pad(b.net_values_per_hour, (0, width - len(b.net_values_per_hour)), "edge") for b in bids]
        )
        self._fewest, self._most = np.array([(bid.fewest, bid.most) for bid in bids]).T
        self._prices = np.array([bid.price_per_hour for bid in bids])

        def by_column(bid: PlannedApp, amounts: Resources) -> list[int]:
            capped = (amounts.get(cap.resource, 0) * bid.key.startswith(f"{cap.namespace}/") for cap in caps)
            return [*(amounts.get(name, 0) for name in capacity), *capped]

        self._sizes = np.array([by_column(bid, bid.size) for bid in bids], dtype=float)
        self._node_parts = np.array([round(_NODE_PARTS * bid.new_nodes_each) for bid in bids])
        limits = np.array([*capacity.values(), *(cap.amount for cap in caps)], dtype=float)
        self._room = limits - np.sum([by_column(bid, bid.extra) for bid in bids], axis=0)
        # What a namespace takes beyond its cap is not the pool's to give.
        beyond = (self._fewest @ self._sizes - self._room)[len(capacity) :]
        for cap, amount in zip(caps, beyond, strict=True):
            if amount > 0 and cap.resource in capacity:
                self._room[list(capacity).index(cap.resource)] += amount

        self._no_caps = (0, len(caps))
        amounts, surcharges_per_hour = tiers or (np.zeros((0, len(capacity))), np.zeros((0, len(bids))))
        self._tiers = Tiers(np.pad(amounts, ((0, 0), self._no_caps)), surcharges_per_hour)
        self.now = self.with_change({}, 0)

    def with_change(self, step: Resources, steps: float, open_tiers: int | None = None) -> PlannedAllocation:
        """With `open_tiers`, only the first so many can be rented."""
        capacity = {name: round(amount + steps * step.get(name, 0)) for name, amount in self._capacity.items()}
        room = self._room + np.pad(np.subtract(list(capacity.values()), list(self._capacity.values())), self._no_caps)
        tiers = Tiers(self._tiers.amounts[:open_tiers], self._tiers.surcharges_per_hour[:open_tiers])
        counts = self._share(room, tiers, new_nodes=max(int(steps), 0))
        values = self._values[np.arange(len(counts)), counts] + self._prices * counts

        used, columns = counts @ self._sizes, len(capacity)
        rented = tiers.split(used - room)
        shares = (rented / np.maximum(used, 1)).max(axis=1, initial=0)
        return PlannedAllocation(
            capacity,
            counts,
            values,
            overcommitted=bool((used > room + tiers.amounts.sum(axis=0))[:columns].any()),
            rented=[dict(zip(capacity, map(int, amounts), strict=False)) for amounts in rented],
            rents_per_hour=(shares * ((tiers.surcharges_per_hour + self._prices) @ counts)).tolist(),
        )

    def _share(self, room: Floats, tiers: Tiers, new_nodes: int) -> Ints:
        """The new nodes are one more resource, for the apps that fit nowhere else."""
        sizes = np.column_stack([self._sizes, self._node_parts])
        room = np.append(room, self._fewest @ self._node_parts + new_nodes * _NODE_PARTS)
        tiers = tiers._replace(amounts=np.pad(tiers.amounts, ((0, 0), (0, 1))))
        return allocate_with_tiers(self._values, self._fewest, self._most, sizes, room, tiers)

    def first_to_hurt(self, step: Resources) -> tuple[PlannedApp, float] | None:
        """And after how many steps less. None if every app is safe at its minimum."""
        ranges = np.array([bid.range_per_hour for bid in self.bids])

        def losses(steps: float) -> Floats:
            return np.asarray((self.now.values_per_hour - self.with_change(step, -steps).values_per_hour) / ranges)

        safe, hurting = 0.0, max(max(self._capacity[name], 0) / amount for name, amount in step.items() if amount)
        if losses(hurting).max() < HURT_SHARE:
            return None
        for _ in range(_BISECTIONS):
            middle = (safe + hurting) / 2
            safe, hurting = (middle, hurting) if losses(middle).max() < HURT_SHARE else (safe, middle)
        return self.bids[int(losses(hurting).argmax())], hurting
