"""Read a column of numbers, with its decimal mark, thousands separators and units."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
from babel import Locale
from babel.numbers import parse_decimal

from apportion_loadgen.traces.samples import Cells
from apportion_models.arrays import Floats

_MISSING = {
    "",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "null",
    "nil",
    "none",
    "nan",
    "-nan",
    "na",
    "n/a",
    "undefined",
    "no data",
}
_LARGEST = 1e100  # Far past any measurement, and small enough that sums stay finite.
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,3}(?:[ '\u2019]\d{3})+(?:[.,]\d+)?|[.,]?\d[\d.,]*)(?:[eE][+-]?\d+)?)"
    r" *((?:[^\W\d]|[%°/])(?:[^\W\d]|[%°/ ])*)?"
)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LOCALES = {".": (Locale("en"), Locale("en", "IN")), ",": (Locale("de"),)}
"""For each decimal mark, the ways to group digits: 1,234,567.8 or 12,34,567.8, and 1.234.567,8."""
_PREFIXES = {
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "T": 1e12,
    "Mil": 1e6,
    "Bil": 1e9,
    "Tri": 1e12,
    "Ki": 2.0**10,
    "Mi": 2.0**20,
    "Gi": 2.0**30,
    "Ti": 2.0**40,
    "m": 1e-3,
    "μ": 1e-6,
    "u": 1e-6,
    "n": 1e-9,
}
_COUNTS = {"", "r", "req", "reqs", "request", "requests", "op", "ops", "c"}
_PREFIXED = {*_COUNTS, "b", "B", "bit", "bits", "bytes", "p", "s", "W", "Hz"}
_PERIOD_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_PERIOD = re.compile(rf"(?:/ ?|(?<![a-z])per[ _])({'|'.join(_PERIOD_SECONDS)})[)\]]?$", re.IGNORECASE)
_SHORT_RATE = re.compile(r"(?<![a-z])(?:[rqco]p([sm]))[)\]]?$", re.IGNORECASE)


class _Unit(NamedTuple):
    measure: str
    scale: float
    period_seconds: int | None


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(text))


def is_number(text: str) -> bool:
    return _quantity(text) is not None


def parse_values(cells: Cells, notes: list[str], separator: str = ",", neighbours: Iterable[str] = ()) -> Floats:
    """NaN where a value is missing. The cells of neighbouring columns may settle what the decimal mark is."""
    values = _plain(cells)
    if values is None:
        values, units = _written(cells, notes, separator, neighbours)
    else:
        units = {}
    if any(units.values()):
        values = values * _factors(cells, units, values, notes)
    if not any(_unit(unit).period_seconds for unit in set(units.values())):
        period_seconds = _split_period(cells.heading)[1] or 1
        if period_seconds > 1:
            notes.append(f"Values were divided by {period_seconds}, from {cells.heading!r} to a rate per second.")
            values = values / period_seconds
    if (huge := np.abs(values) > _LARGEST).any():
        raise cells.error(int(huge.argmax()), "is infinite or too large. Correct it, or leave it empty for a gap.")
    return values


def _plain(cells: Cells) -> Floats | None:
    """The fast way, for a column that a program wrote and that can be read in only one way."""
    try:
        values = np.array([float(text or "nan") for text in cells.texts])
    except ValueError:
        return None
    pointed = [text for text in cells.texts if "." in text]
    return None if pointed and all(map(_MAYBE_THOUSANDS.fullmatch, pointed)) else values


def _quantity(text: str) -> tuple[str, str] | None:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    match = _QUANTITY.fullmatch(text)
    return (match[1], match[2] or "") if match else None


def _number(text: str, point: str) -> float | None:
    """Return None if the text is not a number with this decimal mark."""
    # Spaces and apostrophes group digits beside either mark, and _QUANTITY has checked where they stand.
    text = re.sub(r"[ '\u2019]|^\+", "", text)
    for locale in _LOCALES[point]:
        with suppress(ValueError, ArithmeticError):
            return float(parse_decimal(text, locale, strict=True))
    return None


def _written(
    cells: Cells, notes: list[str], separator: str, neighbours: Iterable[str]
) -> tuple[Floats, dict[int, str]]:
    numbers, units = {}, {}
    for index, text in enumerate(cells.texts):
        if quantity := _quantity(text):
            numbers[index], units[index] = quantity
        elif not is_missing(text):
            raise cells.error(index, "is not a finite number. Correct it, or leave it empty for a gap.")
    point = _decimal_mark(cells, numbers, notes, separator, neighbours)
    values = np.full(len(cells.texts), np.nan)
    for index, number in numbers.items():
        if (value := _number(number, point)) is None:
            raise cells.error(index, f"is not a number with {point!r} as its decimal mark. Write all numbers alike.")
        values[index] = value
    return values, units


def _decimal_mark(
    cells: Cells, numbers: dict[int, str], notes: list[str], separator: str, neighbours: Iterable[str]
) -> str:
    marked = [index for index, number in numbers.items() if "." in number or "," in number]
    if not marked:
        return "."
    first = numbers[marked[0]]
    mark = "." if "." in first else ","
    others = (quantity[0] for quantity in map(_quantity, neighbours) if quantity)
    if shown := next(filter(None, map(_mark_shown, chain(numbers.values(), others))), None):
        return shown
    if any(len(number) > 3 and number.isdigit() for number in numbers.values()):
        return mark  # This column does not group its thousands.
    # Three decimals on every line is how programs print, but semicolons come from where 1.234 is over a thousand.
    if mark == "." and (separator == "," or (separator != ";" and len(marked) == len(numbers))):
        notes.append(f"The point in {first} was read as a decimal point, not a thousands separator.")
        return mark
    whole, decimal = first.replace(mark, ""), first.replace(mark, ".")
    raise cells.error(
        marked[0],
        f"could be {whole} or {decimal}. Remove the thousands separators, or write {first}0 if it is a decimal.",
    )


def _mark_shown(number: str) -> str | None:
    if _MAYBE_THOUSANDS.fullmatch(number) or not {".", ","} & set(number):
        return None
    return next((point for point in _LOCALES if _number(number, point) is not None), None)


def _split_period(text: str) -> tuple[str, int | None]:
    if match := _PERIOD.search(text) or _SHORT_RATE.search(text):
        return text[: match.start()].strip(), _PERIOD_SECONDS[match[1].lower()]
    return text, None


def _unit(text: str) -> _Unit:
    text = re.sub(r"^([kKMG])(?=[rqco]p[sm]$)", r"\1 ", re.sub(r"(?<=[bB])ps$", "/s", text))
    measure, period_seconds = _split_period(text)
    scale = 1.0
    for prefix, size in _PREFIXES.items():
        rest = measure.removeprefix(prefix)
        if rest != measure and (rest in _PREFIXED or rest.startswith(" ")):
            measure, scale = rest.strip(), size
            break
    return _Unit("" if measure.lower() in _COUNTS else measure, scale, period_seconds)


def _factors(cells: Cells, written: dict[int, str], values: Floats, notes: list[str]) -> Floats:
    """What brings each cell to the unit without a prefix, and a rate to one per second."""
    units = {text: _unit(text) for text in dict.fromkeys(written.values())}
    factors = np.ones(len(values))
    first = None
    for index, text in written.items():
        if values[index] == 0:
            continue  # Zero is zero in any unit, and is often written without one.
        unit = units[text]
        first = index if first is None else first
        other = units[written[first]]
        periods = {unit.period_seconds, other.period_seconds}
        if unit.measure != other.measure or (None in periods and not periods <= {None, 1}):
            raise cells.error(
                index, f"is in another unit than {cells.texts[first][:60]!r} on {cells.place(first)}. Use one unit."
            )
        factors[index] = unit.scale / (unit.period_seconds or 1)
    for text, unit in units.items():
        if (factor := unit.scale / (unit.period_seconds or 1)) != 1:
            plain = unit.measure + ("/s" if unit.period_seconds else "")
            notes.append(f"1 {text} was read as {factor:,.10g} {plain}".rstrip() + ".")
    return factors
