"""A trace file as traffic."""

from pathlib import Path

import numpy as np

from apportion_loadgen.traces.files import read_trace
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError


def read_load(path: Path, column: str | None) -> Trace:
    trace = read_trace(path, column)
    if (lowest := np.nanmin(trace.values)) < 0:
        raise InputError(f"{path} holds the value {lowest:g}, and traffic cannot be negative. Check the column.")
    return trace
