"""Read a column of dates and clock times that are spelled out."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
from babel.dates import get_month_names
from babel.localedata import locale_identifiers
from dateutil import parser

from apportion_loadgen.traces.samples import Cells
from apportion_loadgen.traces.zones import ZONE, parse_zones
from apportion_models.arrays import Floats

DAY_SECONDS = 86_400

_MONTH_STARTS = [names[0].lower() for names in parser.parserinfo.MONTHS]
# These patterns only find a whole date among other cells. dateutil would take 12 for one, and add today's month.
_MONTH = rf"(?:{'|'.join(_MONTH_STARTS)})[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(?P<date>\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)"
    rf"|{_DAY}[-/. ]+{_MONTH}[-/, ]+(?:\d{{4}}|\d\d)|{_MONTH}[- ]+{_DAY}[-, ]+(?:\d{{4}}|\d\d))"
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?=\s?[ap]\.?m))(?:\s?(?P<half>[ap])\.?m\.?)?"
    rf"(?: ?(?P<zone>{ZONE})(?: UTC| \([a-z ]+\))?)?"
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
            except (ValueError, OverflowError):
                raise cells.error(index, _NOT_A_TIME) from None
        written = [match["zone"] if match else at.tzname() for match, at in zip(matches, moments, strict=True)]
        zones = parse_zones(cells, written)
        return _seconds(cells, [at.replace(tzinfo=zone) for at, zone in zip(moments, zones, strict=True)], notes)

    settling = next((fields for fields in unordered.values() if max(fields) > 12), None)
    if settling or not unordered:
        return read(day_first=bool(settling and settling[0] > 12))
    return _likelier(cells, next(iter(unordered)), read(day_first=True), read(day_first=False), notes)


def parse_clocks(cells: Cells, notes: list[str]) -> Floats:
    """Seconds since the first midnight, for times of day without dates."""
    seconds, written = np.empty(len(cells.texts)), []
    for index, text in enumerate(cells.texts):
        try:
            if not (match := CLOCK.fullmatch(text)):
                raise ValueError(text)
            seconds[index] = _clock_seconds(match)
        except ValueError:
            raise cells.error(index, "is not a time of day. Write it like 14:30:00.") from None
        written.append(match["zone"])
    zones = parse_zones(cells, written)
    if len(distinct := list(dict.fromkeys(filter(None, zones)))) > 1:
        raise cells.error(zones.index(distinct[1]), "is in another zone than the times above. Add a date to each time.")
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
    return midnight + timedelta(seconds=seconds)


@lru_cache(maxsize=1024)
def _midnight(text: str, day_first: bool) -> datetime:
    year_first = text[:4].isdigit()
    english = re.sub(r"[a-z]{4,}", lambda word: _short_month(word[0]), text.lower())
    midnight = parser.parse(re.sub(r"\W+", " ", english), dayfirst=day_first and not year_first)
    # Where the order that it was given is impossible, dateutil silently takes another.
    if midnight.day != int(re.findall(r"\d+", text)[-1 if year_first else 0 if day_first else -2]):
        raise ValueError(text)
    return midnight


@lru_cache(maxsize=64)
def _short_month(word: str) -> str:
    """Januar and janvier begin like January, and are that month in some language. Marmalade is no month in any."""
    month = _MONTH_STARTS.index(word[:3]) + 1
    in_other_languages = (
        names[month].lower().rstrip(".")
        for language in locale_identifiers()
        if "_" not in language
        for names in (get_month_names("wide", locale=language), get_month_names("abbreviated", locale=language))
    )
    if not parser.parserinfo().month(word) and word not in in_other_languages:
        raise ValueError(word)
    return word[:3]


def _clock_seconds(match: re.Match[str]) -> float:
    """Count the seconds since midnight. dateutil would refuse 24:00, a leap second and an elapsed time of 36:00."""
    hour, minute, second = (float((match[part] or "0").replace(",", ".")) for part in ("hour", "minute", "second"))
    if minute > 59 or second >= 61 or (match["half"] and hour > 12):
        raise ValueError(match[0])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "pP" else 0)
    return hour * 3600 + minute * 60 + second
