"""Read a column of dates and clock times that are spelled out."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from apportion_loadgen.traces.samples import Cells
from apportion_models.arrays import Floats

DAY_SECONDS = 86_400

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONE_HOURS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    # Only differences between times matter, so a name that several places use (CST, IST) does no harm.
    "MSK": 3,
    "IST": 5.5,
    "SGT": 8,
    "HKT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
}
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(?P<date>\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)"
    rf"|{_DAY}[-/. ]+{_MONTH}[-/, ]+(?:\d{{4}}|\d\d)|{_MONTH}[- ]+{_DAY}[-, ]+(?:\d{{4}}|\d\d))"
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?=\s?[ap]\.?m))(?:\s?(?P<half>[ap])\.?m\.?)?"
    rf"(?: ?(?P<zone>(?:UTC|GMT)?[+-]\d\d:?\d\d|(?:UTC|GMT)[+-]\d\d?|(?<! )[+-]\d\d|{'|'.join(_ZONE_HOURS)}"
    r"|(?-i:[A-Z][a-z]+/[A-Z][\w/]+))(?: UTC| \([a-z ]+\))?)?"
)
MOMENT = re.compile(rf"{_DATE}(?:(?:[T_:]|,? +(?:at |@ |- )?){_CLOCK})?", re.IGNORECASE)
CLOCK = re.compile(_CLOCK, re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1)
_NOT_A_TIME = "is not a date and time. Write it like 2024-01-31 14:30:00, or start the line with # to skip it."


def parse_dates(cells: Cells, notes: list[str]) -> Floats:
    """Seconds since 1970."""
    with suppress(ValueError):
        moments = [datetime.fromisoformat(text) for text in cells.texts]
        return _seconds(cells, moments, notes)
    matches = [MOMENT.fullmatch(text) for text in cells.texts]
    unordered = {
        index: (int(fields[1]), int(fields[2]))
        for index, match in enumerate(matches)
        if match and (fields := re.match(r"(\d\d?)[-/.](\d\d?)[-/.]", match["date"]))
    }

    def read(day_first: bool) -> Floats:
        moments = []
        for index, match in enumerate(matches):
            try:
                moments.append(_moment(match, day_first) if match else datetime.fromisoformat(cells.texts[index]))
            except (ValueError, KeyError, OSError):
                raise cells.error(index, _NOT_A_TIME) from None
        return _seconds(cells, moments, notes)

    settling = next((fields for fields in unordered.values() if max(fields) > 12), None)
    if settling or not unordered:
        return read(day_first=bool(settling and settling[0] > 12))
    return _likelier(cells, next(iter(unordered)), read(day_first=True), read(day_first=False), notes)


def parse_clocks(cells: Cells, notes: list[str]) -> Floats:
    """Seconds since the first midnight, for times of day without dates."""
    seconds = np.empty(len(cells.texts))
    for index, text in enumerate(cells.texts):
        try:
            if not (match := CLOCK.fullmatch(text)):
                raise ValueError(text)
            seconds[index] = _clock_seconds(match)
        except ValueError:
            raise cells.error(index, "is not a time of day. Write it like 14:30:00.") from None
    notes.append("Times have no dates, and were read as hours and minutes on consecutive days.")
    unwrapped = np.unwrap(seconds, period=DAY_SECONDS)
    moves = np.diff(unwrapped)
    in_order = (moves >= 0).all() or (moves <= 0).all()
    return unwrapped if in_order and seconds.max() < DAY_SECONDS else seconds


def _likelier(cells: Cells, index: int, day_first: Floats, month_first: Floats, notes: list[str]) -> Floats:
    """No number in the dates is over 12, so only the spacing of the times can tell day from month."""
    if np.ptp(day_first - month_first) == 0:
        notes.append(f"Day and month could be in either order in {cells.texts[index]!r}. The trace is the same.")
        return day_first
    for order, seconds in (("day", day_first), ("month", month_first)):
        if np.diff(np.sort(seconds)).max() < DAY_SECONDS:
            notes.append(f"Dates were read {order} first, because the other order leaves weeks between the rows.")
            return seconds
    raise cells.error(index, "could be day first or month first. Write the dates like 2024-01-31.")


def _seconds(cells: Cells, moments: list[datetime], notes: list[str]) -> Floats:
    zoned = [moment.tzinfo is not None for moment in moments]
    if all(zoned):
        return np.array([moment.timestamp() for moment in moments])
    if any(zoned):
        raise cells.error(zoned.index(False), "has no time zone, but other times do. Give one to all or to none.")
    notes.append("Times have no zone, and were read as UTC: a change of the clocks is not allowed for.")
    return np.array([(moment - _EPOCH).total_seconds() for moment in moments])


def _moment(match: re.Match[str], day_first: bool) -> datetime:
    midnight = _midnight(match["date"], day_first)
    if not match["hour"]:
        return midnight
    seconds = _clock_seconds(match)
    if seconds > DAY_SECONDS:
        raise ValueError(match[0])
    return (midnight + timedelta(seconds=seconds)).replace(tzinfo=_zone(match["zone"]) if match["zone"] else None)


@lru_cache(maxsize=1024)
def _midnight(text: str, day_first: bool) -> datetime:
    fields = re.findall(r"\d+", text)
    year = int(fields.pop(0 if len(fields[0]) == 4 else -1))
    if name := re.search(_MONTH, text, re.IGNORECASE):
        month, day = _MONTHS.index(name[0][:3].lower()) + 1, int(fields[0])
    else:
        month, day = map(int, reversed(fields) if day_first and not text[:4].isdigit() else fields)
    if year < 100:
        year += 2000 if year < 70 else 1900
    return datetime(year, month, day)


def _clock_seconds(match: re.Match[str]) -> float:
    hour, minute, second = (
        int(match["hour"]),
        int(match["minute"] or 0),
        float((match["second"] or "0").replace(",", ".")),
    )
    if minute > 59 or second >= 61 or (match["half"] and hour > 12):
        raise ValueError(match[0])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "pP" else 0)
    return hour * 3600 + minute * 60 + second


@lru_cache(maxsize=64)
def _zone(text: str) -> tzinfo:
    if offset := re.search(r"([+-])(\d\d?):?(\d\d)?$", text):
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(shift if offset[1] == "+" else -shift)
    if "/" in text:
        return ZoneInfo(text)
    hours = _ZONE_HOURS[text.upper()]
    return timezone(timedelta(hours=hours)) if hours else UTC
