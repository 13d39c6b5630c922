"""Array types, and per-app state that is kept as one row per app."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

NamedArrays = Mapping[str, NDArray[Any]]

State = TypeVar("State", bound=Any)


def carry_over(old: State, fresh: State, old_rows: Ints) -> State:
    """Copy surviving apps' rows into `fresh`, a dataclass of arrays. `old_rows` is -1 for a new app."""
    survives = old_rows >= 0
    for field in fields(fresh):
        getattr(fresh, field.name)[survives] = getattr(old, field.name)[old_rows[survives]]
    return fresh


def copy_row(state: Any, row: int, prefix: str) -> NamedArrays:
    """One app's part of a dataclass of arrays, with each field's name after `prefix`."""
    return {prefix + field.name: np.array(getattr(state, field.name)[row]) for field in fields(state)}


def set_row(state: Any, row: int, prefix: str, saved: NamedArrays) -> None:
    """Undo `copy_row`."""
    for field in fields(state):
        getattr(state, field.name)[row] = saved[prefix + field.name]


def map_arrays(change: Callable[..., Any], *trees: State) -> State:
    """Apply `change` to the matching arrays of named tuples that hold arrays and other such tuples."""
    if not isinstance(trees[0], tuple):
        return cast(State, change(*trees))
    return cast(State, type(trees[0])(*(map_arrays(change, *parts) for parts in zip(*trees, strict=True))))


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
