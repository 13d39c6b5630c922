"""Array types, and per-app state that is kept as one row per app."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

NamedArrays = Mapping[str, NDArray[Any]]

State = TypeVar("State", bound=Any)

# Arithmetic on [app, count] makes many arrays on the way, and some have a further axis. Rows are therefore taken a
# few at a time, so that none of those arrays has more entries than this, unless a single row does.
CHUNK_ENTRIES = 2**17
ALL_ROWS = slice(None)
# Of the logistic distribution with a scale of 1.
LOGISTIC_VARIANCE = np.pi**2 / 3
# Nothing that a policy counts or measures comes near this.
MAX_SAVED_MAGNITUDE = 1e18


def row_chunks(rows: int, entries_per_row: int) -> list[slice]:
    """Cover this many rows, in order."""
    step = max(CHUNK_ENTRIES // max(entries_per_row, 1), 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def in_row_chunks(compute: Callable[[slice], Floats], rows: int, entries_per_row: int) -> Floats:
    """Give what `compute` would for all rows at once. `entries_per_row` is of the largest array that it makes."""
    if rows * entries_per_row <= CHUNK_ENTRIES:
        return compute(ALL_ROWS)
    chunks = row_chunks(rows, entries_per_row)
    first = compute(chunks[0])
    whole = np.empty((rows, *first.shape[1:]))
    whole[chunks[0]] = first
    for chunk in chunks[1:]:
        whole[chunk] = compute(chunk)
    return whole


def carry_over(old: State, fresh: State, old_rows: Ints) -> State:
    """Copy surviving apps' rows into `fresh`, a dataclass of arrays. `old_rows` is -1 for a new app."""
    for field in fields(fresh):
        copy_surviving_rows(getattr(old, field.name), getattr(fresh, field.name), old_rows)
    return fresh


def unknown_parts(parts: type[State], apps: int) -> State:
    """A named tuple of dataclasses of arrays, each made by its own `unknown`."""
    return cast(State, parts(*(part.unknown(apps) for part in get_type_hints(parts).values())))


def carry_over_parts(old: State, old_rows: Ints) -> State:
    """As `carry_over`, for such a tuple."""
    fresh = unknown_parts(type(old), len(old_rows))
    for before, now in zip(old, fresh, strict=True):
        carry_over(before, now, old_rows)
    return fresh


def copy_surviving_rows(old: NDArray[Any], fresh: NDArray[Any], old_rows: Ints) -> None:
    survivors = np.flatnonzero(old_rows >= 0)
    for chunk in row_chunks(len(survivors), fresh[:1].size):
        fresh[survivors[chunk]] = old[old_rows[survivors[chunk]]]


def copy_row(state: Any, row: int, prefix: str) -> NamedArrays:
    """One app's part of a dataclass of arrays, with each field's name after `prefix`."""
    return {prefix + field.name: np.array(getattr(state, field.name)[row]) for field in fields(state)}


def set_row(state: Any, row: int, prefix: str, saved: NamedArrays) -> None:
    """Undo `copy_row`, in a row that has learned nothing yet. Raises ValueError for arrays that do not fit."""
    for field in fields(state):
        name, rows = prefix + field.name, getattr(state, field.name)
        if name not in saved:
            raise ValueError(f"{name} is missing")
        array, blank = saved[name], rows[row]
        if (array.shape, array.dtype) != (blank.shape, blank.dtype):
            raise ValueError(f"{name} is {array.dtype}{list(array.shape)}, not {blank.dtype}{list(blank.shape)}")
        if not _is_plausible(array, blank):
            raise ValueError(f"{name} holds an absurd number")
        rows[row] = array


def _is_plausible(array: NDArray[Any], blank: NDArray[Any]) -> bool:
    """NaN or an infinity can stand for "unknown", but only in an array that starts out with it."""
    usual = np.abs(array) <= MAX_SAVED_MAGNITUDE
    if usual.all():
        return True
    return all((np.isnan(blank) if np.isnan(odd) else blank == odd).any() for odd in np.unique(array[~usual]))


def map_arrays(change: Callable[..., Any], *trees: State) -> State:
    """Apply `change` to the matching arrays of named tuples that hold arrays and other such tuples."""
    if not isinstance(trees[0], tuple):
        return cast(State, change(*trees))
    return cast(State, type(trees[0])(*(map_arrays(change, *parts) for parts in zip(*trees, strict=True))))


def rows_of(tree: State, rows: Ints | slice) -> State:
    """Some rows of every array in a named tuple. With a slice they are views, so a change reaches the whole."""
    return tree if rows is ALL_ROWS else map_arrays(lambda array: array[rows], tree)


def rows_of_state(state: State, rows: Ints | int | slice) -> State:
    """As `rows_of`, for a dataclass of arrays."""
    return state if rows is ALL_ROWS else cast(State, type(state)(*(array[rows] for array in vars(state).values())))


def widened(table: Floats, width: int) -> Floats:
    """Repeat the last column until there are this many."""
    return table if table.shape[1] == width else np.pad(table, ((0, 0), (0, width - table.shape[1])), "edge")


def interpolate_rows(table: Floats, position: Floats, rows: Ints) -> Floats:
    """Read `table[rows]` at fractional columns: linear between them, flat beyond the ends."""
    width = table.shape[1]
    position = np.minimum(np.maximum(position, 0.0), width - 1.001)
    column = np.floor(position)
    index = column.astype(np.int64) + rows * width
    left = table.take(index)
    return np.asarray(left + (position - column) * (table.ravel()[1:].take(index) - left))


def sigmoid(x: Floats) -> Floats:
    """Give 1 / (1 + exp(-x)), in a form that cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))
