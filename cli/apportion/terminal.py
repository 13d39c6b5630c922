"""Shared pieces of terminal output."""

import json

from rich.console import Console, RenderableType
from rich.table import Column, Table


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so that brackets in a user's query or label are printed, not obeyed."""
    plain = Console(stderr=stderr)
    width = None if plain.is_terminal else 200  # A pipe should get whole lines.
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def show(*parts: RenderableType) -> None:
    """Print each part on its own lines, without the padding that tables leave at the ends of them."""
    out = console()
    with out.capture() as captured:
        for part in parts:
            out.print(part)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def table(*headers: str) -> Table:
    """A header that starts with > is aligned right."""
    columns = [
        Column(header.lstrip(">").upper(), justify="right" if header.startswith(">") else "left", overflow="fold")
        for header in headers
    ]
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def cell(value: object) -> str:
    return "-" if value is None else str(value)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
