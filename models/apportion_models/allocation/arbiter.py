"""Pick the replica counts with the highest total value that fit. The arbiter sees nothing but curves.

This is a multiple-choice knapsack in several dimensions, and curves need not be concave. Putting a price
on each scarce resource gives a good answer and a bound on the best one. Every option whose regret at those
prices exceeds the gap between the two is then ruled out, and what is left is searched exhaustively.
"""

from dataclasses import dataclass

import numpy as np

from apportion_models.allocation.clearing_prices import clearing_prices
from apportion_models.arrays import Floats, Ints, row_chunks

# These bound the search, so that a large pool gets a near-best answer in time, not the best one late.
MAX_SEARCHED_APPS = 48
MAX_STATES_PER_STEP = 200_000
MAX_STATES = 2_400_000
MAX_TABLE_CELLS = 100_000
# When too many apps are in doubt for a proof, the search is only a polish, and gets fewer states.
MAX_POLISH_STATES = 10_000


@dataclass(frozen=True)
class Allocation:
    """The arbiter's answer: a count for each bidder."""

    counts: Ints
    shortfall_bound: float = 0.0
    """At most this much value was missed. 0 means that the counts are proven best."""


def best_counts(values: Floats, low: Ints, high: Ints) -> Ints:
    """Each app's best count within its bounds; of equal ones, the smallest."""
    counts, best = np.arange(values.shape[1]), np.zeros(len(values), np.int64)
    for rows in row_chunks(*values.shape):
        allowed = (counts >= low[rows, None]) & (counts <= high[rows, None])
        best[rows] = np.where(allowed, values[rows], -np.inf).argmax(axis=1)
    return best


