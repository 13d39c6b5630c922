"""Split text into rows of cells, whatever separates them."""

import csv
import re
from typing import NamedTuple, TypeVar

from apportion_loadgen.traces.dates import CLOCK, MOMENT
from apportion_loadgen.traces.times import Kind, kind_of
from apportion_models.errors import InputError

# A comma may also be a decimal mark and a space part of a date, so they lose a tie.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_DECLARED = re.compile(r'"?sep=([^"])"?[,;\t]*', re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|[,;\t])|//|[-=+|:\s,;\"]*$")
_GROUP_NAME = re.compile(r"\?P<\w+>")
_UNIT = r"(?: [kKMGT]i?(?= |$))?(?: (?:[a-z]*/[a-z]+|[kmg]?[rqb]p[sm]|[kmg]i?b|%))?"
_SPELLED_TIME = _GROUP_NAME.sub("?:", f"{MOMENT.pattern}|{CLOCK.pattern}")
_SPACED_CELL = re.compile(
    rf'"[^"]*"|(?:{_SPELLED_TIME}|[-+]?[\d.,]+{_UNIT}|^date time)(?!\S)|[^ \t]+',
    re.IGNORECASE,
)
_LIKE_A_DATE = re.compile(r"(\d\d?\.? [^\W\d]+\.?|[^\W\d]+\.? \d\d?,) (19|20)\d\d\b")
_MAX_LINE_CHARACTERS = 100_000

T = TypeVar("T")


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(text: str) -> tuple[list[Row], str]:
    """The rows that are neither empty nor comments, and their separator."""
    lines = [
        (number, line) for number, line in enumerate(text.split("\n"), start=1) if not _COMMENT.match(line.lstrip())
    ]
    for number, line in lines:
        if len(line) > _MAX_LINE_CHARACTERS:
            raise InputError(f"line {number} is over {_MAX_LINE_CHARACTERS:,} characters. Put each time on a new line.")
    separators: tuple[str, ...] = _SEPARATORS
    if lines and (declared := _DECLARED.fullmatch(lines[0][1])):
        separators, lines = (declared[1], *separators), lines[1:]
    sample = [line for _, line in spread(lines, 30)]
    # csv.Sniffer wants lines that are all alike, so titles and decimal commas mislead it.
    separator = max(separators, key=lambda tried: sum(_fit(line, tried) for line in sample))
    return [Row(number, _cells(line, separator)) for number, line in lines], separator


def spread(items: list[T], count: int) -> list[T]:
    """About this many, from all over the list."""
    return items[:: max(len(items) // count, 1)]


def _fit(line: str, separator: str) -> bool:
    """Whether the line splits into what could be a time and a value."""
    cells = _cells(line, separator)
    if separator == " " and _LIKE_A_DATE.match(line) and not MOMENT.fullmatch(cells[0]):
        return False  # A date with an unknown month is not an offset, a remark and a value.
    kinds = [kind_of(cell) for cell in cells]
    return len(kinds) - kinds.count(Kind.TEXT) >= 2


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in _SPACED_CELL.findall(line.strip())]
    # Line by line, so that a stray quote cannot swallow the rows after it.
    if '"' in line:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    return [cell.strip() for cell in line.split(separator)]  # The same cells, without the cost of a reader.
