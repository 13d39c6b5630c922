"""One series as a file gives it, and the choice of one among several."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from apportion_models.arrays import Floats
from apportion_models.errors import InputError

_MOST_NAMES_LISTED = 40


@dataclass(frozen=True)
class Cells:
    """A column of text that can say where in the file each cell is."""

    texts: Sequence[str]
    place: Callable[[int], str]
    heading: str = ""

    def error(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.place(index)}: {self.texts[index][:60]!r} {problem}")


@dataclass(frozen=True)
class Samples:
    """In the file's order. NaN is a value that the file marks as missing."""

    name: str
    written_times: Cells
    times_seconds: Floats
    values: Floats


def choose(names: Sequence[str], column: str | None) -> int:
    """The position of the series with this name, or else of the only one that has these words in its name."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    if column is None:
        if len(names) == 1:
            return 0
        problem = f"it has {len(names)} series"
    else:
        wanted = re.escape(column.strip())
        for pattern in (f"^{wanted}$", f"(?i)^{wanted}$", rf"(?i)(?<!\w){wanted}(?!\w)"):
            found = [position for position, name in enumerate(distinct) if re.search(pattern, name)]
            if len(found) == 1:
                return found[0]
        problem = f"{len(found)} series match {column!r}" if found else f"it has no series {column!r}"
    listed = ", ".join(repr(name[:200]) for name in distinct[:_MOST_NAMES_LISTED])
    more = f" and {len(names) - _MOST_NAMES_LISTED} more" if len(names) > _MOST_NAMES_LISTED else ""
    raise InputError(f"{problem}. Choose one with --column (`column` in a scenario file): {listed}{more}.")
