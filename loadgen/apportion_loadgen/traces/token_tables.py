"""A table of requests to a model server: the tokens of each prompt, and of its reply."""

import csv
import io
from pathlib import Path

import numpy as np

from apportion_loadgen.traces.decoding import read_text
from apportion_loadgen.traces.files import printable
from apportion_models.arrays import Ints
from apportion_models.errors import InputError

HEADINGS = ("input_tokens", "output_tokens")
MAX_TOKENS = 10_000_000


def read_token_table(path: Path) -> Ints:
    """[request, 2]. Other columns are ignored."""
    try:
        return _table_of(read_text(path, []))
    except (InputError, csv.Error) as error:
        raise InputError(printable(f"{path}: {error}")) from None


def _table_of(text: str) -> Ints:
    lines = csv.reader(io.StringIO(text, newline=""))
    headings = [heading.strip() for heading in next(lines, [])]
    if not set(HEADINGS) <= set(headings):
        raise InputError(f"a table of tokens needs the headings {' and '.join(HEADINGS)} in its first line.")
    columns, requests = [headings.index(heading) for heading in HEADINGS], []
    for cells in filter(None, lines):
        try:
            request = [int(cells[column]) for column in columns]
        except (ValueError, IndexError):
            request = [0]
        if not 1 <= min(request) <= max(request) <= MAX_TOKENS:
            raise InputError(f"line {lines.line_num} needs two whole numbers of tokens, from 1 to {MAX_TOKENS:,}.")
        requests.append(request)
    if not requests:
        raise InputError("it has no line below its headings.")
    return np.array(requests, np.int64)
