"""numba's decorator, typed, with its results kept on disk between runs."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """The cache notices a change only in the function's own file. After editing a callee, delete *.nbi."""
    return cast(Function, numba.njit(cache=True)(function))
