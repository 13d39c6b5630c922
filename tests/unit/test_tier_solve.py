"""The solve with burst tiers, beside a search of every allocation."""

from itertools import product

import numpy as np
import pytest

from apportion_models.allocation.tiers import Tiers, allocate_with_tiers

MOST = 7


def random_case(seed, resources, shape):
    """Tiers are priced by the first resource, and bring the others in a ratio of their own."""
    random = np.random.default_rng(seed)
    apps, tiers = random.integers(2, 5), random.integers(1, 4)
    sizes = random.integers(1, 4, (apps, resources)).astype(float)
    worth = random.uniform(0, 1, (apps, MOST)) * random.uniform(1, 5, (apps, 1)) * sizes[:, :1]
    worth = -np.sort(-worth, axis=1)
    stepped = np.arange(apps) < {"concave": 0, "mixed": apps // 2, "step": apps}[shape]
    for app in np.flatnonzero(stepped):
        last = random.integers(1, MOST)
        worth[app] = (np.arange(MOST) == last) * worth[app, : last + 1].sum()
    values = np.pad((worth - 0.1 * sizes[:, :1]).cumsum(axis=1), ((0, 0), (1, 0)))
    low, total = random.integers(0, 2, apps), MOST * sizes.sum(axis=0)
    room = np.maximum(np.floor(total * random.uniform(0.1, 0.6, resources)), low @ sizes)
    amounts = np.ceil(total * random.uniform(0.05, 0.3, (tiers, resources)))
    surcharges = np.sort(random.uniform(0.2, 3, tiers))[:, None] * sizes[:, 0]
    return values, low, np.full(apps, MOST), sizes, room, Tiers(amounts, surcharges)


def surpluses(counts, values, sizes, room, tiers):
    """Of each row of counts. A tier holds as large a share of the pods as it does of their scarcest resource."""
    used = counts @ sizes
    total, before = values[np.arange(len(values)), counts].sum(axis=1), room
    for amounts, surcharges in zip(*tiers, strict=True):
        total -= (np.clip(used - before, 0, amounts) / np.maximum(used, 1)).max(axis=1) * (counts @ surcharges)
        before = before + amounts
    return np.where((used <= before).all(axis=1), total, -np.inf)


def missed_share(values, low, high, sizes, room, tiers):
    """What the solve misses, as a share of what the best allocation adds to the minimums."""
    every = np.array(list(product(*map(range, low, high + 1))))
    chosen = allocate_with_tiers(values, low, high, sizes, room, tiers)
    assert ((low <= chosen) & (chosen <= high)).all()
    found, *others = surpluses(np.vstack([chosen, every]), values, sizes, room, tiers)
    return (max(others) - found) / max(max(others) - others[0], 1e-9)


@pytest.mark.parametrize("resources", [1, 2])
@pytest.mark.parametrize("shape", ["concave", "mixed", "step"])
def test_the_solve_is_nearly_always_the_best_there_is(resources, shape):
    missed = np.array([missed_share(*random_case(seed, resources, shape)) for seed in range(60)])
    assert missed.max() < 0.01
    assert (missed > 1e-9).sum() <= 1


def test_a_step_that_needs_one_rented_replica_pays_for_only_that_one():
    values, sizes = np.array([[0, 0, 0, 0, 5.0]]), np.ones((1, 1))
    tiers = Tiers(np.array([[4.0]]), np.array([[2.0]]))
    counts = [
        allocate_with_tiers(values, np.array([0]), np.array([4]), sizes, np.array([n]), tiers) for n in (3.0, 1.0)
    ]
    assert np.ravel(counts).tolist() == [4, 0]
