import pytest


def seeds(count, quick):
    """Run a test with each of `count` seeds. All but the first `quick` are left to `make test-all`."""
    marked = [pytest.param(seed, marks=pytest.mark.slow if seed >= quick else ()) for seed in range(count)]
    return pytest.mark.parametrize("seed", marked)
