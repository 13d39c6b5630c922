"""numba's decorator, typed, with its results kept on disk between runs."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """The cache notices a change only in the function's own file. After editing a callee, delete *.nbi."""
    return _jitted(function, counts_references=True)


def compiled_in_place(function: Function) -> Function:
    """For a function that makes no array, so that numba need not count references to those that it is given.

    With as many arrays as `Conditions` and `Fleet` hold, counting them takes longer than a fluid interval does.
    """
    return _jitted(function, counts_references=False)


def _jitted(function: Function, counts_references: bool) -> Function:
    # It is always stated, since a function would otherwise take it over from whichever caller is compiled first.
    options: dict[str, Any] = {"cache": True, "_nrt": counts_references}
    return cast(Function, numba.njit(**options)(function))
