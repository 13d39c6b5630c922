"""How much capacity one step of a plan adds, when the user names no node."""

import math
from collections.abc import Sequence

from apportion_models.units import Resources, is_device

DEFAULT_STEP_SHARE = 0.1


def default_step(capacity: Resources, replica_sizes: Sequence[Resources]) -> Resources:
    """A tenth of the pool, in round numbers.

    Part of a replica's GPUs buys nothing, so devices come in whole replicas of the largest size. The other resources
    then grow by the same share, or they would be what holds the apps back.
    """
    devices = {}
    for name in filter(is_device, capacity):
        if largest := max((size.get(name, 0) for size in replica_sizes), default=0):
            devices[name] = largest * max(round(DEFAULT_STEP_SHARE * capacity[name] / largest), 1)
    shares = (amount / capacity[name] for name, amount in devices.items() if capacity[name])
    share = max(shares, default=DEFAULT_STEP_SHARE)
    return {
        name: devices.get(name) or _rounded(name, share * amount, bool(devices)) for name, amount in capacity.items()
    }


def _rounded(resource: str, amount: float, beside_devices: bool) -> int:
    """What goes with devices must not fall short of them, so it is rounded up, and more finely."""
    amount = max(amount, 1)
    unit: int = 2 ** max(int(math.log2(amount)) - 2, 0) if resource == "memory" else 10 ** int(math.log10(amount))
    if not beside_devices:
        return round(amount / unit) * unit
    unit = max(unit // (8 if resource == "memory" else 100), 1)
    return math.ceil(round(amount / unit, 6)) * unit
