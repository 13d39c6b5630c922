import itertools

import numpy as np
import pytest
from scipy import optimize, sparse

from apportion_models.allocation.arbiter import allocate


def random_pool(seed, apps, width):
    """Curves with cliffs, plateaus and dips, pods of odd sizes, and one to three resources that are short."""
    random = np.random.default_rng(seed)
    counts, slas = np.arange(width), []
    for shape in random.integers(5, size=apps):
        worth, need = random.lognormal(1, 1), random.uniform(0, width)
        slas.append(
            [
                worth * np.tanh((counts - need) / random.uniform(0.2, 3)),
                worth * np.sqrt(counts / width),
                worth * random.normal(0.2, 1, width).cumsum(),
                np.floor(counts / random.integers(1, 5)),
                0.5 * counts,
            ][shape]
            - 0.04 * counts
        )
    resources = random.integers(1, 4)
    sizes = random.choice([0, 1, 2, 250, 333, 1000, 2**30 + 7], size=(apps, resources)).astype(float)
    if seed % 2:
        sizes = random.choice([0, 100, 250, 500, 1000, 1700], size=(apps, resources)).astype(float)
    if seed % 5 == 0:
        resources, sizes = 1, np.full((apps, 1), 250.0)
    low = random.integers(0, width // 3 + 1, apps)
    high = random.integers(np.maximum(low, width // 2), width)
    capacity = np.floor(low @ sizes + random.uniform(0, 0.8, resources) * ((high - low) @ sizes))
    return np.array(slas), low, high, sizes, capacity


def total(values, counts):
    return values[np.arange(len(values)), counts].sum(axis=-1)


def checked(values, low, high, sizes, capacity):
    allocation = allocate(values, low, high, sizes, capacity)
    assert (low <= allocation.counts).all()
    assert (allocation.counts <= high).all()
    assert (allocation.counts @ sizes <= capacity).all()
    return allocation


def milp_best(values, low, high, sizes, capacity):
    apps, width = values.shape
    counts = np.arange(width)
    allowed = (counts >= low[:, None]) & (counts <= high[:, None])
    one_each = sparse.kron(sparse.eye(apps), np.ones(width))
    use = np.kron(sizes.T, counts)
    result = optimize.milp(
        -values.ravel(),
        integrality=1,
        bounds=optimize.Bounds(0, allowed.ravel()),
        constraints=[optimize.LinearConstraint(one_each, 1, 1), optimize.LinearConstraint(use, ub=capacity)],
        options={"mip_rel_gap": 1e-9},
    )
    assert result.success
    return -result.fun


@pytest.mark.parametrize("block", range(10))
def test_small_pools_match_brute_force(block):
    for seed in range(100 * block, 100 * block + 100):
        values, low, high, sizes, capacity = pool = random_pool(seed, apps=2 + seed % 4, width=8)
        every = np.array(list(itertools.product(*map(range, low, high + 1))))
        best = total(values, every[(every @ sizes <= capacity).all(axis=1)]).max()
        allocation = checked(*pool)
        assert total(values, allocation.counts) == pytest.approx(best, abs=1e-9), seed
        assert allocation.shortfall_bound == 0


@pytest.mark.parametrize("seed", range(1, 120, 2))
def test_pools_of_a_dozen_apps_match_a_milp_solver(seed):
    pool = random_pool(seed, apps=12, width=30)
    allocation = checked(*pool)
    assert total(pool[0], allocation.counts) == pytest.approx(milp_best(*pool), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 12, 2))
def test_large_pools_come_close_and_say_how_close(seed):
    values, low, *_ = pool = random_pool(seed, apps=150, width=20)
    allocation, best = checked(*pool), milp_best(*pool)
    shortfall = best - total(values, allocation.counts)
    assert shortfall <= allocation.shortfall_bound + 1e-6
    assert shortfall <= 0.002 * (best - total(values, low))


def test_one_app_is_given_up_when_half_a_share_is_worth_nothing_to_either():
    values = np.array([[0, 0, 0, 0, 10], [0, 0, 0, 0, 9]], dtype=float)
    allocation = checked(values, np.array([0, 0]), np.array([4, 4]), np.ones((2, 1)), np.array([6.0]))
    assert allocation.counts.tolist() == [4, 0]


def test_floors_that_overdraw_one_resource_hold_and_leave_the_others_free():
    values = np.tile(np.arange(6.0), (2, 1))
    sizes = np.array([[1.0, 1.0], [1.0, 0.0]])
    allocation = allocate(values, np.array([3, 0]), np.array([5, 5]), sizes, np.array([7.0, 2.0]))
    assert allocation.counts.tolist() == [3, 4]


def test_identical_apps_fill_the_pool():
    values = np.tile(np.sqrt(np.arange(10.0)), (500, 1))
    counts = checked(values, np.zeros(500, int), np.full(500, 9), np.ones((500, 1)), np.array([1777.0])).counts
    assert (counts.sum(), counts.min(), counts.max()) == (1777, 3, 4)
