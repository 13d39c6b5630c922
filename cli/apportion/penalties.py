"""The one rule that turns how much an app matters, and what its replicas cost, into a penalty."""

from dataclasses import dataclass

from apportion_models.specs.base import MAX_MONEY

# An hour of a missed objective costs this many times an hour of the app's replicas at its peak. In a short pool the
# apps of one tier then bid alike for each unit of money, whatever their size. benchmarks/penalties.py shows what
# each multiple buys.
TIER_MULTIPLES = {"critical": 500, "high": 100, "normal": 20, "low": 4}
USUAL_TIER = "normal"
# Below this multiple, an app is better off late some of the time than provided for.
LEAST_MULTIPLE = 2


@dataclass(frozen=True)
class PeakCost:
    """What an app's replicas cost while it is busiest."""

    replicas: int
    replica_price_per_hour: float

    @property
    def per_hour(self) -> float:
        return self.replicas * self.replica_price_per_hour

    def penalty_per_hour(self, tier: str) -> float:
        """For each of the app's curves: any one of them may be the only one missed, and must then pay for the peak."""
        penalty = float(f"{min(TIER_MULTIPLES[tier] * self.per_hour, MAX_MONEY):.3g}")
        return int(penalty) if penalty.is_integer() else penalty


def format_money(amount: float) -> str:
    """Three digits, without the exponent that a large amount would get."""
    return f"{float(f'{amount:.3g}'):.10g}"
