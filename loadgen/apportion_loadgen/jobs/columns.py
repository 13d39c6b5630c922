"""Read a table whose columns are known by their headings."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apportion_loadgen.traces.decoding import read_text
from apportion_loadgen.traces.files import printable
from apportion_loadgen.traces.rows import Row, split_rows
from apportion_loadgen.traces.samples import Cells
from apportion_loadgen.traces.times import parse_times
from apportion_loadgen.traces.values import parse_values
from apportion_models.arrays import Floats
from apportion_models.errors import InputError


class Columns(NamedTuple):
    lines: list[int]
    times_seconds: Floats
    numbers: dict[str, Floats]
    """NaN where a value is missing, or its optional column is."""
    labels: list[str]


def read_columns(path: Path, time: str, required: Sequence[str], optional: Sequence[str], label: str = "") -> Columns:
    try:
        return _columns(*split_rows(read_text(path, [])), time, required, optional, label)
    except InputError as error:
        raise InputError(printable(f"{path}: {error}")) from None


def _names(row: Row) -> list[str]:
    return [cell.lower().replace(" ", "_") for cell in row.cells]


def _columns(
    rows: list[Row], separator: str, time: str, required: Sequence[str], optional: Sequence[str], label: str
) -> Columns:
    needed = [time, *filter(None, [label]), *required]
    start = next((n for n, row in enumerate(rows) if set(needed) <= set(_names(row))), None)
    if start is None and len(rows) > 1:
        raise InputError(f"no line has the headings {', '.join(needed)}. Add them above the values.")
    headings = _names(rows[start]) if start is not None else []
    rows = [row for row in rows[(start or 0) + 1 :] if _names(row) != headings]
    if not rows:
        raise InputError("there are no rows under the headings.")
    for row in rows:
        if any(row.cells[len(headings) :]):
            raise InputError(f"line {row.line} has more cells than there are headings.")

    def cells(name: str) -> Cells:
        at = headings.index(name)
        texts = [row.cells[at] if at < len(row.cells) else "" for row in rows]
        return Cells(texts, lambda index: f"line {rows[index].line}", name)

    present = {name: cells(name) for name in [*required, *optional] if name in headings}
    numbers = dict.fromkeys(optional, np.full(len(rows), np.nan))
    for name, column in present.items():
        if any(column.texts) or name in required:
            numbers[name] = parse_values(column, [], separator, (t for other in present.values() for t in other.texts))
    labels = list(cells(label).texts) if label else []
    if "" in labels:
        raise InputError(f"line {rows[labels.index('')].line} names no {label}.")
    return Columns([row.line for row in rows], parse_times(cells(time), [], separator), numbers, labels)
