"""numba's decorator, typed, with its results kept on disk between runs."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """The cache notices a change only in the function's own file. After editing a callee, delete *.nbi."""
    return cast(Function, numba.njit(cache=True, _nrt=True)(function))


def compiled_in_place(function: Function) -> Function:
    """For a function that makes no array, so that numba need not count references to those that it is given.

    With as many arrays as `Conditions` and `Fleet` hold, counting them takes longer than a fluid interval does.
    """
    return cast(Function, numba.njit(cache=True, _nrt=False)(function))
