"""From `--since` and `--until` to the hours that a report covers."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

from apportion.options import seconds_in
from apportion_models.accounting.totals import hour_of
from apportion_models.errors import InputError

# The pool's use is held for each app and hour, so the length must have a limit.
MAX_DAYS = 800


def period_of(since: str, until: str | None, zone: ZoneInfo, now: float) -> tuple[float, float]:
    """Both ends are rounded down to the hour, so that periods which meet share no time. Only now is not rounded."""
    end = now if until is None or (moment := _moment("--until", until, zone)) >= now else hour_of(moment)
    is_date = re.match(r"\d{4}-", since)
    start = hour_of(_moment("--since", since, zone) if is_date else end - seconds_in("--since", since))
    if start >= end:
        raise InputError(f"--since: {since!r} is not before the end of the period, in whole hours.")
    if end - start > (MAX_DAYS + 1) * 86_400:
        raise InputError(f"--since: a report covers at most {MAX_DAYS} days.")
    if start < 0:
        raise InputError("--since and --until: a report cannot begin before 1970.")
    return start, end


def _moment(option: str, text: str, zone: ZoneInfo) -> float:
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError):
        raise InputError(f"{option}: {text!r} is not a time such as 2026-03-01 or 2026-03-01T09:00:00Z.") from None
