"""Find a table's heading, its rows of data and the columns that hold the time."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from apportion_loadgen.traces.rows import Row, spread
from apportion_loadgen.traces.times import Kind, kind_of
from apportion_models.errors import InputError

TIME_HEADING = re.compile(
    r"[_@]?(t|ts|(date|unix|epoch)?[ _]?(time([ _]?stamp)?|date)|epoch|offset|elapsed|zeit|datum"
    r"|seconds?|minutes?|hours?|days?)"
    r"([ _]+(ms|s|utc|seconds|minutes|hours)| ?[(\[].*[)\]])?",
    re.IGNORECASE,
)
ROW_NUMBER_HEADING = re.compile(r"#|id|index|row|no\.?|unnamed: 0", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|min(imum)?|max(imum)?|count)\b", re.I)
_DIGIT = re.compile(r"\d")
_NO_TABLE = (
    "found no rows with a time and a value. Write lines like 2024-01-31 14:30:00,12.5 or export the data as CSV."
)


@dataclass(frozen=True)
class Layout:
    headings: list[str]
    """One for each column, empty where the file gives none."""
    time_columns: list[int]
    """One, or a date and a time of day, and then perhaps a zone."""
    rows: list[Row]
    """The data, each row as wide as the headings."""


def find_layout(rows: list[Row], separator: str, notes: list[str]) -> Layout:
    sample = [row for row in spread(rows, 100) if _holds_data(row)]
    if not sample:
        raise InputError(_NO_TABLE)
    width = Counter(len(row.cells) for row in sample).most_common(1)[0][0]
    sample = [row for row in sample if len(row.cells) == width]
    kinds = [_usual_kind([row.cells[column] for row in sample]) for column in range(width)]
    time_columns = _time_columns(rows, sample, kinds)
    time = time_columns[0]
    kind = kinds[time]

    def timed(row: Row) -> bool:
        found = kind_of(_cell(row, time))
        return found is kind or {found, kind} == {Kind.DATE, Kind.MOMENT}

    start = next(index for index, row in enumerate(rows) if timed(row) and _holds_data(row))
    heading = _heading_row(rows[:start], time, width)
    # Below the heading, a row with a damaged time or value is data, to be refused rather than passed over.
    while start and (above := rows[start - 1]) is not heading and (timed(above) or (heading and _has_number(above))):
        start -= 1
    headings = _headings(heading, width, separator)
    time_columns += [c for c, name in enumerate(headings) if re.fullmatch(r"(time[ _]?)?zone|tz", name, re.IGNORECASE)]
    data, skipped = _data_rows(rows[start:], headings, time, separator)
    skipped = [row.line for row in rows[:start] if row is not heading] + skipped
    if skipped:
        listed = ", ".join(map(str, skipped[:10])) + (f" and {len(skipped) - 10} more" if len(skipped) > 10 else "")
        notes.append(f"Lines skipped as titles, repeated headings or totals: {listed}.")
    if not data:
        raise InputError(_NO_TABLE)
    return Layout(headings, time_columns, data)


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _has_number(row: Row) -> bool:
    return any(kind_of(cell) is Kind.NUMBER for cell in row.cells)


def _holds_data(row: Row) -> bool:
    kinds = Counter(map(kind_of, row.cells))
    readable = len(row.cells) - kinds[Kind.TEXT] - kinds[Kind.MISSING]
    return readable >= 2 or (readable == 1 and kinds[Kind.MISSING] > 0 and not kinds[Kind.TEXT])


def _usual_kind(cells: list[str]) -> Kind:
    kinds = Counter(kind for kind in map(kind_of, cells) if kind is not Kind.MISSING)
    if kinds[Kind.MOMENT] and kinds[Kind.DATE]:
        return Kind.MOMENT  # Spreadsheets leave out the time at midnight.
    return kinds.most_common(1)[0][0] if kinds else Kind.MISSING


def _time_columns(rows: list[Row], sample: list[Row], kinds: list[Kind]) -> list[int]:
    def varying(kind: Kind) -> list[int]:
        return [c for c, found in enumerate(kinds) if found is kind and len({row.cells[c] for row in sample}) > 1]

    if moments := varying(Kind.MOMENT):
        return moments[:1]
    if Kind.DATE in kinds and Kind.CLOCK in kinds:
        return [kinds.index(Kind.DATE), kinds.index(Kind.CLOCK)]
    if spelled := varying(Kind.DATE) or varying(Kind.CLOCK):
        return spelled[:1]
    numeric = [column for column, kind in enumerate(kinds) if kind is Kind.NUMBER]
    headings = [row for row in rows[:50] if len(row.cells) == len(kinds) and not _holds_data(row)]
    for row in headings:
        if named := [column for column in numeric if TIME_HEADING.fullmatch(row.cells[column])]:
            return named[:1]
    if fixed := [column for column, kind in enumerate(kinds) if kind in (Kind.MOMENT, Kind.DATE, Kind.CLOCK)]:
        return fixed[:1]
    if not numeric:
        raise InputError(_NO_TABLE)
    counters = {c for row in headings for c in numeric if ROW_NUMBER_HEADING.fullmatch(row.cells[c] or "#")}
    if len(numeric) - len(counters) < 2:
        counters = set()  # They are needed as the time.
    data = [row for row in rows[:2000] if len(row.cells) == len(kinds)]
    return [max(numeric, key=lambda c: (c not in counters, _likeness_to_time([row.cells[c] for row in data])))]


def _likeness_to_time(cells: list[str]) -> tuple[bool, float]:
    """Whether the numbers are the size of epoch times, and how regular they are, from 0 to 2."""
    numbers = [float(cell) for cell in cells if re.fullmatch(r"\d{1,20}(\.\d+)?", cell)]
    distinct = sorted(set(numbers))
    moves = [later - earlier for earlier, later in pairwise(distinct)]
    if not moves:
        return False, 0
    epoch = all(re.match(r"1\d{9}(\d{3})*\.", f"{number:f}") for number in distinct)
    if len(distinct) > len(cells) / 2 and numbers in (sorted(numbers), sorted(numbers, reverse=True)):
        return epoch, 2
    usual = sorted(moves)[(len(moves) - 1) // 2]
    # Coarsely, so that the first column wins unless another is clearly more like a time.
    return epoch, round(2 * sum(abs(move - usual) < usual / 4 for move in moves) / len(cells))


def _heading_row(above: list[Row], time: int, width: int) -> Row | None:
    """Among titles, details of the export and rows of units, the row that names the columns."""
    candidates = [
        row for row in above if sum(map(bool, row.cells)) > 1 and kind_of(_cell(row, time)) in (Kind.TEXT, Kind.MISSING)
    ]
    return max(
        candidates,
        key=lambda row: (
            bool(TIME_HEADING.fullmatch(_cell(row, time))),
            len(row.cells) >= width,
            not _has_number(row),
            row.line,
        ),
        default=None,
    )


def _headings(row: Row | None, width: int, separator: str) -> list[str]:
    if row is None:
        return [""] * width
    if separator == " " and len(row.cells) > width:  # The last name has spaces in it.
        return [*row.cells[: width - 1], " ".join(row.cells[width - 1 :])]
    # Rows wider than a comma-separated heading are refused later: 12,5 may have been meant as one number.
    return row.cells if separator == "," else row.cells + [""] * (width - len(row.cells))


def _data_rows(rows: list[Row], headings: list[str], time: int, separator: str) -> tuple[list[Row], list[int]]:
    data, skipped, width = [], [], len(headings)
    for row in rows:
        cells = row.cells
        if len(cells) == width and cells[time][:1].isdigit():
            data.append(row)
        elif _is_aside(row, headings, time):
            skipped.append(row.line)
        elif any(cells[width:]) or time >= width:
            raise InputError(
                f"line {row.line} has {len(cells)} cells where {width} are expected. "
                f"Put quotes around a number or name that has {separator!r} in it, or add the missing heading."
            )
        else:
            data.append(Row(row.line, (cells + [""] * width)[:width]))
    return data, skipped


def _is_aside(row: Row, headings: list[str], time: int) -> bool:
    """A total, a repeated heading or a line of prose."""
    written = _cell(row, time)
    if kind_of(written) not in (Kind.TEXT, Kind.MISSING):
        return False
    if any(map(_SUMMARY.match, row.cells)) or row.cells == headings or TIME_HEADING.fullmatch(written):
        return True
    return not _has_number(row) and not _DIGIT.match(written)
