"""Random draws that are cheap enough to take several for each request, and that can start afresh in each interval."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from apportion_loadgen.simulator.details import RouteSpec
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_models.arrays import Floats

_SIZES = 4096
_SHARES = (np.arange(_SIZES) + 0.5) / _SIZES
_NORMAL = np.array([NormalDist().inv_cdf(share) for share in _SHARES])


@compiled
def uniform(stream: int, position: int) -> float:
    """SplitMix64, strictly between 0 and 1. numba's generators take longer to hand over than a quiet app to run."""
    bits = np.uint64(stream) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


def request_sizes(cv: float, routes: Sequence[RouteSpec]) -> Floats:
    """Equally likely amounts of work, rising, with a mean of 1: lognormal within each route."""
    one_route = np.exp(math.sqrt(math.log1p(cv * cv)) * _NORMAL)
    mix = [(1 - sum(route.share for route in routes), 1.0), *((route.share, route.factor) for route in routes)]
    sizes = np.concatenate([factor * one_route for _, factor in mix])
    order = sizes.argsort(kind="stable")
    below = np.repeat([share / _SIZES for share, _ in mix], _SIZES)[order].cumsum()
    chosen: Floats = sizes[order][np.searchsorted(below, _SHARES)]
    return chosen / float(chosen.mean())
