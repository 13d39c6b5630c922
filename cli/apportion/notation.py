"""Write money and times as `--currency` and `--time-zone` ask. This loads babel, so a command imports it late."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

from babel.numbers import format_currency, get_currency_precision, is_currency

from apportion_models.errors import InputError

# The sentences around the figures are English, whatever the machine's locale is.
_LOCALE = "en"


@dataclass(frozen=True)
class Notation:
    """The currency is only a label for the pool's prices and the curves' penalties. Nothing is converted."""

    currency: str
    zone: ZoneInfo

    @classmethod
    def of(cls, currency: str, time_zone: str) -> Self:
        if not is_currency(currency.upper()):
            raise InputError(f"--currency or APPORTION_CURRENCY: {currency!r} is not a code such as USD, EUR or JPY.")
        try:
            return cls(currency.upper(), ZoneInfo(time_zone))
        except (KeyError, ValueError, OSError):
            raise InputError(f"--time-zone: {time_zone!r} is not a zone such as UTC or Europe/London.") from None

    def money(self, amount: float) -> str:
        """Such as $1,234.50. What rounds to nothing has no minus sign."""
        return format_currency(
            round(amount, get_currency_precision(self.currency)) + 0.0, self.currency, locale=_LOCALE
        )

    def clock(self, seconds: float) -> datetime:
        return datetime.fromtimestamp(seconds, self.zone)

    def moment(self, seconds: float) -> str:
        """Such as Mon 2 Mar 2026, 14:05."""
        clock = self.clock(seconds)
        return f"{clock:%a} {clock.day} {clock:%b %Y, %H:%M}"

    def period(self, start: float, end: float) -> str:
        return f"{self.moment(start)} to {self.moment(end)} ({self.zone.key})"
