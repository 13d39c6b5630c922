"""The times between a schedule's start and its end, by the clock on the wall of its zone."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from apportion_models.specs.schedule import AppSchedule

# Any date will do for asking whether an expression ever matches, since cronsim looks back for 50 years.
_ANY_DATE = datetime(2020, 1, 1)


class Period(NamedTuple):
    """It holds from each start until the next end.

    Clock changes are handled as Debian's cron does. A time that is skipped comes when the clocks jump. One that is
    repeated comes only the first time, unless its hour is a wildcard.
    """

    start: str
    end: str
    zone: str

    @classmethod
    def of(cls, schedule: AppSchedule) -> Self:
        # KEDA takes a question mark for an asterisk.
        return cls(schedule.start.replace("?", "*"), schedule.end.replace("?", "*"), schedule.time_zone)

    def flaw(self) -> str | None:
        """A clause that says what is wrong. The other methods need a period that has none."""
        return _flaw(self)

    def holds_at(self, now: float) -> bool:
        return self._last(self.start, now) > self._last(self.end, now)

    def starts_between(self, earlier: float, later: float) -> bool:
        return self._last(self.start, later) != self._last(self.start, earlier)

    def _last(self, expression: str, now: float) -> datetime:
        zone = ZoneInfo(self.zone)
        while (moment := datetime.fromtimestamp(now, zone)).fold and not expression.split()[1].startswith("*"):
            now -= 60  # In a repeated hour, all that matters is how far the clock got the first time.
        return _last_match(expression, moment.replace(second=0, microsecond=0, tzinfo=None, fold=0))


@lru_cache(maxsize=2**16)
def _last_match(expression: str, minute: datetime) -> datetime:
    """The last match in or before this minute."""
    return next(CronSim(expression, minute.replace(second=1), reverse=True), datetime.min)


@lru_cache(maxsize=2**16)
def _flaw(period: Period) -> str | None:
    try:
        ZoneInfo(period.zone)
    except (KeyError, ValueError, OSError):
        return f"there is no time zone {period.zone}. Use a name such as Europe/London"
    for name, expression in (("start", period.start), ("end", period.end)):
        try:
            if _last_match(expression, _ANY_DATE) == datetime.min:
                return f'its {name}, "{expression}", never comes'
        except CronSimError as error:
            return f'its {name}, "{expression}", has a {str(error).lower()}'
    return None