def allocate(values: Floats, low: Ints, high: Ints, sizes: Floats, capacity: Floats) -> Allocation:
    """Solve for `values[app, count]`, `sizes[app, resource]` and `capacity[resource]`.

    No count goes below `low`. Where the lows alone overdraw a resource, nobody who uses it gets more.
    """
    counts = best_counts(values, low, high)
    room = np.maximum(capacity - low @ sizes, 0)
    scarce = (counts - low) @ sizes > room
    if not scarce.any():
        return Allocation(counts)

    # More than an app's own best is never useful, so only the scarce resources can bind.
    rivals = np.flatnonzero((counts > low) & sizes[:, scarce].any(axis=1))
    sizes, room = sizes[rivals][:, scarce], room[scarce]
    most = np.minimum(counts[rivals] - low[rivals], _replicas_that_fit(sizes, room)).astype(np.int64)
    gains = _useful_gains(values, rivals, low[rivals], most)
    if len(room) == 1 and (sizes == sizes[0]).all() and gains.size * room[0] / sizes[0, 0] <= MAX_TABLE_CELLS:
        extras, shortfall_bound = _share_equal_replicas(gains, int(room[0] // sizes[0, 0])), 0.0
    else:
        extras, shortfall_bound = _Knapsack(gains, sizes, room).solve()
    counts[rivals] = low[rivals] + extras
    return Allocation(counts, shortfall_bound)


def _replicas_that_fit(sizes: Floats, room: Floats) -> Floats:
    return np.asarray(np.where(sizes > 0, room // np.maximum(sizes, 1e-12), np.inf).min(axis=-1))


def _useful_gains(values: Floats, rows: Ints, low: Ints, most: Ints) -> Floats:
    """The gain from each number of extra replicas, or -inf where fewer would do as well."""
    extras = np.minimum(np.arange(most.max() + 1), most[:, None])
    gains = values[rows[:, None], low[:, None] + extras]
    gains = gains - gains[:, :1]
    gains[:, 1:][gains[:, 1:] <= np.maximum.accumulate(gains, axis=1)[:, :-1]] = -np.inf
    return gains


def _share_equal_replicas(gains: Floats, replicas: int) -> Ints:
    """The textbook dynamic programme, which is quicker when replicas are few and all of one size."""
    left = np.arange(replicas + 1)[:, None] - np.arange(gains.shape[1])
    left[left < 0] = -1  # Points at the last entry, which is impossible.
    best, choices = np.append(np.zeros(replicas + 1), -np.inf), []
    for app_gains in gains:
        totals = best[left] + app_gains
        choices.append(totals.argmax(axis=1))
        best[:-1] = totals.max(axis=1)
    extras = np.zeros(len(gains), dtype=np.int64)
    for app in reversed(range(len(gains))):
        extras[app] = choices[app][replicas - extras.sum()]
    return extras


class _Knapsack:
    """Solves the general case, in which replicas differ in size or several resources are scarce."""

    def __init__(self, gains: Floats, sizes: Floats, room: Floats) -> None:
        self.gains, self.sizes, self.room = gains, sizes, room
        self.apps, self.extras = np.arange(len(gains)), np.arange(gains.shape[1])

    def solve(self) -> tuple[Ints, float]:
        prices = clearing_prices(self.gains, self.sizes, self.room)
        surplus = self.gains - (self.sizes @ prices)[:, None] * self.extras
        best_surplus = surplus.max(axis=1)
        regret = best_surplus[:, None] - surplus
        bound = float(best_surplus.sum() + prices @ self.room)
        at_prices = surplus.argmax(axis=1)
        chosen = self._fill(at_prices, regret)
        if (gap := bound - self._total(chosen)) <= 1e-12 * bound:
            return chosen, 0.0
        found, complete = self._search(at_prices, regret, prices, gap)
        if found is not None:
            chosen = max(chosen, self._fill(found, regret), key=self._total)
        return chosen, 0.0 if complete else bound - self._total(chosen)

    def _total(self, chosen: Ints) -> float:
        return float(self.gains[self.apps, chosen].sum())

    def _fill(self, chosen: Ints, regret: Floats) -> Ints:
        """Hand out what is left over: first each app's nearest miss, then whatever still fits."""
        chosen = chosen.copy()
        left = self.room - chosen @ self.sizes
        growth_regret = np.where(self.extras > chosen[:, None], regret, np.inf)
        order = np.argsort(growth_regret.min(axis=1), kind="stable")
        for app, nearest in zip(order, growth_regret.argmin(axis=1)[order], strict=True):
            needed = (nearest - chosen[app]) * self.sizes[app]
            if nearest > chosen[app] and (needed <= left).all():
                chosen[app], left = nearest, left - needed
        for app in order[(self.sizes[order] <= left).all(axis=1)]:
            reach = chosen[app] + int(_replicas_that_fit(self.sizes[app], left))
            best = self.gains[app, : reach + 1].argmax()
            chosen[app], left = best, left - (best - chosen[app]) * self.sizes[app]
        return chosen

    def _search(self, start: Ints, regret: Floats, prices: Floats, gap: float) -> tuple[Ints | None, bool]:
        """Dynamic programming over the apps still in doubt. Says also whether nothing had to be left out.

        A choice falls short of the bound by its regrets plus the price of the room it leaves unused.
        """
        possible = regret < gap
        doubtful = np.flatnonzero(possible.sum(axis=1) > 1)
        complete = len(doubtful) <= MAX_SEARCHED_APPS
        states = min(MAX_STATES_PER_STEP, MAX_STATES // max(len(doubtful), 1)) if complete else MAX_POLISH_STATES
        if not complete:
            closeness = np.partition(regret[doubtful], 1, axis=1)[:, 1]
            doubtful = doubtful[np.argsort(closeness, kind="stable")[:MAX_SEARCHED_APPS]]
        options = [np.flatnonzero(possible[app]) for app in doubtful]
        fewest = np.array([choices[0] for choices in options], dtype=np.int64)
        spread = np.array([choices[-1] - choices[0] for choices in options], dtype=np.int64)
        chosen = start.copy()
        chosen[doubtful] = fewest

        left = (self.room - chosen @ self.sizes)[None, :]
        still_usable = spread @ self.sizes[doubtful]
        gained, regretted = np.zeros(1), np.zeros(1)
        trail = []
        for app, choices in zip(doubtful, options, strict=True):
            use = (choices - choices[0])[:, None] * self.sizes[app]
            still_usable = still_usable - use[-1]
            left = (left[:, None, :] - use).reshape(-1, len(self.room))
            gained = (gained[:, None] + self.gains[app, choices]).ravel()
            regretted = (regretted[:, None] + regret[app, choices]).ravel()
            shortfall = regretted + np.maximum(left - still_usable, 0) @ prices
            kept = np.flatnonzero((left >= 0).all(axis=1) & (shortfall < gap))
            if not len(kept):
                return None, complete
            kept = kept[_undominated(left[kept], gained[kept])]
            if len(kept) > (limit := max(states // max(map(len, options)), 1)):
                kept, complete = kept[np.argsort(shortfall[kept], kind="stable")[:limit]], False
            left, gained, regretted = left[kept], gained[kept], regretted[kept]
            trail.append((app, choices, kept))

        state = int(gained.argmax())
        for app, choices, kept in reversed(trail):
            state, choice = divmod(int(kept[state]), len(choices))
            chosen[app] = choices[choice]
        return chosen, complete


def _undominated(left: Floats, gained: Floats) -> Ints:
    """Of states that leave the same room, the best. With one resource, only those that beat roomier ones."""
    order = np.lexsort((-gained, *-left.T))
    keep = np.ones(len(order), dtype=bool)
    if left.shape[1] == 1:
        keep[1:] = gained[order][1:] > np.maximum.accumulate(gained[order])[:-1]
    else:
        keep[1:] = (left[order][1:] != left[order][:-1]).any(axis=1)
    return np.asarray(order[keep])
