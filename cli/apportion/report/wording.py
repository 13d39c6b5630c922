"""Phrases that the pages' verdicts and captions share."""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'s' * (number(count) != '1')}"


def length_of_time(seconds: float) -> str:
    unit, size = ("hour", 3600) if seconds >= 3600 else ("minute", 60) if seconds >= 60 else ("second", 1)
    return counted(round(seconds / size, 1), unit)


def compared(amount: float, other: float) -> str:
    """What goes between the two, such as "12% less than"."""
    if abs(amount - other) <= 0.0005 * abs(other):
        return "the same as"
    direction = "less" if amount < other else "more"
    if other <= 0:
        return f"{direction} than"
    share = abs(amount / other - 1)
    # Rounding must not turn a small difference into none, nor a large one into all.
    return f"{share:.{0 if 0.095 <= share < 0.99 or share >= 1 else 1}%} {direction} than"
