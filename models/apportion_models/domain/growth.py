"""How fast an app may grow when it has no `behavior` of its own."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

# An app may double or gain this many pods in an interval. That is quick enough for any spike, and keeps one wild
# reading from emptying the neighbours' share into it at once.
DEFAULT_PODS_PER_INTERVAL = 4

Count = TypeVar("Count", np.int64, np.float64)


def most_by_default(replicas: NDArray[Count]) -> NDArray[Count]:
    return np.maximum(2 * replicas, replicas + DEFAULT_PODS_PER_INTERVAL)
