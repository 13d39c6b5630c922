"""Turn the counts that a value curve would choose at three prices into a count that holds still.

An app grows at once when a replica is worth the trigger price, and then takes all that are worth the fill price. It
shrinks to the recent peak of the count that is worth keeping, and only once the replicas beyond that have wasted enough
to be worth a change. So a large surplus goes at once, and a small one seldom.
"""

from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.curves.worth import steered

# Replicas are let go once they have wasted as much as the whole app costs in this many ticks.
RELEASE_TICKS = 1.0
# When rules are compared, a change of count costs as much as the app's replicas do in this many ticks.
CHANGE_TICKS = 1.5
# In a short pool, a running replica is worth this many times one that must first start.
RUNNING_FACTOR = 2.2


class Candidates(NamedTuple):
    """These are the best counts at a rule's three prices."""

    triggered: Floats
    filled: Floats
    kept: Floats


class RuleMemory(NamedTuple):
    """This is what a rule remembers of the counts that it sets. The arrays have any one shape, and change in place."""

    last_counts: Floats
    peak: Floats
    """The count that is worth keeping, which rises at once and falls slowly."""
    surplus: Floats
    """Replicas beyond the peak, summed over the ticks since the count last changed."""

    @classmethod
    def blank(cls, *shape: int) -> Self:
        return cls(*np.zeros((3, *shape)))

    def wanted(self, counts: Floats, best: Candidates, memory_ticks: Floats, usable: Flags | bool = True) -> Floats:
        """Take in one tick, in which `counts` run, and give the counts to move to."""
        np.copyto(self.peak, counts, where=counts > self.last_counts)
        unchanged, self.last_counts[...] = counts == self.last_counts, counts
        np.copyto(self.peak, np.maximum(best.kept, self.peak + (best.kept - self.peak) / memory_ticks), where=usable)
        needed = np.floor(self.peak + 0.5)
        self.surplus[...] = (unchanged * self.surplus + counts - needed) * (usable & (needed < counts))
        shrinks = self.surplus >= RELEASE_TICKS * np.maximum(counts, 1)
        return np.where(usable & (best.triggered > counts), best.filled, np.where(shrinks, needed, counts))


def worth_for_count(start: Floats, hold: Floats, baseline: Ints, wanted: Ints) -> Floats:
    """Give worth, [row, replica], whose best count is `wanted`. A neighbour in real need can still outbid it."""
    running = np.arange(start.shape[1]) < baseline[:, None]
    return steered(np.where(running, RUNNING_FACTOR * hold, start), wanted, wanted)
