"""Times, durations and Kubernetes quantities, in and out."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Context, Decimal, localcontext
from functools import lru_cache

# Resource name to amount: millicores for cpu, else whole units such as bytes or devices.
# Whole numbers keep sums exact, so that ten pods of 0.1 cores fit one core.
Resources = Mapping[str, int]

DURATION_PATTERN = r"^([0-9]+([.][0-9]+)?(ms|s|m|h))+$"
QUANTITY_PATTERN = r"^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"

# No node offers this much, and sums of smaller amounts stay exact as floats. The API server accepts 1e200.
MAX_REQUESTED_AMOUNT = 2**50

_ANY_QUANTITY = re.compile(r"([+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?)([KMGTPE]i|[numkMGTPE]|)")
_SECONDS = {"ms": Decimal("0.001"), "s": Decimal(1), "m": Decimal(60), "h": Decimal(3600)}
_MULTIPLIERS = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}
_GIB = 1024**3


def parse_duration(text: object, *, allow_zero: bool = False) -> float:
    """Seconds in a positive duration such as `250ms` or `1h30m`."""
    if isinstance(text, str) and re.fullmatch(DURATION_PATTERN, text):
        parts = re.findall(r"([0-9.]+)(ms|s|m|h)", text)
        if (seconds := sum(Decimal(number) * _SECONDS[unit] for number, unit in parts)) or allow_zero:
            return float(seconds)
    raise ValueError(f"{text!r} is not a positive duration such as 250ms, 15s or 72h")


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g}ms"
    return f"{seconds:.3g}s" if seconds < 100 else f"{seconds:.0f}s"


def promql_duration(seconds: float) -> str:
    milliseconds = round(seconds * 1000)
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def precise_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


@lru_cache(maxsize=4096)
def parse_amount(resource: str, quantity: str | int) -> int:
    """A quantity in the units of `Resources`, rounded up as the scheduler does."""
    if not re.fullmatch(QUANTITY_PATTERN, str(quantity)):
        raise ValueError(f"{quantity!r} is not a quantity such as 40, 500m or 16Gi")
    return math.ceil(_value_of(resource, quantity))


@lru_cache(maxsize=4096)
def read_amount(resource: str, quantity: str | int) -> int:
    """The same for Kubernetes' own objects, in which the API server accepts a sign and any exponent."""
    return math.ceil(min(max(_value_of(resource, quantity), Decimal(0)), Decimal(MAX_REQUESTED_AMOUNT)))


def _value_of(resource: str, quantity: str | int) -> Decimal:
    if (match := _ANY_QUANTITY.fullmatch(str(quantity))) is None:
        raise ValueError(f"{quantity!r} is not a quantity")
    with localcontext(Context(traps=[])):  # An overflow then gives infinity.
        return Decimal(match[1]) * _MULTIPLIERS[match[2]] * (1000 if resource == "cpu" else 1)


def read_resources(quantities: Mapping[str, str | int] | None) -> dict[str, int]:
    return {name: read_amount(name, quantity) for name, quantity in (quantities or {}).items()}


def parse_resources(quantities: Mapping[str, str | int]) -> dict[str, int]:
    return {name: parse_amount(name, quantity) for name, quantity in quantities.items()}


def format_amount(resource: str, amount: int) -> str:
    """A quantity that parses back to exactly `amount`."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and _is_bytes(resource):
        for suffix in ("Ti", "Gi", "Mi", "Ki"):
            if amount % _MULTIPLIERS[suffix] == 0:
                return f"{amount // _MULTIPLIERS[suffix]}{suffix}"
    return str(amount)


def format_resources(resources: Resources) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in resources.items()}


def price_of(size: Resources, prices_per_hour: Mapping[str, float]) -> float:
    """The hourly price of `size`, at prices per core, per GiB and per device."""
    return prices_of([size], prices_per_hour)[0]


def prices_of(sizes: Sequence[Resources], prices_per_hour: Mapping[str, float]) -> list[float]:
    """`price_of` for many sizes, which is several times quicker than asking for each."""
    totals = [0.0] * len(sizes)
    for name, price in prices_per_hour.items():
        unit = 1000 if name == "cpu" else _GIB if _is_bytes(name) else 1
        totals = [total + price * size.get(name, 0) / unit for total, size in zip(totals, sizes, strict=True)]
    return totals


def is_device(resource: str) -> bool:
    """Such as nvidia.com/gpu, or a class of claimed devices."""
    return resource not in ("cpu", "pods") and not _is_bytes(resource)


def _is_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
