"""What the three formats have in common."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from apportion.commands.importing.slos.indicator import Indicator
from apportion_models.errors import InputError

_LONGEST_LATENCY_SECONDS = 24 * 3600


@dataclass(frozen=True)
class LatencyGoal:
    indicator: Indicator
    percentile: float | None
    """None for the mean."""
    grouping: tuple[str, ...] = ()
    """Labels for each of whose values the objective holds by itself."""

    def __post_init__(self) -> None:
        # Someone who wrote 0.99 for a percentage would otherwise have the fastest requests judged.
        if self.percentile is not None and not 1 <= round(self.percentile, 6) < 100:
            raise InputError(f"Its target is {self.percentile:g} %, and a percentile must be from 1 to below 100.")
        if not 1e-6 <= (seconds := self.indicator.latency_seconds) <= _LONGEST_LATENCY_SECONDS:
            raise InputError(f"Its latency of {seconds:g} s is not from a microsecond to a day.")


class SloEntry(NamedTuple):
    """One objective of a document, which may have several."""

    name: str
    service: str
    read: Callable[[], LatencyGoal]
    """Raises InputError with the reason if it is of no use, which does not keep the others from being read."""


@dataclass(frozen=True, eq=False)
class LatencySlo:
    origin: str
    name: str
    namespace: str | None
    """That of the requests if the selector tells it, and otherwise the SLO's own."""
    service: str
    goal: LatencyGoal
    from_cluster: bool


def number_in(value: object, field: str) -> float:
    """Pyrra's numbers are strings."""
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"Its {field} is missing." if value is None else f"Its {field}, {value!a:.40}, is no number.")
    return number
