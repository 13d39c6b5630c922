"""Read a trace from a CSV file of times and values."""

import csv
import math
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError

MAX_STEPS = 5_000_000


def read_trace(path: Path) -> Trace:
    try:
        rows = list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read the trace {path}: {getattr(error, 'strerror', error)}.") from error
    points: dict[float, float] = {}
    for line, row in enumerate(rows, start=1):
        try:
            time, value = row
            points[_seconds(time)] = _value(value)
        except ValueError:
            if row and line > 1:
                raise InputError(
                    f"{path}, line {line}: expected a time (seconds or ISO 8601) and a value of 0 or more, "
                    f"but found {','.join(row)[:80]!r}."
                ) from None
    times = np.array(sorted(time for time, value in points.items() if not math.isnan(value)))
    if len(times) < 2:
        raise InputError(f"{path} has fewer than two values. A trace is lines of time,value.")
    step = float(np.median(np.diff(times)))
    if not (times[-1] - times[0]) / step < MAX_STEPS:
        raise InputError(f"{path} spans more than {MAX_STEPS:,} steps of {step:g} s. Check its first and last time.")
    positions = np.round((times - times[0]) / step).astype(int)
    values = np.full(positions[-1] + 1, np.nan)
    values[positions] = [points[time] for time in times]
    return Trace(step, values)


def _seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _value(text: str) -> float:
    value = float(text.strip() or "nan")
    if value < 0 or math.isinf(value):
        raise ValueError(text)
    return value
