"""Read a column of times: dates, times of day, or numbers that count from some start."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from apportion_loadgen.traces.dates import CLOCK, DAY_SECONDS, MOMENT, parse_clocks, parse_dates
from apportion_loadgen.traces.samples import Cells
from apportion_loadgen.traces.values import is_missing, is_number, parse_values
from apportion_models.arrays import Floats

_UNIT_SECONDS = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), DAY_SECONDS),
}
_DURATION = re.compile(rf"(-?\d+(?:\.\d+)?) ?({'|'.join(_UNIT_SECONDS)})")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)T?(\d{4}(?:\d\d)?(?:Z|[+-]\d{4})?)?")
_EPOCH_UNITS = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3), (1e8, 1))
"""From this size up, a number counts from 1970 in this many parts of a second."""
_SERIAL_DAYS = (32_874, 73_051)
"""1990 to 2100, as spreadsheets number the days."""


class Kind(Enum):
    MOMENT = auto()
    DATE = auto()
    CLOCK = auto()
    NUMBER = auto()
    TEXT = auto()
    MISSING = auto()


def kind_of(text: str) -> Kind:
    if is_missing(text):
        return Kind.MISSING
    if match := MOMENT.fullmatch(text):
        return Kind.MOMENT if match["hour"] else Kind.DATE
    if CLOCK.fullmatch(text):
        return Kind.CLOCK
    if is_number(text):
        return Kind.NUMBER
    return Kind.MOMENT if _COMPACT_DATE.fullmatch(text) else Kind.TEXT


def parse_times(cells: Cells, notes: list[str], separator: str = ",") -> Floats:
    """Seconds from any start, since a trace keeps only the differences."""
    kind = Counter(map(kind_of, cells.texts[:20])).most_common(1)[0][0]
    if kind is Kind.CLOCK:
        return parse_clocks(cells, notes)
    if all(map(_COMPACT_DATE.fullmatch, cells.texts)):
        texts = [_COMPACT_DATE.sub(r"\1T\2", text).rstrip("T") for text in cells.texts]
        return parse_dates(replace(cells, texts=texts), notes)
    if kind is not Kind.NUMBER:
        return parse_dates(cells, notes)
    if all(map(_DURATION.fullmatch, cells.texts)):
        durations = filter(None, map(_DURATION.fullmatch, cells.texts))
        return np.array([float(match[1]) * _UNIT_SECONDS[match[2]] for match in durations])
    return _in_seconds(_numbers(cells, notes, separator), cells.heading, notes)


def _numbers(cells: Cells, notes: list[str], separator: str) -> Floats:
    with suppress(ValueError):
        whole = np.array([float(text.replace(",", "").replace(".", "")) for text in cells.texts])
        if all(map(str.isdigit, cells.texts)) and np.isfinite(whole).all():
            return whole
        # In 900, 960, 1,020 even, round steps show that the comma is no decimal mark.
        moves = np.diff(np.unique(whole))
        if any(map(str.isdigit, cells.texts)) and len(moves) > 1 and np.isfinite(whole).all():
            grouped = all(re.fullmatch(r"0|[1-9]\d{0,2}([.,]\d{3})*", text) for text in cells.texts)
            if grouped and np.median(moves) <= 2 * moves.min() and not (moves % 5).any():
                return whole
    for index, text in enumerate(cells.texts):
        if not (text[-1:].isdigit() and is_number(text)):
            raise cells.error(index, "is not a time like the others. Correct it, or start the line with # to skip it.")
    return parse_values(replace(cells, heading=""), notes, separator)


def _in_seconds(numbers: Floats, heading: str, notes: list[str]) -> Floats:
    for size, parts in _EPOCH_UNITS:
        if np.median(numbers) >= size:
            return numbers / parts
    words = re.findall(r"[a-z]+", heading.lower())
    named = next((word for word in reversed(words) if word in _UNIT_SECONDS), None)
    if named:
        notes.append(f"Times were read as offsets in the unit of their heading, {heading!r}.")
        return numbers * _UNIT_SECONDS[named]
    if _SERIAL_DAYS[0] < numbers.min() < numbers.max() < _SERIAL_DAYS[1]:
        smallest = np.diff(np.unique(numbers)).min()
        if smallest < 0.9 or (smallest <= 7 and "date" in words):
            notes.append("Times were read as a spreadsheet's day numbers.")
            return np.round(numbers * DAY_SECONDS)
    notes.append("Times were read as offsets in seconds.")
    return numbers
